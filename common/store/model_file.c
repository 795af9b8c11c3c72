#include "common/store/model_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/store/atomic_file.h"

#define TABLE_ROWS_MAX (INT64_C(1) << 40) /* So that no offset overflows. */

_Static_assert(VARIABLE_RANK_MAX <= SAFETENSORS_RANK_MAX &&
                   VARIABLES_MAX + 2 * TABLES_MAX < SAFETENSORS_TENSORS_MAX,
               "every model that can be declared can be read back");

struct tensor_name {
    char text[VARIABLE_NAME_MAX + 1];
};

/* `names` has room for two a table. */
static void list_tensors(const struct declaration *declaration,
                         const struct table_summary *summaries, struct tensor_name *names,
                         struct tensor *tensors)
{
    size_t tables = declaration->table_count;
    for (size_t i = 0; i < tables; i++) {
        const struct table_spec *table = &declaration->tables[i];
        char *keys = names[i].text, *weight = names[tables + i].text;
        int64_t rows = summaries[i].rows;
        snprintf(keys, sizeof *names, "%s" TABLE_KEYS_SUFFIX, table->name);
        snprintf(weight, sizeof *names, "%s" TABLE_WEIGHT_SUFFIX, table->name);
        tensors[i] =
            (struct tensor){keys, "I64", 1, {rows}, .size = (size_t)rows * sizeof(int64_t)};
        tensors[tables + i] =
            (struct tensor){weight,
                            "F32",
                            2,
                            {rows, table->width},
                            .size = (size_t)(rows * table->width) * sizeof(float)};
    }
    for (size_t i = 0; i < declaration->name_count; i++) {
        const struct variable *variable = &declaration->variables[i];
        struct tensor *tensor = &tensors[2 * tables + i];
        *tensor = (struct tensor){variable->name, "F32", variable->rank,
                                  .size = (size_t)variable->count * sizeof(float)};
        memcpy(tensor->shape, variable->shape, sizeof variable->shape);
    }
}

enum status model_file_header(const struct declaration *declaration,
                              const struct table_summary *summaries, struct iovec *header,
                              struct error *err)
{
    size_t tables = declaration->table_count, count = 2 * tables + declaration->name_count;
    int64_t rows = 0;
    for (size_t i = 0; i < tables; rows += summaries[i++].rows)
        if (summaries[i].rows < 0 || summaries[i].rows > TABLE_ROWS_MAX - rows)
            return error_set(err, STATUS_FAILED, "the table \"%s\" has an impossible size",
                             declaration->tables[i].name);
    /* A deep copy, as the event loop may be using the declaration meanwhile. */
    json_t *metadata =
        declaration->metadata ? json_deep_copy(declaration->metadata) : json_object();
    struct tensor *tensors = calloc(count + 1, sizeof *tensors);
    struct tensor_name *names = calloc(2 * tables + 1, sizeof *names);
    enum status status;
    if (json_object_set_new(metadata, METADATA_FORMAT_KEY,
                            json_string(tables ? MODEL_FORMAT_TABLES : MODEL_FORMAT)) != 0 ||
        !tensors || !names) {
        status = error_no_memory(err);
    } else {
        list_tensors(declaration, summaries, names, tensors);
        status = safetensors_header(tensors, count, metadata, header, err);
    }
    free(names);
    free(tensors);
    json_decref(metadata);
    return status;
}

struct written_table {
    int width;
    uint64_t keys_at, rows_at; /* Where the next go in the file. */
    int64_t last_key;
    struct table_summary expected, found;
};

struct model_writer {
    struct atomic_file file;
    uint64_t variables_at;
    size_t table_count;
    struct written_table tables[];
};

static void lay_out(struct model_writer *writer, const struct declaration *declaration,
                    const struct table_summary *summaries, uint64_t at)
{
    writer->table_count = declaration->table_count;
    for (size_t i = 0; i < writer->table_count; i++) {
        writer->tables[i] =
            (struct written_table){declaration->tables[i].width, at, .expected = summaries[i]};
        at += (uint64_t)summaries[i].rows * sizeof(int64_t);
    }
    for (size_t i = 0; i < writer->table_count; i++) {
        writer->tables[i].rows_at = at;
        at += (uint64_t)(summaries[i].rows * writer->tables[i].width) * sizeof(float);
    }
    writer->variables_at = at;
}

enum status model_writer_open(const char *path, const struct declaration *declaration,
                              const struct table_summary *summaries, struct model_writer **out,
                              struct error *err)
{
    size_t tables = declaration->table_count;
    struct model_writer *writer = calloc(1, sizeof *writer + tables * sizeof *writer->tables);
    if (!writer)
        return error_no_memory(err);
    struct iovec header = {0};
    enum status status = model_file_header(declaration, summaries, &header, err);
    if (status == STATUS_OK) {
        lay_out(writer, declaration, summaries, header.iov_len);
        status = tables ? atomic_file_open_unnamed(&writer->file, path, err)
                        : atomic_file_open(&writer->file, path, err);
    }
    if (status == STATUS_OK)
        status = atomic_file_put(&writer->file, 0, header.iov_base, header.iov_len, err);
    free(header.iov_base);
    if (status == STATUS_OK)
        *out = writer;
    else
        model_writer_free(writer);
    return status;
}

static enum status wrong_rows(const struct model_writer *writer, struct error *err)
{
    return error_set(err, STATUS_FAILED,
                     "cannot write %s: the rows that came are not those of the model's tables",
                     writer->file.path);
}

enum status model_writer_add(struct model_writer *writer, size_t table, const void *keys,
                             const void *values, size_t count, struct error *err)
{
    if (table >= writer->table_count)
        return wrong_rows(writer, err);
    struct written_table *to = &writer->tables[table];
    size_t row_bytes = (size_t)to->width * sizeof(float);
    for (size_t i = 0; i < count; i++) {
        int64_t key;
        memcpy(&key, (const char *)keys + i * sizeof key, sizeof key);
        if (to->found.rows == to->expected.rows || (to->found.rows > 0 && key <= to->last_key))
            return wrong_rows(writer, err);
        table_summary_add(&to->found, key, (const char *)values + i * row_bytes, to->width);
        to->last_key = key;
    }
    enum status status =
        atomic_file_put(&writer->file, to->keys_at, keys, count * sizeof(int64_t), err);
    if (status == STATUS_OK)
        status = atomic_file_put(&writer->file, to->rows_at, values, count * row_bytes, err);
    to->keys_at += count * sizeof(int64_t);
    to->rows_at += count * row_bytes;
    return status;
}

enum status model_writer_finish(struct model_writer *writer, const struct declaration *declaration,
                                const float *values, struct error *err)
{
    for (size_t i = 0; i < writer->table_count; i++)
        if (memcmp(&writer->tables[i].found, &writer->tables[i].expected,
                   sizeof(struct table_summary)) != 0)
            return wrong_rows(writer, err);
    enum status status = STATUS_OK;
    uint64_t at = writer->variables_at;
    for (size_t i = 0; i < declaration->name_count && status == STATUS_OK; i++) {
        const struct variable *variable = &declaration->variables[i];
        size_t size = (size_t)variable->count * sizeof(float);
        if (size > 0)
            status = atomic_file_put(&writer->file, at, values + variable->first, size, err);
        at += size;
    }
    return status == STATUS_OK ? atomic_file_commit(&writer->file, err) : status;
}

void model_writer_free(struct model_writer *writer)
{
    if (writer)
        atomic_file_discard(&writer->file);
    free(writer);
}

enum status model_file_write(const char *path, const struct declaration *declaration,
                             const float *values, struct error *err)
{
    if (declaration->table_count > 0)
        return error_set(err, STATUS_FAILED, "cannot write %s without its tables", path);
    struct model_writer *writer = NULL;
    enum status status = model_writer_open(path, declaration, NULL, &writer, err);
    if (status == STATUS_OK)
        status = model_writer_finish(writer, declaration, values, err);
    model_writer_free(writer);
    return status;
}

enum status model_file_check_format(const char *path, const json_t *metadata, struct error *err)
{
    const char *format = json_string_value(json_object_get(metadata, METADATA_FORMAT_KEY));
    if (!format || strcmp(format, MODEL_FORMAT) == 0 || strcmp(format, MODEL_FORMAT_TABLES) == 0)
        return STATUS_OK;
    return error_set(
        err, STATUS_INVALID,
        "%s is a model in format %.20s, and this release reads up to format " MODEL_FORMAT_TABLES
        "; use a newer one",
        path, format);
}

enum status model_file_open(const char *path, struct safetensors **out, struct error *err)
{
    struct safetensors *file = NULL;
    enum status status = safetensors_open(path, &file, err);
    if (status != STATUS_OK)
        return status;
    if (model_file_check_format(path, file->metadata, err) != STATUS_OK) {
        safetensors_free(file);
        return STATUS_INVALID;
    }
    *out = file;
    return STATUS_OK;
}
