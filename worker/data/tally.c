#include "worker/data/tally.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

static const char *const count_keys[TALLY_COUNT] = {
    "numbers",     "dates",     "words",     "fractions", "rounded",
    "rises",       "steps",     "decorated", "calendars", "clocks",
    "month_first", "day_first", "ambiguous", "unlisted",  "overflows"};
static const char *const example_keys[EXAMPLE_COUNT] = {"not_number", "not_date", "ambiguous_date"};

void tally_fini(struct tally *tally)
{
    vocabulary_fini(&tally->names);
    vocabulary_fini(&tally->words);
    for (int i = 0; i < EXAMPLE_COUNT; i++)
        free(tally->examples[i]);
    *tally = (struct tally){0};
}

int64_t tally_filled(const struct tally *tally)
{
    return tally->counts[TALLY_NUMBERS] + tally->counts[TALLY_DATES] + tally->counts[TALLY_WORDS];
}

/* What is empty is left out, as a table may have tens of thousands of columns. */
json_t *tally_to_json(const struct tally *tally)
{
    json_t *json = json_object();
    int failed = !json;
    for (int i = 0; i < TALLY_COUNT; i++)
        if (tally->counts[i])
            failed |= json_object_set_new(json, count_keys[i], json_integer(tally->counts[i]));
    for (int i = 0; i < EXAMPLE_COUNT; i++)
        if (tally->examples[i])
            failed |=
                json_object_set_new(json, example_keys[i], message_to_json(tally->examples[i]));
    if (tally->names.count && !tally->counts[TALLY_OVERFLOWS])
        failed |= json_object_set_new(json, "names", vocabulary_to_json(&tally->names));
    if (tally->words.count)
        failed |= json_object_set_new(json, "first_words", vocabulary_to_json(&tally->words));
    if (tally->exact[0].count)
        failed |=
            json_object_set_new(json, "exact",
                                json_pack("[oof]", moments_to_json(tally->exact[0]),
                                          moments_to_json(tally->exact[1]), tally->first_date));
    if (!failed)
        return json;
    json_decref(json);
    return NULL;
}

bool tally_merge(struct tally *tally, const json_t *json)
{
    const json_t *names = json_object_get(json, "names"),
                 *words = json_object_get(json, "first_words"),
                 *exact = json_object_get(json, "exact");
    if (!tally->counts[TALLY_DATES])
        tally->first_date = json_number_value(json_array_get(exact, 2));
    for (int i = 0; i < TALLY_COUNT; i++) {
        json_int_t count = json_integer_value(json_object_get(json, count_keys[i]));
        if (count < 0 || count > INT32_MAX)
            return false;
        tally->counts[i] += count;
    }
    for (int i = 0; i < EXAMPLE_COUNT; i++) {
        const char *example = json_string_value(json_object_get(json, example_keys[i]));
        if (example && !tally->examples[i] && !(tally->examples[i] = strdup(example)))
            return false;
    }
    return json_is_object(json) && (!names || vocabulary_add_json(&tally->names, names)) &&
           (!words || vocabulary_add_json(&tally->words, words)) &&
           (!exact || moments_merge(tally->exact, COUNT_OF(tally->exact), exact));
}
