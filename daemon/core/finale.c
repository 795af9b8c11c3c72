/* From the last committed checkpoint to the outcome: evaluate, gather the model, write it. These
 * steps change no state, so after a crash they are simply taken again. */
#include <inttypes.h>
#include <math.h>

#include "daemon/core/parts.h"

bool finale_uses_best(const struct server *server)
{
    return server->config->train.patience && server->lead->progress.best.epoch > 0;
}

/* The validation that describes the values in the output, if an epoch's end has given it. */
static struct score known_validation(const struct server *server)
{
    const struct progress *progress = &server->lead->progress;
    const struct history_row *row = finale_uses_best(server) ? &progress->best : &progress->last;
    bool known = finale_uses_best(server) ||
                 (row->epoch > 0 && progress->validated_step == server->lead->scheduler.closed);
    return (struct score){known, row->validation_loss, row->validation_metric};
}

static bool evaluate(struct server *server)
{
    struct lead *lead = server->lead;
    const struct row_counts *rows = server->declaration->rows;
    if (!lead->validation.known)
        lead->validation = known_validation(server);
    if (lead->ending == JOB_STOPPED)
        return true;
    if (lead->scheduler.evaluation.open)
        return false;
    if (rows[SET_VALIDATION].total > 0 && !lead->validation.known)
        scheduler_open_evaluation(server, WORK_VALIDATION, VIEW_EXACT);
    else if (rows[SET_TEST].total > 0 && !lead->test.known)
        scheduler_open_evaluation(server, WORK_TEST,
                                  finale_uses_best(server) ? VIEW_BEST : VIEW_EXACT);
    return !lead->scheduler.evaluation.open;
}

static struct history final_history(const struct server *server)
{
    const struct lead *lead = server->lead;
    const struct plan *plan = &server->plan;
    int64_t step = steps_closed(server);
    bool validated = lead->validation.known && !finale_uses_best(server);
    struct history_row unfinished = {
        .epoch = lead->progress.last.epoch + 1,
        .step = step,
        .learning_rate = optimizer_rate(&server->config->optimizer, MAX_OF(step - 1, 0),
                                        plan->epoch_steps, plan->steps),
        .loss = progress_loss(&lead->progress),
        .validation_loss = validated ? lead->validation.loss : NAN,
        .validation_metric = validated ? lead->validation.metric : NAN,
    };
    struct history history = progress_history(&lead->progress, &unfinished);
    history.metric = server->declaration->metric;
    history.best_epoch = finale_uses_best(server) ? lead->progress.best.epoch : 0;
    return history;
}

static void write_output(struct server *server)
{
    struct lead *lead = server->lead;
    struct disk_job job = {.work = DISK_OUTPUT,
                           .values = lead->gathered.region->base,
                           .history = final_history(server)};
    json_t *copy = must(json_deep_copy(server->declaration->json));
    declaration_new(copy, &job.declaration, &job.error); /* It was accepted before. */
    must(job.declaration);
    json_decref(copy);
    lead->gathered.in_output = true;
    submit(server, job);
}

static void log_result(struct server *server)
{
    static const char *const words[] = {[JOB_FINISHED] = "finished",
                                        [JOB_EARLY_STOPPED] = "stopped early",
                                        [JOB_STOPPED] = "stopped"};
    const struct lead *lead = server->lead;
    char scores[256] = "";
    describe_score(server, "validation", &lead->validation, scores, sizeof scores);
    describe_score(server, "test", &lead->test, scores, sizeof scores);
    if (finale_uses_best(server))
        say(server, LEVEL_INFO, "keeping the weights of epoch %" PRId64 ", the best",
            lead->progress.best.epoch);
    say(server, LEVEL_INFO, "%s at step %" PRId64 ": loss %.4g%s", words[lead->ending],
        steps_closed(server), progress_loss(&lead->progress), scores);
    if (server->config->train.output)
        say(server, LEVEL_INFO, "wrote %s", server->config->train.output);
}

void finale_advance(struct server *server)
{
    struct lead *lead = server->lead;
    struct gathered *gathered = &lead->gathered;
    int64_t step = lead->scheduler.closed;
    if (!evaluate(server) || gathered->owed > 0 || gathered->in_output)
        return;
    if (!gathered->complete || gathered->id == 0 || gathered->step != step ||
        gathered->view != VIEW_BEST) {
        lead->output_written = false;
        if (!gather_is_in_use(server))
            gather_begin(server, step, VIEW_BEST);
    } else if (!lead->output_written) {
        write_output(server);
    } else {
        log_result(server);
        digest_text(gathered->region->base, (size_t)server->declaration->total * sizeof(float),
                    lead->weights_digest);
        outcome_set(server, lead->ending);
    }
}
