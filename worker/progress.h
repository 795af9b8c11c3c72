/* Shows how training is going: a bar that is redrawn in place, or now and then a line in the log.
 */
#ifndef PSD_WORKER_PROGRESS_H
#define PSD_WORKER_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/client/psd.h"

#define PROGRESS_COLUMNS_MAX 120

struct progress_mark {
    int64_t step, time_us;
};

struct progress {
    int bar_fd; /* -1 for lines in the log. */
    bool started, drawn;
    int64_t due_us, shown_step;
    struct progress_mark older, newer; /* The rate is measured from `older`. */
};

/* With `bar_fd` at -1 the bar goes to standard error if that is a terminal. */
void progress_init(struct progress *progress, int bar_fd);

/* Call it as often as there is news; it shows only what is due. */
void progress_show(struct progress *progress, const psd_progress *job, int64_t now_us);

/* Erases the bar. */
void progress_clear(struct progress *progress);

/* Fits what matters most into `columns`, with a bar in any room left. A rate of 0 is unknown. */
void progress_format(const psd_progress *job, double steps_per_second, int columns, bool with_bar,
                     char text[PROGRESS_COLUMNS_MAX + 1]);

#endif
