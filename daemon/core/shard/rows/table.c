#include "daemon/core/shard/rows/table.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#define SWEPT_A_STEP_MIN 16
#define SWEPT_A_KEY 4 /* Dead records then stay under about a quarter of a map. */

static size_t values_size(const struct table *table)
{
    return (size_t)table->spec->width * sizeof(float);
}

void table_init(struct table *table, const struct table_spec *spec, size_t index,
                const struct config *config, const struct region_allocator *regions)
{
    *table = (struct table){spec, index, config->train.seed, .best = NO_BEST};
    size_t state = (size_t)row_state_width(config->optimizer.embeddings.kind, spec->width);
    record_map_init(&table->maps[MAP_ROWS], values_size(table) + state * sizeof(float), regions);
    record_map_init(&table->maps[MAP_COUNTS], sizeof(uint32_t), regions);
    record_map_init(&table->maps[MAP_BEST], values_size(table), regions);
}

void table_fini(struct table *table)
{
    for (enum map_kind kind = 0; kind < MAP_KINDS; kind++)
        record_map_clear(&table->maps[kind]);
    row_sums_fini(&table->step);
    free(table->had_row);
}

int64_t table_floor(const struct table *table, enum map_kind kind, int64_t version)
{
    if (kind == MAP_BEST)
        return table->best + 1;
    bool best_needs = kind == MAP_ROWS && table->best != NO_BEST;
    return table_expiry_floor(table->spec, best_needs ? MIN_OF(table->best, version) : version);
}

static void reset_state(const struct table *table, struct record *row, float first_state)
{
    size_t end = (table->maps[MAP_ROWS].stride - sizeof *row) / sizeof(float);
    for (size_t at = (size_t)table->spec->width; at < end; at++)
        row->data[at] = first_state;
}

bool table_install(struct table *table, int64_t key, const float *values, float first_state)
{
    struct record_map *rows = &table->maps[MAP_ROWS];
    if (record_map_find(rows, key) != RECORD_NONE)
        return true;
    uint32_t number = record_map_add(rows, key);
    if (number == RECORD_NONE)
        return false;
    struct record *row = record_map_touch(rows, number, 0);
    memcpy(row->data, values, values_size(table));
    reset_state(table, row, first_state);
    return true;
}

/* Checkpoints do not record removals, so they keep the count of a key that has since got its row.
 */
static bool is_spent(const struct table *table, const struct record *count)
{
    const struct record_map *rows = &table->maps[MAP_ROWS];
    uint32_t number = record_map_find(rows, count->key);
    return number != RECORD_NONE && record_map_at(rows, number)->version > count->version;
}

/* Whether a record is dead in every version from `version` on, and in the best. A row whose best
 * values are in the log stays, as the log is reached through it. */
static bool is_dead(const struct table *table, enum map_kind kind, const struct record *record,
                    int64_t version)
{
    if (record->version < table_floor(table, kind, version))
        return true;
    return kind == MAP_ROWS && record->version > table->best &&
           record->version < table_expiry_floor(table->spec, version) &&
           record_map_find(&table->maps[MAP_BEST], record->key) == RECORD_NONE;
}

/* The rows come before the log, so an expired one that the log needs has been passed over. */
static bool restore_logged_row(struct table *table, const struct record *logged)
{
    struct record_map *rows = &table->maps[MAP_ROWS];
    if (record_map_find(rows, logged->key) != RECORD_NONE)
        return true;
    uint32_t number = record_map_add(rows, logged->key);
    if (number != RECORD_NONE)
        record_map_at(rows, number)->version = logged->version;
    return number != RECORD_NONE;
}

bool table_restore(struct table *table, enum map_kind kind, const struct record_run *run,
                   bool with_state, float first_state)
{
    struct record_map *map = &table->maps[kind];
    bool resets = kind == MAP_ROWS && !with_state;
    for (size_t i = 0; i < run->count; i++) {
        const struct record *stored = record_at(run, i);
        if (is_dead(table, kind, stored, table->version) ||
            (kind == MAP_COUNTS && is_spent(table, stored)))
            continue;
        if (kind == MAP_BEST && !restore_logged_row(table, stored))
            return false;
        uint32_t number = record_map_add(map, stored->key);
        if (number == RECORD_NONE)
            return false;
        struct record *record = record_map_at(map, number);
        memcpy(record, stored, resets ? sizeof *record + values_size(table) : map->stride);
        if (resets)
            reset_state(table, record, first_state);
    }
    return true;
}

/* ---- Reading ---- */

/* NULL unless the record is there, and had not expired at `version`. */
static struct record *living(const struct table *table, enum map_kind kind, uint32_t number,
                             int64_t version)
{
    struct record *record =
        number == RECORD_NONE ? NULL : record_map_at(&table->maps[kind], number);
    return record && record->version >= table_expiry_floor(table->spec, version) ? record : NULL;
}

static const float *undone(const struct table *table, uint32_t place)
{
    return table->step.rows + (size_t)place * (size_t)table->spec->width;
}

const float *table_values(const struct table *table, uint32_t number, int64_t version)
{
    const struct record *row = living(table, MAP_ROWS, number, version);
    if (!row || row->version <= version)
        return row ? row->data : NULL;
    if (version == table->best) {
        const struct record_map *log = &table->maps[MAP_BEST];
        number = record_map_find(log, row->key);
        return number == RECORD_NONE ? NULL : record_map_at(log, number)->data;
    }
    uint32_t place = key_set_find(&table->step.set, row->key);
    return table->had_row[place] ? undone(table, place) : NULL;
}

/* The steps up to `version` that count toward a row for the key. */
static int64_t uses_of(const struct table *table, uint32_t count_number, int64_t version)
{
    const struct record *count = living(table, MAP_COUNTS, count_number, version);
    uint32_t uses = 0;
    if (count)
        memcpy(&uses, count->data, sizeof uses);
    return uses;
}

static void read_absent(const struct table *table, int64_t version, bool trains, int64_t key,
                        float *row)
{
    const struct table_spec *spec = table->spec;
    if (trains && uses_of(table, record_map_find(&table->maps[MAP_COUNTS], key), version) + 1 >=
                      spec->min_count)
        table_first_values(spec, table->index, table->seed, key, row);
    else
        memset(row, 0, values_size(table));
}

void table_read(const struct table *table, int64_t version, bool trains, const int64_t *keys,
                size_t count, float *rows)
{
    int width = table->spec->width;
    bool undoes = trains && version < table->version;
    for (size_t done = 0; done < count; done += RECORD_MAP_BATCH) {
        uint32_t numbers[RECORD_MAP_BATCH];
        size_t batch = MIN_OF(count - done, RECORD_MAP_BATCH);
        record_map_find_batch(&table->maps[MAP_ROWS], keys + done, batch, values_size(table),
                              numbers);
        for (size_t i = 0; i < batch; i++, rows += width) {
            uint32_t place = undoes ? key_set_find(&table->step.set, keys[done + i]) : KEY_ABSENT;
            const float *values = place != KEY_ABSENT ? undone(table, place)
                                                      : table_values(table, numbers[i], version);
            if (values)
                table_copy_row(rows, values, width);
            else
                read_absent(table, version, trains, keys[done + i], rows);
        }
    }
}

/* ---- A step ---- */

/* Before a row's first change since the best version. False when out of memory. */
static bool log_best(struct table *table, uint32_t number)
{
    const struct record *row =
        table->best == NO_BEST ? NULL : living(table, MAP_ROWS, number, table->best);
    if (!row || row->version > table->best)
        return true;
    struct record_map *log = &table->maps[MAP_BEST];
    if ((number = record_map_add(log, row->key)) == RECORD_NONE)
        return false;
    memcpy(record_map_touch(log, number, table->version + 1)->data, row->data, values_size(table));
    return true;
}

/* Counts a use of a key without a row, and says whether that earns it one. */
static enum table_fault count_use(struct table *table, int64_t key, bool *is_admitted)
{
    struct record_map *counts = &table->maps[MAP_COUNTS];
    uint32_t number = record_map_find(counts, key);
    uint32_t uses = (uint32_t)uses_of(table, number, table->version) + 1;
    if ((*is_admitted = uses >= table->spec->min_count)) {
        if (number != RECORD_NONE)
            record_map_remove(counts, number);
        return TABLE_FINE;
    }
    if (number == RECORD_NONE && (number = record_map_add(counts, key)) == RECORD_NONE)
        return TABLE_NO_MEMORY;
    memcpy(record_map_touch(counts, number, table->version + 1)->data, &uses, sizeof uses);
    return TABLE_FINE;
}

/* Readies the row of the step's key at `place`. *number becomes RECORD_NONE if it gets none yet. */
static enum table_fault open_row(struct table *table, size_t place, uint32_t *number,
                                 float first_state)
{
    struct record_map *rows = &table->maps[MAP_ROWS];
    int64_t key = table->step.set.keys[place];
    bool has_row = table->had_row[place] = living(table, MAP_ROWS, *number, table->version);
    bool is_admitted = has_row;
    if (!has_row && count_use(table, key, &is_admitted) != TABLE_FINE)
        return TABLE_NO_MEMORY;
    if (!is_admitted) {
        *number = RECORD_NONE;
        return TABLE_FINE;
    }
    if (!log_best(table, *number) ||
        (*number == RECORD_NONE && (*number = record_map_add(rows, key)) == RECORD_NONE))
        return TABLE_NO_MEMORY;
    struct record *row = record_map_touch(rows, *number, table->version + 1);
    if (!has_row) {
        table_first_values(table->spec, table->index, table->seed, key, row->data);
        reset_state(table, row, first_state);
    }
    return TABLE_FINE;
}

static enum table_fault apply_batch(struct table *table, const struct row_step *step, size_t first,
                                    size_t count)
{
    struct record_map *map = &table->maps[MAP_ROWS];
    uint32_t numbers[RECORD_MAP_BATCH];
    record_map_find_batch(map, table->step.set.keys + first, count,
                          map->stride - sizeof(struct record), numbers);
    for (size_t i = 0; i < count; i++)
        if (open_row(table, first + i, &numbers[i], step->first_state) != TABLE_FINE)
            return TABLE_NO_MEMORY;

    float *rows[RECORD_MAP_BATCH], *gradients[RECORD_MAP_BATCH];
    size_t moving = 0;
    for (size_t i = 0; i < count; i++) {
        gradients[moving] = table->step.rows + (first + i) * (size_t)table->spec->width;
        if (numbers[i] == RECORD_NONE)
            memset(gradients[moving], 0, values_size(table));
        else
            rows[moving++] = record_map_at(map, numbers[i])->data;
    }
    return row_step_apply(step, rows, gradients, moving, table->spec->width) ? TABLE_FINE
                                                                             : TABLE_NOT_FINITE;
}

/* Looks at a few records a step. Those that the version before the newest needs must stay. */
static void sweep(struct table *table, enum map_kind kind)
{
    struct record_map *map = &table->maps[kind];

    size_t budget = MIN_OF(SWEPT_A_STEP_MIN + SWEPT_A_KEY * table->step.set.count, map->count);
    for (uint32_t *at = &table->swept[kind]; table->spec->expire_steps && budget > 0; budget--) {
        *at = *at < map->count ? *at : 0;
        if (is_dead(table, kind, record_map_at(map, *at), table->version - 1))
            record_map_remove(map, *at);
        else
            ++*at;
    }
}

enum table_fault table_apply(struct table *table, const struct row_step *step)
{
    size_t count = table->step.set.count;
    if (count > table->had_row_capacity) {
        free(table->had_row);
        table->had_row_capacity = table->step.set.capacity;
        if (!(table->had_row = malloc(table->had_row_capacity * sizeof *table->had_row)))
            return TABLE_NO_MEMORY;
    }
    for (size_t first = 0; first < count; first += RECORD_MAP_BATCH) {
        enum table_fault fault =
            apply_batch(table, step, first, MIN_OF(count - first, RECORD_MAP_BATCH));
        if (fault != TABLE_FINE)
            return fault;
    }
    table->version++;
    sweep(table, MAP_ROWS);
    sweep(table, MAP_COUNTS);
    return TABLE_FINE;
}

void table_keep_best(struct table *table)
{
    table->best = table->version;
    record_map_clear(&table->maps[MAP_BEST]);
}
