/* Connections: sending, closing, and noticing silence. Neither sending nor closing runs anybody
 * else's code: a close, and a message between the lead and its own shard, wait in a queue. */
#ifndef PSD_CORE_PEERS_H
#define PSD_CORE_PEERS_H

#include "daemon/core/node.h"

/* Bits, so that the route table can say who may send what. */
enum standing {
    PEER_NEW = 1,        /* Has not said hello. */
    PEER_CONTENDING = 2, /* Wants a task index, which another connection may hold. */
    PEER_WORKER = 4,
    PEER_SHARD = 8,
    PEER_CONTROL = 16,
    PEER_LEAD = 32,
};

struct peer {
    struct peer *next;
    struct node *node;
    void *connection;
    struct peer *twin; /* In place of a connection: the other end of the link in memory. */
    enum standing standing;
    enum role role;
    int task;
    int64_t instance;
    bool lends; /* Tensors on this connection lie in shared memory. */
    bool trained, welcomed, closed;
    bool any_task;      /* An extra worker, whose `task` the lead chooses. */
    bool has_own_slots; /* It goes by its sync.slots, whatever it is told. */
    bool congested;     /* Had a window's worth unsent, and has not drained since. */
    int64_t lent_step;  /* The oldest version that unsent payloads point at, or NEVER. */
    int64_t since_us, heard_us, sent_us;

    /* What others keep on a peer. Only the file named touches each. */
    int64_t challenge;            /* admit.c */
    struct request *request;      /* requests.c */
    bool watches;                 /* requests.c */
    struct pull *pull;            /* pulls.c */
    struct lookup_queue *lookups; /* lookups.c */
    struct staged_rows *rows;     /* pushes.c */
    void *staging;                /* pushes.c */
    int64_t unanswered_pushes;    /* pushes.c */
};

/* A message from `peer`; or its departure, with the reason as the message's text. */
struct peer_event {
    struct peer *peer;
    bool is_departure;
    struct message message;
    char *text, *payload; /* Copies, which the event's taker frees. */
};

struct peers {
    struct peer *first; /* The newest. */
    struct peer_event *events;
    size_t events_taken, event_count, event_capacity;
    bool has_closed;
    int refusals; /* In this tick. */
    int64_t bytes_received, bytes_sent;
};

#define FOR_EACH_PEER(it, node) \
    for (struct peer * (it) = (node)->peers->first; (it); (it) = (it)->next)

struct peer *peer_new(struct node *node, void *connection, enum standing standing, bool lends);
/* A link in memory. Returns the end that stands for shard 0; its twin stands for the lead. */
struct peer *peer_new_pair(struct node *node);
void peers_fini(struct peers *peers);

void peer_identify(struct peer *peer, const struct message *hello);
void peer_set_task(struct peer *peer, int task);
void peer_set_standing(struct peer *peer, enum standing standing);
/* Sends a worker its welcome, after which it may pull and push. */
void peer_welcome(struct peer *peer, struct message welcome);
void peer_heard(struct peer *peer, const struct message *message);
void peer_drained(struct peer *peer);
/* It has missed a heartbeat or two, though not yet timeouts.worker. */
bool peer_is_silent(const struct peer *peer);

/* Sending to NULL or to a closed peer does nothing. */
void peer_send(struct peer *peer, const struct message *message);
void peer_send_document(struct peer *peer, struct message message, const json_t *document);
/* Copies the unsent values of versions before `step`, which are about to be overwritten. */
void peers_spill(struct node *node, int64_t step);

/* `why` completes "worker 3 ...". NULL means that it is expected back, or no longer matters. */
void peer_close(struct peer *peer, const char *why);
void peer_refuse(struct peer *peer, const struct error *why);
/* Closes the connection that the job would miss least, if there is one that it does not need. */
bool peers_shed(struct node *node);
void peers_tick(struct node *node);

bool peers_take_event(struct peers *peers, struct peer_event *out);
/* Frees those that are closed, once the queue is empty. */
void peers_sweep(struct peers *peers);

#endif
