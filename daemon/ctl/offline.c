#include "daemon/ctl/offline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/job/digest.h"
#include "common/store/checkpoint.h"
#include "common/store/frozen_file.h"
#include "daemon/core/outcome.h"
#include "daemon/ctl/offline_rows.h"
#include "daemon/host/journal.h"

static enum status copy_model(const char *dir, const struct snapshot *snapshot, json_t *record,
                              struct model_copy *out, struct error *err)
{
    enum status status =
        declaration_new(json_object_get(record, "declaration"), &out->declaration, err);
    if (status != STATUS_OK)
        return status;
    const float *values = snapshot_find(snapshot, "best");
    if (!values)
        values = snapshot_find(snapshot, "values");
    if (!values || out->declaration->total != snapshot->total)
        return error_set(err, STATUS_FAILED, "its values do not fit the model that it declares");
    out->count = declaration_size(out->declaration);
    if (!(out->values = calloc((size_t)out->count + 1, sizeof(float))))
        return error_no_memory(err);
    memcpy(out->values, values, (size_t)snapshot->total * sizeof(float));
    out->step = snapshot->id.step;
    struct frozen_values frozen = frozen_values_of(out->declaration, out->values + snapshot->total);
    return frozen.count > 0 ? frozen_file_read(dir, &frozen, err) : STATUS_OK;
}

static enum status read_rows(const char *dir, struct checkpoint_id id, const json_t *record,
                             struct offline_rows *rows, struct error *err)
{
    const json_t *best = json_object_get(json_object_get(record, "tables"), "best");
    rows->step = id.step;
    rows->best = json_is_integer(best) ? json_integer_value(best) : -1;
    enum status status = record_reader_open(dir, id, 0, 1, &rows->reader, err);
    return status == STATUS_OK ? offline_rows_summarise(rows, err) : status;
}

static enum status read_model(const char *dir, struct checkpoint_id id, struct model_copy *out,
                              struct offline_rows *rows, struct error *err)
{
    struct snapshot *snapshot;
    enum status status = checkpoint_read(dir, id, 0, 1, &snapshot, err);
    if (status != STATUS_OK)
        return status;
    json_t *record = json_loads(snapshot->record, 0, NULL);
    status = copy_model(dir, snapshot, record, out, err);
    snapshot_free(snapshot);
    *rows = (struct offline_rows){.declaration = out->declaration};
    if (status == STATUS_OK && out->declaration->table_count > 0)
        status = read_rows(dir, id, record, rows, err);
    json_decref(record);
    if (status != STATUS_OK) {
        record_reader_free(rows->reader);
        model_copy_fini(out);
    }
    return status;
}

/* An older checkpoint must not pass for a finished job's last. */
static enum status check_outcome(const char *dir, const struct model_copy *model,
                                 const struct table_summary *summaries, struct error *err)
{
    char *text = journal_peek(dir, 0, OUTCOME_KEY), digest[DIGEST_TEXT_SIZE];
    json_t *stored = text ? json_loads(text, 0, NULL) : NULL,
           *result = json_object_get(stored, "result");
    enum status status = STATUS_OK;
    if (result && model->step <= json_integer_value(json_object_get(result, "steps"))) {
        digest_text(model->values, (size_t)model->count * sizeof(float), digest);
        digest_add_tables(digest, summaries, model->declaration->table_count);
        status = outcome_check_weights(result, digest, model->step, err);
    }
    json_decref(stored);
    free(text);
    return status;
}

enum status offline_model(const char *state_dir, const struct row_sink *sink,
                          struct model_copy *out, struct error *err)
{
    *out = (struct model_copy){0};
    struct offline_rows rows = {0};
    struct checkpoint_id *ids;
    size_t count;
    enum status status = checkpoint_list(state_dir, 0, 1, &ids, &count, err);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < count && read_model(state_dir, ids[i], out, &rows, err) != STATUS_OK;
         i++)
        log_line(LEVEL_WARNING, "passing over the checkpoint of step %" PRId64 ": %s", ids[i].step,
                 err->text);
    free(ids);
    if (!out->values)
        return error_set(err, STATUS_FAILED, "%s holds no checkpoint%s", state_dir,
                         count > 0 ? " that can be read whole" : "");
    if (rows.reader && rows.reader->damage.status != STATUS_OK)
        log_line(LEVEL_WARNING, "%s; its other copy was used", rows.reader->damage.text);
    status = check_outcome(state_dir, out, rows.summaries, err);
    if (status == STATUS_OK && rows.reader)
        status = offline_rows_pour(&rows, sink, err);
    record_reader_free(rows.reader);
    if (status != STATUS_OK)
        model_copy_fini(out);
    return status;
}
