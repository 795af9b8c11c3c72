#include "daemon/core/shard/rows/tables.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "common/job/plateau.h"
#include "common/job/schedule.h"

/* Room for a step's keys is given back once it is this much more than a step needs. */
#define KEPT_KEYS 16384
#define KEPT_TIMES 8

bool row_pieces_reclaim(struct row_piece *first, const void *lender)
{
    for (struct row_piece *piece = first; piece; piece = piece->next) {
        if (piece->lender != lender)
            continue;
        void *copy = malloc(piece->size);
        if (!copy)
            return false;
        piece->keys = memcpy(copy, piece->keys, piece->size);
        piece->lender = NULL;
    }
    return true;
}

void row_pieces_free(struct row_piece *first)
{
    for (struct row_piece *next; first; first = next) {
        next = first->next;
        if (!first->lender)
            free((void *)first->keys);
        free(first);
    }
}

static const float *gradients_of(const struct row_piece *piece)
{
    return (const float *)(piece->keys + piece->count);
}

static void forget_work(struct tables *tables)
{
    for (size_t i = 0; i < tables->count; i++)
        tables->work[i] = (struct table_work){.end = &tables->work[i].pieces};
    tables->is_summed = false;
}

struct tables *tables_new(const struct node *node, const struct declaration *declaration)
{
    struct tables *tables = ALLOC(struct tables, 1);
    size_t count = declaration->table_count;
    *tables = (struct tables){node->config,
                              .all = ALLOC(struct table, count),
                              .work = ALLOC(struct table_work, count),
                              .count = count,
                              .best = NO_BEST,
                              .shareable = node->host.shareable};
    struct declaration *own = NULL;
    declaration_new(declaration->json, &own, &(struct error){0});
    model_set(&tables->model, node, must(own));
    for (size_t i = 0; i < count; i++)
        table_init(&tables->all[i], &own->tables[i], i, node->config, node->host.unshared);
    forget_work(tables);
    return tables;
}

void tables_free(struct tables *tables)
{
    if (!tables)
        return;
    for (size_t i = 0; i < tables->count; i++)
        table_fini(&tables->all[i]);
    for (size_t i = 0; i < COUNT_OF(tables->answers); i++)
        tables->shareable->destroy(tables->answers[i].region);
    declaration_free(tables->model.declaration);
    free(tables->all);
    free(tables->work);
    free(tables);
}

void tables_set_versions(struct tables *tables, int64_t version, int64_t best)
{
    tables->version = tables->oldest = version;
    tables->best = best;
    for (size_t i = 0; i < tables->count; i++) {
        tables->all[i].version = version;
        tables->all[i].best = best;
    }
}

void tables_keep_best(struct tables *tables)
{
    tables->best = tables->version;
    for (size_t i = 0; i < tables->count; i++)
        table_keep_best(&tables->all[i]);
}

int64_t tables_version_of(const struct tables *tables, int64_t step, enum view view)
{
    return view == VIEW_BEST && tables->best != NO_BEST ? tables->best : step;
}

void tables_take_census(const struct tables *tables, struct table_census *out)
{
    for (size_t i = 0; i < tables->count; i++) {
        const struct record_map *maps = tables->all[i].maps;
        out[i] = (struct table_census){.rows = maps[MAP_ROWS].count};
        for (enum map_kind kind = 0; kind < MAP_KINDS; kind++)
            out[i].bytes += (int64_t)maps[kind].bytes;
    }
}

enum status tables_out_of_memory(const struct tables *tables, struct error *err)
{
    struct table_census census[TABLES_MAX], all = {0};
    tables_take_census(tables, census);
    for (size_t i = 0; i < tables->count; i++)
        all = (struct table_census){all.rows + census[i].rows, all.bytes + census[i].bytes};
    return error_set(err, STATUS_FAILED,
                     "out of memory, with %" PRId64 " rows of embedding tables in %" PRId64
                     " MiB on this shard; %s more shards in cluster.ps, or with more memory",
                     all.rows, all.bytes >> 20,
                     tables->config->state.dir ? "the checkpoints are intact, so resume with"
                                               : "train with");
}

enum status tables_check(const struct tables *tables, const struct message *message, bool with_rows,
                         size_t *count, struct error *err)
{
    const char *name = message_name(message->type);
    if (!tables || message->table < 0 || (size_t)message->table >= tables->count)
        return error_set(err, STATUS_INVALID,
                         "\"%s\" names table %" PRId64 ", which does not exist", name,
                         message->table);
    size_t row_bytes = table_row_bytes(tables->all[message->table].spec);
    size_t entry = with_rows ? row_bytes : sizeof(int64_t);
    *count = (size_t)message->size / entry;
    if (*count == 0 || (size_t)message->size % entry != 0 || *count > TABLE_PIECE_BYTES / row_bytes)
        return error_set(err, STATUS_INVALID,
                         "\"%s\" has %" PRId64 " bytes; expected 1 to %zu entries of %zu", name,
                         message->size, TABLE_PIECE_BYTES / row_bytes, entry);
    return STATUS_OK;
}

enum status tables_check_keys(const struct node *node, const int64_t *keys, size_t count,
                              struct error *err)
{
    int shards = node->config->cluster.shards;
    for (size_t i = 0; shards > 1 && i < count; i++)
        if (table_shard_of(keys[i], shards) != node->options.task)
            return error_set(err, STATUS_INVALID, "the key %" PRId64 " belongs to shard %d",
                             keys[i], table_shard_of(keys[i], shards));
    return STATUS_OK;
}

static bool are_finite(const float *values, size_t count)
{
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= isfinite(values[i]);
    return finite;
}

enum status tables_install(struct tables *tables, const struct row_piece *piece, struct error *err)
{
    struct table *table = &tables->all[piece->table];
    size_t width = (size_t)table->spec->width;
    if (!are_finite(gradients_of(piece), piece->count * width))
        return error_set(err, STATUS_INVALID, "the first rows of \"%s\" are not all finite",
                         table->spec->name);
    for (size_t i = 0; i < piece->count; i++)
        if (!table_install(table, piece->keys[i], gradients_of(piece) + i * width,
                           (float)tables->config->optimizer.embeddings.initial_accumulator))
            return tables_out_of_memory(tables, err);
    return STATUS_OK;
}

void tables_add(struct tables *tables, struct row_piece *pieces, float weight)
{
    for (struct row_piece *piece = pieces; piece; piece = piece->next) {
        struct table_work *work = &tables->work[piece->table];
        piece->weight = weight;
        piece->next_of_table = NULL;
        *work->end = piece;
        work->end = &piece->next_of_table;
        work->keys += piece->count;
    }
}

/* One pass over all tables, each of which a single thread takes. */
struct pass {
    struct tables *tables;
    struct squares *squares;     /* For measuring, */
    const struct row_step *step; /* or for applying. */
};

/* Each row is whole blocks, so that the sum does not depend on which rows come together. */
static void measure(const struct table *table, struct squares *total)
{
    float terms[SQUARES_BATCH_MAX];
    struct squares squares = {0};
    size_t width = (size_t)table->spec->width, filled = 0;
    for (size_t row = 0; row < table->step.set.count; row++) {
        const float *gradient = table->step.rows + row * width;
        for (size_t first = 0; first < width; first += LAYOUT_ALIGN, filled += LAYOUT_ALIGN) {
            if (filled == SQUARES_BATCH_MAX) {
                squares_add(&squares, terms, filled);
                filled = 0;
            }
            for (size_t i = 0; i < LAYOUT_ALIGN; i++)
                terms[filled + i] =
                    first + i < width ? gradient[first + i] * gradient[first + i] : 0;
        }
    }
    squares_add(&squares, terms, filled);
    squares_merge(total, &squares);
}

static bool sum(struct table *table, const struct table_work *work)
{
    if (table->step.set.capacity > KEPT_KEYS + KEPT_TIMES * work->keys) {
        row_sums_fini(&table->step);
        table->step = (struct row_sums){0};
    }
    key_set_clear(&table->step.set);
    if (!row_sums_reserve(&table->step, work->keys, table->spec->width))
        return false;
    for (const struct row_piece *piece = work->pieces; piece; piece = piece->next_of_table)
        row_sums_add(&table->step, piece->keys, piece->count, gradients_of(piece),
                     (size_t)table->spec->width, table->spec->width, piece->weight);
    return true;
}

static void work_on_table(void *argument, size_t index)
{
    const struct pass *pass = argument;
    struct table *table = &pass->tables->all[index];
    struct table_work *work = &pass->tables->work[index];
    if (!pass->tables->is_summed && !sum(table, work))
        work->fault = TABLE_NO_MEMORY;
    else if (pass->step)
        work->fault = table_apply(table, pass->step);
    else
        measure(table, pass->squares);
}

/* Blames a worker's gradient if one is not finite, and otherwise `fallback`. */
static enum status explain(const struct tables *tables, const char *fallback, struct error *err)
{
    error_record(err, STATUS_FAILED, "%s is not finite", fallback);
    for (size_t i = 0; i < tables->count; i++) {
        const struct table_spec *spec = tables->all[i].spec;
        for (const struct row_piece *it = tables->work[i].pieces; it; it = it->next_of_table)
            if (!are_finite(gradients_of(it), it->count * (size_t)spec->width))
                error_record(err, STATUS_FAILED,
                             "worker %d's gradient of the table \"%s\" in slot %d is not finite",
                             it->task, spec->name, it->slot);
    }
    error_prefix(err, "training diverged at step %" PRId64, tables->version);
    text_append(err->text, sizeof err->text, "; try a lower optimizer.embeddings.learning_rate");
    return STATUS_FAILED;
}

/* Every slot has read this version on every shard, so the one before is of no use to anybody. */
static enum status run(struct pass pass, const struct parallel *parallel, struct error *err)
{
    struct tables *tables = pass.tables;
    size_t elements = 0;
    for (size_t i = 0; i < tables->count; i++)
        elements += tables->work[i].keys * (size_t)tables->all[i].spec->width;
    tables->oldest = tables->version;
    parallel->run(parallel->context, work_on_table, &pass, tables->count,
                  elements * ROW_ELEMENT_COST);
    tables->is_summed = true;
    for (size_t i = 0; i < tables->count; i++) {
        char what[TABLE_NAME_MAX + 64];
        if (tables->work[i].fault == TABLE_NO_MEMORY)
            return tables_out_of_memory(tables, err);
        if (tables->work[i].fault == TABLE_FINE)
            continue;
        snprintf(what, sizeof what, "an updated row of the table \"%s\"",
                 tables->all[i].spec->name);
        return explain(tables, what, err);
    }
    return STATUS_OK;
}

enum status tables_measure(struct tables *tables, const struct parallel *parallel,
                           struct squares *squares, struct error *err)
{
    if (run((struct pass){tables, .squares = squares}, parallel, err) != STATUS_OK)
        return err->status;
    return squares_are_finite(squares) ? STATUS_OK : explain(tables, "the gradient's norm", err);
}

enum status tables_apply(struct tables *tables, const struct parallel *parallel, double rate_factor,
                         double scale, struct error *err)
{
    const struct plan *plan = &tables->model.plan;
    struct optimizer_config settings = tables->config->optimizer;
    settings.learning_rate = settings.embeddings.learning_rate;
    double rate = plateau_floored(&settings, rate_factor) *
                  schedule_rate(&settings, tables->version, plan->epoch_steps, plan->steps);
    struct row_step step = row_step_prepare(&settings.embeddings, rate,
                                            tables->version - tables->optimizer_since + 1, scale);
    if (run((struct pass){tables, .step = &step}, parallel, err) != STATUS_OK)
        return err->status;
    tables->version++;
    forget_work(tables);
    return STATUS_OK;
}
