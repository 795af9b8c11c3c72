/* Which copy of the model a client gets, and when. */
#ifndef PSD_CORE_EXPORTS_H
#define PSD_CORE_EXPORTS_H

#include "daemon/core/lead/job.h"

/* Why there will never be a model to save or fetch, if that is so. */
enum status exports_check(const struct job *job, struct error *err);
/* Likewise for rows, which only the shards have. */
enum status exports_check_shards(const struct job *job, struct error *err);
/* Once the job has ended every view is the output, as it is where none is kept apart. */
enum view exports_view(const struct job *job, enum view wanted);
/* Asks for the model of `step` or later. It is in job->gather once this sets *is_ready. */
enum status exports_fetch(struct job *job, enum view view, int64_t step, bool *is_ready,
                          struct error *err);
/* Frees a fetched model that nobody is reading. Returns whether there was one. */
bool exports_drop_unread(struct job *job);

#endif
