/* Changes on their way to the journal. One commit is in flight at a time, and takes along all that
 * gathered during the last, so a burst of writers shares each fsync. */
#include <string.h>

#include "daemon/core/parts.h"

#define PATIENCE_WHEN_TERMINATED_US (10 * SECOND)

void ledger_record(struct server *server, const char *key, const json_t *value)
{
    struct ledger *ledger = &server->ledger;
    if (!is_durable(server))
        return;
    RESERVE(ledger->pending, ledger->pending_count, ledger->pending_capacity);
    ledger->pending[ledger->pending_count++] = (struct change){
        must(strdup(key)), value ? must(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY)) : NULL};
    ledger->recorded++;
}

/* Memory is now ahead of the disk, so nothing more may be answered from it. */
static void give_up(struct server *server, const char *why)
{
    struct error err;
    error_record(&err, STATUS_FAILED, "%s", why);
    server->ledger.broken = true;
    if (!server->outcome.released)
        server->outcome.verdict = JOB_OPEN;
    if (is_over(server))
        say(server, LEVEL_ERROR, "%s", err.text);
    job_abandon(server, &err);
    wake_by(server, server->now_us);
}

void ledger_advance(struct server *server)
{
    struct ledger *ledger = &server->ledger;
    int64_t patience_us =
        is_terminating(server) ? PATIENCE_WHEN_TERMINATED_US : server->config->timeouts.connect_us;
    if (ledger->committing && !ledger->broken &&
        server->now_us - ledger->submitted_us >= patience_us)
        give_up(server, "the disk does not answer: a commit to the journal has not come back");
    if (ledger->committing || ledger->broken || ledger->pending_count == 0)
        return;
    submit(server, (struct disk_job){.work = DISK_JOURNAL,
                                     .changes = ledger->pending,
                                     .change_count = ledger->pending_count});
    ledger->committing = true;
    ledger->submitted_us = server->now_us;
    ledger->pending = NULL;
    ledger->pending_count = ledger->pending_capacity = 0;
}

void ledger_committed(struct server *server, const struct disk_job *job)
{
    server->ledger.committing = false;
    if (job->status == STATUS_OK && !server->ledger.broken)
        server->ledger.committed += (int64_t)job->change_count;
    else if (!server->ledger.broken)
        give_up(server, job->error.text);
}

void ledger_fini(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->pending_count; i++) {
        free(ledger->pending[i].key);
        free(ledger->pending[i].value);
    }
    free(ledger->pending);
}
