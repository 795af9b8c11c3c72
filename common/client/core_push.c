/* Gradients on their way out. A buffer goes straight from the application to the sockets, or is
 * read by psd where it lies, so it belongs to one slot until every shard is through with it. */
#include <stdlib.h>

#include "common/client/core_state.h"
#include "common/job/bf16.h"

/* Waking psd for fewer elements than this costs a busy host more than their head start gains. */
#ifndef EARLY_PUSH_MIN /* The simulator's models are tiny. */
#define EARLY_PUSH_MIN 65536
#endif

static const struct region_allocator *allocator(const struct client *client,
                                                const struct gradient *gradient)
{
    return gradient->shareable ? client->host.shareable : client->host.unshared;
}

void gradient_free(struct client *client, struct gradient *gradient)
{
    if (!gradient)
        return;
    for (int shard = 0; shard < client->shards; shard++) {
        for (struct outgoing_rows *rows = gradient->deliveries[shard].rows, *next; rows;
             rows = next) {
            next = rows->next;
            free(rows);
        }
    }
    allocator(client, gradient)->destroy(gradient->memory);
    free(gradient);
}

static size_t halves_offset(const struct client *client)
{
    return ((size_t)client->declaration->total * sizeof(float) + 63) / 64 * 64;
}

static struct gradient *gradient_new(struct client *client)
{
    struct gradient *gradient =
        calloc(1, sizeof *gradient + (size_t)client->shards * sizeof(struct delivery));
    if (!gradient)
        return NULL;
    for (int shard = 0; shard < client->shards; shard++)
        gradient->shareable = gradient->shareable || client->links[shard].shared;
    size_t size = halves_offset(client);
    gradient->memory =
        allocator(client, gradient)->create(client->config->cluster.bf16 ? size + size / 2 : size);
    if (gradient->memory)
        return gradient;
    free(gradient);
    return NULL;
}

static bool is_compressed(const struct client *client, const struct gradient *gradient)
{
    return client->config->cluster.bf16 && gradient->step != STEP_INIT;
}

static void send_chunks(struct client *client, struct gradient *gradient, int shard, int64_t first,
                        int64_t end)
{
    const struct range *range = &client->links[shard].range;
    bool compressed = is_compressed(client, gradient);
    int64_t width = compressed ? sizeof(uint16_t) : sizeof(float),
            offset = range->first + first * range->chunk;
    int64_t count = MIN_OF(end * range->chunk, range->count) - first * range->chunk;
    const char *elements =
        (const char *)gradient->memory->base + (compressed ? halves_offset(client) : 0);
    client_send(client, shard,
                &(struct message){.type = MSG_PUSH,
                                  .step = gradient->step,
                                  .slot = gradient->slot,
                                  .offset = offset,
                                  .base = gradient->base,
                                  .loss = gradient->loss,
                                  .loads_ahead = client->loads_ahead,
                                  .size = count * width,
                                  .payload = elements + offset * width,
                                  .region = gradient->memory});
}

static void feed(struct client *client, int shard)
{
    struct shard_link *link = &client->links[shard];
    for (struct gradient *gradient = client->outgoing;
         gradient && link->stage == LINK_WELCOMED && !client->facts.over;
         gradient = gradient->next) {
        struct delivery *delivery = &gradient->deliveries[shard];
        bool lends = link->shared && gradient->memory->fd >= 0 && link->range.count > 0;
        int64_t first_final =
            (MAX_OF(gradient->final_from - link->range.first, 0) + link->range.chunk - 1) /
            link->range.chunk;
        if (client->declaration->table_count >
            0) /* The first chunk says that the rows are all in. */
            first_final = gradient->is_ended ? 0 : MAX_OF(first_final, 1);
        while (delivery->chunks_left > first_final && !link->congested) {
            int64_t first = lends ? first_final : delivery->chunks_left - 1;
            if (first == 0 && rows_send_next(client, gradient, shard))
                continue;
            send_chunks(client, gradient, shard, first, delivery->chunks_left);
            delivery->chunks_left = first;
            delivery->unacknowledged = lends;
            delivery->unflushed = !lends;
            /* Shards take turns, chunk by chunk. If every worker emptied its gradient into one
             * socket after another, all would crowd one shard's link while the others stood idle.
             */
            link->congested = link->congested || (!lends && client->shards > 1);
        }
    }
}

static bool is_delivered(const struct client *client, const struct gradient *gradient)
{
    for (const struct delivery *it = gradient->deliveries;
         it < gradient->deliveries + client->shards; it++)
        if (it->chunks_left > 0 || it->unflushed || it->unacknowledged)
            return false;
    return true;
}

static void recycle(struct client *client)
{
    for (struct gradient **at = &client->outgoing; *at;) {
        struct gradient *gradient = *at;
        if (is_delivered(client, gradient)) {
            *at = gradient->next;
            gradient->next = client->spare;
            client->spare = gradient;
        } else {
            at = &gradient->next;
        }
    }
}

float *push_begin(struct client *client, const struct work *work, int64_t base)
{
    recycle(client);
    struct gradient *gradient = client->spare ? client->spare : gradient_new(client);
    if (!gradient)
        return NULL;
    client->spare = gradient->next;
    gradient->next = NULL;
    gradient->step = work->step;
    gradient->slot = work->slot;
    gradient->base = base;
    gradient->loss = 0;
    gradient->is_ended = false;
    gradient->final_from = client->declaration->total;
    for (int shard = 0; shard < client->shards; shard++)
        gradient->deliveries[shard] =
            (struct delivery){.chunks_left = client->links[shard].range.chunks};

    client_clear_rows(client);

    struct gradient **end = &client->outgoing;
    while (*end)
        end = &(*end)->next;
    client->computing = *end = gradient;
    return gradient->memory->base;
}

static void finalise_from(struct client *client, int64_t offset)
{
    struct gradient *gradient = client->computing;
    if (gradient->is_void)
        return;
    if (is_compressed(client, gradient)) {
        uint16_t *halves = (uint16_t *)((char *)gradient->memory->base + halves_offset(client));
        bf16_encode(halves + offset, (const float *)gradient->memory->base + offset,
                    (size_t)(gradient->final_from - offset));
    }
    gradient->final_from = offset;
    for (int shard = client->shards - 1; shard >= 0; shard--)
        feed(client, shard);
}

/* The model's first chunk carries the loss, so it waits for the end. */
void client_push_from(struct client *client, int64_t offset)
{
    if (client->computing->final_from - offset >= EARLY_PUSH_MIN)
        finalise_from(client, MAX_OF(offset, 1));
}

void push_end(struct client *client, double loss)
{
    client->computing->loss = loss;
    client->computing->is_ended = rows_pack(client, client->computing);
    client->lacks_memory |= !client->computing->is_ended;
    finalise_from(client, 0);
    if (client->computing->is_void)
        gradient_free(client, client->computing);
    client->computing = NULL;
}

void push_drained(struct client *client, int shard)
{
    for (struct gradient *gradient = client->outgoing; gradient; gradient = gradient->next)
        gradient->deliveries[shard].unflushed = false;
    feed(client, shard);
}

void push_acknowledged(struct client *client, int shard, const struct message *ack)
{
    psd_progress *progress = &client->facts.progress;
    if (shard == 0 && ack->step != STEP_INIT)
        ++*(ack->verdict == VERDICT_APPLIED ? &progress->applied
            : ack->verdict == VERDICT_STALE ? &progress->stale
                                            : &progress->duplicate);
    for (struct gradient *gradient = client->outgoing; gradient; gradient = gradient->next) {
        struct delivery *delivery = &gradient->deliveries[shard];
        if (delivery->unacknowledged && delivery->chunks_left == 0 && gradient->step == ack->step &&
            gradient->slot == ack->slot) {
            delivery->unacknowledged = false;
            return;
        }
    }
}

/* No buffer is reused on a new connection: psd may not have noticed yet that the old one is gone,
 * and may still read what was lent on it. */
void push_drop(struct client *client)
{
    struct gradient **lists[] = {&client->outgoing, &client->spare};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        while (*lists[i]) {
            struct gradient *gradient = *lists[i];
            *lists[i] = gradient->next;
            if (gradient == client->computing)
                gradient->is_void = true;
            else
                gradient_free(client, gradient);
        }
    }
}
