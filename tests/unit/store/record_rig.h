/* Shards that store records in the scratch folder, beside a plain model of what they hold. */
#ifndef PSD_TESTS_STORE_RECORD_RIG_H
#define PSD_TESTS_STORE_RECORD_RIG_H

#include "daemon/host/record_store.h"
#include "tests/unit/store/support.h"

#define KEYS 120
#define MAPS 3
#define SHARDS_MAX 5

/* A record's data follows from its map, key and version. Version 0 stands for none. */
struct state {
    struct checkpoint_id id;
    uint32_t versions[MAPS][KEYS];
    int64_t floors[MAPS];
};

extern struct rig {
    struct record_store stores[SHARDS_MAX];
    int shards;
    size_t wide_stride; /* Of map 1. */
    struct state now;
    struct checkpoint_id parent;
    bool needs_base;
} rig;

void rig_create(void);
void rig_remove(void);
#define RIG_SUITE(name) TestSuite(name, .init = rig_create, .fini = rig_remove, .timeout = 120)

/* Below `limit`, and the same in every run. */
unsigned pick(unsigned limit);

/* Starts the shards afresh, in a new generation, and goes on from a checkpoint if given one. */
void rig_restart(int shards, const struct state *from);

/* Takes a step that changes about so many records in a hundred. */
void rig_step(unsigned percent);

/* Stores the changes since the last attempt, in so many parts. */
enum status rig_save(int parts);
enum status rig_prune(const struct state *kept, size_t count);
void rig_await_compactions(void);

/* Reads a checkpoint on the present shards. Whatever comes without a failure must be right. */
enum status rig_read(const struct state *state);

#endif
