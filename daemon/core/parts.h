/* What the core's parts ask of one another, by the file that provides it. */
#ifndef PSD_CORE_PARTS_H
#define PSD_CORE_PARTS_H

#include "daemon/core/alloc.h"
#include "daemon/core/state.h"

/* Acts on a message. An error is sent to the peer, which is then dropped. */
typedef enum status handler(struct server *server, struct peer *peer, const struct message *message,
                            struct error *err);

/* ---- Every shard ---- */

/* server.c */
void say(struct server *server, enum log_level level, const char *format, ...) PRINTF_LIKE(3);
void submit(struct server *server, struct disk_job job);
enum status parse_payload(const struct message *message, json_t **out, struct error *err);

/* peers.c: connections and their heartbeats. Sending to NULL or to a closed peer does nothing. */
struct peer *peer_new(struct server *server, void *connection, enum standing standing);
void peer_send(struct server *server, struct peer *peer, const struct message *message);
void peer_send_document(struct server *server, struct peer *peer, struct message message,
                        const json_t *document);
/* `why` completes "worker 3 ...". NULL means that it is expected back, or no longer matters. */
void peer_close(struct server *server, struct peer *peer, const char *why);
void peer_refuse(struct server *server, struct peer *peer, const struct error *why);
void peers_spill(struct server *server, int64_t before_step);
void peers_tick(struct server *server);
void peers_sweep(struct server *server);
handler on_ping;

/* handshake.c */
handler on_hello, on_pong;
void handshake_seat_freed(struct server *server, enum role role, int task);

/* pushes.c: gradients in, and the closing of steps. */
enum status pushes_place(struct server *server, struct peer *peer, const struct message *header,
                         void **into, struct error *err);
handler on_push;
void pushes_forget(struct server *server, struct peer *peer);
void pushes_advance(struct server *server);

/* pulls.c: values out. */
handler on_pull;
void pulls_feed(struct server *server, struct peer *peer);
void send_welcome(struct server *server, struct peer *peer);

/* orders.c: what a shard does at the lead's word. The lead gives itself the same orders. */
handler on_order;
void orders_list_checkpoints(struct server *server);
void orders_disk_done(struct server *server, struct disk_job *job);
void tell_lead(struct server *server, const struct message *message);
/* Drops the model and every worker's connection, so that nothing of this era can reach the next. */
void model_drop(struct server *server);
void model_declare(struct server *server, struct declaration *declaration);

/* ledger.c */
void ledger_record(struct server *server, const char *key, const json_t *value);
void ledger_advance(struct server *server);
void ledger_committed(struct server *server, const struct disk_job *job);
void ledger_fini(struct ledger *ledger);

/* outcome.c */
extern const char *const verdict_of_job_names[];
void job_fail(struct server *server, const struct error *why);
/* A failure after which waiting for absent workers would help nobody. */
void job_abandon(struct server *server, const struct error *why);
void outcome_set(struct server *server, enum verdict_of_job verdict);
enum status outcome_recall(struct server *server, struct error *err);
void outcome_tell_follower(struct server *server, struct peer *peer);
enum status outcome_hear(struct server *server, const struct message *order, struct error *err);
/* Forgets a stored outcome, as the job is going on. */
void outcome_reopen(struct server *server);
void outcome_advance(struct server *server);

/* ending.c: the done-counter and the exit. */
void done_count(struct server *server, int task);
bool done_recall(struct server *server, const char *key);
void done_forget(struct server *server);
void ending_advance(struct server *server);
void ending_exit(struct server *server, enum status status);

/* waits.c: who holds the job up, and for how long that is borne. */
void note_progress(struct server *server);
json_t *waits_list(struct server *server); /* As "worker 1", "psd 2". */
void waits_tick(struct server *server);

/* ---- Followers ---- */

/* follower.c */
handler on_accept, on_done, on_lead_error, on_lead_reply;
void follower_lost_lead(struct server *server, const char *why);
void follower_advance(struct server *server);

/* ---- The lead ---- */

/* members.c */
handler on_declare, on_ready, on_leave;
void member_join(struct server *server, struct peer *peer);
void member_gone(struct server *server, int task, const char *why);
void members_advance(struct server *server);
void members_tick(struct server *server);
int members_at_least(const struct server *server, enum member_stage stage);
int members_required(const struct server *server);
/* Whether enough workers are there for work to be handed out. */
bool members_suffice(struct server *server);

/* offers.c: the exchange before workers with split data declare the model. */
handler on_offer;
void offers_feed(struct server *server, struct member *member);

/* scheduler.c */
void scheduler_init(struct server *server);
void scheduler_fini(struct server *server);
void scheduler_reset(struct server *server, int64_t step);
struct round *scheduler_round(struct server *server, int64_t step);
struct round *scheduler_oldest(struct server *server);
bool scheduler_has_room(const struct server *server);
void scheduler_open_step(struct server *server);
void scheduler_open_evaluation(struct server *server, enum work_kind kind, enum view view);
void scheduler_note_version(struct server *server, int shard, int64_t version);
void scheduler_answered(struct server *server, int task, struct assignment answered, bool computed);
void scheduler_release(struct server *server, int task);
/* The mean of an evaluation whose slots are all in, which this closes. */
bool scheduler_take_score(struct server *server, struct score *out);
handler on_score, on_skip;

/* dealer.c: which worker gets which slot. */
void dealer_advance(struct server *server);
void dealer_lacking(struct server *server, int64_t step, int64_t slot);
bool member_owes(const struct member *member, enum work_kind kind, int64_t step, int slot);
void dealer_review_paces(struct server *server);
void dealer_note_pace(struct server *server, int task, int64_t took_us);
/* A round is open, and the workers that it needs are not there. */
bool dealer_is_starved(struct server *server);

/* shards.c: the lead's dealings with every shard. */
void shard_join(struct server *server, struct peer *peer);
void shard_gone(struct server *server, int task, const char *why);
void shard_hear(struct server *server, int task, const struct message *message);
handler on_shard_message;
void order_one(struct server *server, int task, struct message order, const json_t *document);
/* Orders every shard, and makes lead->command wait for their reports. */
void order_all(struct server *server, struct message order, const json_t *document);

/* recovery.c */
void recovery_restart(struct server *server);
void recovery_advance(struct server *server);
bool recovery_may_bring_values(const struct server *server);

/* course.c: what happens between steps. */
void course_step_closed(struct server *server, const struct tally *tally);
void course_advance(struct server *server);
void describe_score(const struct server *server, const char *set, const struct score *score,
                    char *text, size_t capacity);

/* finale.c: from the last step to the outcome. */
void finale_advance(struct server *server);
/* Early stopping has kept some values, so those are the job's result. */
bool finale_uses_best(const struct server *server);

/* checkpoints.c */
int64_t checkpoints_newest_step(const struct server *server); /* -1 if none. */
bool checkpoints_due(const struct server *server, int64_t step);
void checkpoints_begin(struct server *server, int64_t step);
void checkpoints_copied(struct server *server);
void checkpoints_stored(struct server *server, int shard, struct checkpoint_id id);

/* gather.c */
void gather_begin(struct server *server, int64_t step, enum view view);
void gather_drop(struct server *server);
bool gather_is_in_use(const struct server *server);
handler on_gathered_values, on_gathered_gone;

/* requests.c */
handler on_request;
void requests_advance(struct server *server);
void requests_feed(struct server *server, struct peer *peer);
void request_drop(struct server *server, struct peer *peer);
/* The first request of that kind and stage, or NULL. */
const struct request *requests_find(const struct server *server, enum request_op op,
                                    enum request_stage stage);
/* Whether the gathered model answers this request. */
bool request_is_covered(const struct server *server, const struct request *request);

/* status.c */
void status_tick(struct server *server);
json_t *status_result(struct server *server);
const char *status_state(struct server *server);

#endif
