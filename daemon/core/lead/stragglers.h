/* How long each worker takes over a slot, and which are slow. Pure arithmetic. */
#ifndef PSD_CORE_STRAGGLERS_H
#define PSD_CORE_STRAGGLERS_H

#include <stdbool.h>
#include <stdint.h>

struct pace {
    int64_t slot_us; /* Smoothed; 0 while unknown. */
    bool present, slow;
};

struct stragglers {
    struct pace *paces; /* By worker. */
    int64_t *sorted, median_us;
    int count;
};

void stragglers_init(struct stragglers *stragglers, int workers);
void stragglers_fini(struct stragglers *stragglers);
/* A worker that comes back starts with a clean record. */
void stragglers_set_present(struct stragglers *stragglers, int task, bool present);
void stragglers_note(struct stragglers *stragglers, int task, int64_t took_us);
void stragglers_review(struct stragglers *stragglers);
/* What a slot costs that worker, in usual slot times. */
int64_t stragglers_cost(const struct stragglers *stragglers, int task);

#endif
