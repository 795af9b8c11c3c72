/* Dates and times as people write them, and the inputs that they become. No I/O. */
#ifndef PSD_DATA_DATES_H
#define PSD_DATA_DATES_H

#include <stdbool.h>
#include <stddef.h>

#include "common/config/config.h"
#include "worker/data/csv.h"

/* Seconds since 1970, or since midnight for a time alone. A time with a zone is moved to UTC. The
 * two readings differ for 01/02/2024, and one is NaN for 13/02/2024. */
struct date {
    double month_first, day_first;
    bool calendar; /* It names a day or a month. */
    bool clock;    /* It has a time other than midnight, or is a time alone. */
};

bool date_parse(struct cell cell, struct date *date);

/* The only order in which the date is valid, or DATE_ORDER_UNKNOWN. */
enum date_order date_order_shown(const struct date *date);

/* Whether it is valid in both orders, and is not the same day in both. */
bool date_is_ambiguous(const struct date *date);

/* The reading in this order if that is valid, and else the other. */
double date_seconds(const struct date *date, enum date_order order);

/* A sine and a cosine for the position in the year and in the week, given `calendar`, and in the
 * day, given `clock`. Zeros for NaN. */
size_t date_cycle_count(bool calendar, bool clock);
void date_cycles(double seconds, bool calendar, bool clock, float *inputs);

#endif
