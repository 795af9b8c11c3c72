/* Writes both copies of a file of records. Every call blocks. After a failure, only free it. */
#ifndef PSD_STORE_RECORD_WRITER_H
#define PSD_STORE_RECORD_WRITER_H

#include "common/job/records.h"
#include "common/store/state_names.h"

struct record_writer;

/* The caller owns *out. */
enum status record_writer_open(const char *dir, const struct state_file *name, size_t map_count,
                               struct record_writer **out, struct error *err);

/* A map's floor is the highest that it is given. */
void record_writer_raise_floor(struct record_writer *writer, size_t map, int64_t floor);

/* A record starts a new run unless it follows one of the same map with a lower key. */
enum status record_writer_add(struct record_writer *writer, size_t map, const struct record *record,
                              size_t stride, struct error *err);

/* Adds the floors and the records, which it sorts without changing the part. */
enum status record_writer_add_part(struct record_writer *writer, const struct record_part *part,
                                   struct error *err);

/* Does all the slow work that is left, but the copies stay temporary. */
enum status record_writer_finish(struct record_writer *writer, struct error *err);

/* Names the finished copies, durably. A failure may leave either in place, whole. */
enum status record_writer_commit(struct record_writer *writer, struct error *err);

/* Removes whatever was not committed. */
void record_writer_free(struct record_writer *writer);

#endif
