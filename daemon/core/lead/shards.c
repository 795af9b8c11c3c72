#include "daemon/core/lead/shards.h"

#include <string.h>

void shards_init(struct shards *shards, struct node *node)
{
    int count = node->config->cluster.shards;
    *shards = (struct shards){.node = node, .seats = ALLOC(struct seat, count), .count = count};
    shards_set_all_debts(shards, OWES_LIST, true);
}

void shards_fini(struct shards *shards)
{
    for (int task = 0; task < shards->count; task++)
        free(shards->seats[task].census);
    free(shards->seats);
}

void shards_seat(struct shards *shards, struct peer *peer)
{
    free(shards->seats[peer->task].census);
    shards->seats[peer->task] = (struct seat){.peer = peer, .debts = OWES_LIST};
    node_note_progress(shards->node);
}

void shards_unseat(struct shards *shards, int task)
{
    shards->seats[task].peer = NULL;
    shards->seats[task].debts = OWES_LIST;
}

void shards_dismiss(struct shards *shards, int task)
{
    shards->seats[task].dismissed = true;
}

void shards_hang_up(struct shards *shards)
{
    for (int task = 0; task < shards->count; task++) {
        peer_close(shards->seats[task].peer, NULL);
        shards->seats[task].debts = OWES_LIST;
    }
}

void shards_order(struct shards *shards, int task, struct message order, const json_t *document)
{
    order.type = MSG_ORDER;
    if (document)
        peer_send_document(shards->seats[task].peer, order, document);
    else
        peer_send(shards->seats[task].peer, &order);
}

struct message shards_expect_reports(struct shards *shards, int first, struct message order)
{
    shards->order = (enum order)order.order;
    shards->order_id = order.id = node_new_id(shards->node);
    shards->failure.status = STATUS_OK;
    for (int task = 0; task < shards->count; task++)
        shards_set_debt(shards, task, OWES_REPORT, task >= first && shards->seats[task].peer);
    return order;
}

void shards_ask(struct shards *shards, struct message order, const json_t *document)
{
    order = shards_expect_reports(shards, 0, order);
    for (int task = 0; task < shards->count; task++)
        shards_order(shards, task, order, document);
}

bool shards_hear_report(struct shards *shards, int task, const struct message *report)
{
    if (report->id != shards->order_id || !(shards->seats[task].debts & OWES_REPORT))
        return false;
    shards_set_debt(shards, task, OWES_REPORT, false);
    node_note_progress(shards->node);
    if (report->status != STATUS_OK && shards->failure.status == STATUS_OK)
        error_record(&shards->failure,
                     report->status == STATUS_INTERRUPTED ? STATUS_INTERRUPTED : STATUS_FAILED,
                     "psd %d: %s", task, report->text);
    return true;
}

enum status shards_hear_census(struct shards *shards, int task, const struct message *census,
                               struct error *err)
{
    struct seat *seat = &shards->seats[task];
    if (census->size == 0 || (size_t)census->size > TABLES_MAX * sizeof *seat->census)
        return error_set(err, STATUS_INVALID, "a census of no tables");
    seat->census = seat->census ? seat->census : ALLOC(struct table_census, TABLES_MAX);
    memcpy(seat->census, census->payload, (size_t)census->size);
    return STATUS_OK;
}

void shards_add_census(const struct shards *shards, struct table_census out[TABLES_MAX])
{
    for (const struct seat *seat = shards->seats; seat < shards->seats + shards->count; seat++) {
        for (size_t i = 0; seat->census && i < TABLES_MAX; i++) {
            out[i].rows += seat->census[i].rows;
            out[i].bytes += seat->census[i].bytes;
        }
    }
}

void shards_set_debt(struct shards *shards, int task, enum debt debt, bool owed)
{
    shards->seats[task].debts = (shards->seats[task].debts & ~(unsigned)debt) | (owed ? debt : 0);
}

void shards_set_all_debts(struct shards *shards, enum debt debt, bool owed)
{
    for (int task = 0; task < shards->count; task++)
        shards_set_debt(shards, task, debt, owed);
}

bool shards_owe(const struct shards *shards, unsigned debts)
{
    for (int task = 0; task < shards->count; task++)
        if (shards->seats[task].debts & debts)
            return true;
    return false;
}
