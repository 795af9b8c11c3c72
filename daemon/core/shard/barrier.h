/* One shard's barrier. It waits for (slot, chunk) pairs, not for messages: the first copy of each
 * counts and later ones are ignored. A chunk is updated once every slot has it, and a step closes
 * once every chunk is. In async mode later steps' gradients wait here for their turn.
 *
 * Under clipping a chunk that every slot has is only measured, which changes no value. All are
 * updated once the lead has heard from every shard and has given the gradient's scale.
 *
 * A slot's row gradients come with its first chunk, and the tables follow the last chunk's update.
 */
#ifndef PSD_CORE_BARRIER_H
#define PSD_CORE_BARRIER_H

#include "daemon/core/documents.h"
#include "daemon/core/shard/rows/tables.h"
#include "daemon/core/shard/segments.h"
#include "daemon/core/shard/tally.h"
#include "daemon/core/shard/values.h"

struct barrier {
    const struct config *config;
    const struct plan *plan;
    const struct declaration *declaration;
    struct values values;
    struct tables *tables; /* Or NULL. */
    struct segments segments;
    struct step_factors factors;
    int64_t optimizer_since; /* The step at which the optimizer's state was last fresh. */
    struct tally *tallies;   /* A ring, by step. */
    int depth;
    float *weights;
    struct spares spares;
};

/* NULL when out of memory. Takes over `tables`, which may be NULL. */
struct barrier *barrier_new(const struct config *config, const struct model *model,
                            struct tables *tables, struct range range,
                            const struct region_allocator *shareable,
                            const struct region_allocator *unshared);
void barrier_free(struct barrier *barrier);
/* With `with_state` the optimizer goes on as it was, fresh at step `since`. */
bool barrier_restore(struct barrier *barrier, const struct snapshot *snapshot, bool with_state,
                     int64_t since);

/* Whether a push's header makes sense. It says nothing of staleness, which can change before the
 * last byte is in. */
enum status barrier_check(const struct barrier *barrier, const struct message *push,
                          struct error *err);

/* The part of that which concerns its step and slot. */
enum status barrier_check_slot(const struct barrier *barrier, const struct message *push,
                               struct error *err);

/* A buffer for one chunk in flight, or NULL. barrier_add takes it back; otherwise barrier_unstage
 * must. */
void *barrier_stage(struct barrier *barrier);
void barrier_unstage(struct barrier *barrier, void *buffer);

/* Takes in a checked push for an open step. A push ends with the range's first chunk, which leaves
 * a receipt for each of its slots in the step's tally. Takes over `rows`, in the order of their
 * slots, which only such a push may have. */
enum status barrier_add(struct barrier *barrier, const struct message *push, struct row_piece *rows,
                        struct peer *sender, int task, struct error *err);

/* Copies whatever `sender` has lent, and blanks its receipts. False when out of memory. */
bool barrier_forget(struct barrier *barrier, const struct peer *sender);

bool barrier_has_work(const struct barrier *barrier);

/* Measures a turn of the ready chunks while the step awaits its scale, or else updates them. Both
 * fail, naming the cause, if anything is not finite. */
enum status barrier_measure(struct barrier *barrier, const struct parallel *parallel,
                            struct error *err);
enum status barrier_apply(struct barrier *barrier, const struct parallel *parallel,
                          struct error *err);

/* False unless that step is wholly measured and awaits its scale. */
bool barrier_set_scale(struct barrier *barrier, int64_t step, double scale);
/* For the steps whose update has yet to begin. */
void barrier_set_rate_factor(struct barrier *barrier, double factor);

/* Closes the current step if every chunk is updated. The tally, with its verdicts settled, can be
 * read until the next call that changes the barrier. */
const struct tally *barrier_close(struct barrier *barrier);

/* The tally of the current step, for seeing what it lacks. */
const struct tally *barrier_current(struct barrier *barrier);

#endif
