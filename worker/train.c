/* psd-worker train: a worker's life from the cluster file to done. */
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/client/embed.h"
#include "worker/blas.h"
#include "worker/commands.h"
#include "worker/older_job.h"
#include "worker/overstay.h"
#include "worker/saved_model.h"
#include "worker/trainer.h"
#include "worker/weights.h"

struct worker {
    struct report *report;
    struct config *config;
    int task;
    psd *handle;
    bool first_rules; /* See struct data_options. */
    struct data *data;
    struct trainer trainer;
    struct safetensors *init; /* model.init, while libpsd may read embedding tables in it. */
};

_Static_assert((int)PSD_FAILED == STATUS_FAILED && (int)PSD_REFUSED == STATUS_REFUSED,
               "libpsd's statuses are ours");

static enum status check(const struct worker *worker, psd_status outcome, struct error *err)
{
    enum status status = (enum status)outcome;
    return status == STATUS_OK ? status : error_set(err, status, "%s", psd_error(worker->handle));
}

static void log_from_library(void *context, int priority, const char *line)
{
    (void)context;
    log_line((enum log_level)priority, "%s", line);
}

static enum status configure(struct worker *worker, const struct config_source *source, int given,
                             struct error *err)
{
    const char *origin;
    enum status status = config_load(source, &worker->config, err);
    if (status == STATUS_OK)
        status = config_task(worker->config, ROLE_WORKER, given, &worker->task, &origin, err);
    if (status != STATUS_OK || worker->task == TASK_EVALUATOR)
        return status;
    report_task(worker->report, worker->task);

    const struct config *config = worker->config;
    const char *missing = !config->model.layer_count     ? "model"
                          : !config->data.train.features ? "data"
                          : !config->train.enabled       ? "train"
                                                         : NULL;
    if (missing)
        return error_set(err, STATUS_INVALID,
                         "%s has no %s section; psd-worker needs model, data and train",
                         config->path, missing);
    if (origin)
        log_line(LEVEL_INFO, "the task index comes from %s", origin);
    return blas_start(config->train.threads, err);
}

static enum status join(struct worker *worker, struct error *err)
{
    psd_options options = PSD_OPTIONS_INIT;
    options.task = worker->task;
    options.log = log_from_library;
    psd_status status = psd_open_loaded(worker->config, &options, &worker->handle);
    return check(worker, status == PSD_OK ? psd_join(worker->handle) : status, err);
}

static void log_description(const struct data *data, enum log_level level)
{
    const char *line;
    for (size_t i = 0; (line = data_description(data, i)); i++) {
        size_t mark = strncmp(line, DATA_WARNING, strlen(DATA_WARNING)) ? 0 : strlen(DATA_WARNING);
        log_line(mark ? LEVEL_WARNING : level, "%s", line + mark);
    }
}

/* Sets *over, and leaves the data unfinished, if the job turns out to have ended already. */
static enum status load_data(struct worker *worker, bool *over, struct error *err)
{
    struct data_options options = {.task = worker->task, .first_rules = worker->first_rules};
    const char *init = worker->config->model.init;
    if (init && !worker->first_rules && saved_model_read_schema(init, &options.base, err)) {
        error_prefix(err, "model.init");
        return err->status;
    }
    enum status status = data_load(worker->config, options, &worker->data, err);
    if (status != STATUS_OK)
        return status;
    const psd_bytes *offers = NULL;
    bool split = data_is_split(worker->data);
    if (split) {
        psd_bytes own = data_summary(worker->data);
        status = check(worker, psd_exchange(worker->handle, own.data, own.size, &offers), err);
        *over = !offers;
        if (status != STATUS_OK || *over)
            return status;
    }
    status = data_finish(worker->data, offers, err);
    if (status != STATUS_OK || split || worker->task == 0)
        log_description(worker->data, status == STATUS_OK ? LEVEL_INFO : LEVEL_ERROR);
    return status;
}

static enum status first_values(struct worker *worker, float *values, struct error *err)
{
    const struct config *config = worker->config;
    const struct net *net = worker->trainer.net;
    struct embeddings *embeddings = &worker->trainer.embeddings;
    if (!config->model.init) {
        net_seed(net, (uint64_t)config->train.seed, values);
        return STATUS_OK;
    }
    struct safetensors *file = NULL;
    enum status status = safetensors_open(config->model.init, &file, err);
    if (status == STATUS_OK &&
        (status = weights_read(net, embeddings, file, values, err)) != STATUS_OK)
        error_prefix(err, "%s", config->model.init);
    if (status != STATUS_OK)
        error_prefix(err, "model.init");
    if (embeddings->count > 0)
        worker->init = file;
    else
        safetensors_free(file);
    return status;
}

/* Completes `model`, whose variables and values are set, and declares it. */
static enum status declare_with(struct worker *worker, psd_model model, struct error *err)
{
    char build[160];
    blas_describe(build, sizeof build);
    char *net_text = saved_model_describe(worker->trainer.net);
    char *schema_text = schema_to_json(data_schema(worker->data));
    char *hint = schema_hint(data_schema(worker->data));
    const char *metadata[] = {SAVED_MODEL_NET_KEY,
                              net_text,
                              SAVED_MODEL_SCHEMA_KEY,
                              schema_text,
                              hint && *hint ? SAVED_MODEL_HINT_KEY : NULL,
                              hint,
                              NULL};
    model.tables = worker->trainer.embeddings.tables;
    model.table_count = worker->trainer.embeddings.count;
    if (model.table_count > 0)
        psd_promise_prefetch(worker->handle);
    model.train = data_rows(worker->data, SET_TRAIN);
    model.validation = data_rows(worker->data, SET_VALIDATION);
    model.test = data_rows(worker->data, SET_TEST);
    model.metric = loss_is_regression(worker->config->model.loss) ? PSD_RMSE : PSD_ACCURACY;
    model.data_digest = data_digest(worker->data);
    model.metadata = metadata;
    model.build = build;
    enum status status = net_text && schema_text && hint
                             ? check(worker, psd_declare(worker->handle, &model), err)
                             : error_no_memory(err);
    free(net_text);
    free(schema_text);
    free(hint);
    return status;
}

static enum status declare(struct worker *worker, struct error *err)
{
    const struct net *net = worker->trainer.net;
    size_t count = weights_tensor_count(net);
    struct weights_tensor *tensors = calloc(count, sizeof *tensors);
    psd_variable *variables = calloc(count, sizeof *variables);
    float *values = calloc(net->parameter_count, sizeof *values);
    enum status status =
        tensors && variables && values ? first_values(worker, values, err) : error_no_memory(err);
    if (status == STATUS_OK) {
        for (size_t i = 0; i < count; i++) {
            tensors[i] = weights_tensor(net, i);
            variables[i] = (psd_variable){tensors[i].name, tensors[i].rank, tensors[i].shape};
        }
        psd_model model = PSD_MODEL_INIT;
        model.variables = variables;
        model.variable_count = count;
        model.values = values;
        status = declare_with(worker, model, err);
    }
    free(tensors);
    free(variables);
    free(values);
    return status;
}

static enum status prepare(struct worker *worker, struct error *err)
{
    bool over = false;
    enum status status = load_data(worker, &over, err);
    if (status != STATUS_OK || over)
        return status;
    status = trainer_init(&worker->trainer, worker->config, worker->data, err);
    return status == STATUS_OK ? declare(worker, err) : status;
}

static enum status enter(struct worker *worker, struct error *err)
{
    if (join(worker, err))
        return err->status;
    overstay_forbid(worker->handle, worker->report);
    return prepare(worker, err);
}

static void leave(struct worker *worker)
{
    psd_close(worker->handle);
    safetensors_free(worker->init);
    trainer_fini(&worker->trainer);
    data_free(worker->data);
    *worker =
        (struct worker){.report = worker->report, .config = worker->config, .task = worker->task};
}

/* Whether, after a failure to enter, the first release's reading of the data may be the job's. Data
 * that only that release accepts must never begin a job, so then psd is asked first. */
static bool may_have_first_rules(struct worker *worker, const struct error *failure)
{
    if (worker->trainer.net)
        return failure->status == STATUS_REFUSED && data_departs_from_first_rules(worker->data);
    if (failure->status != STATUS_INVALID || !worker->config->state.dir)
        return false;
    data_free(worker->data);
    worker->data = NULL;
    if (!older_job_accepts_data(worker->config, worker->task))
        return false;
    log_line(LEVEL_INFO, "the data cannot begin a job; asking psd whether one has begun");
    if (!older_job_has_begun(worker->config))
        return false;
    log_line(LEVEL_WARNING, "%s", failure->text);
    return true;
}

/* Only psd knows what a job began with, and it accepts no other reading of the data. */
static enum status enter_as_begun(struct worker *worker, struct error *err)
{
    enum status status = enter(worker, err);
    if (status == STATUS_OK || !worker->handle || !may_have_first_rules(worker, err))
        return status;
    log_line(LEVEL_INFO,
             "the job may have been begun by an older psd-worker; reading the data as that did");
    leave(worker);
    worker->first_rules = true;
    struct error again;
    if (enter(worker, &again) == STATUS_OK)
        return STATUS_OK;
    if (again.status != STATUS_REFUSED && again.status != STATUS_INVALID)
        *err = again;
    return err->status;
}

static psd_status answer_slots(struct worker *worker)
{
    const psd_slot *slot;
    psd_status status;
    while ((status = psd_next(worker->handle, &slot)) == PSD_OK && slot->work != PSD_END) {
        status = trainer_answer(&worker->trainer, worker->handle, slot);
        if (status != PSD_OK)
            break;
        report_progress(worker->report, psd_get_progress(worker->handle));
    }
    return status;
}

static enum status take_part(struct worker *worker, struct error *err)
{
    enum status status = enter_as_begun(worker, err);
    if (!worker->handle)
        return status;
    report_task(worker->report, psd_task(worker->handle));
    if (status == STATUS_OK)
        status = check(worker, answer_slots(worker), err);

    /* A worker is done when the job is over, well or not, but not when it has failed by itself. */
    if (status == STATUS_OK)
        status = check(worker, psd_done(worker->handle), err);
    else if (psd_result(worker->handle))
        psd_done(worker->handle);
    report_progress(worker->report, psd_get_progress(worker->handle));
    return status;
}

enum status train_run(const struct config_source *source, int task, struct report *report)
{
    struct worker worker = {.report = report};
    struct error err;
    enum status status = configure(&worker, source, task, &err);
    if (status == STATUS_OK && worker.task == TASK_EVALUATOR) {
        status = report_evaluator(report);
    } else {
        if (status == STATUS_OK)
            status = take_part(&worker, &err);
        const char *result = worker.handle ? psd_result(worker.handle) : NULL;
        status = report_end(report, result, status == STATUS_OK ? NULL : &err);
    }
    leave(&worker);
    config_free(worker.config);
    return status;
}
