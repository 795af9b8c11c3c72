#include "common/job/measures.h"

#include <stdio.h>
#include <string.h>

const char *const measure_names[] = {"loss", "accuracy", "rmse", "auc", NULL};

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
        char key[32];
        snprintf(key, sizeof key, "%s%s", prefix, *name);
        const json_t *value = json_object_get(object, key);
        if (!json_is_number(value))
            continue;
        text_append(text, capacity, "%s%s %s", separator, *name,
                    measure_figure(*name, json_number_value(value)).text);
        separator = ", ";
    }
}
