#include "tests/unit/transport/rig.h"

#include <dirent.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/text.h"

_Thread_local struct error err;
_Thread_local struct calls calls;
char scratch[] = "/tmp/psd-transport-XXXXXX";

static struct msghdr cut_short(const struct msghdr *message, struct iovec *part)
{
    struct msghdr copy = *message;
    if (calls.cut > 0) {
        *part = (struct iovec){copy.msg_iov->iov_base, MIN_OF(copy.msg_iov->iov_len, calls.cut)};
        copy.msg_iov = part;
        copy.msg_iovlen = 1;
    }
    return copy;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(recvmsg) __real_recvmsg, __wrap_recvmsg;
__typeof__(sendmsg) __real_sendmsg, __wrap_sendmsg;
__typeof__(realloc) __real_realloc, __wrap_realloc;

ssize_t __wrap_recvmsg(int fd, struct msghdr *message, int flags)
{
    struct iovec part;
    struct msghdr copy = cut_short(message, &part);
    calls.reads++;
    ssize_t got = __real_recvmsg(fd, &copy, flags);
    message->msg_controllen = copy.msg_controllen;
    message->msg_flags = copy.msg_flags;
    return got;
}

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
    struct iovec part;
    struct msghdr copy = cut_short(message, &part);
    calls.writes++;
    return __real_sendmsg(fd, &copy, flags);
}

void *__wrap_realloc(void *memory, size_t size)
{
    calls.reallocs++;
    return __real_realloc(memory, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

void scratch_make(void)
{
    cr_assert(mkdtemp(scratch));
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file, (void)type, (void)walk;
    return remove(path);
}

void scratch_remove(void)
{
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name)
{
    static char path[256];
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    return path;
}

const char *scratch_write(const char *name, const char *text)
{
    FILE *file = fopen(scratch_path(name), "w");
    cr_assert(file);
    fputs(text, file);
    fclose(file);
    return scratch_path(name);
}

struct key *random_key(void)
{
    struct key *key;
    const char *path = scratch_path("random.key");
    OK(key_generate(path, &err));
    OK(key_load(path, &key, &err));
    unlink(path);
    return key;
}

int open_descriptors(void)
{
    DIR *dir = opendir("/proc/self/fd");
    int count = 0;
    while (dir && readdir(dir))
        count++;
    cr_assert(dir && closedir(dir) == 0);
    return count;
}

static bool place(void *context, const struct message *header, void **into)
{
    struct inbox *inbox = context;
    inbox->placed++;
    if (inbox->tensor)
        *into = inbox->tensor + header->offset;
    return true;
}

static bool deliver(void *context, const struct message *message)
{
    struct inbox *inbox = context;
    if (inbox->count == inbox->capacity) {
        inbox->capacity = 2 * inbox->capacity + 1;
        inbox->items = reallocarray(inbox->items, inbox->capacity, sizeof *inbox->items);
    }
    struct seen *seen = &inbox->items[inbox->count++];
    *seen = (struct seen){.header = *message};
    text_copy(seen->text, sizeof seen->text, message->text);
    if (message->size > 0)
        seen->payload = memcpy(malloc(message->size), message->payload, message->size);
    return inbox->count != inbox->stop_at;
}

struct link_receiver inbox_receiver(struct inbox *inbox)
{
    return (struct link_receiver){inbox, place, deliver};
}

void inbox_fini(struct inbox *inbox)
{
    for (size_t i = 0; i < inbox->count; i++)
        free(inbox->items[i].payload);
    free(inbox->items);
    *inbox = (struct inbox){0};
}

enum status pump(struct link *from, struct link *to, struct inbox *inbox, size_t count)
{
    struct link_receiver receiver = inbox_receiver(inbox);
    enum status status = STATUS_OK;
    while (status == STATUS_OK && inbox->count < count) {
        struct pollfd watched[] = {
            {.fd = link_fd(to), .events = POLLIN},
            {.fd = from && link_unsent(from) > 0 ? link_fd(from) : -1, .events = POLLOUT}};
        poll(watched, COUNT_OF(watched), -1);
        if (watched[1].revents)
            status = link_flush(from, &err);
        if (status == STATUS_OK && watched[0].revents)
            status = link_receive(to, &receiver, &err);
    }
    return status;
}

int accept_one(int listener)
{
    poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, -1);
    return accept4(listener, NULL, NULL, SOCK_NONBLOCK);
}

static void *serve(void *context)
{
    struct server *server = context;
    const struct local_offer *offer = server->has_offer ? &server->offer : NULL;
    struct link *links[2] = {
        link_accept(accept_one(server->listeners.fds[0]), server->key, offer, false)};
    struct inbox inbox = {0};
    struct link_receiver receiver = inbox_receiver(&inbox);
    while (!server->link && (links[0] || links[1])) {
        struct pollfd watched[] = {{.fd = links[0] ? link_fd(links[0]) : -1, .events = POLLIN},
                                   {.fd = links[1] ? link_fd(links[1]) : -1, .events = POLLIN},
                                   {.fd = offer ? offer->fd : -1, .events = POLLIN}};
        poll(watched, COUNT_OF(watched), -1);
        if (offer && watched[2].revents)
            links[1] = link_accept(accept_one(offer->fd), server->key, offer, true);
        for (size_t i = 0; i < COUNT_OF(links) && !server->link; i++) {
            if (!watched[i].revents)
                continue;
            server->status = link_receive(links[i], &receiver, &err);
            if (inbox.count > 0)
                server->link = links[i];
            else if (server->status != STATUS_OK)
                link_free(links[i]);
            else
                continue;
            links[i] = NULL;
        }
    }
    link_free(links[0]);
    link_free(links[1]);
    inbox_fini(&inbox);
    return NULL;
}

void server_listen(struct server *server, const char *host)
{
    struct address address = {0};
    text_copy(address.host, sizeof address.host, host);
    OK(listeners_bind(&server->listeners, &address, false, true, &err));
    if (server->has_offer)
        OK(local_offer_open(&server->offer, &err));
    server->config.cluster.ps = &server->listeners.bound;
    server->config.cluster.shards = 1;
}

void server_start(struct server *server)
{
    cr_assert_eq(pthread_create(&server->thread, NULL, serve, server), 0);
}

void server_join(struct server *server)
{
    pthread_join(server->thread, NULL);
    listeners_close(&server->listeners);
    if (server->has_offer)
        close(server->offer.fd);
}

struct dial dial_of(const struct server *server, const struct key *key, bool want_shared_memory)
{
    return (struct dial){.config = &server->config,
                         .key = key,
                         .want_shared_memory = want_shared_memory,
                         .cancel_fd = -1,
                         .timeout_us = NEVER};
}

struct pair pair_open(enum pair_kind kind)
{
    static struct server server; /* Its link borrows the offer. */
    struct pair pair = {.key = kind == PAIR_TCP ? NULL : random_key()};
    server = (struct server){.key = pair.key, .has_offer = true};
    server_listen(&server, "127.0.0.1");
    server_start(&server);
    struct dial dial = dial_of(&server, pair.key, kind == PAIR_SHARED);
    OK(dial_shard(&dial, &pair.client, &err));
    OK(link_send(pair.client, &(struct message){.type = MSG_HELLO}, &err));
    OK(link_flush(pair.client, &err));
    server_join(&server);
    pair.server = server.link;
    cr_assert(pair.server);
    cr_assert_eq(link_is_shared(pair.client), kind == PAIR_SHARED);
    cr_assert_eq(link_is_shared(pair.server), kind == PAIR_SHARED);
    return pair;
}

void pair_close(struct pair *pair)
{
    link_free(pair->client);
    link_free(pair->server);
    key_free(pair->key);
}
