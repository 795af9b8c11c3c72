#include "daemon/ctl/value.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

/* From here on, a whole number is shorter with an exponent. JavaScript draws the same line. */
#define WHOLE_DIGITS_BELOW 1e21

static bool read_numbers(const json_t *json, psd_shared *out)
{
    out->is_array = json_is_array(json);
    out->count = out->is_array ? json_array_size(json) : 1;
    if (out->count == 0 || out->count > PSD_SHARED_MAX)
        return false;
    for (size_t i = 0; i < out->count; i++) {
        const json_t *number = out->is_array ? json_array_get(json, i) : json;
        if (!json_is_number(number))
            return false;
        out->values[i] = json_number_value(number);
    }
    return true;
}

enum status value_parse(const char *text, psd_shared *out, struct error *err)
{
    json_t *json = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    bool is_valid = read_numbers(json, out);
    json_decref(json);
    if (is_valid)
        return STATUS_OK;
    return error_set(err, STATUS_INVALID,
                     "the value is \"%.60s%s\"; expected JSON: a finite number such as -0.5, or "
                     "an array of 1 to %d of them such as [5, 1.5]",
                     text, strlen(text) > 60 ? "..." : "", PSD_SHARED_MAX);
}

static void print_number(FILE *out, double number, bool is_float32)
{
    if (!isfinite(number)) {
        fputs("null", out);
        return;
    }
    if (number == trunc(number) && fabs(number) < WHOLE_DIGITS_BELOW) {
        fprintf(out, "%.0f", number);
        return;
    }
    /* %g drops trailing zeros, so a normal number needs no try below the digits that are safe. */
    bool is_subnormal = fabs(number) < (is_float32 ? FLT_MIN : DBL_MIN);
    int safe_digits = is_float32 ? FLT_DIG : DBL_DIG;
    char text[48];
    for (int digits = is_subnormal ? 1 : safe_digits; digits <= DBL_DECIMAL_DIG; digits++) {
        text[0] = '\0';
        text_append(text, sizeof text, "%.*g", digits, number);
        if ((is_float32 ? strtof(text, NULL) : strtod(text, NULL)) == number)
            break;
    }
    fputs(text, out);
}

void value_print_shared(FILE *out, const psd_shared *value)
{
    fputs(value->is_array ? "[" : "", out);
    for (size_t i = 0; i < value->count; i++) {
        fputs(i > 0 ? ", " : "", out);
        print_number(out, value->values[i], false);
    }
    fputs(value->is_array ? "]" : "", out);
}

/* Returns the first value that it did not print. */
static const float *print_tensor(FILE *out, const int64_t *shape, int rank, const float *values)
{
    if (rank == 0) {
        print_number(out, *values, true);
        return values + 1;
    }
    fputc('[', out);
    for (int64_t i = 0; i < shape[0]; i++) {
        fputs(i > 0 ? ", " : "", out);
        values = print_tensor(out, shape + 1, rank - 1, values);
    }
    fputc(']', out);
    return values;
}

void value_print_variable(FILE *out, const struct variable *variable, const float *model)
{
    print_tensor(out, variable->shape, variable->rank, model + variable->first);
}

/* Text stays readable, unless some of it could drive a terminal. */
static void print_string(FILE *out, const char *text)
{
    char printable[ERROR_TEXT_MAX];
    text_printable(printable, sizeof printable, text);
    json_t *json = json_string(text);
    json_dumpf(json, out, JSON_ENCODE_ANY | (strcmp(printable, text) == 0 ? 0 : JSON_ENSURE_ASCII));
    json_decref(json);
}

static void print_json(FILE *out, json_t *json, int depth, int open_depth);

static void print_object(FILE *out, json_t *object, int depth, int open_depth)
{
    bool is_open = depth < open_depth && json_object_size(object) > 0, is_first = true;
    const char *key;
    json_t *member;
    fputc('{', out);
    json_object_foreach(object, key, member)
    {
        if (!is_first)
            fputs(is_open ? "," : ", ", out);
        if (is_open)
            fprintf(out, "\n%*s", 2 * (depth + 1), "");
        print_string(out, key);
        fputs(": ", out);
        print_json(out, member, depth + 1, open_depth);
        is_first = false;
    }
    if (is_open)
        fprintf(out, "\n%*s", 2 * depth, "");
    fputc('}', out);
}

static void print_json(FILE *out, json_t *json, int depth, int open_depth)
{
    if (json_is_object(json)) {
        print_object(out, json, depth, open_depth);
    } else if (json_is_array(json)) {
        fputc('[', out);
        for (size_t i = 0; i < json_array_size(json); i++) {
            fputs(i > 0 ? ", " : "", out);
            print_json(out, json_array_get(json, i), depth + 1, 0);
        }
        fputc(']', out);
    } else if (json_is_string(json)) {
        print_string(out, json_string_value(json));
    } else if (json_is_real(json)) {
        print_number(out, json_real_value(json), false);
    } else {
        json_dumpf(json, out, JSON_ENCODE_ANY);
    }
}

void value_print_json(FILE *out, json_t *json, int open_depth)
{
    print_json(out, json, 0, open_depth);
}
