/* Runs a prepared job: tells the policy what happens to the processes, and does as it decides. */
#ifndef PSD_LAUNCH_SUPERVISOR_H
#define PSD_LAUNCH_SUPERVISOR_H

#include "daemon/launch/relay.h"
#include "daemon/launch/setup.h"

struct supervisor {
    const struct setup *setup;
    struct output *output;
    struct policy policy;
    json_t *result; /* What the lead has recorded, or NULL. */

    struct member *members; /* One for each process. */
    struct relays relays;
    struct lane *questions;
    uv_signal_t child_ended;
    uv_timer_t timer, drain_timer;
};

/* Starts every process. The supervisor must last as long as the loop runs. False if no thread can
 * be started, and then nothing has been. */
bool supervisor_start(struct supervisor *supervisor, uv_loop_t *loop, const struct setup *setup,
                      struct output *output);

void supervisor_interrupt(struct supervisor *supervisor, int signal);

/* Runs the loop until the processes have ended and their output is read. */
void supervisor_wait(struct supervisor *supervisor);

/* Then: the exit status and, unless that is 0, why. */
int supervisor_status(const struct supervisor *supervisor, char *why, size_t capacity);

#endif
