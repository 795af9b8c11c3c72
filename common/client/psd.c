/* Opening and closing a handle, and the calls that go through the control connection. */
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "common/client/handle.h"
#include "common/client/sized.h"

/* Once the job has an outcome, psd excuses a worker whose done does not get through. */
#define DONE_AFTER_SUCCESS_US (5 * SECOND)
#define DONE_AFTER_FAILURE_US SECOND

_Static_assert((int)PSD_FAILED == STATUS_FAILED && (int)PSD_INVALID == STATUS_INVALID &&
                   (int)PSD_TIMEOUT == STATUS_TIMEOUT && (int)PSD_REFUSED == STATUS_REFUSED &&
                   (int)PSD_INTERRUPTED == STATUS_INTERRUPTED,
               "the public statuses are the internal ones");
// NOLINTNEXTLINE(misc-redundant-expression): two headers spell the same number.
_Static_assert(PSD_TASK_AUTO == TASK_AUTO, "psd.h names it too");
_Static_assert(PSD_SHARED_MAX == SHARED_VALUES_MAX, "psd.h states the limit");

psd_status handle_result(psd *handle, enum status status)
{
    if (status != STATUS_OK)
        text_printable(handle->error_text, sizeof handle->error_text, handle->error.text);
    return (psd_status)status;
}

static enum status set_up(psd *handle, const struct config *config)
{
    const char *origin;
    int given = handle->callbacks.task < TASK_AUTO ? TASK_UNSET : handle->callbacks.task;
    if (config_task(config, ROLE_WORKER, given, &handle->task, &origin, &handle->task_error) !=
        STATUS_OK)
        handle->task = -1;
    else if (handle->task == TASK_EVALUATOR)
        error_record(&handle->task_error, STATUS_INVALID,
                     "TF_CONFIG names an evaluator, which has nothing to do: the cluster evaluates "
                     "by itself");
    handle->task = handle->task == TASK_EVALUATOR ? -1 : handle->task;

    enum status status = key_load(config->security.key_file, &handle->key, &handle->error);
    if (status != STATUS_OK)
        return status;
    if (!(handle->control = control_new(config, handle->key, &handle->callbacks)))
        return error_no_memory(&handle->error);
    handle->config = config;
    return STATUS_OK;
}

static enum status load(psd *handle)
{
    const psd_options *options = &handle->callbacks;
    struct config_source source = {.path = options->config,
                                   .overrides = options->overrides,
                                   .ps = options->ps,
                                   .run_dir = options->run_dir};
    while (source.overrides && source.overrides[source.override_count])
        source.override_count++;
    return config_load(&source, &handle->own_config, &handle->error);
}

psd_status psd_open_loaded(const struct config *config, const psd_options *options, psd **out)
{
    psd *handle = *out = calloc(1, sizeof *handle);
    if (!handle)
        return PSD_FAILED;
    handle->task = -1;
    handle->callbacks = (psd_options)PSD_OPTIONS_INIT;
    enum status status =
        options ? sized_copy(&sized_options, &handle->callbacks, options, &handle->error)
                : STATUS_OK;
    if (status == STATUS_OK && !config)
        status = load(handle);
    if (status == STATUS_OK)
        status = set_up(handle, config ? config : handle->own_config);
    return handle_result(handle, status);
}

psd_status psd_open(const psd_options *options, psd **out)
{
    return out ? psd_open_loaded(NULL, options, out) : PSD_INVALID;
}

void psd_close(psd *handle)
{
    if (!handle)
        return;
    session_free(handle->session);
    if (handle->control)
        control_free(handle->control);
    if (handle->key)
        key_free(handle->key);
    if (handle->own_config)
        config_free(handle->own_config);
    ranking_free(handle->ranking);
    free(handle->rows.numbers);
    free(handle->previewed_rows.numbers);
    free(handle);
}

const char *psd_error(const psd *handle)
{
    return handle ? handle->error_text : "out of memory";
}

const char *psd_version(void)
{
    return PSD_RELEASE;
}

int psd_task(const psd *handle)
{
    if (!handle || !handle->session || handle->task != TASK_AUTO)
        return handle ? handle->task : -1;
    int task = client_facts(session_enter(handle->session))->task;
    session_leave(handle->session);
    return task;
}

int psd_workers(const psd *handle)
{
    return handle && handle->config ? handle->config->cluster.workers : 0;
}

psd_status handle_check(psd *handle, bool needs_task)
{
    if (!handle || !handle->config) /* psd_error still says why it did not open. */
        return PSD_INVALID;
    if (!needs_task || handle->task != -1)
        return PSD_OK;
    handle->error = handle->task_error;
    return handle_result(handle, handle->error.status);
}

static int64_t done_timeout_us(const psd *handle, const struct client_facts *facts)
{
    int64_t timeout_us = handle->config->timeouts.connect_us;
    if (!facts->result)
        return timeout_us;
    return MIN_OF(timeout_us,
                  facts->error.status == STATUS_OK ? DONE_AFTER_SUCCESS_US : DONE_AFTER_FAILURE_US);
}

psd_status psd_done(psd *handle)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    int64_t timeout_us = handle->config->timeouts.connect_us;
    bool has_outcome = false;
    if (handle->session) {
        const struct client_facts *facts = client_facts(session_enter(handle->session));
        has_outcome = facts->result != NULL;
        timeout_us = done_timeout_us(handle, facts);
        session_on_overstay(handle->session, NULL, NULL);
        session_leave(handle->session);
    }
    if (config_is_extra(handle->config, handle->task))
        return PSD_OK;
    enum status status = control_done(handle->control, handle->task, timeout_us, &handle->error);
    return has_outcome && status != STATUS_INTERRUPTED ? PSD_OK : handle_result(handle, status);
}

static void end_overstay(void *context, const struct client_facts *facts)
{
    psd *handle = context;
    struct error excused;
    if (facts->result && !config_is_extra(handle->config, handle->task))
        control_done(handle->control, handle->task, done_timeout_us(handle, facts), &excused);
    handle->quit(handle->quit_context, &facts->progress, facts->result,
                 facts->error.status == STATUS_OK ? NULL : &facts->error);
}

void psd_on_overstay(psd *handle, psd_quit *quit, void *context)
{
    handle->quit = quit;
    handle->quit_context = context;
    session_enter(handle->session);
    session_on_overstay(handle->session, end_overstay, handle);
    session_leave(handle->session);
}

psd_status psd_values(psd *handle, float *values, size_t count)
{
    psd_status checked = handle_check(handle, false);
    if (checked != PSD_OK)
        return checked;
    struct model_copy copy;
    enum status status = control_model(
        handle->control, VIEW_BEST, (int64_t)MIN_OF(count, PARAMETERS_MAX), &copy, &handle->error);
    if (status != STATUS_OK)
        return handle_result(handle, status);
    size_t total = (size_t)copy.count;
    if (values && count == total && total > 0)
        memcpy(values, copy.values, total * sizeof *values);
    else if (count > 0 || total > 0)
        checked = handle_misuse(handle, "the model has %zu values, but there is room for %zu",
                                total, values ? count : 0);
    model_copy_fini(&copy);
    return checked;
}

static psd_status variable(psd *handle, enum request_op op, const char *name,
                           const psd_shared *operand, psd_shared *result)
{
    psd_status checked = handle_check(handle, false);
    if (checked != PSD_OK)
        return checked;
    if (!name || (op == OP_GET ? !result : !operand))
        return handle_misuse(handle, "a shared variable's name or value is NULL");
    if (operand &&
        (operand->count < 1 || operand->count > (operand->is_array ? PSD_SHARED_MAX : 1)))
        return handle_misuse(handle, "a shared value is a number or an array of 1 to %d numbers",
                             PSD_SHARED_MAX);
    psd_shared unused;
    bool is_model;
    return handle_result(handle,
                         control_variable(handle->control, op, name, operand,
                                          result ? result : &unused, &is_model, &handle->error));
}

psd_status psd_get(psd *handle, const char *name, psd_shared *result)
{
    return variable(handle, OP_GET, name, NULL, result);
}

psd_status psd_set(psd *handle, const char *name, const psd_shared *value)
{
    return variable(handle, OP_SET, name, value, NULL);
}

psd_status psd_add(psd *handle, const char *name, const psd_shared *amount, psd_shared *result)
{
    return variable(handle, OP_ADD, name, amount, result);
}
