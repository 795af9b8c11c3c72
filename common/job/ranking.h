/* How a model ranks the rows of two classes, from which the area under the ROC curve follows.
 *
 * It counts each class's rows at each distinct score, so it is exact. Past RANKING_BINS_MAX scores,
 * it drops the fewest low bits of every score that bring them within that number. Either way it is
 * a function of the rows alone, whatever their order and however they were split and merged. */
#ifndef PSD_JOB_RANKING_H
#define PSD_JOB_RANKING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

#define RANKING_BINS_MAX 500000
#define RANKING_BYTES_MAX (8 << 20) /* No encoding is longer. */

struct ranking;

/* For up to `rows_max` rows at a time; nothing allocates afterwards. NULL when out of memory. */
struct ranking *ranking_new(int64_t rows_max);
void ranking_free(struct ranking *ranking);
void ranking_clear(struct ranking *ranking);

/* A higher score says that the row is likelier to be positive. */
void ranking_add(struct ranking *ranking, float score, bool is_positive);

/* The bytes that psd-protocol(7) describes. They last until the ranking is next used. */
const void *ranking_encode(struct ranking *ranking, size_t *size);

/* Adds an encoded ranking. Unless it is well formed and counts exactly `rows` rows, that is
 * STATUS_INVALID and changes nothing. */
enum status ranking_merge(struct ranking *ranking, const void *bytes, size_t size, int64_t rows,
                          struct error *err);

/* The chance that a positive row outranks a negative one, a tie counting half. NaN if a class has
 * no rows, or a score was NaN. */
double ranking_auc(struct ranking *ranking);

#endif
