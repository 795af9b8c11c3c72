#include "common/store/safetensors.h"

#include <math.h>
#include <sys/stat.h>

#include "common/store/model_file.h"
#include "tests/unit/store/support.h"

SCRATCH_SUITE(safetensors);

static struct safetensors *file;

/* The header is written with ' for ". */
static enum status parse(const char *header, size_t data_size)
{
    static char bytes[512];
    uint64_t length = strlen(header);
    memcpy(bytes, &length, sizeof length);
    for (size_t i = 0; i < length; i++)
        bytes[sizeof length + i] = header[i] == '\'' ? '"' : header[i];
    return safetensors_parse(bytes, sizeof length + length + data_size, &file, &err);
}

#define ENTRY(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

Test(safetensors, takes_scalars_empty_tensors_and_any_order)
{
    ASSERT_OK(parse("{" ENTRY("b", "F32", "", "2,6") "," ENTRY("e", "F32", "3,0", "2,2") "," ENTRY(
                        "a", "U8", "2", "0,2") "} ",
                    6));
    cr_expect_str_eq(file->tensors[0].name, "a");
    cr_expect_eq(safetensors_find(file, "b")->count, 1);
    cr_expect_eq(safetensors_find(file, "e")->count, 0);
    cr_expect_null(safetensors_find(file, "c"));
    cr_expect_null(safetensors_metadata(file, "key"));
    safetensors_free(file);
}

Test(safetensors, names_what_is_wrong_with_a_header)
{
    static const struct {
        const char *header;
        size_t data_size;
        const char *words;
    } cases[] = {
        {"[]", 0, "not a safetensors file"},
        {"{'a':", 0, "malformed"},
        {"{'a':1}", 0, "expected a dtype"},
        {"{'__metadata__':{'a':1}}", 0, "map of strings"},
        {"{" ENTRY("a", "F33", "1", "0,4") "}", 4, "\"F33\" is unknown"},
        {"{" ENTRY("a", "F32", "-1", "0,4") "}", 4, "impossible size"},
        {"{" ENTRY("a", "F32", "4294967296,4294967296", "0,0") "}", 0, "impossible size"},
        {"{" ENTRY("a", "F32", "4611686018427387904", "0,0") "}", 0, "do not match"},
        {"{" ENTRY("a", "F32", "1,1,1,1,1,1,1,1,1", "0,4") "}", 4, "up to 8"},
        {"{" ENTRY("a", "F32", "2", "0,4") "}", 4, "do not match"},
        {"{" ENTRY("a", "F32", "1", "0,4") "}", 3, "cut short"},
        {"{" ENTRY("a", "F32", "1", "0,4") "}", 6, "2 stray bytes"},
        {"{" ENTRY("a", "F32", "1", "4,8") "}", 8, "gap"},
        {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("b", "U8", "1", "0,1") "}", 1, "overlaps"},
        {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("a", "U8", "1", "1,2") "}", 2, "duplicate"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_error(parse(cases[i].header, cases[i].data_size), STATUS_INVALID, cases[i].words);
}

Test(safetensors, names_other_kinds_of_file)
{
    const char *path = in_scratch("model");
    expect_error(safetensors_open(path, &file, &err), STATUS_INVALID, path);
    cr_assert_eq(mkfifo(path, 0600), 0);
    expect_error(safetensors_open(path, &file, &err), STATUS_INVALID, "not a regular file");
    write_file(path, "", 0);
    expect_error(safetensors_open(path, &file, &err), STATUS_INVALID, "empty");
    write_file(path, "PK\3\4 and so on", 14);
    expect_error(safetensors_open(path, &file, &err), STATUS_INVALID, "torch.save");
}

static float convert(const char *dtype, const void *element, size_t size)
{
    _Alignas(8) char bytes[9];
    memcpy(bytes + 1, element, size);
    struct tensor tensor = {.dtype = dtype, .count = 1, .data = bytes + 1, .size = size};
    float value = 0;
    ASSERT_OK(tensor_to_float(&tensor, &value, &err));
    return value;
}

Test(safetensors, converts_unaligned_floats_of_every_width)
{
    cr_expect_eq(convert("F32", &(float){1.5f}, 4), 1.5f);
    cr_expect_eq(convert("F64", &(double){0.1}, 8), 0.1f);
    cr_expect_eq(convert("BF16", &(uint16_t){0xc040}, 2), -3);
    cr_expect_eq(convert("F16", &(uint16_t){0x7bff}, 2), 65504);
    cr_expect_eq(convert("F16", &(uint16_t){0x8001}, 2), -0x1p-24f);
    cr_expect_eq(convert("F16", &(uint16_t){0xfc00}, 2), -INFINITY);
    cr_expect(isnan(convert("F16", &(uint16_t){0x7e00}, 2)));
    expect_error(tensor_to_float(&(struct tensor){.name = "n", .dtype = "I64"}, NULL, &err),
                 STATUS_INVALID, "is I64");
}

Test(safetensors, model_has_the_bytes_of_the_version_1_fixture)
{
    json_t *json = json_load_file("tests/fixtures/model-v1.json", 0, NULL);
    struct declaration *declaration = NULL;
    ASSERT_OK(declaration_new(json, &declaration, &err));
    ASSERT_OK(
        model_file_write(in_scratch("model"), declaration, (float[]){1, 2, 3, 4, 5, 6, 7}, &err));
    declaration_free(declaration);
    json_decref(json);

    ASSERT_OK(model_file_open("tests/fixtures/model-v1.safetensors", &file, &err));
    size_t size;
    const char *written = read_file(in_scratch("model"), &size);
    cr_expect(size == file->size && memcmp(written, file->bytes, size) == 0);
    cr_expect_str_eq(safetensors_metadata(file, "psd.format"), "1");
    cr_expect_str_eq(safetensors_metadata(file, "note"), "caf\xc3\xa9");
    float scale = 0;
    ASSERT_OK(tensor_to_float(safetensors_find(file, "scale"), &scale, &err));
    cr_expect_eq(scale, 7);
    safetensors_free(file);
}

Test(safetensors, model_of_a_later_format_is_refused)
{
    json_t *metadata = json_pack("{s:s}", "psd.format", "3");
    ASSERT_OK(safetensors_write(in_scratch("model"), NULL, 0, metadata, &err));
    json_decref(metadata);
    expect_error(model_file_open(in_scratch("model"), &file, &err), STATUS_INVALID, "in format 3");
}
