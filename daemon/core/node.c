#include "daemon/core/node.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/config/scalar.h"

#define SLOTS_KEY "sync.slots"
#define TERMINATE_GRACE_US (2 * SECOND)

void node_init(struct node *node, const struct config *config, const struct server_options *options,
               const struct server_host *host, struct peers *peers, struct journal_queue *journal)
{
    *node = (struct node){config,
                          *options,
                          *host,
                          must(config_settings(config)),
                          config->sync.slots,
                          peers,
                          journal,
                          .real_now_us = NEVER,
                          .tick_us = pacing_tick_us(config),
                          .terminate_by_us = NEVER};
    node->done = ALLOC(bool, config_max_workers(config));
}

void node_fini(struct node *node)
{
    json_decref(node->settings);
    free(node->done);
}

void node_set_time(struct node *node, int64_t now_us)
{
    if (node->real_now_us != NEVER)
        node->now_us += pacing_credit_us(now_us - node->real_now_us, node->tick_us);
    node->real_now_us = now_us;
}

void node_set_slots(struct node *node, int slots)
{
    node->slots = slots;
}

json_t *node_job_settings(const struct node *node)
{
    json_t *settings = must(json_copy(node->settings));
    if (json_object_get(settings, SLOTS_KEY))
        json_object_set_new(settings, SLOTS_KEY, must(json_sprintf("%d", node->slots)));
    return settings;
}

enum status node_resume_settings(struct node *node, const json_t *stored, struct error *err)
{
    const char *text = json_string_value(json_object_get(stored, SLOTS_KEY));
    int64_t slots;
    if (node->config->sync.slots_by_default && text && scalar_whole(text, &slots) && slots > 0 &&
        slots <= CONFIG_SLOTS_MAX)
        node->slots = (int)slots;
    json_t *settings = node_job_settings(node);
    enum status status = settings_match_state(settings, stored, node->options.allow_changes, err);
    json_decref(settings);
    return status;
}

int64_t node_new_id(struct node *node)
{
    return ++node->last_id;
}

void node_submit(struct node *node, struct disk_job job)
{
    node->host.disk(node->host.context, memcpy(ALLOC(struct disk_job, 1), &job, sizeof job));
}

void say(const struct node *node, enum log_level level, const char *format, ...)
{
    char line[ERROR_TEXT_MAX + 128];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    node->host.log(node->host.context, level, line);
}

bool node_time_has_come(struct node *node, int64_t when_us)
{
    if (node->now_us < when_us)
        node->wake_us = MIN_OF(node->wake_us, when_us);
    return node->now_us >= when_us;
}

void node_yield(struct node *node)
{
    node->wake_us = node->now_us;
}

bool node_has_yielded(const struct node *node)
{
    return node->wake_us <= node->now_us;
}

int64_t node_take_idle_us(struct node *node)
{
    int64_t idle_us = MIN_OF(MAX_OF(node->wake_us - node->now_us, 0), node->tick_us);
    node->wake_us = NEVER;
    return idle_us;
}

void node_note_progress(struct node *node)
{
    node->progress_us = node->now_us;
}

bool node_wait_has_expired(const struct node *node)
{
    return node->now_us - node->progress_us >= node->config->timeouts.connect_us;
}

bool node_take_turn_to_report(struct node *node)
{
    if (node->now_us < MAX_OF(node->progress_us + FIRST_NOTE_US, node->next_note_us))
        return false;
    node->next_note_us = node->now_us + NOTE_INTERVAL_US;
    return true;
}

struct error node_describe_wait(const struct node *node, const char *whom, bool expired)
{
    struct error wait;
    if (expired)
        error_record(&wait, STATUS_TIMEOUT,
                     "gave up after %g s (timeouts.connect) of waiting for %s",
                     in_seconds(node->config->timeouts.connect_us), whom);
    else
        error_record(&wait, STATUS_OK, "waiting for %s (%.0f s)", whom,
                     in_seconds(node->now_us - node->progress_us));
    return wait;
}

bool node_count_done(struct node *node, int task, bool aloud)
{
    if (node->done[task])
        return false;
    node->done[task] = true;
    node->done_count++;
    node_note_progress(node);
    if (aloud)
        say(node, LEVEL_INFO, "worker %d is done (%d of %d)", task, node->done_count,
            node->config->cluster.workers);
    return true;
}

void node_forget_dones(struct node *node)
{
    memset(node->done, 0, (size_t)node->config->cluster.workers * sizeof *node->done);
    node->done_count = 0;
}

void node_terminate(struct node *node)
{
    node->terminate_by_us = MIN_OF(node->terminate_by_us, node->now_us + TERMINATE_GRACE_US);
}

void node_exit(struct node *node, enum status status)
{
    node->exit_status = node->exiting ? node->exit_status : status;
    node->exiting = true;
}
