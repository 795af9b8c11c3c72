/* Says what was understood, so that a user can see a wrong guess before training on it. */
#include <inttypes.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "worker/data/loaded.h"

#define LINE_SIZE 1024
#define LISTED_CLASSES_MAX 10

struct page {
    json_t *lines;
    char line[LINE_SIZE];
    bool failed;
};

#define say(page, ...) text_append((page)->line, LINE_SIZE, __VA_ARGS__)

static void end_line(struct page *page)
{
    page->failed |= json_array_append_new(page->lines, json_string_nocheck(page->line)) != 0;
    page->line[0] = '\0';
}

static void say_count(struct page *page, const char *before, size_t count, const char *noun)
{
    say(page, "%s%zu %s%s", before, count, noun, count == 1 ? "" : "s");
}

static void describe_dialect(struct page *page, const struct part *part)
{
    char delimiter = part->dialect.delimiter;
    say_count(page, " of ", part->dialect.width, "column");
    say(page, ", %s-separated",
        delimiter == ','   ? "comma"
        : delimiter == ';' ? "semicolon"
        : delimiter == '|' ? "bar"
                           : "tab");
    if (part->decimal_comma)
        say(page, ", decimal commas");
    if (part->dialect.header == HEADER_PRESENT)
        say(page, ", header on line %" PRId64, part->dialect.line);
    else
        say(page, ", no header");
}

static void describe_part(struct page *page, const struct part *part, const char *set)
{
    say(page, "%s: %.400s: ", set, part->path);
    say_count(page, "", part->features.header.rows, "row");
    if (part->is_table)
        describe_dialect(page, part);
    else
        say_count(page, " of ", part->features.header.width,
                  array_holds_bytes(&part->features) ? "byte" : "value");
    if (part->left_out_count)
        say(page, "; %zu left out for gaps", part->left_out_count);
    if (part->unknown_categories)
        say_count(page, "; a category unknown to training, read as all zeros, in ",
                  (size_t)part->unknown_categories, "cell");
    if (part->ends_abruptly)
        say(page, "; the last row has no line end, so check that it is whole");
    end_line(page);
}

static void describe_inputs(struct page *page, const struct schema *schema)
{
    const struct schema_columns *columns = schema->columns;
    size_t categorical = 0, ignored = columns->file_width - columns->count - 1;
    for (size_t i = 0; i < columns->count; i++)
        categorical += columns_is_categorical(columns, i);
    say_count(page, "", schema->input_width, "input");
    say_count(page, " from ", columns->count - categorical, "number");
    say(page, "%s%s", columns->bytes ? ", divided by 255" : "",
        columns->standardise ? ", standardised" : "");
    if (categorical)
        say_count(page, ", and ", categorical, "categorical column");
    if (ignored) {
        say_count(page, "; ", ignored, "column");
        say(page, " ignored");
    }
    end_line(page);
}

static void describe_label(struct page *page, const struct schema *schema)
{
    char title[COLUMN_TITLE_SIZE];
    say(page, "label: ");
    if (schema->columns->features)
        say(page, "column %s, ", column_title(&schema->columns->label, title));
    if (schema->class_count)
        say(page, "%zu classes:", schema->class_count);
    else
        say_count(page, "", schema->target_width, "number");
    for (size_t i = 0; i < MIN_OF(schema->class_count, LISTED_CLASSES_MAX); i++)
        say(page, "%s %.40s", i ? "," : "", schema->class_names[i]);
    if (schema->class_count > LISTED_CLASSES_MAX)
        say(page, ", ...");
    if (loss_is_regression(schema->loss) && schema->columns->standardise)
        say(page, ", standardised for training");
    end_line(page);
}

static void describe_rows(struct page *page, const struct data *data)
{
    say(page, "rows: %" PRId64 " for training", data->total_rows[SET_TRAIN]);
    if (data_set_is_split(data, SET_TRAIN))
        say(page, " (%zu here)", data->selections[SET_TRAIN].count);
    for (int set = SET_VALIDATION; set < SET_COUNT; set++)
        if (data->total_rows[set])
            say(page, ", %" PRId64 " for %s", data->total_rows[set], data_set_names[set]);
    end_line(page);
}

static void describe_batches(struct page *page, const struct data *data)
{
    const struct config *config = data->config;
    size_t rows = (size_t)MIN_OF(config->train.batch_size, data->total_rows[SET_TRAIN]);
    size_t slots = config->sync.async ? 1 : (size_t)MAX_OF(config->sync.slots, 1);
    say_count(page, "batches: ", rows, "row");
    say_count(page, " a step in ", slots, "slot");
    if (data_set_is_split(data, SET_TRAIN)) {
        double share =
            (double)data->selections[SET_TRAIN].count / (double)data->total_rows[SET_TRAIN];
        say(page, ", about %.1f rows a slot here", share * (double)rows);
    } else if (rows % slots) {
        say(page, ", %zu or %zu rows a slot", rows / slots, rows / slots + 1);
    } else {
        say_count(page, ", ", rows / slots, "row");
        say(page, " a slot");
    }
    end_line(page);
}

static void describe_twins(struct page *page, const struct column *column,
                           const struct vocabulary *names)
{
    const char *twins[2];
    char title[COLUMN_TITLE_SIZE];
    if (!vocabulary_find_twins(names, twins))
        return;
    say(page,
        "warning: column %s has both \"%.60s\" and \"%.60s\", which count as different; if they "
        "are the same, spell them alike",
        column_title(column, title), twins[0], twins[1]);
    end_line(page);
}

enum status describe_data(struct data *data, struct error *err)
{
    const struct schema_columns *columns = data->schema->columns;
    struct page page = {.lines = json_array()};
    for (int set = 0; set < SET_COUNT; set++)
        if (data->parts[set].path)
            describe_part(&page, &data->parts[set], data_set_names[set]);
    describe_inputs(&page, data->schema);
    describe_label(&page, data->schema);
    describe_rows(&page, data);
    describe_batches(&page, data);
    describe_twins(&page, &columns->label, &columns->classes);
    for (size_t i = 0; columns->features && i < columns->count; i++)
        describe_twins(&page, &columns->features[i], &columns->features[i].categories);
    data->description = page.lines;
    return page.failed ? error_no_memory(err) : STATUS_OK;
}
