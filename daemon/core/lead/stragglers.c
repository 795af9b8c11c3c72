#include "daemon/core/lead/stragglers.h"

#include "common/base/util.h"
#include "daemon/core/alloc.h"

#define SLOW_FACTOR 3
#define SLOW_MARGIN_US (2 * MILLISECOND) /* Less than this is the kernel scheduler's noise. */
#define SAMPLE_CAP 20                    /* Times the median. */
#define FIRST_CAP 2 /* The same for a worker's first slot, which faults its memory in. */

void stragglers_init(struct stragglers *stragglers, int workers)
{
    *stragglers =
        (struct stragglers){ALLOC(struct pace, workers), ALLOC(int64_t, workers), 0, workers};
}

void stragglers_fini(struct stragglers *stragglers)
{
    free(stragglers->paces);
    free(stragglers->sorted);
}

void stragglers_set_present(struct stragglers *stragglers, int task, bool present)
{
    struct pace *pace = &stragglers->paces[task];
    *pace = (struct pace){.slot_us = present ? 0 : pace->slot_us, .present = present};
}

void stragglers_note(struct stragglers *stragglers, int task, int64_t took_us)
{
    struct pace *pace = &stragglers->paces[task];
    int64_t median_us = stragglers->median_us;
    if (median_us > 0)
        took_us = MIN_OF(took_us, SAMPLE_CAP * MAX_OF(median_us, SLOW_MARGIN_US / 4));
    /* Slow to condemn, and quick to forgive. */
    int64_t smoothing = took_us < pace->slot_us && pace->slow ? 2 : 8;
    pace->slot_us = MAX_OF(1, pace->slot_us ? pace->slot_us + (took_us - pace->slot_us) / smoothing
                              : median_us   ? MIN_OF(took_us, FIRST_CAP * median_us)
                                            : took_us);
}

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void stragglers_review(struct stragglers *stragglers)
{
    struct pace *end = stragglers->paces + stragglers->count;
    size_t known = 0;
    for (const struct pace *pace = stragglers->paces; pace < end; pace++)
        if (pace->present && pace->slot_us > 0)
            stragglers->sorted[known++] = pace->slot_us;
    if (known == 0)
        return;
    qsort(stragglers->sorted, known, sizeof *stragglers->sorted, ascending);
    bool is_first = stragglers->median_us == 0;
    int64_t median_us = stragglers->median_us = stragglers->sorted[(known - 1) / 2];
    for (struct pace *pace = stragglers->paces; pace < end; pace++) {
        if (is_first)
            pace->slot_us = MIN_OF(pace->slot_us, FIRST_CAP * median_us);
        pace->slow = pace->present && pace->slot_us > (SLOW_FACTOR - pace->slow) * median_us &&
                     pace->slot_us > median_us + SLOW_MARGIN_US;
    }
}

int64_t stragglers_cost(const struct stragglers *stragglers, int task)
{
    const struct pace *pace = &stragglers->paces[task];
    return pace->slow ? MAX_OF(2, pace->slot_us / MAX_OF(stragglers->median_us, 1)) : 1;
}
