#include "worker/data/kinds.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/util.h"
#include "worker/data/dates.h"

#define DIGITS "0123456789"
#define EVIDENCE_MIN 10   /* Fewer cells could rise, or all differ, by chance. */
#define STRAY_CELLS_MAX 4 /* So few words among numbers are slips, however short the table. */
#define STRAY_WORDS_MAX 3 /* So few different words are ways to say "missing". */

void column_fini(struct column *column)
{
    free(column->name);
    vocabulary_fini(&column->categories);
}

const char *column_title(const struct column *column, char title[COLUMN_TITLE_SIZE])
{
    if (column->name)
        snprintf(title, COLUMN_TITLE_SIZE, "\"%.60s\"", column->name);
    else
        snprintf(title, COLUMN_TITLE_SIZE, "%zu", column->position);
    return title;
}

/* ---- Finding the kind ---- */

static bool is_pandas_index(const char *name)
{
    static const char start[] = "Unnamed: 0"; /* Then "Unnamed: 0.1" and so on. */
    return name && strncasecmp(name, start, strlen(start)) == 0;
}

bool name_suggests_row_numbers(const char *name)
{
    static const char *const keys[] = {"#",        "index", "idx",      "instant", "no",
                                       "obs",      "row",   "rownames", "rownum",  "rownumber",
                                       "serialno", "slno",  "sno",      "srno",    "unnamed:0"};
    char *key = name ? word_key(word_cell(name)) : NULL;
    bool suggests = key && strlen(key) >= 2 && strcmp(key + strlen(key) - 2, "id") == 0;
    for (size_t i = 0; key && i < COUNT_OF(keys); i++)
        suggests |= strcmp(key, keys[i]) == 0;
    free(key);
    return suggests;
}

/* Whether the "id" at a name's end may be part of a word, as in "paid" but not in "userId". */
static bool ends_in_unmarked_id(const char *name)
{
    size_t size = strlen(name);
    if (size < 3 || strcasecmp(name + size - 2, "id") != 0)
        return false;
    unsigned char before = (unsigned char)name[size - 3];
    return isalpha(before) && !(islower(before) && name[size - 2] == 'I');
}

/* Skips spaces, signs, bounds and the symbols $ % £ ¥ €. */
static const char *skip_decoration(const char *at, const char *end)
{
    static const char *const symbols[] = {
        " ", "+", "-", "<", ">", "=", "$", "%", "\xc2\xa0", "\xc2\xa3", "\xc2\xa5", "\xe2\x82\xac"};
    for (size_t i = 0; i < COUNT_OF(symbols);) {
        size_t size = strlen(symbols[i]);
        bool there = (size_t)(end - at) >= size && memcmp(at, symbols[i], size) == 0;
        at += there ? size : 0;
        i = there ? 0 : i + 1;
    }
    return at;
}

static size_t count_digits(const char *at, const char *end)
{
    size_t count = 0;
    while (at + count < end && at[count] >= '0' && at[count] <= '9')
        count++;
    return count;
}

static size_t separator_size(const char *at, const char *end)
{
    static const char *const separators[] = {
        ",", ".", "'", " ", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99"};
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        if ((size_t)(end - at) > strlen(separators[i]) &&
            memcmp(at, separators[i], strlen(separators[i])) == 0)
            return strlen(separators[i]);
    return 0;
}

bool text_is_decorated_number(struct cell text)
{
    const char *end = text.text + text.size, *at = skip_decoration(text.text, end);
    size_t digits = count_digits(at, end), size;
    if (digits == 0)
        return false;
    at += digits;
    while (digits <= 3 && (size = separator_size(at, end)) && count_digits(at + size, end) == 3)
        at += size + 3;
    if (at < end && (*at == '.' || *at == ','))
        at += 1 + count_digits(at + 1, end);
    return skip_decoration(at, end) == end && end[-1] != '+'; /* 3+ is a category. */
}

/* Whether float32 leaves so few values in such a spread that rows become alike. */
static bool spread_is_crowded(double mean, double deviation)
{
    /* From 2^24 on, even whole numbers are rounded. */
    return deviation < fabs(mean) * (fabs(mean) >= 0x1p24 ? 0x1p-10 : 0x1p-15);
}

static enum finding judge_numbers(struct column *column, const struct tally *tally,
                                  struct kind_rules rules)
{
    int64_t count = tally->counts[TALLY_NUMBERS];
    enum tally_count sign =
        column->name && ends_in_unmarked_id(column->name) ? TALLY_STEPS : TALLY_RISES;
    bool rises = count >= EVIDENCE_MIN && 10 * tally->counts[sign] >= 9 * (count - 1);
    if (rules.drops_row_numbers &&
        (is_pandas_index(column->name) || (rises && name_suggests_row_numbers(column->name))))
        return FOUND_ROW_NUMBERS;
    struct moments exact = tally->exact[0];
    if (rules.centres && tally->counts[TALLY_ROUNDED] && exact.count == (double)count &&
        exact.squares > 0 && spread_is_crowded(exact.mean, sqrt(exact.squares / exact.count)))
        column->origin = exact.mean;
    return FOUND_USABLE;
}

static enum finding judge_dates(struct column *column, const struct tally *tally,
                                struct kind_rules rules)
{
    const int64_t *counts = tally->counts;
    if (counts[TALLY_DAY_FIRST] && counts[TALLY_MONTH_FIRST])
        return FOUND_BOTH_DATE_ORDERS;
    if (counts[TALLY_CALENDARS] && counts[TALLY_CALENDARS] < counts[TALLY_DATES])
        return FOUND_STRAY_IN_DATES; /* Times without their dates. */
    enum date_order order = counts[TALLY_DAY_FIRST]     ? DATE_DAY_FIRST
                            : counts[TALLY_MONTH_FIRST] ? DATE_MONTH_FIRST
                                                        : rules.date_order;
    if (counts[TALLY_AMBIGUOUS] && !order)
        return FOUND_AMBIGUOUS_DATES;
    struct moments exact = tally->exact[order == DATE_DAY_FIRST];
    column->kind = KIND_DATE;
    column->date_order = order;
    column->calendar = counts[TALLY_CALENDARS];
    column->clock = counts[TALLY_CLOCKS];
    column->origin = tally->first_date;
    column->date_mean = exact.mean - column->origin;
    column->date_deviation = moments_deviation(exact.squares, exact.count);
    return FOUND_USABLE;
}

static int64_t count_distinct(const struct tally *tally)
{
    return (int64_t)tally->names.count + tally->counts[TALLY_UNLISTED] +
           (tally->counts[TALLY_OVERFLOWS] ? DATA_CATEGORIES_MAX : 0);
}

static bool all_hold_a_digit(const struct vocabulary *words)
{
    for (size_t i = 0; i < words->count; i++)
        if (!strpbrk(words->names[i], DIGITS))
            return false;
    return true;
}

/* Whether a column is meant to hold only numbers or only dates, of which it has `typed`, as opposed
 * to codes of which some look like those: tickets, or 1, 2 and "more". */
static bool has_strays(const struct tally *tally, int64_t typed)
{
    int64_t filled = tally_filled(tally), strays = filled - typed, distinct = count_distinct(tally);
    int64_t words = (int64_t)tally->words.count;
    bool few = distinct <= KINDS_FEW_VALUES;
    if (tally->counts[TALLY_DECORATED] > 0 && !few &&
        10 * (tally->counts[TALLY_NUMBERS] + tally->counts[TALLY_DECORATED]) >= 9 * filled)
        return true;
    if (typed == 0 || typed < strays)
        return typed > 0 && words <= STRAY_WORDS_MAX && distinct - words > KINDS_FEW_VALUES;
    if (strays <= STRAY_CELLS_MAX)
        return true;
    if (few)
        return 5 * strays < filled &&
               (tally->counts[TALLY_DATES] || !all_hold_a_digit(&tally->words));
    return tally->counts[TALLY_FRACTIONS] || 10 * strays < filled || words <= STRAY_WORDS_MAX ||
           (words < TALLY_WORDS_MAX && 10 * words < distinct);
}

enum finding column_judge(struct column *column, const struct tally *tally, struct kind_rules rules)
{
    int64_t filled = tally_filled(tally), distinct = count_distinct(tally);
    int64_t numbers = tally->counts[TALLY_NUMBERS], dates = tally->counts[TALLY_DATES];
    if (filled == 0)
        return FOUND_EMPTY;
    if (column->kind == KIND_CATEGORY)
        return tally->counts[TALLY_OVERFLOWS] || tally->names.count > DATA_CATEGORIES_MAX
                   ? FOUND_TOO_MANY
                   : FOUND_USABLE;
    if (numbers == filled)
        return judge_numbers(column, tally, rules);
    if (dates == filled)
        return judge_dates(column, tally, rules);
    if (has_strays(tally, MAX_OF(numbers, dates)))
        return dates > numbers ? FOUND_STRAY_IN_DATES : FOUND_STRAY_IN_NUMBERS;
    if (distinct >= DATA_CATEGORIES_MAX || (distinct >= EVIDENCE_MIN && 2 * distinct > filled))
        return FOUND_DISTINCT;
    if (tally->counts[TALLY_UNLISTED])
        return FOUND_UNEVEN_PARTS;
    column->kind = KIND_CATEGORY;
    return FOUND_USABLE;
}

/* ---- Reading and encoding ---- */

/* Each program has its own way to write True and False. */
static size_t find_category(const struct vocabulary *categories, const char *word)
{
    size_t number = vocabulary_find(categories, word);
    if (number == VOCABULARY_ABSENT && categories->count <= 2 &&
        (strcasecmp(word, "true") == 0 || strcasecmp(word, "false") == 0))
        for (size_t i = 0; i < categories->count; i++)
            if (strcasecmp(word, categories->names[i]) == 0)
                return i;
    return number;
}

static enum status read_date(const struct column *column, const struct table *table,
                             const struct value *value, float *out, struct error *err)
{
    struct date date;
    if (!date_parse(value->text, &date) || date.calendar != column->calendar)
        return table_blame(table, value->column, err,
                           ", which is not a %s; it held those in training",
                           column->calendar ? "date" : "time of day");
    enum date_order order =
        table->options.format.date_order ? table->options.format.date_order : column->date_order;
    enum date_order shown = date_order_shown(&date);
    if (order ? shown && shown != order : date_is_ambiguous(&date))
        return table_blame(table, value->column, err,
                           ", which %s; write dates as 2024-01-31, or give the order with "
                           "--date-order, or data.date_order in training",
                           !order                    ? "could have its day or its month first"
                           : order == DATE_DAY_FIRST ? "does not have its day first"
                                                     : "does not have its month first");
    *out = (float)(date_seconds(&date, order) - column->origin);
    return STATUS_OK;
}

enum status column_read(const struct column *column, struct table *table, const struct value *value,
                        float *out, struct error *err)
{
    *out = NAN;
    if (value->is_gap)
        return STATUS_OK;
    if (column->kind == KIND_DATE)
        return read_date(column, table, value, out, err);
    if (column->kind == KIND_CATEGORY) {
        char word[DATA_NAME_MAX + 1];
        if (value_as_word(table, value, column->verbatim, word, err))
            return err->status;
        size_t number = find_category(&column->categories, word);
        *out = number == VOCABULARY_ABSENT ? NAN : (float)number;
        return STATUS_OK;
    }
    if (value_as_number(table, value, "it held numbers in training", out, err))
        return err->status;
    if (column->origin != 0)
        *out =
            (float)(number_parse_double(value->digits.text, value->digits.size) - column->origin);
    return STATUS_OK;
}

size_t column_input_count(const struct column *column)
{
    return column->kind == KIND_CATEGORY ? column->categories.count
           : column->kind == KIND_DATE
               ? column->calendar + date_cycle_count(column->calendar, column->clock)
               : 1;
}

void column_encode(const struct column *column, float value, float *inputs)
{
    if (column->kind == KIND_CATEGORY) {
        memset(inputs, 0, column->categories.count * sizeof *inputs);
        if (value >= 0 && value < (float)column->categories.count)
            inputs[(size_t)value] = 1;
        return;
    }
    if (column->calendar)
        *inputs++ =
            isnan(value) ? 0 : (float)((value - column->date_mean) / column->date_deviation);
    date_cycles(column->origin + value, column->calendar, column->clock, inputs);
}

/* ---- Storing ---- */

bool column_fits_version_1(const struct column *column)
{
    return column->kind != KIND_DATE && column->origin == 0 && !column->verbatim;
}

json_t *column_to_json(const struct column *column)
{
    json_t *json =
        json_pack("{ss* sI sb}", "name", column->name, "position", (json_int_t)column->position,
                  "categorical", column->kind == KIND_CATEGORY);
    int failed = column->verbatim && json_object_set_new(json, "verbatim", json_true());
    if (column->origin != 0)
        failed |= json_object_set_new(json, "origin", json_real(column->origin));
    if (column->kind == KIND_DATE)
        failed |= json_object_set_new(
            json, "date",
            json_pack("{sb sb ss sf sf}", "calendar", column->calendar, "clock", column->clock,
                      "order", date_order_names[column->date_order], "mean", column->date_mean,
                      "deviation", column->date_deviation));
    if (!failed)
        return json;
    json_decref(json);
    return NULL;
}

static bool date_from_json(json_t *json, struct column *column)
{
    int calendar, clock;
    const char *order;
    if (json_unpack(json, "{sb sb ss sF sF}", "calendar", &calendar, "clock", &clock, "order",
                    &order, "mean", &column->date_mean, "deviation", &column->date_deviation))
        return false;
    column->kind = KIND_DATE;
    column->calendar = calendar;
    column->clock = clock;
    while (date_order_names[column->date_order] &&
           strcmp(date_order_names[column->date_order], order) != 0)
        column->date_order++;
    return date_order_names[column->date_order] && column->date_deviation >= FLT_MIN &&
           (calendar || clock);
}

bool column_from_json(json_t *json, size_t file_width, struct column *column)
{
    const char *name = NULL;
    json_int_t position;
    int categorical, verbatim = false;
    json_t *date = NULL;
    if (json_unpack(json, "{s?s sI sb s?b s?F s?o}", "name", &name, "position", &position,
                    "categorical", &categorical, "verbatim", &verbatim, "origin", &column->origin,
                    "date", &date) ||
        position < 0 || (size_t)position >= file_width)
        return false;
    column->position = (size_t)position;
    column->kind = categorical ? KIND_CATEGORY : KIND_NUMBER;
    column->verbatim = verbatim;
    return (!date || (!categorical && date_from_json(date, column))) &&
           (!name || (column->name = strdup(name)));
}
