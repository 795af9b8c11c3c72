/* Shared by the three parts of a link: link.c makes it and sends, receive.c cuts the input into
 * messages, and admit.c decides what an accepted connection becomes. */
#ifndef PSD_TRANSPORT_LINK_PRIVATE_H
#define PSD_TRANSPORT_LINK_PRIVATE_H

#include "common/transport/link.h"
#include "common/transport/loans.h"
#include "common/transport/outbox.h"

#define FRAME_HEAD_MAX (WIRE_HEADER_MAX + WIRE_PREFIX_MAX)

enum admission {
    ADMISSION_NONE,       /* This end dialled. */
    ADMISSION_FIRST_BYTE, /* TCP: TLS or not? */
    ADMISSION_MAY_MOVE,   /* TCP: the first message may ask for shared memory. */
    ADMISSION_TOKEN,      /* Unix: the first message must present the token. */
    ADMISSION_DONE,
};

struct link {
    struct stream stream;
    bool is_shared;
    struct outbox outbox;
    struct loans loans;

    enum admission admission;
    const struct key *key;
    const struct local_offer *offer;

    bool reading_ended;
    struct decoder *decoder;
    struct message incoming;
    size_t missing;       /* Of the incoming payload; 0 between messages. */
    char *destination;    /* Of that payload, or NULL for `document`. */
    struct fifo document; /* The link's own buffer. */
    size_t partial_size;
    char partial[FRAME_HEAD_MAX]; /* The start of a header whose rest has not come. */
};

/* Looks at the first byte, if it has come, and starts TLS or refuses the peer. */
enum status admit_first_byte(struct link *link, struct error *err);

/* Sees each header first. Sets *is_handled for those that are the transport's own. */
enum status admit_header(struct link *link, const struct message *header, bool *is_handled,
                         struct error *err);

#endif
