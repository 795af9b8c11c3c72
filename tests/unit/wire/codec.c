#include <criterion/criterion.h>
#include <math.h>

#include "common/base/util.h"
#include "common/wire/schema.h"

static struct decoder *decoder;
static struct message got;
static size_t used;
static struct error err;
static char encoded[WIRE_HEADER_MAX + WIRE_PREFIX_MAX];

static void set_up(void)
{
    decoder = decoder_new();
}

static void tear_down(void)
{
    decoder_free(decoder);
}

TestSuite(codec, .init = set_up, .fini = tear_down, .timeout = 30);

/* From an exact copy, so that a sanitizer sees any read past the end. */
static enum status decode(const char *bytes, size_t size)
{
    char *copy = memcpy(malloc(MAX_OF(size, 1)), bytes, size);
    enum status status = message_decode(decoder, copy, size, &got, &used, &err);
    free(copy);
    return status;
}

/* The whole is taken, and every shorter prefix asks for more. */
static void expect_whole(const char *bytes, size_t size)
{
    for (size_t cut = 0; cut <= size; cut++) {
        cr_assert_eq(decode(bytes, cut), STATUS_OK, "%zu of %zu: %s", cut, size, err.text);
        cr_assert_eq(used, cut == size ? size : 0, "%zu of %zu", cut, size);
    }
}

static void expect_refused(const char *bytes, size_t size, const char *words)
{
    cr_assert_eq(decode(bytes, size), STATUS_INVALID, "expected \"%s\"", words);
    cr_assert(strstr(err.text, words), "%s", err.text);
}

/* Lengths are written in octal, as a hexadecimal escape would swallow letters. */
#define WHOLE(literal) expect_whole(literal, sizeof(literal) - 1)
#define REFUSED(literal, words) expect_refused(literal, sizeof(literal) - 1, words)
#define PUSH_WITH(key) "\x82\244type\244push" key

static void fill_field(struct message *message, const struct field *field, int64_t salt)
{
    static char longest[2 * WIRE_HEADER_MAX];
    memset(longest, 'x', sizeof longest - 1);
    void *member = (char *)message + field->offset;
    if (field->kind == FIELD_STRING)
        *(const char **)member = longest;
    else if (field->kind == FIELD_REAL)
        *(double *)member = 0.1 + (double)salt;
    else
        *(int64_t *)member = field->kind == FIELD_INTEGER ? INT64_MIN + salt : 1;
}

Test(codec, every_type_comes_back_at_its_longest_and_from_every_split)
{
    for (enum message_type type = 0; type < MSG_TYPE_COUNT; type++) {
        struct message sent = {.type = type};
        const struct field *fields[WIRE_FIELDS_MAX];
        size_t count = schema_fields_of(&sent, fields);
        for (size_t i = 0; i < count; i++)
            fill_field(&sent, fields[i], (int64_t)i);
        sent.size = UINT32_MAX;
        expect_whole(encoded, message_encode(&sent, encoded));
        cr_assert(got.type == type && got.size == UINT32_MAX);
        for (size_t i = 0; i < count; i++) {
            const void *member = (char *)&got + fields[i]->offset;
            if (fields[i]->kind == FIELD_STRING)
                cr_assert_eq(strlen(*(char *const *)member), fields[i]->max_length);
            else
                cr_assert_eq(memcmp(member, (char *)&sent + fields[i]->offset, 8), 0);
        }
    }
}

Test(codec, the_bytes_are_plain_msgpack)
{
    static const char expected[] = "\x83\244type\244gone\242id\x07\244size\xcd\x01\x00\xc5\x01\x00";
    struct message gone = {.type = MSG_GONE, .id = 7, .size = 256};
    cr_assert_eq(message_encode(&gone, encoded), sizeof expected - 1);
    cr_assert_arr_eq(encoded, expected, sizeof expected - 1);
}

Test(codec, a_bin_of_any_width_must_match_the_size)
{
    WHOLE(PUSH_WITH("\244size\x04\xc4\x04"));
    WHOLE(PUSH_WITH("\244size\x04\xc5\x00\x04"));
    WHOLE(PUSH_WITH("\244size\x04\xc6\x00\x00\x00\x04"));
    cr_assert_eq(got.size, 4);
    REFUSED(PUSH_WITH("\244size\x04\xc4\x05"), "its bin holds 5");
    REFUSED(PUSH_WITH("\244size\x04\xa4"), "not followed by a bin");
    REFUSED(PUSH_WITH("\244size\xff"), "payload of -1");
    REFUSED(PUSH_WITH("\244size\xcf\0\0\0\1\0\0\0\0"), "payload of 4294967296");
}

Test(codec, a_lent_payload_has_no_bin_and_may_be_larger_than_one)
{
    struct message push = {
        .type = MSG_PUSH, .size = INT64_C(1) << 33, .lent_region = 3, .lent_offset = 64};
    expect_whole(encoded, message_encode(&push, encoded));
    cr_assert(got.size == push.size && got.lent_region == 3 && got.lent_offset == 64);
}

Test(codec, maps_and_strings_of_any_width_are_read)
{
    WHOLE("\xde\0\1\xd9\4type\xda\0\4ping");
    cr_assert_eq(got.type, MSG_PING);
    WHOLE("\xdf\0\0\0\1\xdb\0\0\0\4type\244pong");
    cr_assert_eq(got.type, MSG_PONG);
}

Test(codec, numbers_may_be_integers_or_floats)
{
    WHOLE(PUSH_WITH("\244step\xcb\x40\x08\0\0\0\0\0\0"));
    cr_assert_eq(got.step, 3);
    WHOLE(PUSH_WITH("\244step\xca\xc0\x40\0\0"));
    cr_assert_eq(got.step, -3);
    WHOLE(PUSH_WITH("\244loss\xd0\xfe"));
    cr_assert_eq(got.loss, -2.0);
    WHOLE(PUSH_WITH("\244loss\xca\x7f\xc0\0\0"));
    cr_assert(isnan(got.loss));
    WHOLE(PUSH_WITH("\246strict\x01"));
    cr_assert_eq(got.strict, 1);
}

Test(codec, a_value_that_does_not_fit_its_field_is_named)
{
    REFUSED(PUSH_WITH("\244step\xca\x3f\xc0\0\0"), "\"step\"");
    REFUSED(PUSH_WITH("\244step\xca\x7f\xc0\0\0"), "\"step\"");
    REFUSED(PUSH_WITH("\244step\xcf\x80\0\0\0\0\0\0\0"), "\"step\"");
    REFUSED(PUSH_WITH("\244step\2411"), "\"step\"");
    REFUSED(PUSH_WITH("\246strict\x02"), "\"strict\"");
    REFUSED(PUSH_WITH("\244role\244king"), "\"role\"");
    REFUSED(PUSH_WITH("\244name\243a\0b"), "\"name\"");
    REFUSED(PUSH_WITH("\245magic\26112345678901234567"), "\"magic\"");
}

Test(codec, huge_claims_are_refused_before_their_bytes_come)
{
    REFUSED("\xdf\xff\xff\xff\xff", "4294967295 fields");
    REFUSED("\xde\0\x21", "33 fields");
    REFUSED(PUSH_WITH("\244text\xdb\xff\xff\xff\xff"), "longer than 2048");
    REFUSED(PUSH_WITH("\244text\xc5\x08\0"), "longer than 2048");
}

Test(codec, a_header_is_a_flat_map_with_a_type)
{
    REFUSED(PUSH_WITH("\241x\x90"), "an array, a map or an extension");
    REFUSED(PUSH_WITH("\241x\xdd\xff\xff\xff\xff"), "an array, a map or an extension");
    REFUSED(PUSH_WITH("\241x\x80"), "an array, a map or an extension");
    REFUSED(PUSH_WITH("\241x\xd4\0\0"), "an array, a map or an extension");
    REFUSED(PUSH_WITH("\x01\x01"), "not a string");
    REFUSED("\x80", "no \"type\"");
    REFUSED("GET /", "0x47");
}

Test(codec, what_a_later_release_adds_is_passed_over)
{
    WHOLE("\x84\244type\245later\245novel\xc3\240\240\244step\x09");
    cr_assert(got.type == MSG_UNKNOWN && got.step == 9);
    WHOLE(PUSH_WITH("\244text\xc0"));
    cr_assert_str_eq(got.text, "");
    cr_assert_eq(got.step, 0);
}

/* Strict decoders reject each of these in a `str`. */
Test(codec, text_that_is_not_utf8_goes_as_bin)
{
    static const char *const texts[] = {"\xff",         "caf\xc3",      "\xc0\x80",
                                        "\xed\xa0\x80", "\xe0\x80\x80", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        size_t size =
            message_encode(&(struct message){.type = MSG_NOTE, .text = texts[i]}, encoded);
        cr_expect_eq((unsigned char)encoded[size - strlen(texts[i]) - 2], 0xc4, "text %zu", i);
        expect_whole(encoded, size);
        cr_assert_str_eq(got.text, texts[i]);
    }
}
