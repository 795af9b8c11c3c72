/* One refusal for all that is wrong with a table's columns, with the keys that would settle it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/data/loaded.h"

#define GAP_WORDS_MAX 4    /* More different words in a column are no ways to say "missing". */
#define NAMES_SIZE_MAX 250 /* Longer lists give indexes, so that the line fits a message. */
#define TITLES_SIZE 200

struct problems {
    const struct data *data;
    json_t *lines;
    struct vocabulary columns; /* That have a problem. */
    char about_ids[ERROR_TEXT_MAX / 2];
    struct vocabulary gap_words;
    json_t *ignore, *categorical; /* Numbers of features. */
    bool needs_date_order, failed;
};

static void add_line(struct problems *problems, const struct column *column, const char *text)
{
    char position[24];
    problems->failed |= json_array_append_new(problems->lines, message_to_json(text)) != 0;
    if (!column)
        return;
    snprintf(position, sizeof position, "%zu", column->position);
    problems->failed |= vocabulary_add(&problems->columns,
                                       column->name ? column->name : position) == VOCABULARY_ABSENT;
}

static void add_feature(struct problems *problems, json_t *list, size_t feature)
{
    problems->failed |= json_array_append_new(list, json_integer((json_int_t)feature)) != 0;
}

static void add_gap_word(struct problems *problems, const char *word)
{
    problems->failed |= vocabulary_add(&problems->gap_words, word) == VOCABULARY_ABSENT;
}

/* The key replaces the usual words, so the line repeats them. */
static void add_gap_words(struct problems *problems, const struct vocabulary *words)
{
    const struct names *given = &problems->data->schema->columns->format.missing_values;
    for (size_t i = 0; given->count ? i < given->count : usual_gaps[i] != NULL; i++)
        add_gap_word(problems, given->count ? given->items[i] : usual_gaps[i]);
    for (size_t i = 0; i < words->count; i++)
        add_gap_word(problems, words->names[i]);
}

static void add_finding(struct problems *problems, size_t feature, enum finding finding,
                        const struct tally *tally)
{
    static const char *const general[] = {
        [FOUND_STRAY_IN_NUMBERS] = "mixes numbers and dates",
        [FOUND_STRAY_IN_DATES] = "mixes dates with numbers, or with times alone",
        [FOUND_AMBIGUOUS_DATES] = "has dates that could have the day or the month first",
        [FOUND_BOTH_DATE_ORDERS] =
            "has some dates with the day first and some with the month first",
        [FOUND_UNEVEN_PARTS] = "holds text in some parts, and only numbers or dates in others",
    };
    const struct column *column = &problems->data->schema->columns->features[feature];
    const int64_t *counts = tally->counts;
    bool in_dates = finding == FOUND_STRAY_IN_DATES,
         strays = in_dates || finding == FOUND_STRAY_IN_NUMBERS;
    const char *example = strays ? tally->examples[in_dates ? EXAMPLE_NOT_DATE : EXAMPLE_NOT_NUMBER]
                          : finding == FOUND_AMBIGUOUS_DATES ? tally->examples[EXAMPLE_AMBIGUOUS]
                                                             : NULL;
    char line[ERROR_TEXT_MAX], title[COLUMN_TITLE_SIZE];
    if (example)
        text_copy(line, sizeof line, example);
    else
        snprintf(line, sizeof line, "%s: column %s %s",
                 problems->data->sources[SET_TRAIN]->features, column_title(column, title),
                 general[finding]);
    int64_t odd = tally_filled(tally) - counts[in_dates ? TALLY_DATES : TALLY_NUMBERS];
    if (example && strays && odd > 1)
        text_append(line, sizeof line, " (%lld such cells of %lld)", (long long)odd,
                    (long long)tally_filled(tally));
    add_line(problems, column, line);

    if (strays && odd == counts[TALLY_WORDS] && !counts[TALLY_DECORATED] && tally->words.count &&
        tally->words.count <= GAP_WORDS_MAX)
        add_gap_words(problems, &tally->words);
    else if (finding == FOUND_AMBIGUOUS_DATES)
        problems->needs_date_order = true;
    else
        add_feature(problems,
                    finding == FOUND_UNEVEN_PARTS ? problems->categorical : problems->ignore,
                    feature);
}

/* A part that is over the limit by itself has a fault that says where. */
static void add_too_many(struct problems *problems, size_t feature, const struct tally *tally)
{
    const struct column *column = &problems->data->schema->columns->features[feature];
    char line[ERROR_TEXT_MAX], title[COLUMN_TITLE_SIZE];
    snprintf(line, sizeof line, "%s: column %s is over the limit of %d categories",
             problems->data->sources[SET_TRAIN]->features, column_title(column, title),
             DATA_CATEGORIES_MAX);
    if (!tally->counts[TALLY_OVERFLOWS])
        add_line(problems, column, line);
}

static void add_faults(struct problems *problems, const struct merged *merged,
                       const enum finding *findings)
{
    for (size_t i = 0; i < json_array_size(merged->faults); i++) {
        json_int_t feature;
        const char *text;
        if (json_unpack(json_array_get(merged->faults, i), "[Is]", &feature, &text))
            continue;
        if (feature < 0)
            add_line(problems, NULL, text);
        else if (findings && (size_t)feature < merged->count &&
                 (findings[feature] == FOUND_USABLE || findings[feature] == FOUND_TOO_MANY))
            add_line(problems, &problems->data->schema->columns->features[feature], text);
    }
}

/* Takes over `list`, which YAML reads as JSON writes it. */
static void append_key(struct problems *problems, char *keys, const char *key, json_t *list)
{
    char *text = json_dumps(list, 0);
    problems->failed |= !text;
    text_append(keys, ERROR_TEXT_MAX, "%s%s: %s", *keys ? ", " : "", key, text ? text : "");
    free(text);
    json_decref(list);
}

static json_t *list_columns(const struct data *data, const struct names *given,
                            const json_t *features, bool by_name)
{
    json_t *list = json_array();
    for (size_t i = 0; i < given->count; i++)
        json_array_append_new(list, json_string(given->items[i]));
    for (size_t i = 0; i < json_array_size(features); i++) {
        const struct column *column =
            &data->schema->columns->features[json_integer_value(json_array_get(features, i))];
        json_array_append_new(list, by_name && column->name
                                        ? json_string(column->name)
                                        : json_integer((json_int_t)column->position));
    }
    if (!by_name || json_dumpb(list, NULL, 0, 0) <= NAMES_SIZE_MAX)
        return list;
    json_decref(list);
    return list_columns(data, given, features, false);
}

void problems_suggest_keys(const struct data *data, const struct merged *merged,
                           const enum finding *findings, enum finding finding, const char *lead,
                           char *text, size_t capacity)
{
    const struct names *given = &data->config->model.embeddings.columns;
    json_t *features = json_array();
    for (size_t i = 0; i < merged->count; i++)
        if (findings[i] == finding)
            json_array_append_new(features, json_integer((json_int_t)i));
    json_t *list = json_array_size(features) ? list_columns(data, given, features, true) : NULL;
    char *names = list ? json_dumps(list, 0) : NULL;
    if (names)
        text_append(text, capacity,
                    given->count ? "%sput under model.embeddings: columns: %s"
                                 : "%sadd to the model section: embeddings: {columns: %s}",
                    lead, names);
    free(names);
    json_decref(list);
    json_decref(features);
}

static void write_keys(struct problems *problems, char *keys)
{
    const struct data_config *config = &problems->data->config->data;
    if (problems->needs_date_order)
        text_copy(keys, ERROR_TEXT_MAX, "date_order: day_first");
    if (problems->gap_words.count)
        append_key(problems, keys, "missing_values", vocabulary_to_json(&problems->gap_words));
    if (json_array_size(problems->categorical))
        append_key(problems, keys, "categorical",
                   list_columns(problems->data, &config->categorical, problems->categorical, true));
    if (json_array_size(problems->ignore))
        append_key(problems, keys, "ignore",
                   list_columns(problems->data, &config->ignore, problems->ignore, true));
}

static enum status sum_up(struct problems *problems, struct error *err)
{
    size_t count = json_array_size(problems->lines);
    char keys[ERROR_TEXT_MAX] = "", titles[TITLES_SIZE];
    write_keys(problems, keys);
    if (problems->failed)
        return error_no_memory(err);
    vocabulary_list(&problems->columns, titles, sizeof titles);
    if (count == 1)
        error_record(err, STATUS_INVALID, "%s",
                     json_string_value(json_array_get(problems->lines, 0)));
    else
        error_record(err, STATUS_INVALID, "the data has the %zu problems above%s%s", count,
                     *titles ? "; see columns " : "", titles);
    char advice[ERROR_TEXT_MAX] = "";
    text_copy(advice, sizeof advice, problems->about_ids);
    if (*keys)
        text_append(
            advice, sizeof advice, "; %sadd to the data section%s: %s",
            problems->gap_words.count || json_array_size(problems->ignore)
                ? "correct the cells, list a column under data.categorical or data.ignore, or "
                : "",
            problems->needs_date_order ? " (with month_first if that is right)" : "", keys);
    err->text[sizeof err->text - 1 - strlen(advice)] =
        '\0'; /* The line to paste must stay whole. */
    text_append(err->text, sizeof err->text, "%s", advice);
    return STATUS_INVALID;
}

enum status problems_refuse(struct data *data, const struct merged *merged,
                            const enum finding *findings, struct error *err)
{
    struct problems problems = {
        .data = data, .lines = json_array(), .ignore = json_array(), .categorical = json_array()};
    add_faults(&problems, merged, findings);
    for (size_t i = 0; findings && i < merged->count; i++)
        if (findings[i] == FOUND_TOO_MANY)
            add_too_many(&problems, i, &merged->tallies[i]);
        else if (findings[i] >= FOUND_STRAY_IN_NUMBERS)
            add_finding(&problems, i, findings[i], &merged->tallies[i]);
    if (findings)
        problems_suggest_keys(data, merged, findings, FOUND_TOO_MANY,
                              "; if the column tells rows apart, list it under data.ignore; if it "
                              "holds ids, take it off data.categorical and ",
                              problems.about_ids, sizeof problems.about_ids);
    size_t count = json_array_size(problems.lines);
    enum status status = count || problems.failed ? sum_up(&problems, err) : STATUS_OK;
    if (count > 1)
        data->description = json_incref(problems.lines);
    json_decref(problems.lines);
    json_decref(problems.ignore);
    json_decref(problems.categorical);
    vocabulary_fini(&problems.columns);
    vocabulary_fini(&problems.gap_words);
    return status;
}
