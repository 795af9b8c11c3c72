#include "worker/data/dates.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "common/base/util.h"

#define DAY 86400.0
#define TEXT_MAX 64
#define YEAR_MIN 1600 /* Beyond these, four digits are a code or stand for "never". */
#define YEAR_MAX 2400
#define CENTURY_PIVOT 69 /* As in POSIX, 68 is 2068 and 69 is 1969. */
#define NAMED (-1)

static const char *const month_names[] = {"january",  "february", "march",  "april",     "may",
                                          "june",     "july",     "august", "september", "october",
                                          "november", "december", NULL};
static const char *const day_names[] = {"monday", "tuesday",  "wednesday", "thursday",
                                        "friday", "saturday", "sunday",    NULL};

/* A number, or a month's name. The take_ functions move *at past what they recognise. */
struct field {
    int value;
    int digits; /* 0 if there is none, or NAMED. */
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c | ' ') >= 'a' && (c | ' ') <= 'z';
}

static struct field take_number(const char **at, int digits_max)
{
    struct field field = {0};
    for (; field.digits < digits_max && is_digit(**at); field.digits++)
        field.value = 10 * field.value + *(*at)++ - '0';
    return field;
}

/* Three letters of a name are enough. Counts from 1, and gives 0 for none. */
static int take_name(const char **at, const char *const *names)
{
    size_t length = 0;
    while (is_letter((*at)[length]))
        length++;
    for (int i = 0; length >= 3 && names[i]; i++) {
        if (strncasecmp(*at, names[i], length) == 0) {
            *at += length;
            return i + 1;
        }
    }
    return 0;
}

static bool take(const char **at, const char *text)
{
    size_t i = 0;
    while (text[i] && ((*at)[i] == text[i] || (text[i] >= 'a' && (*at)[i] == text[i] - 'a' + 'A')))
        i++;
    *at += text[i] ? 0 : i;
    return !text[i];
}

static void skip_spaces(const char **at)
{
    while (**at == ' ')
        ++*at;
}

static bool is_short(struct field field)
{
    return field.digits == 1 || field.digits == 2;
}

static struct field take_field(const char **at)
{
    int month = take_name(at, month_names);
    struct field field = month ? (struct field){month, NAMED} : take_number(at, 4);
    if (is_short(field) && is_letter(**at))
        (void)(take(at, "st") || take(at, "nd") || take(at, "rd") || take(at, "th"));
    return field;
}

static double day_seconds(struct field year_field, int month, int day)
{
    static const int before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    static const int days_to_1970 = 719162;

    int year = year_field.value;
    if (year_field.digits == 2)
        year += year < CENTURY_PIVOT ? 2000 : 1900;
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if (year < YEAR_MIN || year > YEAR_MAX || month < 1 || month > 12 || day < 1 ||
        day > before[month] - before[month - 1] + (leap && month == 2))
        return NAN;
    int past = year - 1, leap_days = past / 4 - past / 100 + past / 400 + (leap && month > 2);
    return (365 * past + leap_days + before[month - 1] + day - 1 - days_to_1970) * DAY;
}

/* `marks` are what came after the first and the second field. */
static void interpret(const struct field f[3], const char marks[2], struct date *date)
{
    bool named = f[0].digits == NAMED || f[1].digits == NAMED, whole = f[2].digits > 0;
    double seconds = NAN;
    if (!named && (marks[0] == ' ' || marks[0] == ',' || (whole && marks[0] != marks[1]))) {
        /* Numbers in a row. */
    } else if (f[0].digits == 4 && is_short(f[2]) && (named || is_short(f[1]))) {
        seconds = day_seconds(f[0], f[1].value, f[2].value);
    } else if (f[0].digits == 4 && !f[2].digits && (named || f[1].digits == 2) && marks[0] != '.') {
        seconds = day_seconds(f[0], f[1].value, 1);
    } else if ((f[0].digits == NAMED || (is_short(f[0]) && marks[0] == '/')) && f[1].digits == 4 &&
               !f[2].digits) {
        seconds = day_seconds(f[1], f[0].value, 1);
    } else if (f[0].digits == NAMED && is_short(f[1]) && whole) {
        seconds = day_seconds(f[2], f[0].value, f[1].value);
    } else if (is_short(f[0]) && f[1].digits == NAMED && whole) {
        seconds = day_seconds(f[2], f[1].value, f[0].value);
    } else if (is_short(f[0]) && is_short(f[1]) && whole &&
               /* 1.2.10 is a version. */
               (marks[0] != '.' || f[2].digits == 4 || f[0].digits + f[1].digits == 4)) {
        date->month_first = day_seconds(f[2], f[0].value, f[1].value);
        date->day_first = day_seconds(f[2], f[1].value, f[0].value);
        return;
    }
    date->month_first = date->day_first = seconds;
}

static bool take_day(const char **at, struct date *date)
{
    struct field fields[3] = {0};
    char marks[2] = {0};
    if (take_name(at, day_names))
        *at += strspn(*at, ", ");
    fields[0] = take_field(at);
    if (fields[0].digits == 4 && is_digit(**at)) { /* 20240131T093000 */
        fields[1] = take_number(at, 2);
        fields[2] = take_number(at, 2);
        if (**at != 'T')
            return false;
    }
    if (is_short(fields[0]) && is_letter(**at)) { /* 31Jan2024 */
        fields[1] = take_field(at);
        fields[2] = take_number(at, 4);
    }
    bool is_run_together = fields[1].digits;
    for (int i = 0; !is_run_together && i < 2 && fields[i].digits && **at && strchr("-/., ", **at);
         i++) {
        marks[i] = *(*at)++;
        skip_spaces(at);
        if (!(fields[i + 1] = take_field(at)).digits)
            return false;
    }
    interpret(fields, marks, date);
    return !isnan(date->month_first) || !isnan(date->day_first);
}

/* Seconds since midnight, or NaN. Without `colons`, they may be left out. */
static double take_time(const char **at, bool colons)
{
    struct field hour = take_number(at, 2);
    colons |= **at == ':';
    if (!hour.digits || (colons && !take(at, ":")))
        return NAN;
    struct field minute = take_number(at, 2), second = {0, 2};
    if (colons ? take(at, ":") : is_digit(**at))
        second = take_number(at, 2);
    double fraction = 0, scale = 1;
    if (take(at, ".") || take(at, ","))
        while (is_digit(**at))
            fraction += (*(*at)++ - '0') * (scale /= 10);
    skip_spaces(at);
    bool morning = take(at, "am"), evening = !morning && take(at, "pm");
    if (minute.digits != 2 || second.digits != 2 || minute.value > 59 || second.value > 60 ||
        hour.value > (morning || evening ? 12 : 24))
        return NAN;
    int hours = morning || evening ? hour.value % 12 + 12 * evening : hour.value;
    return 3600 * hours + 60 * minute.value + second.value + fraction;
}

/* Seconds ahead of UTC, or NaN. */
static double take_zone(const char **at)
{
    static const struct {
        const char *name;
        int hours;
    } zones[] = {{"cet", 1},  {"cest", 2}, {"est", -5}, {"edt", -4}, {"cst", -6},
                 {"cdt", -5}, {"mst", -7}, {"mdt", -6}, {"pst", -8}, {"pdt", -7}};

    skip_spaces(at);
    for (size_t i = 0; is_letter(**at) && i < COUNT_OF(zones); i++)
        if (take(at, zones[i].name))
            return 3600.0 * zones[i].hours;
    if (take(at, "z") || take(at, "utc") || take(at, "gmt"))
        skip_spaces(at);
    int sign = take(at, "+") ? 1 : take(at, "-") ? -1 : 0;
    if (!sign)
        return 0;
    struct field hours = take_number(at, 2);
    take(at, ":");
    struct field minutes = take_number(at, 2);
    return hours.digits && hours.value <= 14 ? sign * (3600.0 * hours.value + 60 * minutes.value)
                                             : (double)NAN;
}

/* Makes "Jan 31 2024 09:30:00" of "Jan 31 09:30:00 2024", which ctime(3) and date(1) write. */
static void put_year_before_time(char *text, size_t size)
{
    char year[sizeof " 2024" - 1];
    if (size <= sizeof year || text[size - sizeof year] != ' ' || !is_digit(text[size - 4]))
        return;
    char *end = text + size - sizeof year, *colon = memchr(text, ':', (size_t)(end - text));
    char *time = colon ? memrchr(text, ' ', (size_t)(colon - text)) : NULL;
    if (!time)
        return;
    memcpy(year, end, sizeof year);
    memmove(time + sizeof year, time, (size_t)(end - time));
    memcpy(time, year, sizeof year);
}

bool date_parse(struct cell cell, struct date *date)
{
    char text[TEXT_MAX + 1];
    if (cell.size < 4 || cell.size > TEXT_MAX)
        return false;
    memcpy(text, cell.text, cell.size);
    text[cell.size] = '\0';
    put_year_before_time(text, cell.size);

    const char *at = text;
    *date = (struct date){.calendar = text[1] != ':' && text[2] != ':'};
    if (date->calendar && !take_day(&at, date))
        return false;
    if (at == text + cell.size)
        return true;
    bool iso = date->calendar && take(&at, "T");
    if (date->calendar && !iso)
        at += strspn(at, ", :_");
    double time = take_time(&at, !iso);
    date->clock = time != 0 || !date->calendar;
    if (date->calendar) /* 10:00-12:00 is a range. */
        time -= take_zone(&at);
    date->month_first += time;
    date->day_first += time;
    return at == text + cell.size && !isnan(time);
}

enum date_order date_order_shown(const struct date *date)
{
    return isnan(date->month_first) ? DATE_DAY_FIRST
           : isnan(date->day_first) ? DATE_MONTH_FIRST
                                    : DATE_ORDER_UNKNOWN;
}

bool date_is_ambiguous(const struct date *date)
{
    return !date_order_shown(date) && date->month_first != date->day_first;
}

double date_seconds(const struct date *date, enum date_order order)
{
    enum date_order shown = date_order_shown(date);
    return (shown ? shown : order) == DATE_DAY_FIRST ? date->day_first : date->month_first;
}

size_t date_cycle_count(bool calendar, bool clock)
{
    return 4 * (size_t)calendar + 2 * (size_t)clock;
}

void date_cycles(double seconds, bool calendar, bool clock, float *inputs)
{
    static const double periods[] = {365.2425 * DAY, 7 * DAY, DAY};
    for (size_t i = calendar ? 0 : 2; i < (clock ? 3 : 2); i++) {
        double turns = seconds / periods[i], angle = 2 * M_PI * (turns - floor(turns));
        *inputs++ = isnan(seconds) ? 0 : (float)sin(angle);
        *inputs++ = isnan(seconds) ? 0 : (float)cos(angle);
    }
}
