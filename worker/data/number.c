#include "worker/data/number.h"

#include <float.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))
#define EXACT_DIGITS 19 /* So many fit 64 bits. */
#define EXPONENT_CAP 100000
#define POWER_MIN (-59)
#define POWER_MAX 39

/* A double has 29 bits more than a float. The estimate is within three units of its last place. */
#define EXTRA_BITS_MASK ((UINT64_C(1) << 29) - 1)
#define HALFWAY (UINT64_C(1) << 28)
#define ERROR_UNITS 8

// clang-format off
static const double powers_of_ten[POWER_MAX - POWER_MIN + 1] = {
    1e-59, 1e-58, 1e-57, 1e-56, 1e-55, 1e-54, 1e-53, 1e-52, 1e-51, 1e-50, 1e-49,
    1e-48, 1e-47, 1e-46, 1e-45, 1e-44, 1e-43, 1e-42, 1e-41, 1e-40, 1e-39, 1e-38,
    1e-37, 1e-36, 1e-35, 1e-34, 1e-33, 1e-32, 1e-31, 1e-30, 1e-29, 1e-28, 1e-27,
    1e-26, 1e-25, 1e-24, 1e-23, 1e-22, 1e-21, 1e-20, 1e-19, 1e-18, 1e-17, 1e-16,
    1e-15, 1e-14, 1e-13, 1e-12, 1e-11, 1e-10, 1e-9,  1e-8,  1e-7,  1e-6,  1e-5,
    1e-4,  1e-3,  1e-2,  1e-1,  1e0,   1e1,   1e2,   1e3,   1e4,   1e5,   1e6,
    1e7,   1e8,   1e9,   1e10,  1e11,  1e12,  1e13,  1e14,  1e15,  1e16,  1e17,
    1e18,  1e19,  1e20,  1e21,  1e22,  1e23,  1e24,  1e25,  1e26,  1e27,  1e28,
    1e29,  1e30,  1e31,  1e32,  1e33,  1e34,  1e35,  1e36,  1e37,  1e38,  1e39,
};
// clang-format on

static bool is_digit(char c)
{
    return (unsigned char)(c - '0') < 10;
}

static const char *take_digits(const char *at, const char *end, uint64_t *value)
{
    for (; at < end && is_digit(*at); at++)
        *value = *value * 10 + (uint64_t)(*at - '0');
    return at;
}

static bool parse_exponent(const char *at, const char *end, int *exponent)
{
    if ((*at != 'e' && *at != 'E') || ++at == end)
        return false;
    bool negative = *at == '-';
    if ((negative || *at == '+') && ++at == end)
        return false;
    int value = 0;
    for (; at < end && is_digit(*at); at++)
        value = value < EXPONENT_CAP ? value * 10 + (*at - '0') : value;
    *exponent += negative ? -value : value;
    return at == end;
}

/* Rounding digits * 10^exponent to a double and then to a float is right unless the double lies so
 * near the middle of two floats that its own error could decide, or the float is not normal. */
static inline bool estimate(uint64_t digits, int exponent, float *magnitude)
{
    if (exponent < POWER_MIN || exponent > POWER_MAX)
        return false;
    double value = (double)digits * powers_of_ten[exponent - POWER_MIN];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & EXTRA_BITS_MASK) - (HALFWAY - ERROR_UNITS) <= 2 * ERROR_UNITS)
        return false;
    if (value > FLT_MAX || ((value < FLT_MIN) & (digits != 0)))
        return false;
    *magnitude = (float)value;
    return true;
}

/* Long numbers and close calls. strtof gets the digits without a mark, so no locale can matter. */
__attribute__((noinline)) static float convert_slowly(const char *at, const char *end, int exponent)
{
    char text[NUMBER_TEXT_MAX + 16];
    int count = 0;
    for (; at < end; at++)
        if (is_digit(*at) && (count || *at != '0'))
            text[count++] = *at;

    int kept = count < EXACT_DIGITS ? count : EXACT_DIGITS;
    uint64_t digits = 0;
    float magnitude;
    take_digits(text, text + kept, &digits);
    if (estimate(digits, exponent + count - kept, &magnitude))
        return magnitude;
    snprintf(text + count, sizeof text - (size_t)count, "e%d", exponent);
    return count ? strtof(text, NULL) : 0;
}

/* Signs are often random, which would defeat a branch. */
static float with_sign(float magnitude, uint32_t negative)
{
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits |= negative << 31;
    memcpy(&magnitude, &bits, sizeof bits);
    return magnitude;
}

bool number_parse(const char *text, size_t size, struct number *number)
{
    if (size == 0 || size > NUMBER_TEXT_MAX)
        return false;
    const char *end = text + size;
    uint32_t negative = *text == '-';
    const char *first = text + (negative | (*text == '+'));

    uint64_t digits = 0;
    int exponent = 0;
    const char *at = take_digits(first, end, &digits);
    number->mark = 0;
    if (at < end && (*at == '.' || *at == ',')) {
        number->mark = *at++;
        const char *fraction = at;
        at = take_digits(fraction, end, &digits);
        exponent = (int)(fraction - at);
    }
    ptrdiff_t count = at - first - (number->mark != 0);
    if (count == 0 || (at < end && !parse_exponent(at, end, &exponent)))
        return false;

    float magnitude;
    if (count > EXACT_DIGITS || !estimate(digits, exponent, &magnitude))
        magnitude = convert_slowly(first, at, exponent);

    number->value = with_sign(magnitude, negative);
    return true;
}

double number_parse_double(const char *text, size_t size)
{
    char plain[NUMBER_TEXT_MAX + 16];
    const char *end = text + size, *at = text + (*text == '-' || *text == '+');
    int count = 0, exponent = 0;
    for (bool in_fraction = false; at < end && *at != 'e' && *at != 'E'; at++) {
        if (is_digit(*at))
            plain[count++] = *at;
        exponent -= in_fraction;
        in_fraction |= !is_digit(*at);
    }
    if (at < end)
        parse_exponent(at, end, &exponent);

    double magnitude;
    if (count <= DBL_DIG && exponent <= 0 && exponent >= -DBL_DIG) { /* Both terms are exact. */
        uint64_t digits = 0;
        take_digits(plain, plain + count, &digits);
        magnitude = (double)digits / powers_of_ten[-exponent - POWER_MIN];
    } else {
        snprintf(plain + count, sizeof plain - (size_t)count, "e%d", exponent);
        magnitude = strtod(plain, NULL);
    }
    return *text == '-' ? -magnitude : magnitude;
}

/* Reads up to 8 digits, but no more than `limit`, all at once in the bytes of a word. */
static inline size_t take_word(const char *at, size_t limit, uint64_t *value)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    word ^= EACH_BYTE('0');
    uint64_t others = (word | (word + EACH_BYTE(0x80 - 10))) & EACH_BYTE(0x80);
    size_t count = (size_t)(__builtin_ctzll(others >> 7 | UINT64_C(1) << 63) + 1) / 8;
    count = MIN_OF(count, limit);

    unsigned half_shift = 32 - 4 * (unsigned)count; /* A shift by 64 would be undefined. */
    word = word << half_shift << half_shift;
    word = (word * (10 << 8 | 1) >> 8) & UINT64_C(0x00ff00ff00ff00ff);
    word = (word * (100 << 16 | 1) >> 16) & UINT64_C(0x0000ffff0000ffff);
    *value = word * (UINT64_C(10000) << 32 | 1) >> 32;
    return count;
}

/* Numbers of uneven length make a loop over their digits mispredict, so this has none. */
size_t number_parse_plain(const struct cell *cells, const size_t *columns, size_t count, char mark,
                          float *values)
{
    static const uint32_t scales[] = {1,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    for (size_t i = 0; i < count; i++) {
        struct cell cell = cells[columns[i]];
        if (cell.size == 0)
            return i;
        uint32_t negative = *cell.text == '-';
        const char *at = cell.text + negative;
        size_t left = cell.size - negative;
        uint64_t digits, fraction;
        size_t whole = take_word(at, left, &digits);
        float magnitude = (float)(int32_t)digits;
        if (whole == 0)
            return i;
        if (whole < left) {
            size_t decimals = left - whole - 1;
            if (!mark || at[whole] != mark ||
                take_word(at + whole + 1, decimals, &fraction) != decimals ||
                !estimate(digits * scales[decimals] + fraction, -(int)decimals, &magnitude))
                return i;
        }
        values[i] = with_sign(magnitude, negative) + 0.0f;
    }
    return count;
}

bool number_could_be_grouped(const char *text, size_t size)
{
    const char *end = text + size, *first = text + (*text == '-' || *text == '+');
    if (end - first < 5 || end - first > 7 || *first == '0')
        return false;
    uint64_t ignored = 0;
    return take_digits(first, end, &ignored) == end - 4 && (end[-4] == '.' || end[-4] == ',') &&
           take_digits(end - 3, end, &ignored) == end;
}
