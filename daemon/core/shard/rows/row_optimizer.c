#include "daemon/core/shard/rows/row_optimizer.h"

#include <float.h>
#include <math.h>

#include "common/base/util.h"
#include "common/job/tables.h"

#define INLINED static inline __attribute__((always_inline))
#define LANES 16

int row_state_width(enum row_optimizer kind, int width)
{
    return kind == ROWS_ADAM      ? 2 * width
           : kind == ROWS_ADAGRAD ? width
                                  : kind == ROWS_ROWWISE_ADAGRAD;
}

struct row_step row_step_prepare(const struct row_optimizer_config *config, double rate,
                                 int64_t updates, double scale)
{
    bool is_adam = config->kind == ROWS_ADAM;
    if (is_adam)
        rate *= sqrt(1 - pow(config->beta2, (double)updates)) /
                (1 - pow(config->beta1, (double)updates));
    return (struct row_step){
        .kind = config->kind,
        .rate = (float)rate,
        .scale = (float)scale,
        .mean_gain = (float)(1 - config->beta1),
        .square_gain = (float)(1 - config->beta2),
        .epsilon = (float)(config->epsilon > 0 ? config->epsilon
                           : is_adam           ? 1e-8
                                               : 1e-10),
        .first_state = (float)config->initial_accumulator,
    };
}

/* In a fixed order, so that every CPU gives the same bits. */
INLINED float mean_square(const float *gradient, int width, float scale)
{
    float lanes[LANES] = {0};
    int first = 0;
    for (; first + LANES <= width; first += LANES)
        for (int i = 0; i < LANES; i++)
            lanes[i] += (gradient[first + i] * scale) * (gradient[first + i] * scale);
    for (int i = 0; first + i < width; i++)
        lanes[i] += (gradient[first + i] * scale) * (gradient[first + i] * scale);
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return lanes[0] / (float)width;
}

INLINED int is_wild(float value)
{
    return !(fabsf(value) <= FLT_MAX);
}

/* `means` and `squares` are the state, as far as the optimizer has any. */
INLINED int move(struct row_step step, float *restrict value, float *restrict mean,
                 float *restrict square, float *restrict gradient, float row_rate)
{
    float g = *gradient * step.scale, change = row_rate * g;
    int wild = 0;
    if (step.kind == ROWS_ADAM) {
        *mean += (g - *mean) * step.mean_gain;
        *square += (g * g - *square) * step.square_gain;
        g = *mean;
    } else if (step.kind == ROWS_ADAGRAD) {
        *square += g * g;
    }
    if (step.kind == ROWS_ADAM || step.kind == ROWS_ADAGRAD) {
        change = step.rate * (g / (sqrtf(*square) + step.epsilon));
        wild = is_wild(*square);
    }
    *gradient = *value;
    *value -= change;
    return wild | is_wild(*value);
}

INLINED int move_row(struct row_step step, float *restrict values, float *restrict means,
                     float *restrict squares, float *restrict gradient, int width)
{
    float rate = step.rate;
    int wild = 0;
    if (step.kind == ROWS_ROWWISE_ADAGRAD) {
        *squares += mean_square(gradient, width, step.scale);
        rate /= sqrtf(*squares) + step.epsilon;
        wild = is_wild(*squares);
    }
    bool has_means = step.kind == ROWS_ADAM, has_squares = has_means || step.kind == ROWS_ADAGRAD;
    FOR_EACH_IN_ROW(width, wild |= move(step, values + at, has_means ? means + at : NULL,
                                        has_squares ? squares + at : NULL, gradient + at, rate));
    return wild;
}

/* Called with a constant `kind`, so that each gets a loop of its own. */
INLINED bool move_rows(struct row_step step, enum row_optimizer kind, float *const *rows,
                       float *const *gradients, size_t count, int width)
{
    int wild = 0;
    step.kind = kind;
    for (size_t i = 0; i < count; i++) {
        float *state = rows[i] + width;
        wild |= move_row(step, rows[i], kind == ROWS_ADAM ? state : NULL,
                         kind == ROWS_ADAM ? state + width : state, gradients[i], width);
    }
    return !wild;
}

VECTORISED static bool move_all(struct row_step step, float *const *rows, float *const *gradients,
                                size_t count, int width)
{
    if (step.kind == ROWS_ADAGRAD)
        return move_rows(step, ROWS_ADAGRAD, rows, gradients, count, width);
    if (step.kind == ROWS_ROWWISE_ADAGRAD)
        return move_rows(step, ROWS_ROWWISE_ADAGRAD, rows, gradients, count, width);
    if (step.kind == ROWS_ADAM)
        return move_rows(step, ROWS_ADAM, rows, gradients, count, width);
    return move_rows(step, ROWS_SGD, rows, gradients, count, width);
}

bool row_step_apply(const struct row_step *step, float *const *rows, float *const *gradients,
                    size_t count, int width)
{
    return move_all(*step, rows, gradients, count, width);
}
