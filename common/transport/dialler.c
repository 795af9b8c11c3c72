#include "common/transport/dialler.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/thread.h"
#include "common/base/util.h"

#define ATTEMPT_MIN_US SECOND
#define ATTEMPT_MAX_US (10 * SECOND)

struct dialler {
    struct dial dial;
    pthread_t thread;
    int result_fd;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t ticket; /* Changes with every start and cancel, which outdates an attempt under way. */
    bool wanted, closing, has_result;
    int shard, failures;
    struct dial_result result;
};

static void clear(int event_fd)
{
    eventfd_t count;
    eventfd_read(event_fd, &count);
}

static struct dial_result attempt(struct dial dial, int shard, int failures)
{
    struct dial_result result = {.shard = shard};
    struct pollfd cancel = {.fd = dial.cancel_fd, .events = POLLIN};
    if (failures > 0)
        poll(&cancel, 1, (int)(dial_pause_us(failures) / MILLISECOND));
    dial.shard = shard;
    if (dial_shard(&dial, &result.link, &result.error) != STATUS_OK)
        result.link = NULL;
    return result;
}

static void *run(void *argument)
{
    struct dialler *dialler = argument;
    pthread_mutex_lock(&dialler->lock);
    while (!dialler->closing) {
        if (!dialler->wanted) {
            pthread_cond_wait(&dialler->changed, &dialler->lock);
            continue;
        }
        int64_t ticket = dialler->ticket;
        int shard = dialler->shard, failures = dialler->failures;
        dialler->wanted = false;
        clear(dialler->dial.cancel_fd);
        pthread_mutex_unlock(&dialler->lock);
        struct dial_result result = attempt(dialler->dial, shard, failures);
        pthread_mutex_lock(&dialler->lock);
        if (ticket == dialler->ticket) {
            dialler->result = result;
            dialler->has_result = true;
            eventfd_write(dialler->result_fd, 1);
        } else {
            link_free(result.link);
        }
    }
    pthread_mutex_unlock(&dialler->lock);
    return NULL;
}

static void release(struct dialler *dialler)
{
    if (dialler->result_fd >= 0)
        close(dialler->result_fd);
    if (dialler->dial.cancel_fd >= 0)
        close(dialler->dial.cancel_fd);
    free(dialler);
}

struct dialler *dialler_new(const struct config *config, const struct key *key,
                            bool want_shared_memory)
{
    struct dialler *dialler = malloc(sizeof *dialler);
    if (!dialler)
        return NULL;
    *dialler = (struct dialler){
        .dial = {.config = config,
                 .key = key,
                 .want_shared_memory = want_shared_memory,
                 .cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                 .timeout_us =
                     MIN_OF(MAX_OF(config->timeouts.worker_us, ATTEMPT_MIN_US), ATTEMPT_MAX_US)},
        .result_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (dialler->result_fd >= 0 && dialler->dial.cancel_fd >= 0 &&
        thread_start(&dialler->thread, run, dialler))
        return dialler;
    release(dialler);
    return NULL;
}

static void supersede(struct dialler *dialler, bool wanted, int shard, int failures)
{
    pthread_mutex_lock(&dialler->lock);
    if (dialler->has_result)
        link_free(dialler->result.link);
    dialler->has_result = false;
    clear(dialler->result_fd);
    dialler->ticket++;
    dialler->wanted = wanted;
    dialler->shard = shard;
    dialler->failures = failures;
    eventfd_write(dialler->dial.cancel_fd, 1);
    pthread_cond_signal(&dialler->changed);
    pthread_mutex_unlock(&dialler->lock);
}

void dialler_start(struct dialler *dialler, int shard, int failures)
{
    supersede(dialler, true, shard, failures);
}

void dialler_cancel(struct dialler *dialler)
{
    supersede(dialler, false, 0, 0);
}

void dialler_free(struct dialler *dialler)
{
    if (!dialler)
        return;
    pthread_mutex_lock(&dialler->lock);
    dialler->closing = true;
    pthread_mutex_unlock(&dialler->lock);
    dialler_cancel(dialler);
    pthread_join(dialler->thread, NULL);
    release(dialler);
}

int dialler_fd(const struct dialler *dialler)
{
    return dialler->result_fd;
}

bool dialler_take(struct dialler *dialler, struct dial_result *result)
{
    pthread_mutex_lock(&dialler->lock);
    bool had_result = dialler->has_result;
    *result = dialler->result;
    dialler->has_result = false;
    clear(dialler->result_fd);
    pthread_mutex_unlock(&dialler->lock);
    return had_result;
}
