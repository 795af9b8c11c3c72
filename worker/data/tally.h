/* What the cells of one training column held, in a form that can be merged across workers. */
#ifndef PSD_DATA_TALLY_H
#define PSD_DATA_TALLY_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "worker/data/moments.h"
#include "worker/data/vocabulary.h"

#define TALLY_WORDS_MAX 64

enum tally_count {
    /* Each cell but a gap is one of these three. */
    TALLY_NUMBERS,
    TALLY_DATES,
    TALLY_WORDS,

    TALLY_FRACTIONS, /* Numbers among text that have a decimal mark. */
    TALLY_ROUNDED,   /* Large numbers that float32 cannot hold. */
    TALLY_RISES,     /* Whole numbers above the one before... */
    TALLY_STEPS,     /* ...and by just 1. */
    TALLY_DECORATED, /* Words such as $1,200, 15% and <0.5. */
    TALLY_CALENDARS,
    TALLY_CLOCKS,
    TALLY_MONTH_FIRST,
    TALLY_DAY_FIRST,
    TALLY_AMBIGUOUS,
    TALLY_UNLISTED,  /* Numbers and dates that were not read as text, and are not in `names`. */
    TALLY_OVERFLOWS, /* Text for which `names` had no room. */
    TALLY_COUNT,
};

enum tally_example { EXAMPLE_NOT_NUMBER, EXAMPLE_NOT_DATE, EXAMPLE_AMBIGUOUS, EXAMPLE_COUNT };

/* Zeroed, it is empty. */
struct tally {
    int64_t counts[TALLY_COUNT];
    struct vocabulary names; /* The categories, if it turns out to have any. */
    struct vocabulary words; /* The first TALLY_WORDS_MAX that are neither numbers nor dates. */
    /* In double precision: of large numbers, or of dates read month first and day first. */
    struct moments exact[2];
    double first_date;
    char *examples[EXAMPLE_COUNT]; /* A message about the first such cell, or NULL. */
};

void tally_fini(struct tally *tally);
int64_t tally_filled(const struct tally *tally);

/* A new object, or NULL when out of memory. */
json_t *tally_to_json(const struct tally *tally);

/* Adds such an object. False if it is malformed, or when out of memory. */
bool tally_merge(struct tally *tally, const json_t *json);

#endif
