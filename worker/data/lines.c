#include "worker/data/lines.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/data/csv.h"
#include "worker/data/limits.h"

#define CHUNK_BYTES ((size_t)64 << 10)
#define CONVERTED_BYTES_MAX (CHUNK_BYTES / 2 * 3)
#define UTF8_MARK "\xef\xbb\xbf"

static bool begins_with(const struct input *input, const char *magic)
{
    return input->head_size >= strlen(magic) && memcmp(input->head, magic, strlen(magic)) == 0;
}

/* Without a mark, UTF-16 shows in the zero halves of its first two characters. */
static const char *utf16_encoding(const struct input *input)
{
    const unsigned char *head = input->head;
    if (input->head_size < 4)
        return NULL;
    if ((begins_with(input, "\xff\xfe") && (head[2] || head[3])) ||
        (head[0] && !head[1] && head[2] && !head[3]))
        return "UTF-16LE";
    if (begins_with(input, "\xfe\xff") || (!head[0] && head[1] && !head[2] && head[3]))
        return "UTF-16BE";
    return NULL;
}

static enum status refuse_other_formats(const struct input *input, struct error *err)
{
    static const struct {
        const char *magic, *what;
    } formats[] = {
        {"PK\3\4", "a zip archive, as .xlsx, .ods and .npz files are"},
        {"\xd0\xcf\x11\xe0", "an Excel workbook"},
        {"PAR1\x15", "a Parquet file"},
        {"\x89HDF", "an HDF5 file"},
        {"BZh91AY", "compressed with bzip2"},
        {"\3757zXZ", "compressed with xz"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd"},
        {"\x1f\x8b", "gzipped twice"},
        {"{\"", "JSON"},
        {"[{", "JSON"},
        {"<!DOCTYPE", "a web page"},
        {"<!doctype", "a web page"},
        {"<html", "a web page"},
        {"<?xml", "XML"},
        {"version https://git-lfs", "a Git LFS pointer"},
    };
    const char *what = NULL;
    if (!utf16_encoding(input) && memchr(input->head, 0, input->head_size))
        what = "binary data, or text in UTF-32";
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (begins_with(input, formats[i].magic))
            what = formats[i].what;
    if (!what)
        return STATUS_OK;
    return error_set(err, STATUS_INVALID, "%s is %s; expected CSV, IDX or .npy, plain or gzipped",
                     input->name, what);
}

enum status lines_init(struct lines *lines, struct input *input, struct error *err)
{
    *lines = (struct lines){.input = input};
    if (refuse_other_formats(input, err))
        return err->status;
    lines->start = lines->end = lines->buffer =
        calloc(DATA_LINE_MAX + CONVERTED_BYTES_MAX + CELL_PADDING, 1);
    if (!lines->buffer)
        return error_no_memory(err);

    const char *encoding = utf16_encoding(input);
    if (encoding) {
        lines->converter = iconv_open("UTF-8", encoding);
        if ((intptr_t)lines->converter == -1)
            return error_set(err, STATUS_INVALID,
                             "%s is in %s, which iconv here lacks; save it as UTF-8", input->name,
                             encoding);
        lines->utf16 = malloc(CHUNK_BYTES);
        if (!lines->utf16) {
            iconv_close(lines->converter);
            return error_no_memory(err);
        }
    }
    if (lines_fill(lines, err))
        return err->status;
    while (lines->end - lines->start >= 3 && memcmp(lines->start, UTF8_MARK, 3) == 0)
        lines->start += 3;
    return STATUS_OK;
}

void lines_fini(struct lines *lines)
{
    if (lines->utf16)
        iconv_close(lines->converter);
    free(lines->utf16);
    free(lines->buffer);
    *lines = (struct lines){0};
}

static enum status read_utf16(struct lines *lines, size_t *size, struct error *err)
{
    size_t wanted = CHUNK_BYTES - lines->utf16_size, got;
    if (input_read(lines->input, lines->utf16 + lines->utf16_size, wanted, &got, err))
        return err->status;
    lines->final = got < wanted;
    lines->utf16_size += got;

    char *from = lines->utf16, *to = lines->end;
    size_t room = CONVERTED_BYTES_MAX;
    if (iconv(lines->converter, &from, &lines->utf16_size, &to, &room) == (size_t)-1 &&
        (errno != EINVAL || lines->final))
        return error_set(err, STATUS_INVALID, "%s: the UTF-16 text is %s", lines->input->name,
                         errno == EINVAL ? "truncated" : "damaged");
    memmove(lines->utf16, from, lines->utf16_size);
    *size = CONVERTED_BYTES_MAX - room;
    return STATUS_OK;
}

/* Takes in the `size` bytes that lie at the window's end. */
static void unify_line_ends(struct lines *lines, size_t size)
{
    char *from = lines->end, *end = from + size;
    while (from < end) {
        from += lines->after_return && *from == '\n';
        char *found = memchr(from, '\r', (size_t)(end - from));
        size_t length = (size_t)((found ? found + 1 : end) - from);
        if (found)
            *found = '\n';
        if (from != lines->end)
            memmove(lines->end, from, length);
        lines->after_return = found != NULL;
        lines->end += length;
        from += length;
    }
}

enum status lines_fill(struct lines *lines, struct error *err)
{
    size_t kept = (size_t)(lines->end - lines->start), size = 0;
    memmove(lines->buffer, lines->start, kept);
    lines->start = lines->buffer;
    lines->end = lines->buffer + kept;

    if (lines->utf16) {
        if (read_utf16(lines, &size, err))
            return err->status;
    } else {
        if (input_read(lines->input, lines->end, CHUNK_BYTES, &size, err))
            return err->status;
        lines->final = size < CHUNK_BYTES;
    }
    unify_line_ends(lines, size);
    return STATUS_OK;
}
