#include "common/transport/dial.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/base/text.h"
#include "common/base/unforked.h"
#include "common/base/util.h"
#include "common/transport/endpoint.h"
#include "common/transport/listen.h"
#include "common/transport/stream.h"

#define PAUSE_FIRST_US (2 * MILLISECOND)
#define PAUSE_LONGEST_US (200 * MILLISECOND)

static enum status connect_failed(int cause, struct error *err)
{
    if (cause == ECONNREFUSED)
        return error_set(err, STATUS_FAILED, "nothing listens there");
    return error_set(err, STATUS_TIMEOUT, "%s", strerror(cause));
}

static enum status finish_connecting(int fd, const struct endpoint *endpoint,
                                     const struct patience *patience, struct error *err)
{
    if (connect(fd, &endpoint->any, endpoint->size) != 0 && errno != EINPROGRESS)
        return connect_failed(errno, err);
    enum status status = wait_for_fd(fd, POLLOUT, patience, err);
    if (status != STATUS_OK)
        return status;
    int cause = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    /* Redialling a free port in the ephemeral range ends up connecting a socket to itself. It is
     * reset, so that no TIME_WAIT keeps psd from the port. */
    struct endpoint own;
    if (cause == 0 && endpoint_of_socket(fd, &own) && endpoint_equal(&own, endpoint)) {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
        cause = ECONNREFUSED;
    }
    return cause == 0 ? STATUS_OK : connect_failed(cause, err);
}

static enum status connect_to(const struct endpoint *endpoint, const struct patience *patience,
                              int *out, struct error *err)
{
    int fd = unforked_socket(endpoint->any.sa_family);
    if (fd < 0)
        return connect_failed(errno, err);
    enum status status = finish_connecting(fd, endpoint, patience, err);
    if (status == STATUS_OK)
        *out = fd;
    else
        close(fd);
    return status;
}

/* Each address gets its share of the time, so that one that swallows packets hides no other. */
static enum status connect_to_any(const struct endpoints *endpoints,
                                  const struct patience *patience, int *out, struct error *err)
{
    bool was_turned_away = false;
    for (size_t i = 0; i < endpoints->count; i++) {
        struct patience share = *patience;
        int64_t now_us = system_now_us();
        share.deadline_us =
            now_us + (patience->deadline_us - now_us) / (int64_t)(endpoints->count - i);
        enum status status = connect_to(&endpoints->items[i], &share, out, err);
        if (status == STATUS_OK || status == STATUS_INTERRUPTED)
            return status;
        was_turned_away |= status == STATUS_FAILED;
    }
    return was_turned_away ? connect_failed(ECONNREFUSED, err) : STATUS_TIMEOUT;
}

/* What psd says before `hello`. */
struct greeting {
    bool has_offer;
    struct local_offer offer;
    bool has_error;
    struct error error;
};

static bool hear_greeting(void *context, const struct message *message)
{
    struct greeting *greeting = context;
    if (message->type == MSG_LOCAL) {
        greeting->has_offer = true;
        text_copy(greeting->offer.name, sizeof greeting->offer.name, message->name);
        text_copy(greeting->offer.token, sizeof greeting->offer.token, message->text);
    } else if (message->type == MSG_ERROR) {
        greeting->has_error = true;
        error_record(&greeting->error,
                     message->status == STATUS_REFUSED ? STATUS_REFUSED : STATUS_TIMEOUT, "%s",
                     message->text);
    }
    return !greeting->has_error;
}

/* Waits once, and gives a failure the meaning that it has for a dial. */
static enum status await_greeting(struct link *link, struct greeting *greeting,
                                  const struct patience *patience, struct error *err)
{
    struct link_receiver receiver = {.context = greeting, .deliver = hear_greeting};
    enum status status = wait_for_link(link, &receiver, patience, err);
    if (greeting->has_error) {
        *err = greeting->error;
        return err->status;
    }
    if (status == STATUS_INVALID)
        return error_set(err, STATUS_REFUSED, "what answers there is not psd (%s)", err->text);
    if (status == STATUS_FAILED || (status == STATUS_OK && system_now_us() > patience->deadline_us))
        return error_set(err, STATUS_TIMEOUT, "%s", status == STATUS_OK ? "no answer" : err->text);
    return status;
}

static enum status exchange_local(struct link *link, const char *token, struct greeting *greeting,
                                  const struct patience *patience, struct error *err)
{
    struct message request = {.type = MSG_LOCAL, .magic = WIRE_MAGIC, .text = token};
    enum status status = link_send(link, &request, err);
    while (status == STATUS_OK && !greeting->has_offer)
        status = await_greeting(link, greeting, patience, err);
    return status;
}

/* NULL if the offer's socket is not on this host, or is another user's. */
static struct link *connect_local(const struct local_offer *offer)
{
    struct endpoint endpoint = endpoint_abstract(offer->name);
    int fd = offer->name[0] ? unforked_socket(endpoint.any.sa_family) : -1;
    if (fd < 0)
        return NULL;
    if (connect(fd, &endpoint.any, endpoint.size) == 0 && socket_peer_is_same_user(fd))
        return link_connect(fd, NULL, true);
    close(fd);
    return NULL;
}

/* Replaces *link if psd can be reached through shared memory. */
static enum status move_to_shared_memory(struct link **link, const struct patience *patience,
                                         struct error *err)
{
    struct greeting over_tcp = {0}, confirmation = {0};
    enum status status = exchange_local(*link, NULL, &over_tcp, patience, err);
    struct link *local = status == STATUS_OK ? connect_local(&over_tcp.offer) : NULL;
    if (!local)
        return status;
    status = exchange_local(local, over_tcp.offer.token, &confirmation, patience, err);
    if (status != STATUS_OK) {
        link_free(local);
        return status == STATUS_INTERRUPTED ? status : STATUS_OK;
    }
    link_free(*link);
    *link = local;
    return STATUS_OK;
}

static enum status dial_address(const struct dial *dial, const struct address *address,
                                struct link **out, struct error *err)
{
    struct patience patience = {.deadline_us = system_now_us() + dial->timeout_us,
                                .cancel_fd = dial->cancel_fd,
                                .interrupted = dial->interrupted,
                                .context = dial->context};
    struct endpoints endpoints;
    int fd = -1;
    enum status status = endpoints_resolve(address, &patience, &endpoints, err);
    if (status == STATUS_OK)
        status = connect_to_any(&endpoints, &patience, &fd, err);
    if (status != STATUS_OK)
        return status;

    struct link *link = link_connect(fd, dial->key, false);
    if (!link)
        return error_no_memory(err);
    struct greeting greeting = {0};
    while (status == STATUS_OK && link_is_handshaking(link))
        status = await_greeting(link, &greeting, &patience, err);
    if (status == STATUS_OK && dial->want_shared_memory)
        status = move_to_shared_memory(&link, &patience, err);
    if (status == STATUS_OK)
        *out = link;
    else
        link_free(link);
    return status;
}

enum status dial_shard(const struct dial *dial, struct link **out, struct error *err)
{
    struct address address;
    enum status status = address_look_up(dial->config, dial->shard, &address, err);
    if (status != STATUS_OK)
        return status;
    status = dial_address(dial, &address, out, err);
    if (status != STATUS_OK) {
        char text[ADDRESS_TEXT_MAX];
        address_format(&address, text);
        error_prefix(err, "%s", text);
    }
    return status;
}

int64_t dial_pause_us(int failures)
{
    int64_t pause_us = PAUSE_FIRST_US;
    for (; failures > 1 && pause_us < PAUSE_LONGEST_US; failures--)
        pause_us += pause_us / 4;
    return MIN_OF(pause_us, PAUSE_LONGEST_US);
}
