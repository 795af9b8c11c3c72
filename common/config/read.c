/* Walks the document and the schema side by side. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/config/reader.h"
#include "common/config/scalar.h"
#include "common/config/suggest.h"

#define ADVICE_MAX 384

/* Writes the path of the first key called `name` in or below `section`. */
static bool find_home(const struct key *section, const char *parent, const char *name,
                      char home[KEY_PATH_MAX])
{
    if (schema_member(section, name)) {
        schema_path(home, parent, name);
        return true;
    }
    for (const struct key *key = section->members; key->name; key++) {
        char path[KEY_PATH_MAX];
        schema_path(path, parent, key->name);
        if (schema_is_list_of_maps(key))
            text_append(path, sizeof path, ".N");
        if (key->members && find_home(key, path, name, home))
            return true;
    }
    return false;
}

static void advise_on_key(char advice[ADVICE_MAX], const struct key *section, const char *word)
{
    const char *names[SECTION_KEYS_MAX] = {0};
    for (size_t i = 0; section->members[i].name; i++)
        names[i] = section->members[i].name;
    suggest_advice(advice, ADVICE_MAX, word, names);
}

static enum status unknown_key(struct reader *reader, struct entry section, const struct node *node)
{
    char advice[ADVICE_MAX], home[KEY_PATH_MAX];
    double number;
    if (strchr(node->key, ':'))
        text_copy(advice, sizeof advice, "put a space after the colon");
    else if (node->kind == NODE_NULL && scalar_real(node->key, &number))
        text_copy(advice, sizeof advice, "write numbers without commas, such as 0.5 or 10000");
    else if (find_home(&schema_root, "", node->key, home))
        snprintf(advice, sizeof advice, "did you mean %s%s?", strchr(home, '.') ? "" : "top-level ",
                 home);
    else
        advise_on_key(advice, section.key, node->key);
    return origin_error(node->origin, reader->err, "unknown key \"%.80s\"%s%s; %s", node->key,
                        *section.path ? " in " : "", section.path, advice);
}

static enum status check_keys(struct reader *reader, struct entry entry);

static enum status check_member(struct reader *reader, struct entry entry)
{
    const struct node *node = entry.node;
    if (schema_is_list_of_maps(entry.key)) {
        enum status status = STATUS_OK;
        size_t index = 0;
        for (node = node->kind == NODE_LIST ? node->first : NULL; node && status == STATUS_OK;
             node = node->next) {
            char path[KEY_PATH_MAX];
            snprintf(path, sizeof path, "%.200s.%zu", entry.path, index++);
            status = check_keys(reader, (struct entry){entry.key, node, path});
        }
        return status;
    }
    if (entry.key->type == KEY_SECTION || (entry.key->members && node->kind == NODE_MAP))
        return check_keys(reader, entry);
    if (entry.key->type == KEY_VARIABLES ||
        (entry.key->type == KEY_WEIGHTS && node->kind == NODE_MAP))
        return STATUS_OK;
    /* Both would pass for a key that is not set. */
    if (node->is_blank && entry.key->type != KEY_NAMES)
        return reader_mismatch(reader, entry, "give it a value, or remove it");
    if (node->kind == NODE_MAP && node->count > 0 && !node_is_set(node))
        return reader_mismatch(reader, entry, "expected a value, in quotes if it starts with {");
    return STATUS_OK;
}

/* Finds unknown keys at any depth before any value is read, since a misspelt key would otherwise
 * be reported as a missing one. */
static enum status check_keys(struct reader *reader, struct entry entry)
{
    if (entry.node->kind == NODE_TEXT || entry.node->kind == NODE_LIST) {
        char advice[ADVICE_MAX];
        snprintf(advice, sizeof advice, "expected a map, such as {%s: ...}",
                 *entry.path ? entry.key->members[0].name : "cluster");
        return reader_mismatch(reader, entry, advice);
    }
    for (const struct node *node = entry.node->first; node; node = node->next) {
        const struct key *key = schema_member(entry.key, node->key);
        if (!key)
            return unknown_key(reader, entry, node);
        char path[KEY_PATH_MAX];
        schema_path(path, entry.path, key->name);
        enum status status = check_member(reader, (struct entry){key, node, path});
        if (status != STATUS_OK)
            return status;
    }
    return STATUS_OK;
}

static enum status read_section(struct reader *reader, struct entry entry, void *base);

static enum status read_layers(struct reader *reader, struct entry entry)
{
    struct config *config = reader->config;
    if (entry.node->kind != NODE_LIST || entry.node->count == 0)
        return reader_mismatch(reader, entry, "expected a list, such as [{units: 10}]");
    if (entry.node->count > LAYERS_MAX)
        return origin_error(entry.node->origin, reader->err, "a model may have at most %d layers",
                            LAYERS_MAX);
    if (!(config->model.layers = calloc(entry.node->count, sizeof *config->model.layers)))
        return error_no_memory(reader->err);

    for (const struct node *node = entry.node->first; node; node = node->next) {
        char path[KEY_PATH_MAX];
        snprintf(path, sizeof path, "model.layers.%zu", config->model.layer_count);
        struct layer_config *layer = &config->model.layers[config->model.layer_count++];
        enum status status = read_section(reader, (struct entry){entry.key, node, path}, layer);
        if (status != STATUS_OK)
            return status;
        if (layer->units == 0 && node->next)
            return origin_error(node->origin, reader->err,
                                "%s.units is auto, which fits only the last layer; give a number",
                                path);
        if (layer->dropout > 0 && !node->next)
            return origin_error(node->origin, reader->err,
                                "%s.dropout would drop the model's outputs; put it on a layer "
                                "before the last",
                                path);
    }
    return STATUS_OK;
}

/* What a group leaves out stays NaN until resolve.c has the optimizer's own values. */
static enum status read_groups(struct reader *reader, struct entry entry)
{
    struct optimizer_config *optimizer = &reader->config->optimizer;
    if (entry.node->kind != NODE_LIST)
        return reader_mismatch(reader, entry,
                               "expected a list, such as [{match: \"*.bias\", weight_decay: 0}]");
    if (entry.node->count > CONFIG_GROUPS_MAX)
        return origin_error(entry.node->origin, reader->err, "there may be at most %d groups",
                            CONFIG_GROUPS_MAX);
    if (!(optimizer->groups = calloc(entry.node->count + 1, sizeof *optimizer->groups)))
        return error_no_memory(reader->err);

    for (const struct node *node = entry.node->first; node; node = node->next) {
        char path[KEY_PATH_MAX];
        snprintf(path, sizeof path, "optimizer.groups.%zu", optimizer->group_count);
        struct optimizer_group *group = &optimizer->groups[optimizer->group_count++];
        group->learning_rate = group->weight_decay = NAN;
        enum status status = read_section(reader, (struct entry){entry.key, node, path}, group);
        if (status != STATUS_OK)
            return status;
        if (group->match.count == 0)
            return origin_error(node->origin, reader->err,
                                "%s.match is empty; give a pattern, such as \"*.bias\"", path);
    }
    return STATUS_OK;
}

static enum status read_source(struct reader *reader, struct entry entry, struct data_source *out)
{
    enum status status = entry.node->kind == NODE_MAP ? read_section(reader, entry, out)
                                                      : reader_tables(reader, entry, out);
    if (status != STATUS_OK)
        return status;
    out->per_task = strstr(out->features, "{task}");
    if (out->labels && out->per_task != (strstr(out->labels, "{task}") != NULL))
        return origin_error(entry.node->origin, reader->err,
                            "%s has {task} in only one of its paths; put it in both", entry.path);
    for (size_t i = 0; i < out->further.count; i++)
        if (out->per_task != (strstr(out->further.items[i], "{task}") != NULL))
            return origin_error(entry.node->origin, reader->err,
                                "%s has {task} in only some of its paths; put it in all",
                                entry.path);
    return STATUS_OK;
}

static enum status read_metrics(struct reader *reader, struct entry entry)
{
    int count = 0, shards = reader->config->cluster.shards;
    enum status status = reader_addresses(reader, entry, &reader->config->metrics, &count);
    if (status == STATUS_OK && count != shards)
        return origin_error(entry.node->origin, reader->err,
                            "%s needs one address a shard: expected %d, found %d", entry.path,
                            shards, count);
    return status;
}

static enum status read_entry(struct reader *reader, struct entry entry, void *base)
{
    struct config *config = reader->config;
    void *field = (char *)base + entry.key->offset;
    switch (entry.key->type) {
    case KEY_SECTION:
        return read_section(reader, entry, base);
    case KEY_NAMES:
        return reader_names(reader, entry, field);
    case KEY_SOURCE:
        return read_source(reader, entry, field);
    case KEY_WEIGHTS:
        return reader_weights(reader, entry, field);
    case KEY_SHARDS:
        return reader_addresses(reader, entry, &config->cluster.ps, &config->cluster.shards);
    case KEY_METRICS:
        return read_metrics(reader, entry);
    case KEY_WORKERS:
        return reader_workers(reader, entry, field);
    case KEY_LAYERS:
        return read_layers(reader, entry);
    case KEY_GROUPS:
        return read_groups(reader, entry);
    case KEY_VARIABLES:
        return reader_variables(reader, entry);
    default:
        return reader_value(reader, entry, field);
    }
}

static enum status missing_key(struct reader *reader, struct entry entry)
{
    char advice[ADVICE_MAX] = "";
    if (entry.key->words)
        suggest_advice(advice, sizeof advice, "", entry.key->words);
    else if (entry.key->type == KEY_SECTION)
        snprintf(advice, sizeof advice, "add it, with at least %s.%s", entry.path,
                 entry.key->members[0].name);
    else if (entry.key->type == KEY_SHARDS)
        text_copy(advice, sizeof advice, "add it, such as ps: [localhost:2222]");
    else
        text_copy(advice, sizeof advice, "add it, as it has no default");
    return origin_error(entry.node->origin, reader->err, "%s is missing; %s", entry.path, advice);
}

/* `is_given` says whether the section is in use, and so must have its required keys. */
static enum status read_member(struct reader *reader, struct entry section, bool is_given,
                               const struct key *key, void *base)
{
    char path[KEY_PATH_MAX];
    schema_path(path, section.path, key->name);
    const struct node *node = node_member(section.node, key->name);
    const struct node absent = {.kind = key->preset ? NODE_TEXT : NODE_NULL,
                                .origin = section.node->origin,
                                .text = key->preset ? key->preset : ""};
    struct entry entry = {key, node_is_set(node) ? node : &absent, path};

    bool applies = schema_applies(key, reader->config);
    if (node_is_set(node) && !applies)
        return origin_error(entry.node->origin, reader->err, "%s applies only %s; %s", path,
                            key->only->text, key->type == KEY_SECTION ? "add one" : "remove it");
    if (!node_is_set(node) && applies && is_given && key->flags & KEY_REQUIRED)
        return missing_key(reader, entry);
    if (entry.node->kind == NODE_NULL && key->type != KEY_SECTION)
        return STATUS_OK;
    return read_entry(reader, entry, base);
}

/* A section that is absent is read all the same, for its presets. */
static enum status read_section(struct reader *reader, struct entry entry, void *base)
{
    bool is_given = node_is_set(entry.node) || schema_is_list_of_maps(entry.key) || !*entry.path;
    enum status status = STATUS_OK;
    for (const struct key *key = entry.key->members; key->name && status == STATUS_OK; key++)
        status = read_member(reader, entry, is_given, key, base);
    return status;
}

enum status reader_document(struct reader *reader)
{
    struct entry root = {&schema_root, reader->root, ""};
    enum status status = check_keys(reader, root);
    if (status != STATUS_OK)
        return status;
    const struct node *train = node_member(reader->root, "train");
    reader->config->train.enabled =
        node_is_set(train) || (train && train->kind == NODE_MAP && train->origin.line);
    return read_section(reader, root, reader->config);
}
