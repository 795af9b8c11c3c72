/* The measures of a model, as people read them. Results and statuses hold each under its name,
 * after a prefix such as "validation_". */
#ifndef PSD_JOB_MEASURES_H
#define PSD_JOB_MEASURES_H

#include <jansson.h>

#include "common/base/text.h"

#define ONE_CLASS_ADVICE "try model.class_weight: balanced, or more training"

/* In the order shown, and ended by NULL. */
extern const char *const measure_names[];

/* 94.12% for the accuracy, 0.9123 for the auc, and otherwise as text_figure has it. */
struct figure measure_figure(const char *name, double value);

/* Appends "loss 0.3100, accuracy 94.12%", for those that `object` has under `prefix`. */
void measures_append(char *text, size_t capacity, const json_t *object, const char *prefix);

#endif
