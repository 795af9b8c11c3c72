/* Says what was understood, so that a user can see a wrong guess before training on it. */
#include <inttypes.h>
#include <stdio.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "worker/data/loaded.h"

#define LINE_SIZE 1024
#define LISTED_CLASSES_MAX 10
#define LISTED_COLUMNS_MAX 12
#define COUNTER_ROWS_MIN 20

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
    const char *name = delimiter == ','    ? "comma"
                       : delimiter == ';'  ? "semicolon"
                       : delimiter == '|'  ? "bar"
                       : delimiter == '\t' ? "tab"
                       : delimiter == ' '  ? "space"
                                           : NULL;
    if (name)
        say(page, ", %s-separated", name);
    else
        say(page, ", separated by %c", delimiter);
    if (part->decimal_comma)
        say(page, ", decimal commas");
    if (part->dialect.header == HEADER_PRESENT)
        say(page, ", header on line %" PRId64, part->dialect.line);
    else
        say(page, ", no header");
    if (part->dialect.short_header)
        say(page, ", one name short, so the first column holds row names and is ignored");
}

static void describe_part(struct page *page, const struct part *part, const char *set)
{
    say(page, "%s: %.400s", set, part_name(part));
    if (part->paths.count > 1)
        say_count(page, " and ", part->paths.count - 1, "more file");
    say_count(page, ": ", part->features.header.rows, "row");
    if (part->is_table)
        describe_dialect(page, part);
    else
        say_count(page, " of ", part->features.header.width,
                  array_holds_bytes(&part->features) ? "byte" : "value");
    if (part->left_out_count)
        say(page, "; %zu left out for gaps", part->left_out_count);
    if (part->unknown_categories)
        say_count(page,
                  part->options.base
                      ? "; a new category, unknown to model.init and read as all zeros, in "
                      : "; a category unknown to training, read as all zeros, in ",
                  (size_t)part->unknown_categories, "cell");
    if (part->ends_abruptly)
        say(page, "; the last row has no line end, so check that it is whole");
    end_line(page);
}

static void describe_inputs(struct page *page, const struct data *data)
{
    const struct schema_columns *columns = data->schema->columns;
    size_t categorical = columns_count_kind(columns, KIND_CATEGORY),
           dates = columns_count_kind(columns, KIND_DATE);
    size_t numbers = columns->count - categorical - dates;
    size_t ignored = columns->file_width - columns_read_count(columns) - 1;
    say_count(page, "", data->schema->input_width, "input");
    if (numbers) {
        say_count(page, " from ", numbers, "number");
        say(page, "%s%s", columns->bytes ? ", divided by 255" : "",
            columns->standardise ? ", standardised" : "");
    }
    if (categorical)
        say_count(page,
                  !numbers ? " from "
                  : dates  ? ", "
                           : ", and ",
                  categorical, "categorical column");
    if (dates)
        say_count(page, numbers ? ", and " : categorical ? " and " : " from ", dates, "date");
    if (columns->key_count)
        say_count(page, "; embeddings for ", columns->key_count, "column");
    if (ignored) {
        say_count(page, "; ", ignored, "column");
        say(page, " ignored");
    }
    if (data->options.base)
        say(page, "; the columns, categories and scaling are those of model.init");
    end_line(page);
}

/* A line that names the columns of which something is true. */
struct listing {
    struct page *page;
    const char *heading;
    size_t count;
};

static void list_column(struct listing *listing, const struct column *column, const char *remark)
{
    char title[COLUMN_TITLE_SIZE];
    if (listing->count++ < LISTED_COLUMNS_MAX)
        say(listing->page, remark ? "%s%s (%s)" : "%s%s",
            listing->count == 1 ? listing->heading : ", ", column_title(column, title), remark);
}

static void end_listing(struct listing *listing)
{
    if (listing->count > LISTED_COLUMNS_MAX)
        say(listing->page, " and %zu more", listing->count - LISTED_COLUMNS_MAX);
    if (listing->count)
        end_line(listing->page);
}

static void describe_kinds(struct page *page, const struct schema_columns *columns)
{
    static const char *const orders[] = {"", ", month first", ", day first"};

    char remark[96];
    struct listing categories = {.page = page, .heading = "categories: "},
                   dates = {.page = page, .heading = "dates: "};
    struct listing keys = {.page = page, .heading = "embeddings: "};
    for (size_t i = 0; i < columns->key_count; i++)
        list_column(&keys, &columns->keys[i], NULL);
    end_listing(&keys);
    for (size_t i = 0; columns->features && i < columns->count; i++) {
        snprintf(remark, sizeof remark, "%zu", columns->features[i].categories.count);
        if (columns->features[i].kind == KIND_CATEGORY)
            list_column(&categories, &columns->features[i], remark);
    }
    end_listing(&categories);
    for (size_t i = 0; columns->features && i < columns->count; i++) {
        const struct column *column = &columns->features[i];
        snprintf(remark, sizeof remark, "%s%s%s%s",
                 column->calendar ? "trend, time of year and of week" : "",
                 column->calendar && column->clock ? ", " : "", column->clock ? "time of day" : "",
                 orders[column->date_order]);
        if (column->kind == KIND_DATE)
            list_column(&dates, column, remark);
    }
    end_listing(&dates);
}

static bool uses_first(const struct schema_columns *columns)
{
    bool used = columns->label.position == 0;
    for (size_t i = 0; i < columns_read_count(columns); i++)
        used |= columns_read_at(columns, i)->position == 0;
    return used;
}

enum status describe_findings(struct data *data, const struct merged *merged,
                              const enum finding *findings, struct error *err)
{
    static const char *const reasons[] = {[FOUND_EMPTY] = "empty",
                                          [FOUND_ROW_NUMBERS] = "row numbers",
                                          [FOUND_DISTINCT] = "text that is mostly distinct"};

    const struct schema_columns *columns = data->schema->columns;
    const struct part *training = &data->parts[SET_TRAIN];
    const struct survey *survey = &training->survey;
    struct page page = {.lines = data->findings = json_array()};
    struct listing left_out = {.page = &page, .heading = "left out: "},
                   filled = {.page = &page,
                             .heading = data_set_is_split(data, SET_TRAIN) ? "gaps filled here: "
                                                                           : "gaps filled: "};
    if (training->begins_unnamed && !training->dialect.short_header && !uses_first(columns))
        list_column(&left_out, &(struct column){0}, "it has no name, so is taken for row numbers");
    for (size_t i = 0; i < merged->count; i++)
        if (findings[i] != FOUND_USABLE)
            list_column(&left_out, &columns->features[i], reasons[findings[i]]);
    end_listing(&left_out);
    problems_suggest_keys(data, merged, findings, FOUND_DISTINCT,
                          "if such text is ids, and is to be learnt from, ", page.line, LINE_SIZE);
    if (*page.line)
        end_line(&page);
    for (size_t i = 0; i < merged->count; i++) {
        char count[24];
        snprintf(count, sizeof count, "%" PRId64, survey->features[i].gaps);
        if (findings[i] == FOUND_USABLE && survey->features[i].gaps)
            list_column(&filled, &columns->features[i], count);
    }
    end_listing(&filled);

    const int64_t *first = merged->tallies[0].counts;
    char title[COLUMN_TITLE_SIZE];
    if (merged->count && findings[0] == FOUND_USABLE && columns_read_count(columns) > 1 &&
        first[TALLY_STEPS] >= COUNTER_ROWS_MIN &&
        10 * first[TALLY_STEPS] >= 9 * first[TALLY_NUMBERS]) {
        say(&page,
            "column %s counts up row by row; if it only numbers the rows, list it under "
            "data.ignore",
            column_title(&columns->features[0], title));
        end_line(&page);
    }
    return page.failed ? error_no_memory(err) : STATUS_OK;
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
    if (config->sync.slots_by_default && config->state.dir && !config->sync.async &&
        !data_is_split(data))
        say(page, "; a resumed job keeps its stored slots instead");
    end_line(page);
}

enum status describe_data(struct data *data, struct error *err)
{
    struct page page = {.lines = data->description = json_array()};
    for (int set = 0; set < SET_COUNT; set++)
        if (data->sources[set]->features)
            describe_part(&page, &data->parts[set], data_set_names[set]);
    describe_inputs(&page, data);
    describe_kinds(&page, data->schema->columns);
    page.failed |= data->findings && json_array_extend(page.lines, data->findings);
    describe_label(&page, data->schema);
    describe_rows(&page, data);
    describe_batches(&page, data);
    return page.failed ? error_no_memory(err) : doubts_add(data, err);
}
