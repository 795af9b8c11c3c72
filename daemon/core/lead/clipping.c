#include "daemon/core/lead/clipping.h"

#include <string.h>

#define NORM_EPSILON 1e-6 /* As in PyTorch's clip_grad_norm_. */

static bool holds_values(const struct slots *slots, int shard)
{
    return slots->versions[shard] != NEVER;
}

enum status clipping_hear(struct slots *slots, struct shards *shards, int shard,
                          const struct message *message, struct error *err)
{
    struct round *round = slots_round(slots, message->step);
    struct squares part;
    if (!round || message->size != sizeof part)
        return error_set(err, STATUS_INVALID, "squares that are of no open step");
    memcpy(&part, message->payload, sizeof part);
    round_add_squares(round, &part);

    bool is_first = !shards_owe(shards, OWES_SQUARES);
    for (int other = 0; is_first && other < shards->count; other++)
        shards_set_debt(shards, other, OWES_SQUARES, holds_values(slots, other));
    shards_set_debt(shards, shard, OWES_SQUARES, false);
    if (shards_owe(shards, OWES_SQUARES))
        return STATUS_OK;

    double scale = slots->node->config->optimizer.clip_norm / (round->norm + NORM_EPSILON);
    struct message order = {.order = ORDER_SCALE, .step = round->step, .factor = MIN_OF(scale, 1)};
    for (int other = 0; other < shards->count; other++)
        if (holds_values(slots, other))
            shards_order(shards, other, order, NULL);
    return STATUS_OK;
}
