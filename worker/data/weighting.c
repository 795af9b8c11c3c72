/* How much each training row counts: its cell of data.weight times its class's weight. */
#include <stdlib.h>

#include "worker/data/loaded.h"

#define LISTED_SIZE 200

bool data_is_weighted(const struct data *data)
{
    return data->class_weights || data->parts[SET_TRAIN].weights.data;
}

void data_gather_weights(const struct data *data, const int64_t *rows, size_t count, float *weights)
{
    const struct part *part = &data->parts[SET_TRAIN];
    for (size_t i = 0; i < count; i++) {
        size_t row = selection_row(&data->selections[SET_TRAIN], (size_t)rows[i]);
        double weight = part->weights.data ? *array_floats(&part->weights, row) : 1;
        if (data->class_weights) {
            float class;
            part_read_targets(part, row, &class);
            weight *= data->class_weights[(size_t) class];
        }
        weights[i] = (float)weight;
    }
}

json_t *weighting_count_classes(const struct data *data)
{
    const struct selection *train = &data->selections[SET_TRAIN];
    const struct vocabulary *classes = &train->part->classes;
    json_int_t *counts = calloc(classes->count + 1, sizeof *counts);
    json_t *json = counts ? json_object() : NULL;
    for (size_t i = 0; json && classes->count && i < train->count; i++)
        counts[(size_t)*array_floats(&train->part->targets, selection_row(train, i))]++;
    for (size_t i = 0; json && i < classes->count; i++) {
        if (json_object_set_new(json, classes->names[i], json_integer(counts[i]))) {
            json_decref(json);
            json = NULL;
        }
    }
    free(counts);
    return json;
}

/* As in scikit-learn: rows / (classes * the class's rows), over the classes that have any. */
static void balance(double *weights, const struct vocabulary *classes, const json_t *counts)
{
    double rows = 0, present = 0;
    for (size_t i = 0; i < classes->count; i++) {
        for (size_t task = 0; task < json_array_size(counts); task++)
            weights[i] +=
                json_number_value(json_object_get(json_array_get(counts, task), classes->names[i]));
        rows += weights[i];
        present += weights[i] > 0;
    }
    for (size_t i = 0; i < classes->count; i++)
        weights[i] = weights[i] > 0 ? rows / (present * weights[i]) : 1;
}

static enum status assign(double *weights, const struct vocabulary *classes,
                          const struct class_weights *given, struct error *err)
{
    for (size_t i = 0; i < classes->count; i++)
        weights[i] = 1;
    for (size_t i = 0; i < given->classes.count; i++) {
        const char *name = given->classes.items[i];
        size_t number = vocabulary_find(classes, name);
        if (number == VOCABULARY_ABSENT) {
            char listed[LISTED_SIZE];
            vocabulary_list(classes, listed, sizeof listed);
            return error_set(err, STATUS_INVALID,
                             "model.class_weight names \"%.60s\", which is not a class; the "
                             "classes are %s",
                             name, listed);
        }
        weights[number] = given->weights[i];
    }
    return STATUS_OK;
}

enum status weighting_settle(struct data *data, const json_t *counts, struct error *err)
{
    const struct class_weights *given = &data->config->model.class_weight;
    const struct vocabulary *classes = &data->schema->columns->classes;
    if (!given->balanced && given->classes.count == 0)
        return STATUS_OK;
    if (classes->count == 0)
        return error_set(err, STATUS_INVALID,
                         "model.class_weight needs one class a row, but a row's label is %zu "
                         "numbers; remove it",
                         data->schema->target_width);
    if (!(data->class_weights = calloc(classes->count, sizeof *data->class_weights)))
        return error_no_memory(err);
    if (!given->balanced)
        return assign(data->class_weights, classes, given, err);
    balance(data->class_weights, classes, counts);
    return STATUS_OK;
}
