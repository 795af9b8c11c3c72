#include "daemon/host/metrics_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/base/version.h"

#define LABELS_MAX 4096

/* Where a family's samples come from, and so which labels they carry. */
enum scope { SCOPE_JOB, SCOPE_WORKER, SCOPE_SHARD, SCOPE_TABLE };

enum form {
    FORM_NUMBER,
    FORM_MILLISECONDS,
    FORM_LENGTH,   /* Of a list. */
    FORM_TEXT,     /* The sample is 1, and a label named like the member holds the text. */
    FORM_STATES,   /* A sample for every state of a job, so that alerts need no absent(). */
    FORM_OUTCOMES, /* A sample for each outcome of a push. */
};

/* A name that ends in _total is a counter. The value is at source[object][member], where either
 * key may be NULL. */
static const struct family {
    const char *name;
    enum scope scope;
    enum form form;
    const char *object, *member, *help;
} families[] = {
    {"state", SCOPE_JOB, FORM_STATES, NULL, "state", "1 for the state that the job is in."},
    {"step", SCOPE_JOB, FORM_NUMBER, NULL, "step", "Steps completed; falls at a rollback."},
    {"planned_steps", SCOPE_JOB, FORM_NUMBER, NULL, "steps", "Steps in the whole job."},
    {"epoch", SCOPE_JOB, FORM_NUMBER, NULL, "epoch", "Epochs completed."},
    {"planned_epochs", SCOPE_JOB, FORM_NUMBER, NULL, "epochs", "Epochs in the whole job."},
    {"loss", SCOPE_JOB, FORM_NUMBER, NULL, "loss", "Recent training loss."},
    {"gradient_norm", SCOPE_JOB, FORM_NUMBER, NULL, "gradient_norm",
     "Norm of the latest step's gradient, before clipping."},
    {"validation_loss", SCOPE_JOB, FORM_NUMBER, NULL, "validation_loss",
     "Loss in the latest validation."},
    {"validation_accuracy", SCOPE_JOB, FORM_NUMBER, NULL, "validation_accuracy",
     "Accuracy in the latest validation."},
    {"validation_rmse", SCOPE_JOB, FORM_NUMBER, NULL, "validation_rmse",
     "Root mean squared error in the latest validation."},
    {"validation_auc", SCOPE_JOB, FORM_NUMBER, NULL, "validation_auc",
     "Area under the ROC curve in the latest validation."},
    {"steps_per_second", SCOPE_JOB, FORM_NUMBER, NULL, "steps_per_second", "Rate of training."},
    {"workers_done", SCOPE_JOB, FORM_NUMBER, NULL, "done", "Workers that have sent done."},
    {"waiting_for", SCOPE_JOB, FORM_LENGTH, NULL, "waiting_for", "Peers that the job waits for."},
    {"pushes_total", SCOPE_JOB, FORM_OUTCOMES, "pushes", NULL, "Gradients received, by outcome."},
    {"max_staleness", SCOPE_JOB, FORM_NUMBER, NULL, "max_staleness",
     "Age in steps of the oldest gradient applied."},
    {"checkpoint_step", SCOPE_JOB, FORM_NUMBER, "checkpoint", "step",
     "Step of the newest committed checkpoint."},
    {"checkpoint_age_seconds", SCOPE_JOB, FORM_NUMBER, "checkpoint", "age_seconds",
     "Time since the newest checkpoint was committed."},
    {"takeovers_total", SCOPE_JOB, FORM_NUMBER, NULL, "takeovers",
     "Slots given to another worker."},
    {"recoveries_total", SCOPE_JOB, FORM_NUMBER, NULL, "recoveries", "Returns to a checkpoint."},
    {"received_bytes_total", SCOPE_JOB, FORM_NUMBER, NULL, "bytes_received", "Bytes from peers."},
    {"sent_bytes_total", SCOPE_JOB, FORM_NUMBER, NULL, "bytes_sent", "Bytes to peers."},
    {"worker_state", SCOPE_WORKER, FORM_TEXT, NULL, "state", "The state that a worker is in."},
    {"worker_transport", SCOPE_WORKER, FORM_TEXT, NULL, "transport", "How a worker is connected."},
    {"worker_slots_total", SCOPE_WORKER, FORM_NUMBER, NULL, "slots",
     "Slots that a worker has computed."},
    {"worker_slot_seconds", SCOPE_WORKER, FORM_MILLISECONDS, NULL, "slot_ms",
     "Recent time that a worker takes for a slot."},
    {"worker_barrier_wait_seconds_total", SCOPE_WORKER, FORM_NUMBER, NULL, "wait_seconds",
     "Time that the barrier has waited for a worker."},
    {"worker_pushes_total", SCOPE_WORKER, FORM_OUTCOMES, NULL, NULL,
     "Gradients received from a worker, by outcome."},
    {"shard_state", SCOPE_SHARD, FORM_TEXT, NULL, "state", "The state that a shard is in."},
    {"shard_step", SCOPE_SHARD, FORM_NUMBER, NULL, "step", "Steps that a shard has completed."},
    {"shard_bytes", SCOPE_SHARD, FORM_NUMBER, NULL, "bytes", "Size of a shard's variables."},
    {"table_rows", SCOPE_TABLE, FORM_NUMBER, NULL, "rows", "Rows in an embedding table."},
    {"table_bytes", SCOPE_TABLE, FORM_NUMBER, NULL, "bytes",
     "Memory that an embedding table takes."},
};

static const char *const states[] = {"waiting", "recovering", "training", "evaluating",
                                     "ending",  "serving",    "finished", "early_stopped",
                                     "stopped", "failed"};
static const char *const outcomes[] = {"applied", "stale", "duplicate"};

struct printer {
    FILE *out;
    const struct family *family;
    bool described;           /* The family's HELP and TYPE are out. */
    char subject[LABELS_MAX]; /* The label that names the worker, shard or table, or empty. */
};

static void add_label(char labels[LABELS_MAX], const char *name, const char *value)
{
    char printable[LABELS_MAX / 3]; /* Leaves room to escape every byte. */
    text_printable(printable, sizeof printable, value);
    text_append(labels, LABELS_MAX, "%s%s=\"", labels[0] ? "," : "", name);
    for (const char *at = printable; *at; at++)
        text_append(labels, LABELS_MAX, "%s%c", *at == '\\' || *at == '"' ? "\\" : "", *at);
    text_append(labels, LABELS_MAX, "\"");
}

static void put_sample(struct printer *printer, const char *label, const char *text, double value)
{
    const char *name = printer->family->name;
    if (!printer->described)
        fprintf(printer->out, "# HELP psd_%s %s\n# TYPE psd_%s %s\n", name, printer->family->help,
                name, strstr(name, "_total") ? "counter" : "gauge");
    printer->described = true;

    char labels[LABELS_MAX];
    text_copy(labels, sizeof labels, printer->subject);
    if (label)
        add_label(labels, label, text);
    if (labels[0])
        fprintf(printer->out, "psd_%s{%s} %.15g\n", name, labels, value);
    else
        fprintf(printer->out, "psd_%s %.15g\n", name, value);
}

static void put_samples(struct printer *printer, const json_t *source)
{
    const struct family *family = printer->family;
    const json_t *value = family->object ? json_object_get(source, family->object) : source;
    if (family->member)
        value = json_object_get(value, family->member);
    const char *text = json_string_value(value);

    switch (family->form) {
    case FORM_NUMBER:
    case FORM_MILLISECONDS:
        if (json_is_number(value))
            put_sample(printer, NULL, NULL,
                       json_number_value(value) / (family->form == FORM_MILLISECONDS ? 1000 : 1));
        break;
    case FORM_LENGTH:
        if (json_is_array(value))
            put_sample(printer, NULL, NULL, (double)json_array_size(value));
        break;
    case FORM_TEXT:
        if (text)
            put_sample(printer, family->member, text, 1);
        break;
    case FORM_STATES:
        for (size_t i = 0; text && i < COUNT_OF(states); i++)
            put_sample(printer, family->member, states[i], strcmp(text, states[i]) == 0);
        break;
    case FORM_OUTCOMES:
        for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
            const json_t *count = json_object_get(value, outcomes[i]);
            if (json_is_number(count))
                put_sample(printer, "outcome", outcomes[i], json_number_value(count));
        }
        break;
    }
}

static json_int_t task_of(const json_t *object)
{
    return json_integer_value(json_object_get(object, "task"));
}

static void put_family(FILE *out, const struct family *family, const json_t *status)
{
    struct printer printer = {.out = out, .family = family};
    if (family->scope == SCOPE_JOB) {
        put_samples(&printer, status);
        return;
    }
    static const struct {
        const char *list, *label;
    } subjects[] = {[SCOPE_WORKER] = {"workers", "worker"},
                    [SCOPE_SHARD] = {"shards", "shard"},
                    [SCOPE_TABLE] = {"tables", "table"}};
    const json_t *list = json_object_get(status, subjects[family->scope].list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(list, i), "name"));
        char task[24];
        snprintf(task, sizeof task, "%" JSON_INTEGER_FORMAT, task_of(json_array_get(list, i)));
        printer.subject[0] = '\0';
        add_label(printer.subject, subjects[family->scope].label, name ? name : task);
        put_samples(&printer, json_array_get(list, i));
    }
}

/* Prometheus keeps the label "job" for itself. */
static void put_info(FILE *out, const json_t *status)
{
    const char *job = json_string_value(json_object_get(status, "job"));
    char labels[LABELS_MAX] = "";
    add_label(labels, "name", job ? job : "");
    fprintf(out,
            "# HELP psd_info The job's name, this shard and its release.\n# TYPE psd_info gauge\n"
            "psd_info{%s,shard=\"%" JSON_INTEGER_FORMAT "\",version=\"" PSD_RELEASE "\"} 1\n",
            labels, task_of(status));
}

char *metrics_text(const json_t *status)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    put_info(out, status);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        put_family(out, &families[i], status);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}

bool metrics_healthy(const json_t *status)
{
    const char *state = json_string_value(json_object_get(status, "state"));
    return !state || strcmp(state, "failed") != 0;
}
