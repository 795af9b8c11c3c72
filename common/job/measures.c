#include "common/job/measures.h"

#include <stdio.h>
#include <string.h>

#define KEY_SIZE (sizeof "validation_" + MEAN_NAME_MAX)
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

double measures_mean(const struct measures *measures, int index)
{
    return index < measures->mean_count ? measures->means[index] : NAN;
}

static void set_member(json_t *object, const char *prefix, const char *name, double value)
{
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "%s%s", prefix, name);
    json_object_set_new(object, key, isfinite(value) ? json_real(value) : json_null());
}

void measures_to_json(const struct measures *measures, const struct declaration *model,
                      const char *prefix, json_t *object)
{
    set_member(object, prefix, "loss", measures->loss);
    if (model && model->metric != METRIC_NONE)
        set_member(object, prefix, metric_names[model->metric], measures->metric);
    if (measures->is_ranked)
        set_member(object, prefix, "auc", measures->auc);
    for (int i = 0; model && i < model->means.count; i++)
        set_member(object, prefix, model->means.names[i], measures_mean(measures, i));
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
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)object, key, value)
    {
        const char *name = strncmp(key, prefix, strlen(prefix)) == 0 ? key + strlen(prefix) : NULL;
        if (!name || !json_is_number(value) || strcmp(name, "epoch") == 0)
            continue;
        text_append(text, capacity, "%s%s %s", separator, name,
                    measure_figure(name, json_number_value(value)).text);
        separator = ", ";
    }
}
