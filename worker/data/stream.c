#include "worker/data/stream.h"

#include <stdlib.h>
#include <string.h>

#include "worker/data/classes.h"
#include "worker/data/reader.h"

struct stream {
    const struct schema *schema;
    struct stream_options options;
    struct reader reader;
    size_t *keep_positions;
    float *values; /* One row. */
    float *inputs, *targets;
    int64_t *keys;
    bool *usable;
    char **kept;
    int64_t rows, unusable_rows;
};

static enum status find_kept_columns(struct stream *stream, struct error *err)
{
    const struct stream_options *options = &stream->options;
    if (options->keep_count && !stream->reader.is_table)
        return error_set(err, STATUS_INVALID, "%s is an array; only a table has columns to keep",
                         stream->reader.input.name);
    for (size_t i = 0; i < options->keep_count; i++)
        if (table_find(&stream->reader.table, options->keep[i], &stream->keep_positions[i], err))
            return err->status;
    return STATUS_OK;
}

static bool allocate(struct stream *stream)
{
    const struct schema *schema = stream->schema;
    size_t rows = stream->options.batch_rows, keep_count = stream->options.keep_count;
    stream->keep_positions = calloc(keep_count + 1, sizeof *stream->keep_positions);
    stream->values = calloc(schema->columns->count + 1, sizeof(float));
    stream->inputs = calloc(rows * schema->input_width + 1, sizeof(float));
    stream->keys = calloc(rows * schema->key_count + 1, sizeof *stream->keys);
    stream->targets = calloc(rows, schema->target_width * sizeof(float));
    stream->usable = calloc(rows, sizeof *stream->usable);
    stream->kept = calloc(rows * keep_count + 1, sizeof *stream->kept);
    return stream->keep_positions && stream->values && stream->inputs && stream->keys &&
           stream->targets && stream->usable && stream->kept;
}

static enum status start(struct stream *stream, struct error *err)
{
    const struct schema *schema = stream->schema;
    const struct stream_options *options = &stream->options;
    struct reader *reader = &stream->reader;
    if (!allocate(stream))
        return error_no_memory(err);
    enum label_kind kind =
        options->labelled ? label_kind_of(schema->loss, schema->target_width) : LABEL_UNUSED;
    struct reader_options reading = {
        .features = options->features,
        .labels = options->labels,
        .table = {.format = options->format,
                  .keeps_empty_rows = !options->labelled,
                  .prompt_width = options->labelled ? 0 : columns_read_count(schema->columns)}};
    if (reader_init(reader, &reading, schema->columns, err) ||
        reader_bind(reader, schema->columns, kind, err))
        return err->status;
    if (options->labelled && reader->label_width != schema->target_width)
        return error_set(err, STATUS_INVALID, "%s has %zu labels a row, but the model has %zu",
                         reader->is_table ? reader->input.name : reader->label_input.name,
                         reader->label_width, schema->target_width);
    return find_kept_columns(stream, err);
}

enum status stream_open(const struct schema *schema, const struct stream_options *options,
                        struct stream **out, struct error *err)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return error_no_memory(err);
    stream->schema = schema;
    stream->options = *options;
    enum status status = start(stream, err);
    if (status == STATUS_OK)
        *out = stream;
    else
        stream_free(stream);
    return status;
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    reader_fini(&stream->reader);
    for (size_t i = 0; stream->kept && i < stream->options.batch_rows * stream->options.keep_count;
         i++)
        free(stream->kept[i]);
    free(stream->kept);
    free(stream->keep_positions);
    free(stream->values);
    free(stream->inputs);
    free(stream->keys);
    free(stream->targets);
    free(stream->usable);
    free(stream);
}

static enum status finish_targets(const struct stream *stream, float *targets, struct error *err)
{
    const struct reader *reader = &stream->reader;
    if (reader->label_kind != LABEL_CLASS) {
        schema_scale(stream->schema, targets);
        return STATUS_OK;
    }
    size_t number = vocabulary_find(&reader->columns->classes, reader->class_name);
    if (number == VOCABULARY_ABSENT) {
        classes_refuse(reader->class_name, &reader->columns->classes, "the model's", err);
        return reader_blame_label(reader, err);
    }
    *targets = (float)number;
    return STATUS_OK;
}

static enum status take_row(struct stream *stream, size_t row, float *targets, struct error *err)
{
    const struct schema *schema = stream->schema;
    float *inputs = stream->inputs + row * schema->input_width;
    stream->usable[row] = stream->reader.usable;
    if (stream->reader.usable)
        columns_encode(schema->columns, stream->values, inputs);
    else
        memset(inputs, 0, schema->input_width * sizeof *inputs);
    for (size_t i = 0; i < schema->key_count; i++)
        stream->keys[i * stream->options.batch_rows + row] = stream->reader.keys[i];

    char **kept = stream->kept + row * stream->options.keep_count;
    for (size_t i = 0; i < stream->options.keep_count; i++) {
        struct cell cell = stream->reader.table.record.cells[stream->keep_positions[i]];
        table_check_encoding(&stream->reader.table, cell);
        free(kept[i]);
        if (!(kept[i] = word_decode(cell)))
            return error_no_memory(err);
    }
    return stream->options.labelled ? finish_targets(stream, targets, err) : STATUS_OK;
}

enum status stream_next(struct stream *stream, struct batch *batch, struct error *err)
{
    bool labelled = stream->options.labelled;
    size_t rows = 0;
    while (rows < stream->options.batch_rows) {
        float *targets = stream->targets + rows * stream->schema->target_width;
        bool found;
        stream->reader.table.hurried = !labelled && rows > 0;
        if (reader_next(&stream->reader, stream->values, targets, &found, err))
            return err->status;
        if (!found)
            break;
        stream->unusable_rows += !stream->reader.usable;
        if ((stream->reader.usable || !labelled) && take_row(stream, rows++, targets, err))
            return err->status;
    }
    for (size_t i = 1; i < stream->schema->key_count; i++) /* Closes up a short batch. */
        memmove(stream->keys + i * rows, stream->keys + i * stream->options.batch_rows,
                rows * sizeof *stream->keys);
    stream->rows += (int64_t)rows;
    if (labelled && stream->rows == 0)
        return error_set(err, STATUS_INVALID, "%s has no rows%s", stream->reader.input.name,
                         stream->unusable_rows ? " without a gap" : "");
    *batch = (struct batch){.rows = rows,
                            .inputs = stream->inputs,
                            .keys = stream->keys,
                            .targets = labelled ? stream->targets : NULL,
                            .usable = stream->usable,
                            .kept = (const char *const *)stream->kept};
    /* Predictions are written at once, but a score can wait for the whole file's evidence. */
    return labelled && rows ? STATUS_OK : value_check_mark(&stream->reader.table, err);
}

const char *stream_kept_name(const struct stream *stream, size_t index)
{
    char *const *names = stream->reader.table.names;
    const char *name = names ? names[stream->keep_positions[index]] : "";
    return *name ? name : stream->options.keep[index];
}

struct stream_counts stream_counts(const struct stream *stream)
{
    return (struct stream_counts){stream->unusable_rows, stream->reader.unknown_categories};
}

const char *stream_warning(const struct stream *stream, size_t index)
{
    for (int i = 0; i < ODDITY_COUNT; i++)
        if (stream->reader.table.warnings[i] && index-- == 0)
            return stream->reader.table.warnings[i];
    return NULL;
}
