/* The measures of a model. Results and statuses hold each under its name, after a prefix such as
 * "validation_". */
#ifndef PSD_JOB_MEASURES_H
#define PSD_JOB_MEASURES_H

#include <jansson.h>
#include <math.h>

#include "common/base/text.h"
#include "common/config/config.h"
#include "common/job/declaration.h"

#define MEASURES_TEXT_MAX 512
#define ONE_CLASS_ADVICE "try model.class_weight: balanced, or more training"

/* Of one evaluation. What was not measured is NaN. */
struct measures {
    double loss, metric, auc;
    bool is_ranked; /* The model has two classes, whether or not that gave an auc. */
    bool one_class; /* It gave every row the same class. */
    int mean_count; /* The declaration's, or 0 if nothing was measured. */
    double means[MEANS_MAX];
};

#define MEASURES_NONE ((struct measures){.loss = NAN, .metric = NAN, .auc = NAN})

/* Whether `next` is better than `best`, which may be MEASURES_NONE. A broken model never is. */
bool measures_improve(const struct measures *next, const struct measures *best,
                      enum stop_metric by);

/* NaN if it was not measured. */
double measures_mean(const struct measures *measures, int index);

/* Sets the members that such a model has, to null if they are not finite. `model` may be NULL. */
void measures_to_json(const struct measures *measures, const struct declaration *model,
                      const char *prefix, json_t *object);

/* In the order shown, and ended by NULL. */
extern const char *const measure_names[];

/* 94.12% for the accuracy, 0.9123 for the auc, and otherwise as text_figure has it. */
struct figure measure_figure(const char *name, double value);

/* Appends "loss 0.3100, accuracy 94.12%", for every measure that `object` has under `prefix`. */
void measures_append(char *text, size_t capacity, const json_t *object, const char *prefix);

#endif
