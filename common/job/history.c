#include "common/job/history.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/util.h"

/* Ever shorter ways to give a validation. The last leaves it out. */
static const struct wording {
    const char *set, *accuracy;
    bool with_loss, with_metric;
} wordings[] = {
    {"validation ", "accuracy", true, true},
    {"val ", "acc", true, true},
    {"val ", "acc", false, true},
    {"", "", false, false},
};

static void describe_validation(char *text, size_t capacity, const struct measures *validation,
                                enum metric metric, const struct wording *wording)
{
    const struct {
        const char *name, *label;
        double value;
    } parts[] = {
        {"loss", "loss", wording->with_loss ? validation->loss : NAN},
        {metric_names[metric], metric == METRIC_ACCURACY ? wording->accuracy : metric_names[metric],
         wording->with_metric ? validation->metric : NAN},
        {"auc", "auc", wording->with_metric ? validation->auc : NAN},
    };
    const char *set = wording->set;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (isnan(parts[i].value))
            continue;
        text_append(text, capacity, ", %s%s %s", set, parts[i].label,
                    measure_figure(parts[i].name, parts[i].value).text);
        set = "";
    }
}

void history_describe(const struct history_row *row, int64_t epochs, enum metric metric,
                      char line[HISTORY_LINE_MAX + 1])
{
    char text[4 * HISTORY_LINE_MAX];
    for (size_t i = 0; i < COUNT_OF(wordings); i++) {
        text[0] = '\0';
        text_append(text, sizeof text, "epoch %" PRId64 " of %" PRId64 ": loss %s", row->epoch,
                    epochs, text_figure(row->loss).text);
        describe_validation(text, sizeof text, &row->validation, metric, &wordings[i]);
        if (strlen(text) <= HISTORY_LINE_MAX)
            break;
    }
    text_copy(line, HISTORY_LINE_MAX + 1, text);
}

bool history_is_ranked(const struct history *history)
{
    for (size_t i = 0; i < history->count; i++)
        if (history->rows[i].validation.is_ranked)
            return true;
    return false;
}
