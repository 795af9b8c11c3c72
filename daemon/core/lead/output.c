#include "daemon/core/lead/output.h"

#include <string.h>

#define UNWRITTEN_MAX 8

/* The disk's thread needs its own. */
static struct declaration *copy_declaration(const struct output *output)
{
    struct declaration *copy = NULL;
    json_t *json = must(json_deep_copy(output->gather->model->declaration->json));
    declaration_new(json, &copy, &(struct error){0}); /* It was accepted before. */
    json_decref(json);
    return must(copy);
}

static void submit(struct output *output, struct disk_job job)
{
    job.work = DISK_OUTPUT_ROWS;
    output->unwritten++;
    node_submit(output->gather->shards->node, job);
}

static struct merge *begin(struct output *output)
{
    struct gather *gather = output->gather;
    size_t count = gather->model->declaration->table_count;
    struct table_summary *summaries = ALLOC(struct table_summary, count);
    memcpy(summaries, gather->summaries, count * sizeof *summaries);
    submit(output, (struct disk_job){.is_first = true,
                                     .declaration = copy_declaration(output),
                                     .summaries = summaries});
    output->reading = gather_begin_rows(gather);
    return gather->merge;
}

enum status output_write_rows(struct output *output, bool *is_written, struct error *err)
{
    struct gather *gather = output->gather;
    if (output->failure.status != STATUS_OK)
        return (*err = output->failure).status;
    if ((*is_written =
             !model_has_tables(gather->model) || !gather->shards->node->config->train.output))
        return STATUS_OK;
    struct merge *merge = gather_rows(gather, output->reading);
    if (!merge && gather->merge) /* A client's export goes first, for as long as it keeps up. */
        return STATUS_OK;
    merge = merge ? merge : begin(output);
    struct output_rows rows;
    for (size_t room; (room = merge_room(merge, &rows.table)) > 0;) {
        if (output->unwritten >= UNWRITTEN_MAX)
            return STATUS_OK;
        rows.keys = ALLOC(int64_t, room);
        rows.values = ALLOC(float, room *(size_t)merge->declaration->tables[rows.table].width);
        if ((rows.count = merge_take(merge, rows.keys, rows.values)) == 0) {
            free(rows.keys);
            free(rows.values);
            return STATUS_OK;
        }
        submit(output, (struct disk_job){.rows = rows});
    }
    *is_written = output->unwritten == 0;
    return STATUS_OK;
}

void output_rows_written(struct output *output, const struct disk_job *done)
{
    output->unwritten--;
    node_note_progress(output->gather->shards->node);
    if (done->status != STATUS_OK && output->failure.status == STATUS_OK)
        output->failure = done->error;
}

void output_write_rest(struct output *output, struct history history)
{
    gather_end_rows(output->gather);
    gather_digest(output->gather);
    node_submit(output->gather->shards->node,
                (struct disk_job){.work = DISK_OUTPUT,
                                  .declaration = copy_declaration(output),
                                  .values = gather_borrow(output->gather),
                                  .history = history});
}
