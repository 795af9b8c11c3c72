/* Copies what processes print, in whole lines, to their logs and, labelled, to our own streams.
 * While the output is full it stops reading, so that a process waits and nothing is lost. */
#ifndef PSD_LAUNCH_RELAY_H
#define PSD_LAUNCH_RELAY_H

#include "daemon/launch/output.h"

#define LAST_LINE_MAX 1000

/* Whose output it is. It must last as long as the loop runs. */
struct speaker {
    const char *name, *log_path;
    char last_line[LAST_LINE_MAX + 1]; /* Labelled. Blank lines do not count. */
    bool advises_reset;                /* It has recommended `psctl reset`. */
};

struct relays {
    uv_loop_t *loop;
    struct output *output;
    struct relay *first; /* NULL once every pipe has been read to its end. */
    bool any_paused, draining;
};

void relays_init(struct relays *relays, uv_loop_t *loop, struct output *output);

/* Returns the end of a pipe that leads to `stream`, for the caller to hand to a child and close; or
 * -1 with errno set. */
int relays_open(struct relays *relays, struct speaker *speaker, int stream);

/* For when the processes have ended: reads what they have left, however full the output is. */
void relays_drain(struct relays *relays);

/* Gives up the pipes that are still held open. */
void relays_close(struct relays *relays);

#endif
