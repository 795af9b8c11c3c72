#include "daemon/core/journal_queue.h"

#include <string.h>

#define PATIENCE_WHEN_TERMINATED_US (10 * SECOND)

void journal_queue_fini(struct journal_queue *queue)
{
    for (size_t i = 0; i < queue->pending_count; i++) {
        free(queue->pending[i].key);
        free(queue->pending[i].value);
    }
    free(queue->pending);
}

void journal_queue_put(struct journal_queue *queue, const char *key, const json_t *value)
{
    if (!is_durable(queue->node))
        return;
    RESERVE(queue->pending, queue->pending_count, queue->pending_capacity);
    queue->pending[queue->pending_count++] = (struct change){
        must(strdup(key)), value ? must(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY)) : NULL};
    queue->recorded++;
}

bool journal_queue_is_idle(const struct journal_queue *queue)
{
    return queue->broken || queue->committed == queue->recorded;
}

bool journal_queue_advance(struct journal_queue *queue)
{
    struct node *node = queue->node;
    int64_t patience_us =
        is_terminating(node) ? PATIENCE_WHEN_TERMINATED_US : node->config->timeouts.connect_us;
    if (queue->committing && !queue->broken && node->now_us - queue->submitted_us >= patience_us) {
        queue->broken = true;
        error_record(&queue->failure, STATUS_FAILED,
                     "the disk does not answer: a commit to the journal in %s has not come back",
                     node->config->state.dir);
        return false;
    }
    if (queue->committing || queue->broken || queue->pending_count == 0)
        return true;
    node_submit(node, (struct disk_job){.work = DISK_JOURNAL,
                                        .changes = queue->pending,
                                        .change_count = queue->pending_count});
    queue->committing = true;
    queue->submitted_us = node->now_us;
    queue->pending = NULL;
    queue->pending_count = queue->pending_capacity = 0;
    return true;
}

bool journal_queue_committed(struct journal_queue *queue, const struct disk_job *job)
{
    queue->committing = false;
    if (queue->broken)
        return true;
    queue->broken = job->status != STATUS_OK;
    queue->committed += queue->broken ? 0 : (int64_t)job->change_count;
    queue->failure = job->error;
    return !queue->broken;
}
