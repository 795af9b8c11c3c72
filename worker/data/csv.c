#include "worker/data/csv.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/data/limits.h"

#define BLOCK_BYTES 256

bool record_init(struct record *record)
{
    *record = (struct record){
        .cells = malloc(DATA_COLUMNS_MAX * sizeof *record->cells),
        .ends = malloc((DATA_COLUMNS_MAX + BLOCK_BYTES) * sizeof *record->ends),
        .unquoted = calloc(DATA_LINE_MAX + 1 + CELL_PADDING, 1),
    };
    return record->cells && record->ends && record->unquoted;
}

void record_fini(struct record *record)
{
    free(record->cells);
    free(record->ends);
    free(record->unquoted);
    *record = (struct record){0};
}

static bool is_space(char c)
{
    return c <= ' ' && (c == ' ' || c == '\t' || c == '\n');
}

static struct cell trimmed(const char *start, const char *end)
{
    while (start < end && is_space(*start))
        start++;
    while (start < end && is_space(end[-1]))
        end--;
    return (struct cell){start, (size_t)(end - start)};
}

/* Nearly all the bytes of a large table pass through here. The scan has no branch that depends on
 * them, as cells of uneven length would make it mispredict. */
static enum csv_result split_plain(const char *line, size_t size, char delimiter,
                                   struct record *record)
{
    uint32_t *ends = record->ends;
    size_t count = 0;
    for (size_t block = 0; block < size; block += BLOCK_BYTES) {
        size_t block_end = MIN_OF(size, block + BLOCK_BYTES);
#pragma GCC unroll 8
        for (size_t i = block; i < block_end; i++) {
            ends[count] = (uint32_t)i;
            count += line[i] == delimiter;
        }
        if (count >= DATA_COLUMNS_MAX)
            return CSV_TOO_WIDE;
    }
    ends[count++] = (uint32_t)size;

    struct cell *cells = record->cells;
    for (size_t i = 0, start = 0; i < count; start = ends[i++] + 1)
        cells[i] = trimmed(line + start, line + ends[i]);
    record->count = count;
    return CSV_OK;
}

static const char *skip_spaces(const char *at, const char *end, char delimiter)
{
    while (at < end && *at != delimiter && (*at == ' ' || *at == '\t'))
        at++;
    return at;
}

/* Copies from after an opening quote, and returns what follows the closing one, or NULL. */
static const char *unquote(const char *at, const char *end, char **to, int64_t *lines)
{
    for (; at < end; at++) {
        if (*at == '"' && (++at == end || *at != '"'))
            return at;
        *lines += *at == '\n';
        *(*to)++ = *at;
    }
    return NULL;
}

static enum csv_result split_quoted(const char *text, const char *end, bool final, char delimiter,
                                    struct record *record)
{
    char *to = record->unquoted;
    for (const char *at = text; record->count < DATA_COLUMNS_MAX; at++) {
        const char *start = at = skip_spaces(at, end, delimiter);
        if (at < end && *at == '"') {
            start = to;
            at = unquote(at + 1, end, &to, &record->lines);
            if (!at)
                return final ? CSV_OPEN_QUOTE : CSV_NEEDS_MORE;
            at = skip_spaces(at, end, delimiter);
            if (at < end && *at != delimiter && *at != '\n')
                return CSV_TEXT_AFTER_QUOTE;
            record->cells[record->count++] = trimmed(start, to);
        } else {
            while (at < end && *at != delimiter && *at != '\n')
                at++;
            record->cells[record->count++] = trimmed(start, at);
        }
        if (at == end || *at == '\n') {
            record->size = (size_t)(at - text) + (at < end);
            return at < end || final ? CSV_OK : CSV_NEEDS_MORE;
        }
    }
    return CSV_TOO_WIDE;
}

static enum csv_result split_aligned(const char *text, const char *end, bool final,
                                     struct record *record)
{
    char *to = record->unquoted;
    const char *at = text + (end - text > 2 && memcmp(text, "# ", 2) == 0); /* numpy's header */
    while ((at = skip_spaces(at, end, 0)) < end && *at != '\n') {
        const char *start = at;
        if (record->count == DATA_COLUMNS_MAX)
            return CSV_TOO_WIDE;
        if (*at == '"') {
            start = to;
            if (!(at = unquote(at + 1, end, &to, &record->lines)))
                return final ? CSV_OPEN_QUOTE : CSV_NEEDS_MORE;
            if (at < end && !is_space(*at))
                return CSV_TEXT_AFTER_QUOTE;
            record->cells[record->count++] = trimmed(start, to);
        } else {
            while (at < end && !is_space(*at))
                at++;
            record->cells[record->count++] = (struct cell){start, (size_t)(at - start)};
        }
    }
    record->size = (size_t)(at - text) + (at < end);
    return at < end || final ? CSV_OK : CSV_NEEDS_MORE;
}

static enum csv_result split(const char *text, size_t size, bool final, char delimiter, bool quotes,
                             struct record *record)
{
    bool beyond_limit = size > DATA_LINE_MAX;
    if (beyond_limit) {
        size = DATA_LINE_MAX + 1;
        final = false;
    }
    const char *line_end = memchr(text, '\n', size);
    size_t length = line_end ? (size_t)(line_end - text) : size;
    record->count = 0;
    record->lines = 1;
    record->size = length + (line_end != NULL);

    enum csv_result result;
    if (!line_end && !final)
        result = CSV_NEEDS_MORE;
    else if (delimiter == ' ')
        result = split_aligned(text, text + size, final, record);
    else if (quotes && memchr(text, '"', length))
        result = split_quoted(text, text + size, final, delimiter, record);
    else
        result = split_plain(text, length, delimiter, record);

    record->filled = record->count;
    while (record->filled && record->cells[record->filled - 1].size == 0)
        record->filled--;
    return result == CSV_NEEDS_MORE && beyond_limit ? CSV_TOO_LONG : result;
}

enum csv_result csv_split(const char *text, size_t size, bool final, char delimiter,
                          struct record *record)
{
    return split(text, size, final, delimiter, true, record);
}

enum csv_result csv_split_line(const char *text, size_t size, bool final, char delimiter,
                               struct record *record)
{
    return split(text, size, final, delimiter, false, record);
}

const char *const usual_gaps[] = {"",    "NA",  "N/A",  "n/a",  "#N/A", "<NA>",
                                  "NaN", "nan", "NULL", "null", "?",    NULL};

bool cell_equals(struct cell cell, const char *text)
{
    return cell.size ? *cell.text == *text && strlen(text) == cell.size &&
                           memcmp(text, cell.text, cell.size) == 0
                     : !*text;
}

bool cell_is_gap(struct cell cell)
{
    for (size_t i = 0; cell.size <= strlen("NULL") && usual_gaps[i]; i++)
        if (cell_equals(cell, usual_gaps[i]))
            return true;
    return false;
}
