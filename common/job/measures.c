#include "common/job/measures.h"

#include <stdio.h>
#include <string.h>

#define KEY_SIZE 32
/* As many right rows, spread otherwise over the slots, can give a mean that differs by rounding. */
#define ACCURACY_ROUNDING 1e-12

const char *const measure_names[] = {"loss", "accuracy", "rmse", "auc", NULL};

static double cost_of(const struct measures *measures, enum stop_metric by)
{
    const double costs[] = {[STOP_ON_LOSS] = measures->loss,
                            [STOP_ON_ACCURACY] = -measures->metric,
                            [STOP_ON_AUC] = -measures->auc,
                            [STOP_ON_RMSE] = measures->metric};
    return isfinite(measures->loss) ? costs[by] : NAN;
}

bool measures_improve(const struct measures *next, const struct measures *best, enum stop_metric by)
{
    double cost = cost_of(next, by), lowest = cost_of(best, by);
    double margin = by == STOP_ON_ACCURACY ? ACCURACY_ROUNDING : 0;
    return isfinite(cost) && (isnan(lowest) || cost < lowest - margin);
}

static void set_member(json_t *object, const char *prefix, const char *name, double value)
{
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "%s%s", prefix, name);
    json_object_set_new(object, key, isfinite(value) ? json_real(value) : json_null());
}

void measures_to_json(const struct measures *measures, enum metric metric, const char *prefix,
                      json_t *object)
{
    set_member(object, prefix, "loss", measures->loss);
    if (metric != METRIC_NONE)
        set_member(object, prefix, metric_names[metric], measures->metric);
    if (measures->is_ranked)
        set_member(object, prefix, "auc", measures->auc);
}

struct figure measure_figure(const char *name, double value)
{
    struct figure figure = text_figure(value);
    if (strcmp(name, "accuracy") == 0)
        snprintf(figure.text, sizeof figure.text, "%.2f%%", 100 * value);
    else if (strcmp(name, "auc") == 0)
        snprintf(figure.text, sizeof figure.text, "%.4f", value);
    return figure;
}

void measures_append(char *text, size_t capacity, const json_t *object, const char *prefix)
{
    const char *separator = "";
    for (const char *const *name = measure_names; *name; name++) {
        char key[KEY_SIZE];
        snprintf(key, sizeof key, "%s%s", prefix, *name);
        const json_t *value = json_object_get(object, key);
        if (!json_is_number(value))
            continue;
        text_append(text, capacity, "%s%s %s", separator, *name,
                    measure_figure(*name, json_number_value(value)).text);
        separator = ", ";
    }
}
