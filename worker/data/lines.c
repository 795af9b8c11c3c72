#include "worker/data/lines.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "worker/data/csv.h"
#include "worker/data/foreign.h"
#include "worker/data/limits.h"
#include "worker/data/spelling.h"

#define CHUNK_BYTES ((size_t)64 << 10)
#define CONVERTED_BYTES_MAX (CHUNK_BYTES * 4)
#define UTF8_MARK "\xef\xbb\xbf"

/* Without a mark, UTF-16 shows in the zero halves of its first two characters. */
static const char *utf16_encoding(const struct input *input)
{
    const unsigned char *head = input->head;
    if (input->head_size < 4)
        return NULL;
    if ((input_begins_with(input, "\xff\xfe") && (head[2] || head[3])) ||
        (head[0] && !head[1] && head[2] && !head[3]))
        return "UTF-16LE";
    if (input_begins_with(input, "\xfe\xff") || (!head[0] && head[1] && !head[2] && head[3]))
        return "UTF-16BE";
    return NULL;
}

static enum status start_converting(struct lines *lines, const char *encoding, struct error *err)
{
    lines->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)lines->converter == -1)
        return error_set(err, STATUS_INVALID,
                         "%s: the encoding \"%.60s\" is unknown here; `iconv -l` lists the names",
                         lines->input->name, encoding);
    if (!(lines->raw = malloc(CHUNK_BYTES))) {
        iconv_close(lines->converter);
        return error_no_memory(err);
    }
    lines->encoding = encoding;
    return STATUS_OK;
}

enum status lines_init(struct lines *lines, struct input *input, const char *encoding,
                       struct error *err)
{
    bool has_zeros = memchr(input->head, 0, input->head_size);
    *lines = (struct lines){.input = input, .may_be_utf8 = !has_zeros};
    const char *utf16 = utf16_encoding(input);
    if (foreign_refuse_head(input, has_zeros && !utf16 && !encoding, err))
        return err->status;
    lines->start = lines->end = lines->buffer =
        calloc(DATA_LINE_MAX + CONVERTED_BYTES_MAX + CELL_PADDING, 1);
    if (!lines->buffer)
        return error_no_memory(err);
    if (((utf16 || encoding) && start_converting(lines, utf16 ? utf16 : encoding, err)) ||
        lines_fill(lines, err))
        return err->status;
    while (lines->end - lines->start >= 3 && memcmp(lines->start, UTF8_MARK, 3) == 0)
        lines->start += 3;
    return STATUS_OK;
}

void lines_fini(struct lines *lines)
{
    if (lines->raw)
        iconv_close(lines->converter);
    free(lines->raw);
    free(lines->buffer);
    *lines = (struct lines){0};
}

/* The first bytes beyond ASCII decide. The chunk's last character may be cut. */
static bool proves_utf8(struct lines *lines)
{
    struct cell chunk = {lines->raw, lines->raw_size};
    if (!lines->may_be_utf8 || word_is_ascii(chunk))
        return false;
    lines->may_be_utf8 = false;
    size_t valid = word_utf8_size(chunk);
    return valid + 3 >= chunk.size && !word_is_ascii((struct cell){chunk.text, valid});
}

static enum status read_converted(struct lines *lines, size_t *size, struct error *err)
{
    size_t got;
    if (input_read_some(lines->input, lines->raw + lines->raw_size, CHUNK_BYTES - lines->raw_size,
                        &got, err))
        return err->status;
    lines->final = got == 0;
    lines->raw_size += got;
    if (proves_utf8(lines)) {
        memcpy(lines->end, lines->raw, *size = lines->raw_size);
        lines->encoding = NULL;
        return STATUS_OK;
    }

    char *from = lines->raw, *to = lines->end;
    size_t room = CONVERTED_BYTES_MAX;
    if (iconv(lines->converter, &from, &lines->raw_size, &to, &room) == (size_t)-1 &&
        (errno != EINVAL || lines->final))
        return error_set(err, STATUS_INVALID, "%s: the %s text is %s", lines->input->name,
                         utf16_encoding(lines->input) ? "UTF-16" : lines->encoding,
                         errno == EINVAL ? "truncated" : "damaged, or is in another encoding");
    if (lines->final) /* Some converters hold a letter back, in case an accent follows. */
        iconv(lines->converter, NULL, NULL, &to, &room);
    memmove(lines->raw, from, lines->raw_size);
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

    if (lines->encoding) {
        if (read_converted(lines, &size, err))
            return err->status;
    } else {
        if (input_read_some(lines->input, lines->end, CHUNK_BYTES, &size, err))
            return err->status;
        lines->final = size == 0;
    }
    unify_line_ends(lines, size);
    return STATUS_OK;
}
