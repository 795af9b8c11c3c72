/* Who may come in: the job, the version, the settings and the task index. */
#ifndef PSD_CORE_HELLO_H
#define PSD_CORE_HELLO_H

#include "daemon/core/peers.h"

enum status hello_check(const struct node *node, const struct message *hello, struct error *err);
/* For when the lead knows what is stored: whether that worker or follower can do as the job does.
 */
enum status hello_check_slots(const struct peer *peer, struct error *err);

#endif
