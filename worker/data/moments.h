/* Each column's mean and deviation, in a form that can be merged across workers. */
#ifndef PSD_DATA_MOMENTS_H
#define PSD_DATA_MOMENTS_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

struct selection;

struct moments {
    double count, mean, squares; /* `squares` sums the squared distances from the mean. */
};

void moments_add(struct moments *moments, double value);

/* One entry of the array below, or NULL when out of memory. */
json_t *moments_to_json(struct moments moments);

/* Measures the chosen rows of features or of targets, leaving gaps out. Returns a new JSON array
 * with an entry for each column, or NULL when out of memory. */
json_t *moments_measure(const struct selection *selection, bool targets);

/* Adds such an array to `totals`. False if it is malformed. */
bool moments_merge(struct moments *totals, size_t width, const json_t *measured);

/* The population's deviation, or 1 for a constant, so that it is safe to divide by. */
double moments_deviation(double squares, double count);

#endif
