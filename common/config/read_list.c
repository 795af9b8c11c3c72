/* Reads the keys that hold lists. Wherever a list is expected, a lone item will do. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/reader.h"
#include "common/config/scalar.h"

#define WEIGHT_MAX 1e9

static size_t item_count(const struct node *node)
{
    return node->kind == NODE_LIST ? node->count : 1;
}

static const struct node *item_first(const struct node *node)
{
    return node->kind == NODE_LIST ? node->first : node;
}

static enum status add_address(struct reader *reader, struct entry entry, const char *text,
                               struct address **list, int *count)
{
    struct origin origin = entry.node->origin;
    struct address address;
    if (address_parse(text, &address, reader->err) != STATUS_OK)
        return origin_error(origin, reader->err, "%s: %s", entry.path, reader->err->text);
    if (*count == CONFIG_SHARDS_MAX)
        return origin_error(origin, reader->err, "%s may have at most %d addresses", entry.path,
                            CONFIG_SHARDS_MAX);
    for (int i = 0; i < *count && address.port != 0; i++)
        if ((*list)[i].port == address.port && strcmp((*list)[i].host, address.host) == 0)
            return origin_error(origin, reader->err,
                                "%s has %s twice; give each shard its own port", entry.path, text);
    struct address *longer = reallocarray(*list, *count + 1, sizeof *longer);
    if (!longer)
        return error_no_memory(reader->err);
    longer[(*count)++] = address;
    *list = longer;
    return STATUS_OK;
}

/* One item: "HOST:PORT", several with commas between, or the map that YAML sees in "HOST: PORT". */
static enum status add_addresses(struct reader *reader, struct entry entry, struct address **list,
                                 int *count)
{
    const struct node *node = entry.node;
    char text[2 * ADDRESS_TEXT_MAX];
    if (node->kind == NODE_MAP && node->count == 1) {
        snprintf(text, sizeof text, "%s:%s", node->first->key, node->first->text);
        return add_address(reader, entry, text, list, count);
    }
    if (node->kind != NODE_TEXT)
        return reader_mismatch(reader, entry, "expected addresses, such as [localhost:2222]");
    for (const char *at = node->text;; at++) {
        size_t length = strcspn(at, ",");
        snprintf(text, sizeof text, "%.*s", (int)length, at);
        enum status status = add_address(reader, entry, text, list, count);
        at += length;
        if (status != STATUS_OK || !*at)
            return status;
    }
}

enum status reader_addresses(struct reader *reader, struct entry entry, struct address **out,
                             int *count)
{
    size_t left = item_count(entry.node);
    if (left == 0)
        return reader_mismatch(reader, entry, "expected addresses, such as [localhost:2222]");
    enum status status = STATUS_OK;
    for (entry.node = item_first(entry.node); left > 0 && status == STATUS_OK; left--) {
        status = add_addresses(reader, entry, out, count);
        entry.node = entry.node->next;
    }
    return status;
}

enum status reader_workers(struct reader *reader, struct entry entry, int *out)
{
    int64_t count = 0;
    if (entry.node->kind == NODE_TEXT && !strchr(entry.node->text, ':')) {
        enum status status = reader_whole(reader, entry, &count);
        *out = (int)count;
        return status;
    }
    static const char *const advice = "expected a count, or a list with one address a worker";
    *out = (int)item_count(entry.node);
    if (*out == 0)
        return reader_mismatch(reader, entry, advice);

    /* The addresses are never used, but a slip that changes their number must not pass. */
    entry.node = item_first(entry.node);
    for (int i = 0; i < *out; i++, entry.node = entry.node->next) {
        const struct node *item = entry.node;
        struct address address;
        bool is_several =
            strpbrk(item->text, " ,") && address_parse(item->text, &address, reader->err);
        bool is_one =
            item->kind == NODE_MAP ? item->count == 1 : item->kind == NODE_TEXT && !is_several;
        if (!is_one || scalar_whole(item->text, &count))
            return reader_mismatch(reader, entry, advice);
    }
    return STATUS_OK;
}

enum status reader_names(struct reader *reader, struct entry entry, struct names *out)
{
    size_t count = item_count(entry.node);
    if (count > 0 && !(out->items = calloc(count, sizeof *out->items)))
        return error_no_memory(reader->err);
    for (entry.node = item_first(entry.node); out->count < count; entry.node = entry.node->next) {
        if (entry.node->kind != NODE_TEXT)
            return reader_mismatch(reader, entry,
                                   entry.node->kind == NODE_NULL
                                       ? "write such a word in quotes, as in [\"null\", \"\"]"
                                       : "expected columns, such as [id, name]");
        if (!(out->items[out->count++] = strdup(node_whole_text(entry.node))))
            return error_no_memory(reader->err);
    }
    return STATUS_OK;
}

enum status reader_tables(struct reader *reader, struct entry entry, struct data_source *out)
{
    static const char *const advice =
        "expected a table, a list of tables, or {features: ..., labels: ...}";

    size_t count = item_count(entry.node);
    if (count == 0)
        return reader_mismatch(reader, entry, advice);
    if (!(out->further.items = calloc(count, sizeof *out->further.items)))
        return error_no_memory(reader->err);
    enum status status = STATUS_OK;
    entry.node = item_first(entry.node);
    for (size_t i = 0; i < count && status == STATUS_OK; i++, entry.node = entry.node->next) {
        char **path = i == 0 ? &out->features : &out->further.items[out->further.count++];
        status = entry.node->kind == NODE_TEXT ? reader_path(reader, entry, path)
                                               : reader_mismatch(reader, entry, advice);
    }
    return status;
}

enum status reader_weights(struct reader *reader, struct entry entry, struct class_weights *out)
{
    if (entry.node->kind != NODE_MAP) {
        int word = scalar_word(entry.node->text, (const char *[]){"none", "balanced", NULL});
        out->balanced = word == 1;
        return word >= 0 ? STATUS_OK
                         : reader_mismatch(reader, entry,
                                           "expected balanced, or classes with their weights, "
                                           "such as {fraud: 20}");
    }
    out->classes.items = calloc(entry.node->count, sizeof *out->classes.items);
    out->weights = calloc(entry.node->count, sizeof *out->weights);
    if (!out->classes.items || !out->weights)
        return error_no_memory(reader->err);
    for (const struct node *node = entry.node->first; node; node = node->next) {
        if (node->kind == NODE_NULL && node->origin.line == 0) /* Unset by --set. */
            continue;
        char path[KEY_PATH_MAX];
        schema_path(path, entry.path, node->key);
        double *weight = &out->weights[out->classes.count];
        if (!scalar_real(node->text, weight) || *weight < 0 || *weight > WEIGHT_MAX)
            return reader_mismatch(reader, (struct entry){entry.key, node, path},
                                   "expected a weight from 0 to 1e9");
        if (!(out->classes.items[out->classes.count++] = strdup(node->key)))
            return error_no_memory(reader->err);
    }
    return STATUS_OK;
}

static enum status read_variable(struct reader *reader, struct entry entry,
                                 struct shared_config *out)
{
    const struct node *node = entry.node;
    const char *name = node->key;
    if (strcmp(name, "global_step") == 0 || strcmp(name, "epoch") == 0)
        return origin_error(node->origin, reader->err,
                            "%s is kept by psd itself; choose another name", entry.path);
    if (!*name || strlen(name) > SHARED_NAME_MAX || !scalar_is_printable(name))
        return origin_error(node->origin, reader->err,
                            "a variable's name must be 1 to %d bytes of printable text",
                            SHARED_NAME_MAX);
    out->is_array = node->kind == NODE_LIST;
    out->count = item_count(node);
    if (out->count == 0 || out->count > SHARED_VALUES_MAX)
        return origin_error(node->origin, reader->err, "%s has %zu values; expected 1 to %d",
                            entry.path, out->count, SHARED_VALUES_MAX);
    out->name = strdup(name);
    out->values = calloc(out->count, sizeof *out->values);
    if (!out->name || !out->values)
        return error_no_memory(reader->err);
    entry.node = item_first(node);
    for (size_t i = 0; i < out->count; i++, entry.node = entry.node->next)
        if (!scalar_real(entry.node->text, &out->values[i]))
            return reader_mismatch(reader, entry, "expected a number or a list of numbers");
    return STATUS_OK;
}

_Static_assert(DOCUMENT_MEMBERS_MAX <= SHARED_VARIABLES_MAX, "a map bounds the variables");
_Static_assert(DOCUMENT_MEMBERS_MAX <= CONFIG_WORKERS_MAX, "a list bounds the workers");

enum status reader_variables(struct reader *reader, struct entry entry)
{
    struct config *config = reader->config;
    if (entry.node->kind != NODE_MAP)
        return reader_mismatch(reader, entry, "expected names with first values, such as {a: 8}");
    if (!(config->variables = calloc(entry.node->count, sizeof *config->variables)))
        return error_no_memory(reader->err);
    for (const struct node *node = entry.node->first; node; node = node->next) {
        if (node->kind == NODE_NULL && node->origin.line == 0) /* Unset by --set. */
            continue;
        char path[KEY_PATH_MAX];
        schema_path(path, entry.path, node->key);
        enum status status = read_variable(reader, (struct entry){entry.key, node, path},
                                           &config->variables[config->variable_count++]);
        if (status != STATUS_OK)
            return status;
    }
    return STATUS_OK;
}
