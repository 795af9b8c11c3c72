/* The workers, from holding an index to being ready for slots, and what their loss means. Extra
 * workers follow the regular ones. They take slots like any other, but count toward no quorum, and
 * their loss means nothing. */
#ifndef PSD_CORE_MEMBERS_H
#define PSD_CORE_MEMBERS_H

#include "daemon/core/documents.h"
#include "daemon/core/peers.h"

enum member_stage {
    MEMBER_ABSENT,
    MEMBER_JOINED,   /* Holds its index. */
    MEMBER_DECLARED, /* Its declaration waits to be judged. */
    MEMBER_AGREED,
    MEMBER_WELCOMED, /* Is dialling the other shards. */
    MEMBER_READY,
    MEMBER_RELEASED, /* Has been told the outcome. */
};

struct member {
    struct peer *peer;
    enum member_stage stage, furthest;
    bool lost;
    int64_t expected_by_us; /* It left to redial, and is lost if not back by then; or NEVER. */
    int64_t instance;       /* Of the process that last held the index. */
    int64_t eligible_us;    /* The end of its start_delay. */
};

struct members {
    struct node *node;
    const struct model *model;
    struct member *all;
    int regular, places; /* cluster.worker and cluster.max_workers */
    int count;           /* The regular, and the extras up to the highest that has come. */
    int ready_count, ready_extras;
    bool has_news;      /* Somebody has come, gone or moved on. */
    bool started;       /* Work has been handed out. */
    bool resumed;       /* Some step was taken before. */
    struct error abort; /* A worker was lost under `abort`, which takes effect at `abort_us`. */
    int64_t abort_us;
};

void members_init(struct members *members, struct node *node, const struct model *model);
/* The index that an extra worker should have, or if all are held should contend for. */
int members_find_place(const struct members *members, const struct peer *peer);
void members_join(struct members *members, struct peer *peer);
void members_set_stage(struct members *members, int task, enum member_stage stage);
void members_make_ready(struct members *members, int task);
void members_leave(struct members *members, int task, bool is_expected_back);
/* Of a worker that has left. `why` completes "worker 3 ...". */
void members_lose(struct members *members, int task, const char *why, int64_t step);
void members_tick(struct members *members, int64_t step);

void members_note_news(struct members *members);
bool members_take_news(struct members *members);
/* A generation begins at `step`, or with STEP_INIT has ended. */
void members_restart(struct members *members, int64_t step);

/* Of the regular workers. */
int members_at_least(const struct members *members, enum member_stage stage);
int members_required(const struct members *members);
/* Whether enough workers are there for work to be handed out. members_start also remembers it. */
bool members_suffice(const struct members *members);
bool members_start(struct members *members);

#endif
