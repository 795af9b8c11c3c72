#include "worker/data/moments.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "worker/data/selection.h"

VECTORISED static void add_values(const float *row, size_t width, double *restrict counts,
                                  double *restrict sums)
{
    for (size_t i = 0; i < width; i++) {
        counts[i] += isnan(row[i]) ? 0.0f : 1.0f;
        sums[i] += isnan(row[i]) ? 0.0f : row[i];
    }
}

VECTORISED static void add_squares(const float *row, size_t width, const double *means,
                                   double *restrict squares)
{
    for (size_t i = 0; i < width; i++) {
        double distance = row[i] - means[i];
        squares[i] += isnan(distance) ? 0 : distance * distance;
    }
}

/* Welford's update. */
void moments_add(struct moments *moments, double value)
{
    double distance = value - moments->mean;
    moments->mean += distance / ++moments->count;
    moments->squares += distance * (value - moments->mean);
}

json_t *moments_to_json(struct moments moments)
{
    return json_pack("[fff]", moments.count, moments.mean, moments.squares);
}

/* Two passes, as a sum of squares would lose a small spread round a large mean. */
json_t *moments_measure(const struct selection *selection, bool targets)
{
    const struct array *array = targets ? &selection->part->targets : &selection->part->features;
    void (*read)(const struct array *, size_t, float *) =
        targets ? array_read : array_read_features;
    size_t width = array->header.width;
    float *row = calloc(width + 1, sizeof *row);
    double *counts = calloc(3 * width + 1, sizeof *counts);
    json_t *measured = row && counts ? json_array() : NULL;
    if (!measured)
        goto done;

    double *means = counts + width, *squares = means + width;
    for (size_t i = 0; i < selection->count; i++) {
        read(array, selection_row(selection, i), row);
        add_values(row, width, counts, means);
    }
    for (size_t i = 0; i < width; i++)
        means[i] /= MAX_OF(counts[i], 1);
    for (size_t i = 0; i < selection->count; i++) {
        read(array, selection_row(selection, i), row);
        add_squares(row, width, means, squares);
    }
    for (size_t i = 0; measured && i < width; i++) {
        if (json_array_append_new(
                measured, moments_to_json((struct moments){counts[i], means[i], squares[i]}))) {
            json_decref(measured);
            measured = NULL;
        }
    }
done:
    free(row);
    free(counts);
    return measured;
}

/* The pairwise update of Chan, Golub and LeVeque. */
bool moments_merge(struct moments *totals, size_t width, const json_t *measured)
{
    for (size_t i = 0; i < width; i++) {
        struct moments more, *total = &totals[i];
        if (json_unpack(json_array_get(measured, i), "[FFF!]", &more.count, &more.mean,
                        &more.squares))
            return false;
        if (more.count <= 0)
            continue;
        double share = more.count / (total->count + more.count), distance = more.mean - total->mean;
        total->squares += more.squares + distance * distance * total->count * share;
        total->mean += distance * share;
        total->count += more.count;
    }
    return true;
}

double moments_deviation(double squares, double count)
{
    double deviation = sqrt(squares / count);
    return deviation >= FLT_MIN ? deviation : 1;
}
