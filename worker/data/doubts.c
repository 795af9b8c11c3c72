/* Warnings about data that can be trained on, but may not mean what it was taken to. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "worker/data/files.h"
#include "worker/data/loaded.h"

#define MANY_CLASSES 20
#define MANY_FRACTIONS 5
#define ROWS_A_CLASS_MIN 2 /* Labels from 0 up are class numbers, unless each row has its own. */

struct doubts {
    const struct data *data;
    bool failed;
};

PRINTF_LIKE(2) static void warn(struct doubts *doubts, const char *format, ...)
{
    char line[ERROR_TEXT_MAX] = DATA_WARNING;
    va_list args;
    va_start(args, format);
    vsnprintf(line + strlen(line), sizeof line - strlen(line), format, args);
    va_end(args);
    doubts->failed |= json_array_append_new(doubts->data->description, message_to_json(line)) != 0;
}

static void doubt_twins(struct doubts *doubts, const struct column *column,
                        const struct vocabulary *names)
{
    const char *twins[2];
    char title[COLUMN_TITLE_SIZE];
    if (vocabulary_find_twins(names, twins))
        warn(doubts,
             "column %s has both \"%.60s\" and \"%.60s\", which count as different; if they "
             "are the same, spell them alike",
             column_title(column, title), twins[0], twins[1]);
}

static void doubt_classes(struct doubts *doubts)
{
    const struct vocabulary *classes = &doubts->data->schema->columns->classes;
    size_t fractions = 0;
    float least = INFINITY, greatest = -INFINITY;
    for (size_t i = 0; i < classes->count; i++) {
        struct number number;
        if (!number_parse(classes->names[i], strlen(classes->names[i]), &number))
            return;
        fractions += number.value != truncf(number.value);
        least = fminf(least, number.value);
        greatest = fmaxf(greatest, number.value);
    }
    bool thin = doubts->data->total_rows[SET_TRAIN] < ROWS_A_CLASS_MIN * (int64_t)classes->count;
    bool numbered = !fractions && (least == 0 || least == 1) &&
                    greatest - least + 1 == (float)classes->count && !thin;
    if (!numbered && (classes->count > MANY_CLASSES || fractions > MANY_FRACTIONS ||
                      (thin && classes->count > MANY_FRACTIONS)))
        warn(doubts,
             "the label is a number, but each of its %zu values, from %s to %s, is a class of its "
             "own; to predict a number, set model.loss to mse",
             classes->count, classes->names[0], classes->names[classes->count - 1]);
}

/* So much so that hardly a value differs from the next. A constant has the deviation 1. */
static bool is_badly_rounded(double mean, double deviation)
{
    return deviation < fabs(mean) * 0x1p-18;
}

static void doubt_precision(struct doubts *doubts)
{
    static const char *const advice = "varies too little for its size, as float32 keeps about "
                                      "seven digits; subtract a constant from it";

    const struct schema *schema = doubts->data->schema;
    const struct schema_columns *columns = schema->columns;
    char title[COLUMN_TITLE_SIZE];
    if (data_scales_targets(doubts->data) &&
        is_badly_rounded(schema->target_means[0], schema->target_deviation))
        warn(doubts, "the label %s", advice);
    for (size_t i = 0; columns->standardise && i < columns->count; i++) {
        /* In a table, larger numbers are centred before they are rounded. */
        bool is_safe = columns->features && fabs(columns->means[i]) >= SURVEY_LARGE_NUMBER &&
                       doubts->data->parts[SET_TRAIN].options.rules.centres;
        if (!is_safe && is_badly_rounded(columns->means[i], columns->deviations[i])) {
            warn(doubts, "column %s %s",
                 column_title(columns->features ? &columns->features[i]
                                                : &(struct column){.position = i},
                              title),
                 advice);
            return;
        }
    }
}

static enum status doubt_files(struct doubts *doubts, enum data_set set, struct error *err)
{
    const struct data *data = doubts->data;
    const struct part *part = &data->parts[set];
    char title[COLUMN_TITLE_SIZE];
    for (int i = 0; i < ODDITY_COUNT; i++)
        if (part->warnings[i])
            warn(doubts, "%s", part->warnings[i]);
    if (part->label_is_moved)
        warn(doubts,
             "the last column is text that tells rows apart, so it is left out and the label is "
             "column %s; set data.label if that is wrong",
             column_title(&data->schema->columns->label, title));

    struct vocabulary unread = {0};
    int workers = data->config->cluster.workers;
    enum status status = data->options.task == 0
                             ? files_list_unread(data->config, data->sources[set], &unread, err)
                             : STATUS_OK;
    if (status == STATUS_OK && unread.count)
        warn(doubts,
             "no worker reads %zu part%s of data.%s, such as %.400s: {task} goes from 0 to %d; "
             "raise cluster.worker, or write * for {task}",
             unread.count, unread.count == 1 ? "" : "s", data_set_names[set], unread.names[0],
             workers - 1);
    vocabulary_fini(&unread);
    return status;
}

enum status doubts_add(struct data *data, struct error *err)
{
    const struct schema_columns *columns = data->schema->columns;
    struct doubts doubts = {.data = data};
    for (int set = 0; set < SET_COUNT; set++)
        if (doubt_files(&doubts, set, err))
            return err->status;
    doubt_twins(&doubts, &columns->label, &columns->classes);
    for (size_t i = 0; columns->features && i < columns->count; i++)
        doubt_twins(&doubts, &columns->features[i], &columns->features[i].categories);
    if (*data->merged_codes)
        warn(&doubts,
             "the parts of data.train have both %s in one column; they count as the same, so if "
             "they differ, put a letter before each",
             data->merged_codes);
    doubt_classes(&doubts);
    doubt_precision(&doubts);
    return doubts.failed ? error_no_memory(err) : STATUS_OK;
}
