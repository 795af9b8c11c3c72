#include "common/client/session.h"

#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/transport/dialler.h"
#include "common/transport/regions.h"
#include "common/wire/pacing.h"

#define WAIT_SLICE_US (100 * MILLISECOND)
#define LOG_LINES_MAX 32
#define OVERSTAY_US (2 * SECOND)

/* Values usually come sooner than a sleeping core wakes, so a wait polls for this long first. It
 * yields between polls, which lets psd or another worker have the core. */
#define POLL_BEFORE_SLEEP_US (2 * MILLISECOND)

struct channel {
    struct session *session;
    int shard;
    struct link *link;
    struct link *closed; /* Not freed at once, as it may be in the middle of delivering. */
    bool is_blocked;     /* The socket would not take everything. */
    bool has_output;     /* Queued since the link was last drained. */
    struct error broken; /* Found while the core could not be told. */
};

struct log_entry {
    enum log_level level;
    char *line;
};

struct session {
    const struct config *config;
    psd_options callbacks;
    struct dialler *dialler;
    pthread_t helper;
    bool has_helper;
    int helper_fd;              /* Wakes it. */
    atomic_bool helper_watches; /* It is polling the links, or has been woken to. */
    atomic_bool closing;

    pthread_mutex_t lock; /* Guards the rest. */
    struct region_allocator shareable;
    struct client *client;
    struct channel *channels;
    struct link *lender;             /* Closed, and kept for its mappings. */
    struct pollfd *fds, *helper_fds; /* The links, the dialler and, for the helper, its own. */
    struct log_entry log[LOG_LINES_MAX];
    size_t log_count;
    int64_t asked_us; /* When `interrupted` was last called. */
    void (*overstayed)(void *context, const struct client_facts *facts);
    void *overstay_context;
    int64_t over_since_us; /* 0 until the helper has seen the job over. */
};

/* The application may close its standard descriptors at any time, and what it prints must never
 * land in a socket or a gradient. So they are held again wherever descriptors are made. */
static struct region *shareable_create(size_t size)
{
    system_hold_standard_descriptors();
    return shareable_regions.create(size);
}

static void host_dial(void *context, int shard, int failures)
{
    system_hold_standard_descriptors();
    dialler_start(((struct session *)context)->dialler, shard, failures);
}

static size_t host_send(void *context, int shard, const struct message *message)
{
    struct channel *channel = &((struct session *)context)->channels[shard];
    if (channel->broken.status == STATUS_OK)
        link_send(channel->link, message, &channel->broken);
    channel->has_output = true;
    return link_unsent(channel->link);
}

static void host_close(void *context, int shard)
{
    struct session *session = context;
    struct channel *channel = &session->channels[shard];
    if (!channel->link) {
        dialler_cancel(session->dialler);
        return;
    }
    struct error ignored;
    link_flush(channel->link, &ignored);
    link_close(channel->link);
    *channel = (struct channel){.session = session, .shard = shard, .closed = channel->link};
}

static void host_log(void *context, enum log_level level, const char *line)
{
    struct session *session = context;
    char printable[2 * ERROR_TEXT_MAX];
    text_printable(printable, sizeof printable, line);
    char *copy =
        session->callbacks.log && session->log_count < LOG_LINES_MAX ? strdup(printable) : NULL;
    if (copy)
        session->log[session->log_count++] = (struct log_entry){level, copy};
}

/* A callback may block for any time, so it runs unlocked and the helper keeps the links alive. */
static void pass_on_log(struct session *session)
{
    while (session->log_count > 0) {
        struct log_entry entry = session->log[0];
        memmove(session->log, session->log + 1, --session->log_count * sizeof entry);
        pthread_mutex_unlock(&session->lock);
        session->callbacks.log(session->callbacks.context, (int)entry.level, entry.line);
        free(entry.line);
        pthread_mutex_lock(&session->lock);
    }
}

/* The application may be computing from the lead's shared memory when that link is lost. */
static void free_closed_links(struct session *session, bool computing)
{
    if (computing && !session->lender) {
        session->lender = session->channels[0].closed;
        session->channels[0].closed = NULL;
    } else if (!computing && session->lender) {
        link_free(session->lender);
        session->lender = NULL;
    }
    for (int shard = 0; shard < session->config->cluster.shards; shard++) {
        link_free(session->channels[shard].closed);
        session->channels[shard].closed = NULL;
    }
}

/* Returns whether the link took everything, and the core has since queued more. */
static bool flush_once(struct channel *channel)
{
    struct client *client = channel->session->client;
    if (!channel->has_output)
        return false;
    if (channel->broken.status != STATUS_OK ||
        link_flush(channel->link, &channel->broken) != STATUS_OK) {
        struct error why = channel->broken;
        client_lost(client, channel->shard, &why);
        return false;
    }
    if ((channel->is_blocked = link_unsent(channel->link) > 0))
        return false;
    channel->has_output = false;
    client_drained(client, channel->shard);
    return channel->has_output;
}

void session_flush(struct session *session)
{
    for (bool more = true; more;) {
        more = false;
        for (int shard = session->config->cluster.shards - 1; shard >= 0; shard--)
            more |= flush_once(&session->channels[shard]);
    }
}

bool session_is_local(const struct session *session)
{
    return session->channels[0].link && link_is_shared(session->channels[0].link);
}

static bool place(void *context, const struct message *header, void **into)
{
    struct channel *channel = context;
    *into = client_place(channel->session->client, channel->shard, header);
    return true;
}

static bool deliver(void *context, const struct message *message)
{
    struct channel *channel = context;
    client_deliver(channel->session->client, channel->shard, message);
    return channel->link != NULL;
}

static void receive(struct channel *channel)
{
    struct error err;
    struct link_receiver receiver = {channel, place, deliver};
    enum status status = link_receive(channel->link, &receiver, &err);
    if (channel->link && status != STATUS_OK)
        client_lost(channel->session->client, channel->shard, &err);
    else if (channel->link && link_unsent(channel->link) > 0)
        channel->has_output = true;
}

static void take_dial_result(struct session *session)
{
    struct dial_result result;
    if (!dialler_take(session->dialler, &result))
        return;
    struct channel *channel = &session->channels[result.shard];
    if ((channel->link = result.link))
        client_dialled(session->client, result.shard, link_is_shared(result.link));
    else
        client_dial_failed(session->client, result.shard, &result.error);
}

static nfds_t describe_fds(const struct session *session, struct pollfd *fds)
{
    int shards = session->config->cluster.shards;
    for (int shard = 0; shard < shards; shard++) {
        const struct link *link = session->channels[shard].link;
        fds[shard] = (struct pollfd){.fd = link ? link_fd(link) : -1,
                                     .events = POLLIN | (link && link_unsent(link) ? POLLOUT : 0)};
    }
    fds[shards] = (struct pollfd){.fd = dialler_fd(session->dialler), .events = POLLIN};
    return (nfds_t)shards + !client_facts(session->client)->ready;
}

/* One round of I/O, after waiting up to `timeout_us` for any. Returns whether there was some. */
static bool pump(struct session *session, int64_t timeout_us)
{
    int shards = session->config->cluster.shards;
    int ready = poll(session->fds, describe_fds(session, session->fds),
                     (int)((timeout_us + MILLISECOND - 1) / MILLISECOND));
    client_set_time(session->client, system_now_us());
    for (int shard = 0; shard < shards && ready > 0; shard++)
        if (session->fds[shard].revents & ~POLLOUT && session->channels[shard].link)
            receive(&session->channels[shard]);
    free_closed_links(session, client_facts(session->client)->computing);
    if (ready > 0 && session->fds[shards].revents)
        take_dial_result(session);
    return ready > 0;
}

/* Returns how long the core can be left alone. */
static int64_t settle(struct session *session)
{
    int64_t idle_us = client_advance(session->client);
    session_flush(session);
    return MIN_OF(idle_us, WAIT_SLICE_US);
}

static bool is_interrupted(struct session *session, int64_t now_us, bool slept)
{
    if (!session->callbacks.interrupted || (!slept && now_us - session->asked_us < WAIT_SLICE_US))
        return false;
    session->asked_us = now_us;
    pthread_mutex_unlock(&session->lock);
    int answer = session->callbacks.interrupted(session->callbacks.context);
    pthread_mutex_lock(&session->lock);
    return answer != 0;
}

enum status session_wait(struct session *session,
                         bool (*is_met)(struct client *client, void *argument), void *argument,
                         struct error *err)
{
    int64_t now_us = system_now_us(), active_us = now_us;
    bool slept = false;
    client_set_time(session->client, now_us);
    free_closed_links(session, client_facts(session->client)->computing);
    for (;;) {
        int64_t idle_us = settle(session);
        pass_on_log(session);
        if (is_interrupted(session, now_us, slept))
            return error_set(err, STATUS_INTERRUPTED, "interrupted");
        if (is_met(session->client, argument))
            return STATUS_OK;
        bool polls =
            client_facts(session->client)->ready && now_us - active_us < POLL_BEFORE_SLEEP_US;
        bool any = pump(session, polls ? 0 : idle_us);
        if (polls && !any)
            sched_yield();
        slept = !polls && !any;
        now_us = system_now_us();
    }
}

static bool needs_watching(const struct session *session)
{
    for (int shard = 0; shard < session->config->cluster.shards; shard++)
        if (session->channels[shard].is_blocked)
            return true;
    const struct client_facts *facts = client_facts(session->client);
    return !facts->ready && !facts->over;
}

void session_on_overstay(struct session *session,
                         void (*overstayed)(void *context, const struct client_facts *facts),
                         void *context)
{
    session->overstayed = overstayed;
    session->overstay_context = context;
}

static void check_overstay(struct session *session)
{
    const struct client_facts *facts = client_facts(session->client);
    if (!facts->over || !session->overstayed)
        return;
    int64_t now_us = system_now_us();
    if (session->over_since_us == 0)
        session->over_since_us = now_us;
    if (now_us - session->over_since_us >= OVERSTAY_US)
        session->overstayed(session->overstay_context, facts);
}

static void *help(void *argument)
{
    struct session *session = argument;
    int64_t slice_us = MIN_OF(pacing_tick_us(session->config), WAIT_SLICE_US);
    while (!atomic_load(&session->closing)) {
        struct pollfd *fds = session->helper_fds;
        nfds_t count = 0;
        eventfd_t wakes;
        eventfd_read(session->helper_fd, &wakes);
        atomic_store(&session->helper_watches, false);
        /* If the application is inside a call, it does the I/O, and wakes us if need be. */
        if (pthread_mutex_trylock(&session->lock) == 0) {
            pump(session, 0);
            settle(session);
            check_overstay(session);
            if (needs_watching(session)) {
                atomic_store(&session->helper_watches, true);
                count = describe_fds(session, fds);
            }
            pthread_mutex_unlock(&session->lock);
        }
        fds[count++] = (struct pollfd){.fd = session->helper_fd, .events = POLLIN};
        poll(fds, count, (int)(slice_us / MILLISECOND));
    }
    return NULL;
}

struct client *session_enter(struct session *session)
{
    pthread_mutex_lock(&session->lock);
    return session->client;
}

void session_leave(struct session *session)
{
    pass_on_log(session);
    bool wants_help = needs_watching(session);
    pthread_mutex_unlock(&session->lock);
    if (wants_help && !atomic_exchange(&session->helper_watches, true))
        eventfd_write(session->helper_fd, 1);
}

struct session *session_new(const struct config *config, const struct key *key, int task,
                            const psd_options *callbacks)
{
    size_t shards = (size_t)config->cluster.shards;
    struct session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    system_hold_standard_descriptors();
    struct client_host host = {session,  host_dial,           host_send,       host_close,
                               host_log, &session->shareable, &private_regions};
    *session = (struct session){
        .config = config,
        .callbacks = *callbacks,
        .dialler = dialler_new(config, key, config->cluster.shared_memory),
        .helper_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .shareable = {shareable_create, shareable_regions.destroy},
        .client = client_new(config, task, system_random_id(), &host, system_now_us()),
        .channels = calloc(shards, sizeof *session->channels),
        .fds = calloc(shards + 1, sizeof *session->fds),
        .helper_fds = calloc(shards + 2, sizeof *session->helper_fds),
    };
    for (size_t shard = 0; session->channels && shard < shards; shard++)
        session->channels[shard] = (struct channel){.session = session, .shard = (int)shard};
    if (session->dialler && session->helper_fd >= 0 && session->client && session->channels &&
        session->fds && session->helper_fds)
        session->has_helper = thread_start(&session->helper, help, session);
    if (session->has_helper)
        return session;
    session_free(session);
    return NULL;
}

void session_free(struct session *session)
{
    if (!session)
        return;
    if (session->has_helper) {
        atomic_store(&session->closing, true);
        eventfd_write(session->helper_fd, 1);
        pthread_join(session->helper, NULL);
        for (int shard = 0; shard < session->config->cluster.shards; shard++)
            host_close(session, shard);
        free_closed_links(session, false);
    }
    for (size_t i = 0; i < session->log_count; i++)
        free(session->log[i].line);
    dialler_free(session->dialler);
    client_free(session->client);
    if (session->helper_fd >= 0)
        close(session->helper_fd);
    free(session->helper_fds);
    free(session->fds);
    free(session->channels);
    free(session);
}
