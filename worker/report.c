#include "worker/report.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/system.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/config/config.h"
#include "common/job/measures.h"

#define RESULT_DIGITS 15 /* Any number of up to this many digits is printed as psd sent it. */

void report_init(struct report *report, bool json, int progress_fd)
{
    *report = (struct report){.json = json, .task = -1};
    pthread_mutex_init(&report->lock, NULL);
    progress_init(&report->progress, progress_fd);
}

void report_task(struct report *report, int task)
{
    pthread_mutex_lock(&report->lock);
    report->task = task;
    if (task == TASK_AUTO)
        log_set_name("extra worker");
    else
        log_set_name("worker %d", task);
    pthread_mutex_unlock(&report->lock);
}

void report_progress(struct report *report, const psd_progress *job)
{
    pthread_mutex_lock(&report->lock);
    report->job = *job;
    report->job_known = job->steps > 0;
    if (report->job_known)
        progress_show(&report->progress, job, system_now_us());
    pthread_mutex_unlock(&report->lock);
}

static json_t *number_or_null(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

/* Stands in for psd's result when there is none. */
static json_t *own_result(const struct report *report, const char *state)
{
    static const char *const members[] = {"steps",           "epochs",
                                          "resumed_from",    "loss",
                                          "validation_loss", "validation_accuracy",
                                          "validation_rmse", "validation_auc",
                                          "test_loss",       "test_accuracy",
                                          "test_rmse",       "test_auc",
                                          "best_epoch",      "steps_per_second",
                                          "weights_digest"};
    json_t *result = json_pack("{ss}", "state", state);
    for (size_t i = 0; i < COUNT_OF(members); i++)
        json_object_set_new(result, members[i], json_null());
    if (report->job_known) {
        json_object_set_new(result, "steps", json_integer(report->job.step));
        json_object_set_new(result, "epochs", json_integer(report->job.epoch));
        json_object_set_new(result, "loss", number_or_null(report->job.loss));
        json_object_set_new(result, "validation_loss", number_or_null(report->job.validation_loss));
    }
    return result;
}

/* Takes over `result`. Returns false if the line could not be written. */
static bool print_json(const struct report *report, json_t *result, const char *error)
{
    if (error && !json_is_string(json_object_get(result, "error"))) {
        char printable[4 * ERROR_TEXT_MAX];
        text_printable(printable, sizeof printable, error);
        json_object_set_new(result, "error", json_string(printable));
    }
    json_object_set_new(result, "task",
                        report->task >= 0 ? json_integer(report->task) : json_null());
    json_object_set_new(result, "pushes",
                        json_pack("{sIsIsI}", "applied", (json_int_t)report->job.applied, "stale",
                                  (json_int_t)report->job.stale, "duplicate",
                                  (json_int_t)report->job.duplicate));
    bool written =
        json_dumpf(result, stdout, JSON_COMPACT | JSON_REAL_PRECISION(RESULT_DIGITS)) == 0 &&
        putchar('\n') != EOF && !fflush(stdout);
    if (!written)
        log_line(LEVEL_ERROR, "write the result: %s", strerror(errno));
    json_decref(result);
    return written;
}

static void log_result(const json_t *result)
{
    static const struct {
        const char *key, *label, *measure;
    } figures[] = {
        {"loss", "", "loss"},
        {"validation_accuracy", "validation ", "accuracy"},
        {"validation_rmse", "validation ", "rmse"},
        {"validation_auc", "validation ", "auc"},
        {"test_accuracy", "test ", "accuracy"},
        {"test_rmse", "test ", "rmse"},
        {"test_auc", "test ", "auc"},
    };
    const char *state = json_string_value(json_object_get(result, "state"));
    if (state && strcmp(state, "early_stopped") == 0)
        state = "stopped early";
    char line[256] = "";
    text_append(line, sizeof line, "%s at step %" JSON_INTEGER_FORMAT, state ? state : "ended",
                json_integer_value(json_object_get(result, "steps")));
    const char *separator = ": ";
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        const json_t *value = json_object_get(result, figures[i].key);
        if (!json_is_number(value))
            continue;
        text_append(line, sizeof line, "%s%s%s %s", separator, figures[i].label, figures[i].measure,
                    measure_figure(figures[i].measure, json_number_value(value)).text);
        separator = ", ";
    }
    json_int_t best_epoch = json_integer_value(json_object_get(result, "best_epoch"));
    if (best_epoch > 0)
        text_append(line, sizeof line, "%sbest epoch %" JSON_INTEGER_FORMAT, separator, best_epoch);
    log_line(LEVEL_INFO, "%s", line);
}

/* Call it with the lock held. Takes over `result`. */
static bool close_run(struct report *report, json_t *result, const char *error)
{
    report->ended = true;
    if (report->json)
        return print_json(report, result, error);
    json_decref(result);
    return true;
}

/* Closes the run, releases the lock and returns the exit status. */
static enum status finish(struct report *report, json_t *result, const struct error *err)
{
    bool written = close_run(report, result, err ? err->text : NULL);
    pthread_mutex_unlock(&report->lock);
    if (err)
        return err->status;
    return written ? STATUS_OK : STATUS_FAILED;
}

enum status report_end(struct report *report, const char *result, const struct error *err)
{
    json_t *parsed = result ? json_loads(result, 0, NULL) : NULL;
    pthread_mutex_lock(&report->lock);
    progress_clear(&report->progress);
    if (err)
        log_line(LEVEL_ERROR, "%s", err->text);
    else if (parsed)
        log_result(parsed);
    return finish(report, parsed ? parsed : own_result(report, err ? "failed" : "unneeded"), err);
}

enum status report_evaluator(struct report *report)
{
    pthread_mutex_lock(&report->lock);
    log_line(LEVEL_INFO, "an evaluator has nothing to do: the cluster evaluates by itself, on "
                         "data.validation and data.test");
    return finish(report, own_result(report, "finished"), NULL);
}

bool report_interruption(struct report *report, int signal_number)
{
    const char *error =
        signal_number == SIGINT ? "interrupted by SIGINT" : "interrupted by SIGTERM";
    pthread_mutex_lock(&report->lock);
    if (report->ended) {
        pthread_mutex_unlock(&report->lock);
        return false;
    }
    progress_clear(&report->progress);
    log_line(LEVEL_INFO, "%s; this worker does not count as done", error);
    close_run(report, own_result(report, "interrupted"), error);
    return true;
}
