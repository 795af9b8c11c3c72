#include "daemon/core/shard/rows/lookups.h"

#include <inttypes.h>
#include <string.h>

#define ANSWERED_AT_ONCE 256

struct lookup {
    struct lookup *next;
    struct peer *peer;
    int64_t id, step, offset;
    enum view view;
    bool trains;
    size_t table, count;
    float *rows; /* While it is being answered: in `region`, or else its own. */
    const struct region *region;
    int64_t keys[];
};

struct lookup_queue {
    struct lookup *first, **end;
    size_t count;
};

void lookups_forget(struct peer *peer)
{
    for (struct lookup *it = peer->lookups ? peer->lookups->first : NULL, *next; it; it = next) {
        next = it->next;
        free(it);
    }
    free(peer->lookups);
    peer->lookups = NULL;
}

enum status lookups_take(const struct tables *tables, struct peer *peer,
                         const struct message *lookup, struct error *err)
{
    size_t count;
    if (tables_check(tables, lookup, false, &count, err) != STATUS_OK)
        return err->status;
    bool trains = lookup->kind == WORK_TRAIN;
    if (!peer->welcomed || lookup->step < 0 || lookup->step > tables->version + 1 ||
        (trains && lookup->view == VIEW_BEST))
        return error_set(err, STATUS_INVALID,
                         "a look-up of rows of step %" PRId64 " that do not exist", lookup->step);
    if (!peer->lookups) {
        peer->lookups = ALLOC(struct lookup_queue, 1);
        peer->lookups->end = &peer->lookups->first;
    }
    struct lookup_queue *queue = peer->lookups;
    if (queue->count == LOOKUPS_WAITING_MAX)
        return error_set(err, STATUS_INVALID, "more than %d look-ups are unanswered",
                         LOOKUPS_WAITING_MAX);
    struct lookup *copy = malloc(sizeof *copy + (size_t)lookup->size);
    if (!copy)
        return tables_out_of_memory(tables, err);
    *copy = (struct lookup){NULL,
                            peer,
                            lookup->id,
                            lookup->step,
                            lookup->offset,
                            (enum view)lookup->view,
                            trains,
                            (size_t)lookup->table,
                            count,
                            NULL,
                            NULL};
    memcpy(copy->keys, lookup->payload, (size_t)lookup->size);
    *queue->end = copy;
    queue->end = &copy->next;
    queue->count++;
    return tables_check_keys(peer->node, copy->keys, count, err);
}

struct answering {
    const struct tables *tables;
    struct lookup *lookups[ANSWERED_AT_ONCE];
    size_t count, elements;
};

static size_t elements_of(const struct tables *tables, const struct lookup *lookup)
{
    return lookup->count * (size_t)tables->all[lookup->table].spec->width;
}

/* Takes up to a send window's worth of those whose version has come. */
static void collect(struct answering *answering, struct lookup_queue *queue)
{
    const struct tables *tables = answering->tables;
    size_t limit = answering->elements + SEND_WINDOW_BYTES / sizeof(float);
    for (struct lookup **at = &queue->first;
         *at && answering->count < ANSWERED_AT_ONCE && answering->elements < limit;) {
        struct lookup *lookup = *at;
        if (lookup->step > tables->version) {
            at = &lookup->next;
            continue;
        }
        if (!(*at = lookup->next))
            queue->end = at;
        queue->count--;
        answering->lookups[answering->count++] = lookup;
        answering->elements += elements_of(tables, lookup);
    }
}

static void read_rows(void *argument, size_t index)
{
    const struct answering *answering = argument;
    const struct tables *tables = answering->tables;
    const struct lookup *it = answering->lookups[index];
    if (it->step >= tables->oldest)
        table_read(&tables->all[it->table], tables_version_of(tables, it->step, it->view),
                   it->trains, it->keys, it->count, it->rows);
}

static void send_rows(const struct tables *tables, const struct lookup *it)
{
    struct message found = {.type = MSG_FOUND,
                            .id = it->id,
                            .step = it->step,
                            .table = (int64_t)it->table,
                            .offset = it->offset,
                            .payload = it->rows,
                            .region = it->region,
                            .size = (int64_t)(elements_of(tables, it) * sizeof(float))};
    peer_send(it->peer, it->step >= tables->oldest
                            ? &found
                            : &(struct message){.type = MSG_GONE, .id = it->id});
}

/* Returns false when out of memory. */
static bool find_room(struct tables *tables, struct lookup *lookup)
{
    size_t size = elements_of(tables, lookup) * sizeof(float), parity = (size_t)lookup->step % 2;
    if (lookup->trains && lookup->step >= tables->oldest) {
        if (tables->answered_steps[parity] != lookup->step) {
            peers_spill(lookup->peer->node, lookup->step - 1);
            arena_empty(&tables->answers[parity], tables->shareable);
        }
        tables->answered_steps[parity] = lookup->step;
        if ((lookup->rows = arena_take(&tables->answers[parity], size)))
            lookup->region = tables->answers[parity].region;
    }
    return lookup->region || (lookup->rows = malloc(size));
}

static int by_table(const void *left, const void *right)
{
    size_t a = (*(struct lookup *const *)left)->table, b = (*(struct lookup *const *)right)->table;
    return (a > b) - (a < b);
}

/* In the tables' order, a core tends to read the rows that it has just updated. False when out of
 * memory. */
static bool answer(struct tables *tables, struct answering *answering,
                   const struct parallel *parallel)
{
    bool has_memory = true;
    qsort(answering->lookups, answering->count, sizeof(struct lookup *), by_table);
    for (struct lookup **it = answering->lookups; it < answering->lookups + answering->count; it++)
        has_memory &= find_room(tables, *it);
    if (has_memory)
        parallel->run(parallel->context, read_rows, answering, answering->count,
                      answering->elements * ROW_ELEMENT_COST / 2);
    for (struct lookup **it = answering->lookups; it < answering->lookups + answering->count;
         it++) {
        if (has_memory)
            send_rows(tables, *it);
        if (!(*it)->region)
            free((*it)->rows);
        free(*it);
    }
    return has_memory;
}

enum status lookups_answer(struct tables *tables, struct node *node, struct error *err)
{
    for (;;) {
        struct answering answering;
        answering.tables = tables;
        answering.count = answering.elements = 0;
        FOR_EACH_PEER(peer, node)
            if (peer->lookups && !peer->congested)
                collect(&answering, peer->lookups);
        if (answering.count == 0)
            return STATUS_OK;
        if (!answer(tables, &answering, &node->host.parallel))
            return tables_out_of_memory(tables, err);
    }
}
