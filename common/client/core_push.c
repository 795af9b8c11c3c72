/* Gradients on their way out. A buffer goes straight from the application to the sockets, or is
 * read by psd where it lies, so it belongs to one slot, or to one sum of slots, until every shard
 * is through with it. */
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

/* Rows are lent only where the elements are, as the same acknowledgement frees both. */
static const struct region_allocator *rows_allocator(const struct client *client,
                                                     const struct gradient *gradient)
{
    return gradient->memory->fd >= 0 ? client->host.shareable : client->host.unshared;
}

void gradient_free(struct client *client, struct gradient *gradient)
{
    if (!gradient)
        return;
    rows_discard(client, gradient);
    rows_allocator(client, gradient)->destroy(gradient->rows.region);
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

static bool is_compressed(const struct client *client, int64_t step)
{
    return client->config->cluster.bf16 && step != STEP_INIT;
}

static void *elements_of(const struct client *client, const struct gradient *gradient, bool halves)
{
    return (char *)gradient->memory->base + (halves ? halves_offset(client) : 0);
}

static void send_chunks(struct client *client, struct gradient *gradient, int shard, int64_t first,
                        int64_t end)
{
    const struct range *range = &client->links[shard].range;
    bool compressed = is_compressed(client, gradient->step) && gradient->slots == 1;
    int64_t width = compressed ? sizeof(uint16_t) : sizeof(float),
            offset = range->first + first * range->chunk;
    int64_t count = MIN_OF(end * range->chunk, range->count) - first * range->chunk;
    const char *elements = elements_of(client, gradient, compressed);
    client_send(client, shard,
                &(struct message){.type = MSG_PUSH,
                                  .step = gradient->step,
                                  .slot = gradient->slot,
                                  .slots = gradient->slots,
                                  .offset = offset,
                                  .base = gradient->base,
                                  .loss = gradient->loss,
                                  .loads_ahead = client->loads_ahead,
                                  .size = count * width,
                                  .payload = elements + offset * width,
                                  .region = gradient->memory});
}

static bool has_several_networked(const struct client *client)
{
    int count = 0;
    for (int shard = 0; shard < client->shards && count < 2; shard++)
        count += !client->links[shard].shared;
    return count > 1;
}

static void feed(struct client *client, int shard)
{
    struct shard_link *link = &client->links[shard];
    for (struct gradient *gradient = client->outgoing;
         gradient && link->stage == LINK_WELCOMED && !client->facts.over;
         gradient = gradient->next) {
        struct delivery *delivery = &gradient->deliveries[shard];
        bool lends = link->shared && gradient->memory->fd >= 0;
        int64_t first_final =
            (MAX_OF(gradient->final_from - link->range.first, 0) + link->range.chunk - 1) /
            link->range.chunk;
        /* The first chunk says that the rows are all in. */
        if (client->declaration->table_count > 0)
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
            link->congested = link->congested || (!lends && has_several_networked(client));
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

static void make_spare(struct client *client, struct gradient **at)
{
    struct gradient *gradient = *at;
    *at = gradient->next;
    gradient->next = client->spare;
    client->spare = gradient;
}

static void recycle(struct client *client)
{
    for (struct gradient **at = &client->outgoing; *at;) {
        if (is_delivered(client, *at))
            make_spare(client, at);
        else
            at = &(*at)->next;
    }
}

static void release_parts_after(struct client *client, int slot)
{
    while (client->sum.parts && client->sum.parts->slot > slot)
        make_spare(client, &client->sum.parts);
}

/* Nothing of a sum is sent before its last slot, so it can go without a trace. */
void push_abandon_before(struct client *client, int64_t step)
{
    struct gradient *whole = client->sum.whole;
    if (!whole || whole->step >= step || client->computing)
        return;
    release_parts_after(client, whole->slot);
    rows_discard(client, whole);
    for (int shard = 0; shard < client->shards; shard++)
        whole->deliveries[shard].chunks_left = 0;
    client->sum.whole = NULL;
}

/* Only slots that are on their way to this worker are waited for. */
static int slots_to_add_up(const struct client *client, const struct work *work, int run)
{
    for (int shard = 0; shard < client->shards && run > 1; shard++)
        run = client->links[shard].takes_sums ? run : 1;
    return run > 1 ? tree_largest(plan_filled(&client->plan, work->step), work->slot, run) : 1;
}

static void begin_sum(struct client *client, struct gradient *whole, int slots, int64_t base)
{
    arena_empty(&whole->rows, rows_allocator(client, whole));
    whole->slots = slots;
    whole->base = base;
    whole->loss = 0;
    whole->is_ended = false;
    whole->final_from = client->declaration->total;
    for (int shard = 0; shard < client->shards; shard++)
        whole->deliveries[shard] =
            (struct delivery){.chunks_left = client->links[shard].range.chunks};
    struct gradient **end = &client->outgoing;
    while (*end)
        end = &(*end)->next;
    client->sum.whole = *end = whole;
    client->sum.begun = 0;
}

float *push_begin(struct client *client, const struct work *work, int run, int64_t base)
{
    struct sum *sum = &client->sum;
    if (client->fault.status != STATUS_OK)
        return NULL;
    if (sum->whole &&
        (sum->whole->step != work->step || sum->whole->slot + sum->begun != work->slot))
        push_abandon_before(client, INT64_MAX); /* The lead has not kept its word. */
    recycle(client);
    struct gradient *gradient = client->spare ? client->spare : gradient_new(client);
    if (!gradient)
        return NULL;
    client->spare = gradient->next;
    gradient->next = sum->parts;
    gradient->step = work->step;
    gradient->slot = work->slot;
    if (sum->whole)
        sum->parts = gradient;
    else
        begin_sum(client, gradient, slots_to_add_up(client, work, run), base);
    bool is_bf16 = is_compressed(client, work->step);
    sum->terms[sum->begun++] = (struct term){
        elements_of(client, gradient, is_bf16),
        tree_weight(work->rows, plan_batch_rows(&client->plan, MAX_OF(work->step, 0))), 1, is_bf16};
    client_clear_rows(client);
    client->computing = gradient;
    return gradient->memory->base;
}

/* Takes those elements of the slot being computed into the node of the latest `slots`. The
 * application may still read its own buffer, which is never the one written. */
static void add_up(struct client *client, struct gradient *into, int slots, int64_t first,
                   int64_t end)
{
    const struct gradient *gradient = client->computing;
    if (is_compressed(client, gradient->step))
        bf16_encode((uint16_t *)elements_of(client, gradient, true) + first,
                    (const float *)gradient->memory->base + first, (size_t)(end - first));
    if (slots > 1)
        tree_add_in_place(into->memory->base, client->sum.terms + client->sum.begun - slots, slots,
                          (size_t)first, (size_t)end);
}

static bool computes_last_slot(const struct client *client)
{
    return client->sum.whole && client->sum.begun == client->sum.whole->slots;
}

static void finalise_from(struct client *client, int64_t offset)
{
    struct gradient *whole = client->sum.whole;
    add_up(client, whole, whole->slots, offset, whole->final_from);
    whole->final_from = offset;
    for (int shard = client->shards - 1; shard >= 0; shard--)
        feed(client, shard);
}

/* The model's first chunk carries the loss, so it waits for the end. */
bool client_push_from(struct client *client, int64_t offset)
{
    if (!computes_last_slot(client) || client->sum.whole->final_from - offset < EARLY_PUSH_MIN)
        return false;
    finalise_from(client, MAX_OF(offset, 1));
    return true;
}

/* The lead hears of each slot as it is done, for its loss and for this worker's pace. */
static void hold(struct client *client, double loss)
{
    struct sum *sum = &client->sum;
    int slots = sum->begun & -sum->begun, first = client->computing->slot + 1 - slots;
    struct gradient *into = sum->parts;
    while (into && into->slot > first)
        into = into->next;
    into = into ? into : sum->whole;
    add_up(client, into, slots, 0, client->declaration->total);
    if (slots > 1)
        sum->terms[sum->begun - slots] = (struct term){into->memory->base, 1, slots, false};
    client_send(client, 0,
                &(struct message){.type = MSG_HELD,
                                  .step = client->computing->step,
                                  .slot = client->computing->slot,
                                  .loss = loss,
                                  .loads_ahead = client->loads_ahead});
    release_parts_after(client, first);
}

void push_end(struct client *client, double loss)
{
    struct gradient *whole = client->sum.whole;
    if (!whole) { /* The links were lost while it was being computed. */
        gradient_free(client, client->computing);
    } else if (!rows_pack(client, whole, client->computing->slot)) {
        client_lack_memory(client);
    } else if (!computes_last_slot(client)) {
        hold(client, loss);
    } else {
        whole->loss = loss;
        whole->is_ended = true;
        finalise_from(client, 0);
        release_parts_after(client, whole->slot);
        client->sum.whole = NULL;
    }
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
    struct gradient **lists[] = {&client->outgoing, &client->sum.parts, &client->spare};
    client->sum.whole = NULL;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        while (*lists[i]) {
            struct gradient *gradient = *lists[i];
            *lists[i] = gradient->next;
            if (gradient != client->computing)
                gradient_free(client, gradient);
        }
    }
}
