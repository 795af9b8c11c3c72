#include "common/job/table_key.h"

#include <stdbool.h>
#include <xxhash.h>

#define DIGITS_MAX 19 /* Of an int64; so many cannot overflow a uint64. */

static bool read_whole(const char *text, size_t length, int64_t *whole)
{
    if (length > 2 && text[length - 1] == '0' &&
        (text[length - 2] == '.' || text[length - 2] == ','))
        length -= 2;
    bool negative = length && *text == '-';
    size_t digits = length - negative;
    if (digits == 0 || digits > DIGITS_MAX || (text[negative] == '0' && length > 1))
        return false;

    /* Where a hexadecimal id has its first letter cannot be predicted, so the loop goes on. */
    uint64_t magnitude = 0;
    bool all_digits = true;
    for (size_t i = negative; i < length; i++) {
        unsigned digit = (unsigned char)(text[i] - '0');
        all_digits &= digit < 10;
        magnitude = magnitude * 10 + digit;
    }
    *whole = (int64_t)(negative ? -magnitude : magnitude);
    return all_digits && magnitude - negative <= INT64_MAX;
}

int64_t table_key_of(const char *text, size_t length)
{
    int64_t whole;
    return read_whole(text, length, &whole) ? whole : (int64_t)XXH3_64bits(text, length);
}
