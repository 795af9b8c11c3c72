/* Dates and times, against the C library's calendar. */
#include "worker/data/dates.h"

#include <criterion/criterion.h>
#include <time.h>

#include "common/base/util.h"
#include "worker/data/spelling.h"

Test(dates, every_spelling_is_the_same_instant)
{
    static const char *const spellings[] = {
        "%Y-%m-%d %H:%M:%S",          "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M:%S.000",      "%Y%m%dT%H%M%S",
        "%d.%m.%Y %H:%M:%S",          "%d/%m/%Y, %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",  "%B %d, %Y %H:%M:%S +0000",
        "%d-%b-%Y %H:%M:%S UTC",      "%a %b %e %H:%M:%S %Y",
        "%a %b %d %H:%M:%S +0000 %Y", "%d%b%Y:%H:%M:%S",
        "%d/%b/%Y:%H:%M:%S +0000",    "%Y-%m-%d_%H:%M:%S"};
    for (time_t instant = -3000000000; instant < 5000000000; instant += 9999991) {
        for (size_t i = 0; i < COUNT_OF(spellings); i++) {
            char text[64];
            struct tm parts;
            struct date date;
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
            strftime(text, sizeof text, spellings[i], gmtime_r(&instant, &parts));
            if (!date_parse(word_cell(text), &date) ||
                date_seconds(&date, DATE_DAY_FIRST) != (double)instant)
                cr_assert_fail("%s", text);
        }
    }
}

Test(dates, zones_months_and_times_alone)
{
    static const struct {
        const char *text;
        double seconds;
    } cases[] = {{"1970-01-02T05:30+05:30", 86400},
                 {"1970-01-01 00:00:01.5-01", 3601.5},
                 {"1970-02", 31 * 86400},
                 {"Feb-1970", 31 * 86400},
                 {"1/2/70", 86400},
                 {"02/1970", 31 * 86400},
                 {"02JAN70", 86400},
                 {"January 2nd, 1970", 86400},
                 {"3rd Jan 1970", 2 * 86400},
                 {"1970-01-01 19:00 EST", 86400},
                 {"Fri Jan  2 02:00:00 CEST 1970", 86400},
                 {"12:30 am", 1800},
                 {"9:00:01", 32401}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct date date;
        cr_assert(date_parse(word_cell(cases[i].text), &date), "%s", cases[i].text);
        cr_expect_eq(date_seconds(&date, DATE_MONTH_FIRST), cases[i].seconds, "%s", cases[i].text);
    }
}

Test(dates, codes_are_no_dates)
{
    static const char *const cases[] = {
        "10-14",       "1.2.10",   "2023-02-29", "13/13/2020",  "9999-12-31", "2020",
        "20200131",    "1 2 2020", "may",        "10:00-12:00", "25:00",      "2020-01-01x",
        "555-12-1234", "2012-13",  "1/2",        "2020.01",     "1.2.3.4",    "1st",
        "1may",        "12x2020",  "3-2020",     "13/2020",     "10:00 2020"};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect_not(date_parse(word_cell(cases[i]), &(struct date){0}), "%s", cases[i]);
}
