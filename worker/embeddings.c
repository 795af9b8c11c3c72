#include "worker/embeddings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/job/tables.h"

#define NAME_PREFIX "embeddings."
#define TENSOR_NAME_SIZE (TABLE_NAME_MAX + sizeof TABLE_WEIGHT_SUFFIX)

/* Order is checked on so many first keys, and then on so many that are spread over the rest. */
#define SAMPLE_FIRST 4096
#define SAMPLE_SPREAD 32

#define SEARCHES 32 /* Run side by side, so that their cache misses overlap. */

_Static_assert(sizeof NAME_PREFIX "255." + SCHEMA_KEY_NAME_MAX <= TABLE_NAME_MAX,
               "every column's table can be named");

/* A column that goes by its index may meet one that has the same number for a name. */
static bool names_repeat(const struct schema *schema)
{
    for (size_t i = 0; i < schema->key_count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(schema->key_names[i], schema->key_names[earlier]) == 0)
                return true;
    return false;
}

enum status embeddings_init(struct embeddings *embeddings, const struct schema *schema,
                            const struct embeddings_config *config, struct error *err)
{
    *embeddings = (struct embeddings){0};
    if (!(embeddings->tables = calloc(schema->key_count + 1, sizeof *embeddings->tables)))
        return error_no_memory(err);
    bool numbered = names_repeat(schema);
    for (size_t i = 0; i < schema->key_count; i++) {
        char *name;
        if ((numbered ? asprintf(&name, NAME_PREFIX "%zu.%s", i, schema->key_names[i])
                      : asprintf(&name, NAME_PREFIX "%s", schema->key_names[i])) < 0)
            return error_no_memory(err);
        embeddings->tables[embeddings->count++] = (psd_table){.size = sizeof(psd_table),
                                                              .name = name,
                                                              .width = config->dim,
                                                              .scale = (float)config->scale,
                                                              .min_count = config->min_count,
                                                              .expire_steps = config->expire_steps};
    }
    return STATUS_OK;
}

void embeddings_fini(struct embeddings *embeddings)
{
    for (size_t i = 0; i < embeddings->count; i++)
        free((char *)embeddings->tables[i].name);
    free(embeddings->tables);
}

static int64_t key_at(const psd_table *table, size_t index)
{
    int64_t key;
    memcpy(&key, (const char *)table->keys + index * sizeof key, sizeof key);
    return key;
}

static enum status check_order(const psd_table *table, struct error *err)
{
    size_t leap = table->count / SAMPLE_SPREAD + 1;
    for (size_t last = 0, at = 1; at < table->count; last = at, at += at < SAMPLE_FIRST ? 1 : leap)
        if (key_at(table, at) <= key_at(table, last))
            return error_set(err, STATUS_INVALID,
                             "%s" TABLE_KEYS_SUFFIX " has %" PRId64 " after %" PRId64
                             "; expected distinct keys in ascending order",
                             table->name, key_at(table, at), key_at(table, last));
    return STATUS_OK;
}

static enum status find_tensor(const struct safetensors *file, const psd_table *table,
                               const char *suffix, const char *dtype, int rank,
                               const struct tensor **out, struct error *err)
{
    char name[TENSOR_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s", table->name, suffix);
    const struct tensor *tensor = *out = safetensors_find(file, name);
    if (!tensor)
        return error_set(err, STATUS_INVALID,
                         "has no tensor \"%s\"; expected keys and a weight for each column under "
                         "model.embeddings",
                         name);
    if (strcmp(tensor->dtype, dtype) != 0 || tensor->rank != rank)
        return error_set(err, STATUS_INVALID, "%s is %s of rank %d; expected %s of rank %d", name,
                         tensor->dtype, tensor->rank, dtype, rank);
    return STATUS_OK;
}

static enum status attach(psd_table *table, const struct safetensors *file, struct error *err)
{
    const struct tensor *keys, *weight;
    if (find_tensor(file, table, TABLE_KEYS_SUFFIX, "I64", 1, &keys, err) ||
        find_tensor(file, table, TABLE_WEIGHT_SUFFIX, "F32", 2, &weight, err))
        return STATUS_INVALID;
    if (weight->shape[0] != keys->count)
        return error_set(err, STATUS_INVALID,
                         "%s has %" PRId64 " rows for %" PRId64 " keys; expected a row a key",
                         weight->name, weight->shape[0], keys->count);
    if (weight->shape[1] != table->width)
        return error_set(err, STATUS_INVALID,
                         "%s has rows of %" PRId64 ", but model.embeddings.dim is %d", weight->name,
                         weight->shape[1], table->width);
    table->keys = keys->data;
    table->values = weight->data;
    table->count = (size_t)keys->count;
    return check_order(table, err);
}

enum status embeddings_attach(struct embeddings *embeddings, const struct safetensors *file,
                              struct error *err)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < embeddings->count; i++)
        status = attach(&embeddings->tables[i], file, err);
    return status;
}

bool embeddings_have_tensor(const struct embeddings *embeddings, const char *name)
{
    for (size_t i = 0; i < embeddings->count; i++) {
        size_t length = strlen(embeddings->tables[i].name);
        if (strncmp(name, embeddings->tables[i].name, length) == 0 &&
            (strcmp(name + length, TABLE_KEYS_SUFFIX) == 0 ||
             strcmp(name + length, TABLE_WEIGHT_SUFFIX) == 0))
            return true;
    }
    return false;
}

static size_t look_up_some(const psd_table *table, const int64_t *keys, size_t count, float *rows,
                           size_t stride)
{
    size_t places[SEARCHES] = {0}, size = (size_t)table->width * sizeof *rows, absent = 0;
    for (size_t span = table->count; span > 1; span -= span / 2)
        for (size_t i = 0; i < count; i++)
            places[i] += span / 2 * (key_at(table, places[i] + span / 2) <= keys[i]);
    for (size_t i = 0; i < count; i++, rows += stride) {
        if (table->count > 0 && key_at(table, places[i]) == keys[i]) {
            memcpy(rows, (const char *)table->values + places[i] * size, size);
        } else {
            memset(rows, 0, size);
            absent++;
        }
    }
    return absent;
}

size_t embeddings_look_up(const struct embeddings *embeddings, const int64_t *keys, size_t count,
                          float *rows, size_t stride)
{
    size_t absent = 0;
    for (size_t i = 0; i < embeddings->count; i++, keys += count) {
        const psd_table *table = &embeddings->tables[i];
        for (size_t first = 0; first < count; first += SEARCHES)
            absent += look_up_some(table, keys + first, MIN_OF(count - first, SEARCHES),
                                   rows + first * stride, stride);
        rows += table->width;
    }
    return absent;
}
