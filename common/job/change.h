/* One write to a shard's journal, the durable map that holds shared variables, recent requests, the
 * done set and the job's outcome. */
#ifndef PSD_JOB_CHANGE_H
#define PSD_JOB_CHANGE_H

struct change {
    char *key;
    char *value; /* JSON text, or NULL to delete the key. */
};

#endif
