/* Reads the keys that hold one value. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/config/reader.h"
#include "common/config/scalar.h"
#include "common/config/suggest.h"

#define ADVICE_MAX 256

enum status reader_mismatch(struct reader *reader, struct entry entry, const char *advice)
{
    static const char *const kinds[] = {
        [NODE_NULL] = "empty", [NODE_LIST] = "a list", [NODE_MAP] = "a map"};

    const struct node *node = entry.node;
    const char *name = *entry.path ? entry.path : "the file";
    if (node->kind == NODE_TEXT)
        return origin_error(node->origin, reader->err, "%s is \"%.100s\"; %s", name, node->text,
                            advice);
    bool is_empty = node->kind == NODE_LIST && node->count == 0;
    return origin_error(node->origin, reader->err, "%s is %s; %s", name,
                        is_empty ? "an empty list" : kinds[node->kind], advice);
}

static bool is_in_range(const struct key *key, double value)
{
    return (key->flags & KEY_ABOVE_MIN ? value > key->min : value >= key->min) &&
           (key->flags & KEY_BELOW_MAX ? value < key->max : value <= key->max);
}

static enum status bad_number(struct reader *reader, struct entry entry, const char *noun)
{
    const struct key *key = entry.key;
    char advice[ADVICE_MAX] = "", bound[SCALAR_TEXT_MAX];
    scalar_format(key->min, bound);
    text_append(advice, sizeof advice, "expected %s %s %s", noun,
                key->flags & KEY_ABOVE_MIN ? "above" : "from", bound);
    /* A bound that is only there to prevent overflow is not worth a mention until it is hit. */
    double value;
    if (key->max <= CONFIG_WORKERS_MAX ||
        (scalar_real(entry.node->text, &value) && value > key->max)) {
        scalar_format(key->max, bound);
        text_append(advice, sizeof advice, " to %s%s", key->flags & KEY_BELOW_MAX ? "below " : "",
                    bound);
    }
    if (key->preset)
        text_append(advice, sizeof advice, ", such as %s", key->preset);
    if (key->or_word)
        text_append(advice, sizeof advice, ", or %s", key->or_word);
    return reader_mismatch(reader, entry, advice);
}

static bool is_the_word(struct entry entry)
{
    return scalar_word(entry.node->text, (const char *[]){entry.key->or_word, NULL}) == 0;
}

enum status reader_whole(struct reader *reader, struct entry entry, int64_t *out)
{
    *out = 0;
    if (is_the_word(entry) ||
        (scalar_whole(entry.node->text, out) && is_in_range(entry.key, (double)*out)))
        return STATUS_OK;
    return bad_number(reader, entry, "a whole number");
}

static enum status read_real(struct reader *reader, struct entry entry, const char *noun,
                             double *out)
{
    if (!scalar_real(entry.node->text, out) || !is_in_range(entry.key, *out))
        return bad_number(reader, entry, noun);
    *out = fabs(*out); /* No range holds a negative number, but -0 passes for 0. */
    return STATUS_OK;
}

static enum status read_seconds(struct reader *reader, struct entry entry, int64_t *out_us)
{
    *out_us = NEVER;
    if (is_the_word(entry))
        return STATUS_OK;
    double seconds;
    enum status status = read_real(reader, entry, "a number of seconds", &seconds);
    if (status == STATUS_OK)
        *out_us = llround(seconds * SECOND);
    return status;
}

static enum status read_word(struct reader *reader, struct entry entry, int *out)
{
    if ((*out = scalar_word(entry.node->text, entry.key->words)) >= 0)
        return STATUS_OK;
    char advice[ADVICE_MAX];
    suggest_advice(advice, sizeof advice, entry.node->text, entry.key->words);
    return reader_mismatch(reader, entry, advice);
}

static enum status read_bool(struct reader *reader, struct entry entry, bool *out)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};

    int index = scalar_word(entry.node->text, words);
    *out = index % 2 == 1;
    return index >= 0 ? STATUS_OK : reader_mismatch(reader, entry, "expected true or false");
}

enum status reader_text(struct reader *reader, struct entry entry, char **out)
{
    if (!*entry.node->text)
        return reader_mismatch(reader, entry, "expected a name");
    *out = strdup(node_whole_text(entry.node));
    return *out ? STATUS_OK : error_no_memory(reader->err);
}

char *reader_join_path(const char *dir, const char *path)
{
    const char *pieces[] = {*path == '/' ? "" : dir, path};
    char *joined = malloc(strlen(dir) + strlen(path) + sizeof "//");
    if (!joined)
        return NULL;
    size_t used = 0;
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        for (const char *at = pieces[i]; *(at += strspn(at, "/"));) {
            size_t length = strcspn(at, "/");
            if (length > 1 || *at != '.') {
                joined[used++] = '/';
                memcpy(joined + used, at, length);
                used += length;
            }
            at += length;
        }
    }
    if (used == 0)
        joined[used++] = '/';
    joined[used] = '\0';
    return joined;
}

enum status reader_path(struct reader *reader, struct entry entry, char **out)
{
    const char *path = node_whole_text(entry.node), *dir = reader->file_dir,
               *home = environment_get("HOME");
    if (!*path)
        return reader_mismatch(reader, entry, "expected a path, in quotes if it starts with {");
    if (strncmp(path, "~/", 2) == 0 && home) {
        dir = home;
        path += 1 + strspn(path + 1, "/");
    } else if (entry.node->origin.line == 0) {
        dir = reader->current_dir;
    } else if (entry.key->flags & KEY_WRITTEN && reader->run_dir) {
        dir = reader->run_dir;
    }
    if (!(*out = reader_join_path(dir, path)))
        return error_no_memory(reader->err);
    if (!scalar_is_printable(*out))
        return reader_mismatch(reader, entry,
                               "a whole path must be printable UTF-8 of under 4096 bytes");
    return STATUS_OK;
}

enum status reader_value(struct reader *reader, struct entry entry, void *field)
{
    enum status status;
    int64_t whole;
    int index;

    switch (entry.key->type) {
    case KEY_BOOL:
        return read_bool(reader, entry, field);
    case KEY_SWITCH:
        status = read_word(reader, entry, &index);
        *(bool *)field = index == 1;
        return status;
    case KEY_CHOICE:
        return read_word(reader, entry, field);
    case KEY_INT:
        status = reader_whole(reader, entry, &whole);
        *(int *)field = (int)whole;
        return status;
    case KEY_INT64:
        return reader_whole(reader, entry, field);
    case KEY_REAL:
        return read_real(reader, entry, "a number", field);
    case KEY_SECONDS:
        return read_seconds(reader, entry, field);
    case KEY_TEXT:
        return reader_text(reader, entry, field);
    case KEY_PATH:
        return reader_path(reader, entry, field);
    default: /* KEY_DERIVED, which is only checked here. */
        return reader_whole(reader, entry, &whole);
    }
}
