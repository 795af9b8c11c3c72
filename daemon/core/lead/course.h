/* What the job has to show for its steps: losses, scores and speed, in the log, in the history and
 * in the result. */
#ifndef PSD_CORE_COURSE_H
#define PSD_CORE_COURSE_H

#include "daemon/core/lead/members.h"
#include "daemon/core/lead/progress.h"
#include "daemon/core/lead/slots.h"
#include "daemon/core/outcome.h"

struct score {
    bool known;
    struct measures measures;
};

struct course {
    struct node *node;
    const struct slots *slots;
    const struct members *members;
    struct progress progress;
    struct score scores[SET_COUNT]; /* Of the weights that the job ends with. */
    int64_t first_step, first_step_us, last_step_us, epoch_logged_us; /* In this generation. */
    struct {
        int64_t since_us, from_step;
        double steps_per_second;
    } recent;
};

void course_init(struct course *course, const struct slots *slots, const struct members *members);
/* A generation begins, from the progress in a checkpoint or with NULL from nothing. */
bool course_restart(struct course *course, json_t *progress);
void course_end_step(struct course *course, const struct round *round);

bool course_needs_validation(const struct course *course, int64_t step);
/* Whether it has what early stopping goes by. */
enum status course_check_validation(const struct course *course, const struct measures *validation,
                                    struct error *err);
/* Takes an epoch's validation. Returns whether the shards must keep their values as the best. */
bool course_validate(struct course *course, const struct measures *validation);
/* Whether training is over once `step` steps are taken, and validated if need be. */
enum ending course_ending_at(const struct course *course, int64_t step);
/* Early stopping has kept some values, so those are the job's result. */
bool course_keeps_best(const struct course *course);

/* The set that the final weights have yet to be scored on, or SET_TRAIN if there is none. */
enum data_set course_next_unscored(struct course *course);
void course_set_score(struct course *course, enum data_set set, const struct measures *measures);
/* The last epoch that is finished, and validated if need be. */
int64_t course_settled_epoch(const struct course *course);
/* Up to that epoch, or with whatever follows it too. The caller frees its rows. */
struct history course_history(const struct course *course, bool with_unfinished);
void course_log_ending(const struct course *course, enum ending ending);
/* Adds the losses, the scores and the speed. */
void course_add_to_result(const struct course *course, json_t *result);
/* Adds the latest validation. */
void course_add_to_status(const struct course *course, json_t *status);

void course_tick(struct course *course);
double course_steps_per_second(const struct course *course);
/* Unlike that, this rate falls when the job stalls. */
double course_recent_steps_per_second(const struct course *course);

/* In this generation. */
static inline bool course_has_stepped(const struct course *course)
{
    return course->first_step_us != NEVER;
}

#endif
