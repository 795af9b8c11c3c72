/* Who may come in: the job, the version, the settings and the task index. */
#ifndef PSD_CORE_HELLO_H
#define PSD_CORE_HELLO_H

#include "daemon/core/node.h"

enum status hello_check(const struct node *node, const struct message *hello, struct error *err);

#endif
