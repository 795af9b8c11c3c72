#include "daemon/ctl/offline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/job/digest.h"
#include "common/store/checkpoint.h"
#include "common/store/frozen_file.h"
#include "daemon/core/outcome.h"
#include "daemon/host/journal.h"

static enum status copy_model(const char *dir, const struct snapshot *snapshot,
                              struct model_copy *out, struct error *err)
{
    json_t *record = json_loads(snapshot->record, 0, NULL);
    enum status status =
        declaration_new(json_object_get(record, "declaration"), &out->declaration, err);
    json_decref(record);
    if (status != STATUS_OK)
        return status;
    const float *values = snapshot_find(snapshot, "best");
    if (!values)
        values = snapshot_find(snapshot, "values");
    if (!values || out->declaration->total != snapshot->total)
        return error_set(err, STATUS_FAILED, "its values do not fit the model that it declares");
    out->count = declaration_size(out->declaration);
    if (!(out->values = malloc((size_t)out->count * sizeof(float))))
        return error_no_memory(err);
    memcpy(out->values, values, (size_t)snapshot->total * sizeof(float));
    out->step = snapshot->id.step;
    struct frozen_values frozen = frozen_values_of(out->declaration, out->values + snapshot->total);
    return frozen.count > 0 ? frozen_file_read(dir, &frozen, err) : STATUS_OK;
}

static enum status read_model(const char *dir, struct checkpoint_id id, struct model_copy *out,
                              struct error *err)
{
    struct snapshot *snapshot;
    enum status status = checkpoint_read(dir, id, 0, 1, &snapshot, err);
    if (status != STATUS_OK)
        return status;
    status = copy_model(dir, snapshot, out, err);
    snapshot_free(snapshot);
    if (status != STATUS_OK)
        model_copy_fini(out);
    return status;
}

/* An older checkpoint must not pass for a finished job's last. */
static enum status check_outcome(const char *dir, struct model_copy *model, struct error *err)
{
    char *text = journal_peek(dir, 0, OUTCOME_KEY), digest[DIGEST_TEXT_SIZE];
    json_t *stored = text ? json_loads(text, 0, NULL) : NULL,
           *result = json_object_get(stored, "result");
    enum status status = STATUS_OK;
    if (result && model->step <= json_integer_value(json_object_get(result, "steps"))) {
        digest_text(model->values, (size_t)model->declaration->total * sizeof(float), digest);
        status = outcome_check_weights(result, digest, model->step, err);
    }
    if (status != STATUS_OK)
        model_copy_fini(model);
    json_decref(stored);
    free(text);
    return status;
}

enum status offline_model(const char *state_dir, struct model_copy *out, struct error *err)
{
    *out = (struct model_copy){0};
    struct checkpoint_id *ids;
    size_t count;
    enum status status = checkpoint_list(state_dir, 0, 1, &ids, &count, err);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < count && read_model(state_dir, ids[i], out, err) != STATUS_OK; i++)
        log_line(LEVEL_WARNING, "passing over the checkpoint of step %" PRId64 ": %s", ids[i].step,
                 err->text);
    free(ids);
    if (out->values)
        return check_outcome(state_dir, out, err);
    return error_set(err, STATUS_FAILED, "%s holds no checkpoint%s", state_dir,
                     count > 0 ? " that can be read whole" : "");
}
