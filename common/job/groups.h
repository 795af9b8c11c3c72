/* Which of optimizer.groups a variable belongs to. */
#ifndef PSD_JOB_GROUPS_H
#define PSD_JOB_GROUPS_H

#include "common/config/config.h"
#include "common/job/declaration.h"

/* Refuses a pattern that matches no name in the model. */
enum status groups_check(const struct optimizer_config *config,
                         const struct declaration *declaration, struct error *err);

/* Gives each variable the first group that matches one of its names, or else config->group_count.
 */
void groups_assign(const struct optimizer_config *config, const struct declaration *declaration,
                   size_t *groups);

/* The settings for that group's variables. */
struct optimizer_config groups_settings(const struct optimizer_config *config, size_t group);

#endif
