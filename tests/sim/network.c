/* Connections that keep order within themselves and none between them. Like a real link, one reads
 * a payload from the sender's memory only when it transmits it, writes it to the receiver's in
 * pieces, and lends shared memory without copying at all. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/sim.h"

struct sim_region {
    struct region region;
    int references; /* Its owner's, and one for each mapping or message. */
};

static struct region *region_new(size_t size, int fd)
{
    struct sim_region *made = ALLOC(struct sim_region, 1);
    *made = (struct sim_region){{.base = ALLOC(char, size), .size = size, .fd = fd, .id = 1}, 1};
    return &made->region;
}

static struct region *shareable_new(size_t size)
{
    return region_new(size, 0);
}

static struct region *unshared_new(size_t size)
{
    return region_new(size, -1);
}

/* Freed memory turns to NaN, so that reading it shows even without a sanitizer. */
static void region_release(struct region *region)
{
    if (!region || --((struct sim_region *)region)->references > 0)
        return;
    for (size_t i = 0; i < region->size; i++)
        ((volatile unsigned char *)region->base)[i] = 0xff;
    free(region->base);
    free(region);
}

const struct region_allocator sim_shareable = {shareable_new, region_release};
const struct region_allocator sim_unshared = {unshared_new, region_release};

struct frame {
    struct frame *next;
    const char *source;  /* The sender's memory, until it is copied or if it is lent. */
    struct region *lent; /* Holds a reference. */
    char *payload;
    size_t size, header_size;
    bool half_received;
    char header[];
};

static void frames_free(struct frame **list)
{
    for (struct frame *frame = *list; frame; frame = *list) {
        *list = frame->next;
        region_release(frame->lent);
        free(frame->payload);
        free(frame);
    }
}

static void append(struct frame **list, struct frame *frame)
{
    while (*list)
        list = &(*list)->next;
    frame->next = NULL;
    *list = frame;
}

static void copy_payload(struct frame *frame)
{
    if (frame->size > 0 && !frame->payload && !frame->lent)
        frame->payload = memcpy(must(malloc(frame->size)), frame->source, frame->size);
}

static struct endpoint *endpoint_new(struct process *owner, int shard, bool shared)
{
    struct endpoint *endpoint = ALLOC(struct endpoint, 1);
    *endpoint = (struct endpoint){.next = world.endpoints,
                                  .owner = owner,
                                  .shard = shard,
                                  .shared = shared,
                                  .send_us = NEVER,
                                  .receive_us = NEVER};
    return world.endpoints = endpoint;
}

struct endpoint *net_connect(struct process *from, int shard, bool shared)
{
    struct process *to = process_find(PROCESS_SHARD, shard);
    if (!to)
        return NULL;
    struct endpoint *near = endpoint_new(from, shard, shared),
                    *far = endpoint_new(to, shard, shared);
    near->other = far;
    far->other = near;
    return near;
}

size_t net_send(struct endpoint *endpoint, const struct message *message)
{
    if (!endpoint->owner)
        violation("a core sent on a connection that it had closed");
    bool lends =
        endpoint->shared && message->region && message->region->fd >= 0 && message->size > 0;
    struct message sent = *message;
    sent.lent_region = lends;
    char header[WIRE_HEADER_MAX + WIRE_PREFIX_MAX];
    size_t header_size = message_encode(&sent, header);
    struct frame *frame = must(malloc(sizeof *frame + header_size));
    *frame = (struct frame){
        .source = message->payload, .size = (size_t)message->size, .header_size = header_size};
    memcpy(frame->header, header, header_size);
    if (lends) {
        frame->lent = (struct region *)message->region;
        ((struct sim_region *)frame->lent)->references++;
    } else if (!message->region) {
        copy_payload(frame);
    }
    append(&endpoint->unsent, frame);
    endpoint->unsent_bytes += frame->size;
    if (endpoint->send_us == NEVER)
        endpoint->send_us = world.now_us + (one_in(4) ? draw_delay_us(world.latency_us) : 0);
    return endpoint->unsent_bytes * world.byte_weight;
}

void net_spill(struct endpoint *endpoint)
{
    for (struct frame *frame = endpoint->unsent; frame; frame = frame->next)
        copy_payload(frame);
}

static void wake_receiver(struct endpoint *endpoint)
{
    if (endpoint->receive_us == NEVER)
        endpoint->receive_us = world.now_us + draw_delay_us(world.latency_us);
}

static void transmit_one(struct endpoint *endpoint)
{
    struct frame *frame = endpoint->unsent;
    struct endpoint *to = endpoint->other;
    endpoint->unsent = frame->next;
    endpoint->unsent_bytes -= frame->size;
    copy_payload(frame);
    frame->next = NULL;
    if (to && to->owner && !to->at_eof) {
        append(&to->inbox, frame);
        wake_receiver(to);
    } else {
        frames_free(&frame);
    }
}

/* Loses the end of what is on its way, possibly in the middle of a payload. */
static void truncate_inbox(struct endpoint *endpoint)
{
    struct frame **at = &endpoint->inbox;
    while (*at && !one_in(3))
        at = &(*at)->next;
    world.coverage.partial_chunks += *at && (*at)->half_received;
    frames_free(at);
}

void net_close(struct endpoint *endpoint, bool flush, bool silently)
{
    struct endpoint *other = endpoint->other;
    while (endpoint->unsent && flush)
        transmit_one(endpoint);
    frames_free(&endpoint->unsent);
    frames_free(&endpoint->inbox);
    endpoint->mapper = endpoint->owner->app == APP_COMPUTING ? endpoint->owner : NULL;
    endpoint->owner = NULL;
    if (!other || !other->owner)
        return;
    if (!flush)
        truncate_inbox(other);
    other->at_eof = other->at_eof || !silently;
    wake_receiver(other);
}

void net_reset(struct endpoint *endpoint)
{
    for (int side = 0; side < 2 && endpoint; side++, endpoint = endpoint->other) {
        truncate_inbox(endpoint);
        endpoint->at_eof = true;
        wake_receiver(endpoint);
    }
}

int64_t net_due_us(const struct endpoint *endpoint)
{
    const struct process *owner = endpoint->owner,
                         *far = endpoint->other ? endpoint->other->owner : NULL;
    if (!owner)
        return NEVER;
    int64_t open_us = MAX_OF(owner->cut_until_us, far ? far->cut_until_us : 0);
    return MAX_OF(MIN_OF(endpoint->send_us, endpoint->receive_us),
                  MAX_OF(open_us, owner->frozen_until_us));
}

static void transmit(struct endpoint *endpoint)
{
    struct process *owner = endpoint->owner;
    do
        transmit_one(endpoint);
    while (endpoint->unsent && !one_in(4));
    endpoint->send_us = endpoint->unsent ? world.now_us + draw_delay_us(world.latency_us) : NEVER;
    if (endpoint->unsent || endpoint->is_control)
        return;
    if (owner->server)
        server_drained(owner->server, endpoint->peer);
    else
        client_drained(owner->client, endpoint->shard);
}

static void *place(struct endpoint *endpoint, const struct message *header)
{
    struct process *owner = endpoint->owner;
    if (endpoint->is_control)
        return NULL;
    return owner->server ? server_place(owner->server, endpoint->peer, header)
                         : client_place(owner->client, endpoint->shard, header);
}

/* Whether the push meets, in its first chunk, a piece that has some of its slots but not just
 * those. */
static bool overlaps(const struct barrier *barrier, const struct message *push)
{
    const struct tally *tally = barrier->tallies;
    const struct range *range = &barrier->values.range;
    if (!barrier->plan->takes_sums || !tally->open || tally->step != push->step)
        return false;
    const struct term *row =
        tally->pieces + (push->offset - range->first) / range->chunk * tally->slot_count;
    for (int64_t slot = push->slot; slot < push->slot + push->slots; slot++)
        if (row[slot].slots != 0)
            return slot != push->slot || row[slot].slots != push->slots;
    return false;
}

static void deliver(struct endpoint *endpoint, const struct message *message)
{
    struct process *owner = endpoint->owner;
    if (message->type != MSG_PING && message->type != MSG_PONG && world.verbose)
        trace(owner,
              "<- %s: step %" PRId64 " slot %" PRId64 " offset %" PRId64 " id %" PRId64
              " kind %" PRId64 " order %" PRId64 " op %" PRId64 " %s",
              message_name(message->type), message->step, message->slot, message->offset,
              message->id, message->kind, message->order, message->op, message->text);
    const struct barrier *barrier = owner->server ? owner->parts.shard->barrier : NULL;
    if (barrier && message->type == MSG_LOOKUP && message->kind == WORK_TRAIN)
        world.coverage.undo_reads +=
            message->step >= barrier->tables->oldest && message->step < barrier->tables->version;
    if (barrier && message->type == MSG_PUSH) {
        world.coverage.sums += message->slots > 1 && message->offset == 0;
        world.coverage.overlaps += overlaps(barrier, message);
    }
    if (endpoint->is_control)
        agent_deliver(owner, message);
    else if (owner->server)
        server_deliver(owner->server, endpoint->peer, message);
    else
        worker_deliver(owner, endpoint->shard, message);
}

static void report_loss(struct endpoint *endpoint)
{
    static const struct error why = {STATUS_FAILED, "the connection closed"};
    struct process *owner = endpoint->owner;
    if (endpoint->is_control)
        agent_lost(owner);
    else if (owner->server)
        server_lost(owner->server, endpoint->peer, &why);
    else
        client_lost(owner->client, endpoint->shard, &why);
    if (endpoint->owner)
        violation("a core kept a connection that was lost");
}

/* Returns false if it stopped in the middle of a payload. */
static bool receive_one(struct endpoint *endpoint)
{
    struct frame *frame = endpoint->inbox;
    struct message message;
    struct error err;
    size_t used, half = frame->size / 2;
    if (message_decode(world.decoder, frame->header, frame->header_size, &message, &used, &err) !=
            STATUS_OK ||
        used != frame->header_size)
        violation("a message does not decode");
    if (frame->payload && !frame->half_received) {
        endpoint->into = place(endpoint, &message);
        if (!endpoint->owner)
            return true;
        if (endpoint->into)
            memcpy(endpoint->into, frame->payload, half);
        frame->half_received = true;
        if (one_in(3))
            return false;
    }
    endpoint->inbox = frame->next;
    frame->next = NULL;
    message.payload = frame->lent ? frame->source : frame->payload;
    if (frame->payload && endpoint->into) {
        memcpy((char *)endpoint->into + half, frame->payload + half, frame->size - half);
        message.payload = endpoint->into;
    }
    if ((message.borrowed = frame->lent != NULL)) {
        RESERVE(endpoint->mapped, endpoint->mapped_count, endpoint->mapped_capacity);
        endpoint->mapped[endpoint->mapped_count++] = frame->lent;
        frame->lent = NULL;
    }
    deliver(endpoint, &message);
    frames_free(&frame);
    return true;
}

static void receive(struct endpoint *endpoint)
{
    struct process *owner = endpoint->owner;
    if (owner->server && !endpoint->peer)
        endpoint->peer = server_accept(owner->server, endpoint, endpoint->shared);
    endpoint->receive_us = NEVER;
    if (!endpoint->inbox && endpoint->at_eof)
        report_loss(endpoint);
    while (endpoint->owner && endpoint->inbox && receive_one(endpoint) && !one_in(3))
        continue;
    if (endpoint->owner && (endpoint->inbox || endpoint->at_eof))
        wake_receiver(endpoint);
}

void net_step(struct endpoint *endpoint)
{
    struct process *owner = endpoint->owner;
    if (owner->server)
        server_set_time(owner->server, world.now_us);
    if (owner->client)
        client_set_time(owner->client, world.now_us);
    if (endpoint->send_us <= endpoint->receive_us)
        transmit(endpoint);
    else
        receive(endpoint);
    /* A real shard reads several sockets before it advances. */
    if (owner->alive && owner->server && one_in(4))
        owner->wake_us = MIN_OF(owner->wake_us, world.now_us + draw_delay_us(world.latency_us));
    else
        process_settle(owner);
}

void net_sweep(void)
{
    for (struct endpoint **at = &world.endpoints; *at;) {
        struct endpoint *endpoint = *at;
        if (endpoint->owner || (endpoint->mapper && endpoint->mapper->app == APP_COMPUTING)) {
            at = &endpoint->next;
            continue;
        }
        *at = endpoint->next;
        if (endpoint->other)
            endpoint->other->other = NULL;
        for (size_t i = 0; i < endpoint->mapped_count; i++)
            region_release(endpoint->mapped[i]);
        free(endpoint->mapped);
        free(endpoint);
    }
}
