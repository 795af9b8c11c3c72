/* The regions that the two ends of a Unix socket have lent each other. A region's descriptor comes
 * with the first header that names it, and the loan lasts as long as the link. */
#ifndef PSD_TRANSPORT_LOANS_H
#define PSD_TRANSPORT_LOANS_H

#include "common/transport/fifo.h"
#include "common/wire/message.h"

#define LOANS_MAX 8192 /* Regions in each direction. */

/* A zeroed one is empty. */
struct loans {
    struct fifo lent, borrowed; /* Tables, sorted by id. */
    /* A read can bring the end of one header and the descriptor for the next. */
    int arrived_fds[2];
    size_t arrived_count;
};

/* Fills in the message's lent fields if its payload can be lent, and returns whether it can.
 * *passed_fd becomes a new descriptor if one must go with the header. */
bool loans_lend(struct loans *loans, struct message *message, int *passed_fd);

/* Takes over a descriptor that the peer passed, even on failure. */
enum status loans_take_fd(struct loans *loans, int fd, struct error *err);

/* Points the payload of a message with lent fields into the peer's memory. */
enum status loans_borrow(struct loans *loans, struct message *message, struct error *err);

void loans_fini(struct loans *loans);

#endif
