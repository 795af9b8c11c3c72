/* Real links on loopback, and the means to watch them. */
#ifndef PSD_TESTS_TRANSPORT_RIG_H
#define PSD_TESTS_TRANSPORT_RIG_H

#include <criterion/criterion.h>
#include <gnutls/gnutls.h>
#include <pthread.h>

#include "common/base/util.h"
#include "common/transport/dial.h"
#include "common/transport/key.h"
#include "common/transport/listen.h"
#include "common/transport/regions.h"

#define OK(call) cr_assert_eq(call, STATUS_OK, "%s", err.text)
#define SAYS(words) cr_assert(strstr(err.text, words), "%s", err.text)

extern _Thread_local struct error err;

/* This thread's calls. With `cut` above zero, no read or write moves more bytes than that. */
extern _Thread_local struct calls {
    int reads, writes, reallocs;
    size_t cut;
} calls;

/* A new folder, which scratch_remove deletes with all that it holds. */
extern char scratch[];
void scratch_make(void);
void scratch_remove(void);
const char *scratch_path(const char *name); /* Valid until the next call. */
const char *scratch_write(const char *name, const char *text);

struct key *random_key(void);
int open_descriptors(void);

/* One message, as it was delivered. */
struct seen {
    struct message header;
    char text[ERROR_TEXT_MAX];
    void *payload; /* A copy. */
};

struct inbox {
    struct seen *items;
    size_t count, capacity, placed;
    char *tensor;   /* If set, payloads go here, at their `offset`. */
    size_t stop_at; /* If above zero, `deliver` returns false at this count. */
};

struct link_receiver inbox_receiver(struct inbox *inbox);
void inbox_fini(struct inbox *inbox);

/* Flushes `from`, if not NULL, and reads `to` whenever polling says so, until the inbox holds
 * `count` messages or the link is over. */
enum status pump(struct link *from, struct link *to, struct inbox *inbox, size_t count);

/* Accepts on a thread, and serves until a message is delivered or no link is left. */
struct server {
    const struct key *key;
    bool has_offer;
    struct local_offer offer;
    struct listeners listeners;
    struct config config; /* Names this server as shard 0. */
    pthread_t thread;
    struct link *link; /* The one that delivered. */
    enum status status;
};

void server_listen(struct server *server, const char *host);
void server_start(struct server *server);
void server_join(struct server *server);
int accept_one(int listener);
struct dial dial_of(const struct server *server, const struct key *key, bool want_shared_memory);

enum pair_kind { PAIR_TCP, PAIR_TLS, PAIR_SHARED, PAIR_KINDS };

/* Two links, made by a real dial. The shared kind has a key too. */
struct pair {
    struct link *client, *server;
    struct key *key;
};

struct pair pair_open(enum pair_kind kind);
void pair_close(struct pair *pair);

#endif
