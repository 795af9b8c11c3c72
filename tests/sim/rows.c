/* The job's embedding tables: which keys a slot uses, the rows that a fault-free run gives, worked
 * out over plain arrays, and whether what comes out of the cluster is those. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/sim.h"

#define KEY_SPACING INT64_C(0x0123456789abcdef)

static size_t table_count(void)
{
    return world.scenario.declaration->table_count;
}

static const struct table_spec *spec_of(size_t table)
{
    return &world.scenario.declaration->tables[table];
}

static size_t row_size(size_t table)
{
    return (size_t)spec_of(table)->width * sizeof(float);
}

int64_t rows_key(size_t place)
{
    return ((int64_t)place - SIM_KEYS / 2) * KEY_SPACING;
}

size_t rows_place(int64_t key)
{
    size_t place = (size_t)(key / KEY_SPACING + SIM_KEYS / 2);
    if (place >= SIM_KEYS || rows_key(place) != key)
        violation("the key %" PRId64 " was never used", key);
    return place;
}

json_t *rows_draw_tables(struct scenario *scenario)
{
    static const int widths[] = {1, 3, SIM_WIDTH_MAX};
    scenario->config.optimizer.embeddings =
        (struct row_optimizer_config){(enum row_optimizer)draw(4), 0.05, 0.9, 0.999, 0, 0};
    json_t *list = json_array();
    for (uint64_t table = 0, count = 1 + draw(SIM_TABLES_MAX); table < count; table++) {
        int width = widths[draw(COUNT_OF(widths))], min_count = one_in(2) ? 1 : 2 + (int)draw(2);
        json_array_append_new(list, json_pack("{ss si sf si si}", "name", table ? "item" : "user",
                                              "width", width, "scale", 0.5, "min_count", min_count,
                                              "expire_steps", one_in(2) ? 0 : 1 + (int)draw(4)));
    }
    return list;
}

static void take_version(struct scenario *scenario, struct row_memory *memory, int64_t version)
{
    struct rows *rows = &scenario->rows[version];
    for (size_t table = 0; table < table_count(); table++) {
        const struct table_spec *spec = spec_of(table);
        for (size_t place = 0; place < SIM_KEYS; place++) {
            __auto_type it = &memory->keys[table][place];
            if (spec->expire_steps && version - it->used == spec->expire_steps) {
                world.coverage.expiries += it->uses >= spec->min_count;
                it->uses = 0;
            }
            if (it->uses < spec->min_count) {
                memset(it->data, 0, sizeof it->data);
                if (it->uses + 1 == spec->min_count)
                    table_first_values(spec, table, scenario->config.train.seed, rows_key(place),
                                       it->data);
            }
            rows->present[table][place] = it->uses >= spec->min_count;
            memcpy(rows->values[table][place], it->data, row_size(table));
        }
    }
}

void rows_begin(struct scenario *scenario, struct row_memory *memory)
{
    for (size_t table = 0; table < table_count(); table++) {
        struct first_rows *first = &scenario->first_rows[table];
        *first = (struct first_rows){(char *)scenario->first_keys[table],
                                     (char *)scenario->first_values[table], 0};
        size_t width = (size_t)spec_of(table)->width;
        for (size_t place = one_in(2) ? SIM_KEYS : draw(4); place < SIM_KEYS;
             place += 1 + draw(3)) {
            float *values = memory->keys[table][place].data;
            for (size_t i = 0; i < width; i++)
                values[i] = scenario_noise((int64_t)place, (int64_t)i);
            memory->keys[table][place].uses = spec_of(table)->min_count;
            memcpy(scenario->first_values[table] + first->count * width, values, row_size(table));
            scenario->first_keys[table][first->count++] = rows_key(place);
        }
    }
    take_version(scenario, memory, 0);
}

/* Low places are the popular ones, so that keys repeat while others go unused. */
void rows_choose_keys(const struct work *work, size_t table, struct slot_rows *slot)
{
    int64_t name = ((work->step * 8 + work->slot) * 4 + work->kind) * 2 + (int64_t)table;
    slot->count = table_mix(name + (int64_t)world.seed) % (SIM_SLOT_KEYS_MAX + 1);
    for (size_t i = 0; i < slot->count; i++) {
        uint64_t bits = table_mix(name * 8 + (int64_t)i);
        slot->keys[i] = rows_key(MIN_OF(bits % SIM_KEYS, (bits >> 32) % (2 * SIM_KEYS)));
    }
}

/* Each depends on the last key's row, usually of another shard. */
void rows_gradient(const struct work *work, size_t table, struct slot_rows *slot)
{
    for (size_t i = 0; i < slot->count; i++)
        for (int at = 0; at < spec_of(table)->width; at++)
            slot->values[i][at] =
                0.3f * (slot->values[i][at] + slot->values[slot->count - 1][at]) +
                scenario_noise(work->step * 64 + work->slot, (int64_t)i * 32 + at);
}

void rows_add_slot(struct row_memory *memory, const struct work *work, float weight)
{
    for (size_t table = 0; table < table_count(); table++) {
        struct slot_rows slot;
        rows_choose_keys(work, table, &slot);
        for (size_t i = 0; i < slot.count; i++)
            memcpy(slot.values[i],
                   world.scenario.rows[work->step].values[table][rows_place(slot.keys[i])],
                   row_size(table));
        rows_gradient(work, table, &slot);
        for (size_t place = 0; place < SIM_KEYS; place++) {
            for (int at = 0; at < spec_of(table)->width; at++) {
                float sum = 0;
                for (size_t i = 0; i < slot.count; i++) {
                    sum += slot.keys[i] == rows_key(place) ? slot.values[i][at] : 0;
                    memory->keys[table][place].is_pushed |= slot.keys[i] == rows_key(place);
                }
                memory->keys[table][place].gradient[at] += weight * sum;
            }
        }
    }
}

double rows_squares(const struct row_memory *memory)
{
    double sum = 0;
    for (size_t table = 0; table < table_count(); table++) {
        for (size_t place = 0; place < SIM_KEYS; place++) {
            const float *gradient = memory->keys[table][place].gradient;
            float squares[2 * LAYOUT_ALIGN] = {0};
            for (int at = 0; at < SIM_WIDTH_MAX; at++)
                squares[at] = gradient[at] * gradient[at];
            sum += alone_sum_of_halves(squares, LAYOUT_ALIGN);
            sum += alone_sum_of_halves(squares + LAYOUT_ALIGN, LAYOUT_ALIGN);
        }
    }
    return sum;
}

void rows_update(struct scenario *scenario, struct row_memory *memory, int64_t step,
                 double rate_factor, double scale)
{
    struct optimizer_config config = scenario->config.optimizer;
    config.learning_rate = config.embeddings.learning_rate;
    double rate = rate_factor *
                  schedule_rate(&config, step, scenario->plan.epoch_steps, scenario->plan.steps);
    struct row_step scalars = row_step_prepare(&config.embeddings, rate, step + 1, scale);
    for (size_t table = 0; table < table_count(); table++) {
        for (size_t place = 0; place < SIM_KEYS; place++) {
            __auto_type it = &memory->keys[table][place];
            it->used = it->is_pushed ? step + 1 : it->used;
            if (it->is_pushed && ++it->uses >= spec_of(table)->min_count)
                row_step_apply(&scalars, &(float *){it->data}, &(float *){it->gradient}, 1,
                               spec_of(table)->width);
            world.coverage.admissions +=
                it->is_pushed && it->uses > 1 && it->uses == spec_of(table)->min_count;
            it->is_pushed = false;
            memset(it->gradient, 0, sizeof it->gradient);
        }
    }
    take_version(scenario, memory, step + 1);
}

void rows_check_read(const struct work *work, size_t table, int64_t version,
                     const struct slot_rows *slot)
{
    static const float zeros[SIM_WIDTH_MAX];
    const struct rows *rows = &world.scenario.rows[version];
    for (size_t i = 0; i < slot->count; i++) {
        size_t place = rows_place(slot->keys[i]);
        bool reads = work->kind == WORK_TRAIN || rows->present[table][place];
        if (memcmp(slot->values[i], reads ? rows->values[table][place] : zeros, row_size(table)) !=
            0)
            violation("a slot of step %" PRId64 " read another row than the fault-free run has",
                      work->step);
    }
}

void rows_arrive(struct arriving_rows *arriving, size_t table, const int64_t *keys,
                 const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++, values += spec_of(table)->width) {
        size_t place = rows_place(keys[i]);
        if ((int64_t)(table * SIM_KEYS + place) < arriving->next)
            violation("rows come out of order");
        arriving->next = (int64_t)(table * SIM_KEYS + place + 1);
        arriving->rows.present[table][place] = true;
        memcpy(arriving->rows.values[table][place], values, row_size(table));
    }
}

void rows_summarise(const struct rows *rows, struct table_summary summaries[SIM_TABLES_MAX])
{
    memset(summaries, 0, SIM_TABLES_MAX * sizeof *summaries);
    for (size_t table = 0; table < table_count(); table++)
        for (size_t place = 0; place < SIM_KEYS; place++)
            if (rows->present[table][place])
                table_summary_add(&summaries[table], rows_key(place), rows->values[table][place],
                                  spec_of(table)->width);
}

bool rows_have_arrived(const struct arriving_rows *arriving)
{
    struct table_summary found[SIM_TABLES_MAX];
    rows_summarise(&arriving->rows, found);
    return memcmp(found, arriving->promised, sizeof found) == 0;
}

bool rows_are_of(const struct rows *rows, int64_t version, int shard)
{
    const struct rows *right = &world.scenario.rows[version];
    for (size_t table = 0; table < table_count(); table++) {
        for (size_t place = 0; place < SIM_KEYS; place++) {
            bool belongs =
                shard == NOBODY ||
                shard == table_shard_of(rows_key(place), world.scenario.config.cluster.shards);
            bool is_present = belongs && right->present[table][place];
            if (rows->present[table][place] != is_present ||
                (is_present && memcmp(rows->values[table][place], right->values[table][place],
                                      row_size(table)) != 0))
                return false;
        }
    }
    return true;
}
