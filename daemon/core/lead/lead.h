/* What psd 0 does beside holding its shard. This file only hands events to the parts. */
#ifndef PSD_CORE_LEAD_H
#define PSD_CORE_LEAD_H

#include "daemon/core/lead/deadlines.h"
#include "daemon/core/lead/live_history.h"
#include "daemon/core/lead/requests.h"

struct lead {
    struct job job;
    struct variables variables;
    struct admission admission;
    struct exit exit;
    struct requests requests;
    struct deadlines deadlines;
    struct live_history history;
};

struct lead *lead_new(struct node *node);
void lead_free(struct lead *lead);
/* Takes an entry of the journal. False if it is damaged. */
bool lead_recall(struct lead *lead, const char *key, json_t *value);
enum status lead_start(struct lead *lead, struct error *err);

enum status lead_deliver(struct lead *lead, struct peer *peer, const struct message *message,
                         struct error *err);
void lead_feed(struct lead *lead, struct peer *peer);
void lead_forget(struct lead *lead, struct peer *peer, const char *why);
void lead_tick(struct lead *lead);
/* Returns whether it should be called again. */
bool lead_advance(struct lead *lead);

#endif
