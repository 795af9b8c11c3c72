/* One request on a control connection, for the files that make them. */
#ifndef PSD_CLIENT_CONTROL_CALL_H
#define PSD_CLIENT_CONTROL_CALL_H

#include "common/client/control.h"
#include "common/transport/link.h"

struct call {
    struct control *control;
    struct message request;
    /* Where the answer goes: one of these, or none. */
    psd_shared *shared;
    json_t **json;
    struct link_receiver reader; /* Gets a good reply and what follows it, and ends the call. */
    bool is_model_variable;
    bool is_farewell; /* The answer is the status with which psd exits. */

    int64_t limit_us; /* If fixed; else timeouts.connect, for the time that psd is out of reach. */
    bool is_limit_fixed; /* Time counts even while psd is working on the request. */
    int64_t began_us, deadline_us, remind_us;
    bool was_sent, is_over, must_redial;
    struct error result; /* Once the call is over; until then, why the last attempt failed. */
};

/* Sends the request, again after each redial, until the call is over or out of time. */
enum status call_perform(struct control *control, struct call *call, struct error *err);

/* With a failure, call->result must say why. */
void call_finish(struct call *call, enum status status);

enum status call_malformed(const struct message *message, struct error *err);

#endif
