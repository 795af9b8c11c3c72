/* The shards as the lead sees them, its own among them: their seats, and one way to ask them all
 * for something and await it. */
#ifndef PSD_CORE_SHARDS_H
#define PSD_CORE_SHARDS_H

#include "daemon/core/peers.h"

/* Bits. */
enum debt {
    OWES_LIST = 1,
    OWES_REPORT = 2,
    OWES_CHECKPOINT = 4,
    OWES_VALUES = 8,
    OWES_SQUARES = 16,
    OWES_ROWS = 32,
};

struct seat {
    struct peer *peer;
    unsigned debts;
    bool dismissed;              /* It is not expected back. */
    struct table_census *census; /* Of each table, as last heard; NULL before that. */
};

struct shards {
    struct node *node;
    struct seat *seats;
    int count;
    /* The last order that wanted reports, and the first failure among them. */
    enum order order;
    int64_t order_id;
    struct error failure;
};

void shards_init(struct shards *shards, struct node *node);
void shards_fini(struct shards *shards);
void shards_seat(struct shards *shards, struct peer *peer);
void shards_unseat(struct shards *shards, int task);
void shards_dismiss(struct shards *shards, int task);
/* Makes every shard drop its model, and leaves no message of this generation in flight. */
void shards_hang_up(struct shards *shards);

void shards_order(struct shards *shards, int task, struct message order, const json_t *document);
/* Those that are seated, from `first` on, then owe a report on the order that this returns. */
struct message shards_expect_reports(struct shards *shards, int first, struct message order);
/* Orders all, and expects their reports. Orders are obeyed in turn, so only the last is awaited. */
void shards_ask(struct shards *shards, struct message order, const json_t *document);
/* Returns whether the report was awaited. */
bool shards_hear_report(struct shards *shards, int task, const struct message *report);

enum status shards_hear_census(struct shards *shards, int task, const struct message *census,
                               struct error *err);
/* Adds up all shards' into `out`, which starts as zeros. */
void shards_add_census(const struct shards *shards, struct table_census out[TABLES_MAX]);

void shards_set_debt(struct shards *shards, int task, enum debt debt, bool owed);
void shards_set_all_debts(struct shards *shards, enum debt debt, bool owed);
bool shards_owe(const struct shards *shards, unsigned debts);

#endif
