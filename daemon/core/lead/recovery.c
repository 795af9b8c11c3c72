#include "daemon/core/lead/recovery.h"

#include <assert.h>
#include <inttypes.h>

#include "common/base/text.h"
#include "daemon/core/hello.h"

#define GENERATION_STRIDE (INT64_C(1) << 40)

void recovery_init(struct recovery *recovery, struct model *model, struct course *course,
                   struct checkpoints *checkpoints)
{
    struct shards *shards = checkpoints->shards;
    *recovery = (struct recovery){shards->node,
                                  shards,
                                  model,
                                  course,
                                  checkpoints,
                                  .listings = ALLOC(struct listing, shards->count),
                                  .resumed_from = -1};
}

void recovery_fini(struct recovery *recovery)
{
    for (int shard = 0; shard < recovery->shards->count; shard++)
        free(recovery->listings[shard].ids);
    free(recovery->listings);
    json_decref(recovery->record);
}

void recovery_restart(struct recovery *recovery)
{
    recovery->rollbacks += recovery->phase == RECOVERY_DONE;
    recovery->has_committed |= checkpoints_newest_step(recovery->checkpoints) >= 0;
    recovery->phase = RECOVERY_LISTING;
    recovery->generation = 0;
    shards_hang_up(recovery->shards);
    checkpoints_init(recovery->checkpoints, recovery->shards, &recovery->course->progress);
}

void recovery_forget_listing(struct recovery *recovery, int shard)
{
    recovery->listings[shard].count = 0;
}

void recovery_note_held(struct recovery *recovery, int shard, struct checkpoint_id id)
{
    struct listing *listing = &recovery->listings[shard];
    if (listing->count == CHECKPOINTS_LISTED_MAX)
        return;
    RESERVE(listing->ids, listing->count, listing->capacity);
    listing->ids[listing->count++] = id;
}

void recovery_note_record(struct recovery *recovery, const struct message *report)
{
    json_decref(recovery->record);
    recovery->record = recovery->phase == RECOVERY_RESTORING && report->size > 0
                           ? json_loadb(report->payload, (size_t)report->size, 0, NULL)
                           : NULL;
}

/* The first shard from `from` on that lacks the checkpoint, or NOBODY. */
static int shard_lacking(const struct recovery *recovery, struct checkpoint_id id, int from)
{
    for (int shard = from; shard < recovery->shards->count; shard++) {
        const struct listing *listing = &recovery->listings[shard];
        size_t at = 0;
        while (at < listing->count &&
               (listing->ids[at].generation != id.generation || listing->ids[at].step != id.step))
            at++;
        if (at == listing->count)
            return shard;
    }
    return NOBODY;
}

static size_t next_common(const struct recovery *recovery, size_t from)
{
    const struct listing *own = &recovery->listings[0];
    while (from < own->count && shard_lacking(recovery, own->ids[from], 1) != NOBODY)
        from++;
    return from;
}

static bool try_from(struct recovery *recovery, size_t from)
{
    if ((recovery->tried = next_common(recovery, from)) == recovery->listings[0].count)
        return false;
    struct checkpoint_id id = recovery->listings[0].ids[recovery->tried];
    recovery->phase = RECOVERY_RESTORING;
    shards_ask(
        recovery->shards,
        (struct message){.order = ORDER_RESTORE, .generation = id.generation, .step = id.step},
        NULL);
    return true;
}

/* A shard that holds a step beyond 0 proves that a checkpoint was once committed. Files of step 0
 * alone can be left by a crash before the first commit, and hold nothing that was trained. */
static enum status check_nothing_is_lost(const struct recovery *recovery, struct error *err)
{
    for (int witness = 0; witness < recovery->shards->count; witness++) {
        const struct listing *listing = &recovery->listings[witness];
        if (listing->count == 0 || (listing->ids[0].step == 0 && !recovery->has_committed))
            continue;
        /* The oldest that was trained is the likeliest to have been committed. */
        const struct checkpoint_id *id = &listing->ids[listing->count - 1];
        while (id->step == 0 && id > listing->ids)
            id--;
        char names[256] = "";
        for (int at = -1; (at = shard_lacking(recovery, *id, at + 1)) != NOBODY;)
            text_append(names, sizeof names, "%spsd %d", names[0] ? ", " : "", at);
        return error_set(
            err, STATUS_FAILED,
            "the checkpoints that psd %d holds are missing from the state.dir of %s; "
            "nothing was changed. Put the files back, or start afresh with `psctl reset`",
            witness, names);
    }
    return recovery->has_committed
               ? error_set(err, STATUS_FAILED,
                           "the checkpoints are gone from every shard's state.dir")
               : STATUS_OK;
}

/* Of two checkpoints of one step, that of the higher generation is read first. So a generation is
 * named above the one that it resumes from, whose last step it may save again. */
static void begin(struct recovery *recovery, struct checkpoint_id from)
{
    int64_t step = from.step, room = MIN_OF(INT64_MAX - from.generation, GENERATION_STRIDE);
    const struct server_host *host = &recovery->node->host;
    recovery->phase = RECOVERY_BEGINNING;
    recovery->generation = host->random_id(host->context);
    if (from.generation > 0 && room > 0)
        recovery->generation = from.generation + 1 + recovery->generation % room;
    recovery->step = step;
    shards_ask(recovery->shards,
               (struct message){.order = ORDER_BEGIN,
                                .generation = recovery->generation,
                                .step = step,
                                .slots = recovery->node->slots,
                                .factor = recovery->course->progress.rate_factor},
               recovery->model->declaration->json);
}

void recovery_begin_afresh(struct recovery *recovery)
{
    assert(recovery->phase == RECOVERY_EMPTY);
    course_restart(recovery->course, NULL);
    begin(recovery, (struct checkpoint_id){0, STEP_INIT});
}

static enum status resume(struct recovery *recovery, int64_t step, struct error *err)
{
    struct node *node = recovery->node;
    json_t *record = recovery->record, *progress = json_object_get(record, "progress");
    struct declaration *declaration;
    if (node_resume_settings(node, json_object_get(record, "settings"), err) != STATUS_OK)
        return err->status;
    for (int shard = 1; shard < recovery->shards->count; shard++)
        if (hello_check_slots(recovery->shards->seats[shard].peer, err) != STATUS_OK)
            return err->status;
    if (!progress || !course_restart(recovery->course, progress) ||
        !json_object_get(record, "declaration"))
        return error_set(err, STATUS_FAILED,
                         "the checkpoint of step %" PRId64 " does not describe a job", step);
    if (parse_declaration(node, json_object_get(record, "declaration"), &declaration, err) !=
        STATUS_OK)
        return err->status;
    model_set(recovery->model, node, declaration);
    if (step > recovery->model->plan.steps)
        return error_set(err, STATUS_REFUSED,
                         "train.epochs or train.steps ends the job at step %" PRId64
                         ", but the state is at step %" PRId64
                         "; raise it again, or start afresh with `psctl reset`",
                         recovery->model->plan.steps, step);
    const struct listing *own = &recovery->listings[0];
    for (size_t at = recovery->tried; at < own->count; at = next_common(recovery, at + 1))
        checkpoints_adopt(recovery->checkpoints, own->ids[at]);
    recovery->resumed_from = step;
    begin(recovery, own->ids[recovery->tried]);
    return STATUS_OK;
}

enum status recovery_advance(struct recovery *recovery, struct error *err)
{
    enum recovery_phase was = recovery->phase;
    const struct error *failure = &recovery->shards->failure;
    if (was == RECOVERY_EMPTY || was == RECOVERY_DONE ||
        shards_owe(recovery->shards, OWES_LIST | OWES_REPORT))
        return STATUS_OK;
    recovery->phase = RECOVERY_EMPTY; /* Unless one of the ways on is open. */
    if (was == RECOVERY_LISTING)
        return try_from(recovery, 0) ? STATUS_OK : check_nothing_is_lost(recovery, err);
    if (was == RECOVERY_BEGINNING) {
        recovery->phase = failure->status == STATUS_OK ? RECOVERY_DONE : RECOVERY_EMPTY;
        return (*err = *failure).status;
    }
    int64_t step = recovery->listings[0].ids[recovery->tried].step;
    if (failure->status == STATUS_OK)
        return resume(recovery, step, err);
    say(recovery->node, LEVEL_WARNING, "cannot use the checkpoint of step %" PRId64 ": %s", step,
        failure->text);
    error_record(err, STATUS_FAILED,
                 "no checkpoint can be read by every shard (%.500s); nothing was changed. Restore "
                 "the files, or start afresh with `psctl reset`",
                 failure->text);
    return try_from(recovery, recovery->tried + 1) ? STATUS_OK : STATUS_FAILED;
}

bool recovery_may_bring_values(const struct recovery *recovery)
{
    if (recovery->phase == RECOVERY_LISTING)
        return recovery->shards->seats[0].debts & OWES_LIST || recovery->listings[0].count > 0;
    return recovery->phase != RECOVERY_EMPTY;
}

int64_t recovery_newest_listed(const struct recovery *recovery)
{
    return recovery->listings[0].count ? recovery->listings[0].ids[0].step : 0;
}
