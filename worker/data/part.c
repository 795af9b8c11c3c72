#include "worker/data/part.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/util.h"
#include "common/job/shuffle.h"
#include "worker/data/reader.h"

#define TASK_MARK "{task}"
#define SPLIT_STREAM (-1)

struct loading {
    struct part *part;
    struct reader reader;
    XXH3_state_t *hash;
    float *values, *labels; /* One row of each. */
    size_t rows;
};

char *part_path(const char *pattern, int task)
{
    char *path = malloc(strlen(pattern) + 1), *to = path;
    _Static_assert(CONFIG_WORKERS_MAX < 1000000, "a task's digits fit the mark's place");
    if (!path)
        return NULL;
    while (*pattern) {
        if (strncmp(pattern, TASK_MARK, strlen(TASK_MARK)) == 0) {
            to += snprintf(to, sizeof TASK_MARK, "%d", task);
            pattern += strlen(TASK_MARK);
        } else {
            *to++ = *pattern++;
        }
    }
    *to = '\0';
    return path;
}

static bool expect_names(struct vocabulary *expected, char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (names[i][strspn(names[i], "0123456789")] && !reader_expect(expected, names[i]))
            return false;
    return true;
}

static enum status open_as_configured(struct reader *reader, const struct part *part,
                                      const struct data_config *data, struct error *err)
{
    struct vocabulary expected = {0};
    bool ok = expect_names(&expected, &data->label, data->label != NULL) &&
              expect_names(&expected, data->ignore.items, data->ignore.count) &&
              expect_names(&expected, data->categorical.items, data->categorical.count);
    enum status status = ok ? reader_init(reader, part->path, part->labels_path, &expected, err)
                            : error_no_memory(err);
    vocabulary_fini(&expected);
    return status;
}

/* The first set settles the columns. Arrays name none, so the cluster file does for later tables.
 */
static enum status open_reader(struct reader *reader, const struct part *part,
                               const struct config *config, struct schema_columns *columns,
                               struct error *err)
{
    const struct data_config *data = &config->data;
    enum status status;
    if (columns->count == 0) {
        status = open_as_configured(reader, part, data, err);
        if (status == STATUS_OK)
            status = reader->is_table ? columns_from_table(columns, &reader->table, data, err)
                                      : columns_from_array(columns, &reader->features, data, err);
        reader->weighs = data->weight != NULL;
        if (status == STATUS_OK && reader->weighs)
            status = reader->is_table
                         ? table_find(&reader->table, data->weight, &reader->weight_position, err)
                         : error_set(err, STATUS_INVALID,
                                     "data.weight names a column of a table, but data.train is an "
                                     "array; remove it");
    } else if (!columns->features && columns_are_named(data)) {
        status = open_as_configured(reader, part, data, err);
        reader->naming = data;
    } else {
        status = reader_init_for(reader, part->path, part->labels_path, columns, err);
    }
    if (status != STATUS_OK)
        return status;
    return reader_bind(reader, columns, label_kind_of(config->model.loss, reader->label_width),
                       true, err);
}

static enum status leave_out(struct part *part, size_t row, struct error *err)
{
    if (row >= part->left_out_size) {
        size_t size = 2 * row + 1;
        unsigned char *marks = realloc(part->left_out, size);
        if (!marks)
            return error_no_memory(err);
        memset(marks + part->left_out_size, 0, size - part->left_out_size);
        part->left_out = marks;
        part->left_out_size = size;
    }
    part->left_out[row] = true;
    part->left_out_count++;
    return STATUS_OK;
}

static enum status number_class(struct part *part, const struct reader *reader, float *label,
                                struct error *err)
{
    size_t number = vocabulary_add(&part->classes, reader->class_name);
    if (number == VOCABULARY_ABSENT)
        return error_no_memory(err);
    if (number >= DATA_CATEGORIES_MAX) {
        error_record(err, STATUS_INVALID,
                     "the label \"%.60s\" is over the limit of %d classes; to predict a number, "
                     "use `loss: mse`",
                     reader->class_name, DATA_CATEGORIES_MAX);
        return reader_blame_label(reader, err);
    }
    if (part->class_uses[number].rows++ == 0)
        part->class_uses[number].place = reader->place;
    *label = (float)number;
    return STATUS_OK;
}

static bool append(struct array *array, const float *row)
{
    float *to = array_append(array);
    return to && memcpy(to, row, array->header.width * sizeof *row);
}

/* Bytes are hashed as bytes, which spares converting them all before the first step. */
static void hash_bytes(struct loading *loading)
{
    const struct array *array = &loading->reader.features;
    size_t width = array->header.width;
    unsigned char *bytes = array->data + loading->rows * width;
    if (array->header.fortran_order) {
        bytes = (unsigned char *)loading->values;
        for (size_t i = 0; i < width; i++)
            bytes[i] = (unsigned char)array_value(array, loading->rows, i);
    }
    XXH3_128bits_update(loading->hash, bytes, width);
}

/* Arrays stay as they are, but for labels that are classes. */
static enum status take_row(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    const struct reader *reader = &loading->reader;
    if (loading->rows == DATA_ROWS_MAX)
        return error_set(err, STATUS_INVALID, "%s has more than the limit of %d rows", part->path,
                         DATA_ROWS_MAX);
    if (!reader->usable) {
        loading->labels[0] = NAN;
        if (leave_out(part, loading->rows, err))
            return err->status;
    } else {
        if (reader->label_kind == LABEL_CLASS && number_class(part, reader, loading->labels, err))
            return err->status;
        if (array_holds_bytes(&reader->features))
            hash_bytes(loading);
        else
            XXH3_128bits_update(loading->hash, loading->values,
                                reader->columns->count * sizeof(float));
        XXH3_128bits_update(loading->hash, loading->labels, reader->label_width * sizeof(float));
        if (reader->weighs)
            XXH3_128bits_update(loading->hash, &reader->weight, sizeof reader->weight);
    }
    loading->rows++;
    if (reader->weighs && !append(&part->weights, &reader->weight))
        return error_no_memory(err);
    if (reader->is_table && !append(&part->features, loading->values))
        return error_no_memory(err);
    if ((reader->is_table || reader->label_kind == LABEL_CLASS) &&
        !append(&part->targets, loading->labels))
        return error_no_memory(err);
    return STATUS_OK;
}

static void hash_names(XXH3_state_t *hash, const struct vocabulary *names)
{
    for (size_t i = 0; i < names->count; i++)
        XXH3_128bits_update(hash, names->names[i], strlen(names->names[i]) + 1);
    XXH3_128bits_update(hash, "", 1);
}

static void conclude(struct loading *loading)
{
    struct part *part = loading->part;
    struct reader *reader = &loading->reader;
    const struct schema_columns *columns = reader->columns;
    hash_names(loading->hash, &part->classes);
    for (size_t i = 0; i < columns->count; i++)
        if (columns_is_categorical(columns, i))
            hash_names(loading->hash, &part->categories[i]);
    XXH128_hash_t hash = XXH3_128bits_digest(loading->hash);
    uint64_t whole[] = {hash.high64, hash.low64, columns->count, reader->label_width};
    digest_text(whole, sizeof whole, part->digest);

    part->is_table = reader->is_table;
    part->dialect = reader->table.dialect;
    part->decimal_comma = reader->table.mark == ',';
    part->ends_abruptly = reader->table.ends_abruptly;
    if (!reader->is_table) {
        part->features = reader->features;
        reader->features = (struct array){0};
    }
    if (!reader->is_table && reader->label_kind != LABEL_CLASS) {
        part->targets = reader->labels;
        reader->labels = (struct array){0};
    }
}

static enum status read_rows(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    struct reader *reader = &loading->reader;
    array_init(&part->features, reader->columns->count);
    array_init(&part->targets, reader->label_width);
    array_init(&part->weights, 1);
    part->class_uses = calloc(DATA_CATEGORIES_MAX, sizeof *part->class_uses);
    loading->values = calloc(reader->columns->count, sizeof(float));
    loading->labels = calloc(reader->label_width, sizeof(float));
    loading->hash = XXH3_createState();
    if (!part->class_uses || !loading->values || !loading->labels || !loading->hash)
        return error_no_memory(err);
    XXH3_128bits_reset(loading->hash);
    if (reader->is_table) {
        part->categories = calloc(reader->columns->count, sizeof *part->categories);
        if (!part->categories)
            return error_no_memory(err);
    }
    reader->learnt = part->categories;

    float *values = array_holds_bytes(&reader->features) ? NULL : loading->values;
    for (bool found = true; found;)
        if (reader_next(reader, values, loading->labels, &found, err) ||
            (found && take_row(loading, err)))
            return err->status;
    if (table_check_mark(&reader->table, err))
        return err->status;
    conclude(loading);
    return STATUS_OK;
}

enum status part_load(struct part *part, const struct data_source *source, int task,
                      const struct config *config, struct schema_columns *columns,
                      struct error *err)
{
    *part = (struct part){.path = part_path(source->features, task),
                          .labels_path = source->labels ? part_path(source->labels, task) : NULL};
    if (!part->path || (source->labels && !part->labels_path))
        return error_no_memory(err);
    struct loading loading = {.part = part};
    enum status status = open_reader(&loading.reader, part, config, columns, err);
    if (status == STATUS_OK)
        status = read_rows(&loading, err);
    reader_fini(&loading.reader);
    XXH3_freeState(loading.hash);
    free(loading.values);
    free(loading.labels);
    return status;
}

void part_fini(struct part *part)
{
    free(part->path);
    free(part->labels_path);
    for (size_t i = 0; part->categories && i < part->features.header.width; i++)
        vocabulary_fini(&part->categories[i]);
    free(part->categories);
    array_fini(&part->features);
    array_fini(&part->targets);
    array_fini(&part->weights);
    vocabulary_fini(&part->classes);
    free(part->class_uses);
    free(part->left_out);
    *part = (struct part){0};
}

bool part_renumber(struct array *array, size_t column, const struct vocabulary *from,
                   const struct vocabulary *to, int64_t *lost)
{
    size_t *numbers = calloc(from->count + 1, sizeof *numbers);
    if (!numbers)
        return false;
    for (size_t i = 0; i < from->count; i++)
        numbers[i] = vocabulary_find(to, from->names[i]);
    for (size_t row = 0; row < array->header.rows; row++) {
        float *value = (float *)array->data + row * array->header.width + column;
        if (isnan(*value))
            continue;
        size_t number = numbers[(size_t)*value];
        *lost += number == VOCABULARY_ABSENT;
        *value = number == VOCABULARY_ABSENT ? NAN : (float)number;
    }
    free(numbers);
    return true;
}

enum status selection_init(struct selection *selection, const struct part *part, struct error *err)
{
    size_t rows = part->features.header.rows;
    *selection = (struct selection){.part = part, .count = rows};
    if (part->left_out_count == 0)
        return STATUS_OK;
    selection->rows = malloc(rows * sizeof *selection->rows);
    if (!selection->rows)
        return error_no_memory(err);
    selection->count = 0;
    for (size_t row = 0; row < rows; row++)
        if (row >= part->left_out_size || !part->left_out[row])
            selection->rows[selection->count++] = (uint32_t)row;
    return STATUS_OK;
}

enum status selection_split(struct selection *selection, double share, int64_t seed, int task,
                            struct selection *held, struct error *err)
{
    size_t count = selection->count;
    *held = (struct selection){.part = selection->part};
    if (count < 2)
        return STATUS_OK;
    size_t rounded = (size_t)llround(share * (double)count);
    size_t wanted = MIN_OF(MAX_OF(rounded, 1), count - 1);
    bool *chosen = calloc(count, sizeof *chosen);
    uint32_t *kept = malloc(count * sizeof *kept);
    held->rows = malloc(count * sizeof *held->rows);
    if (!chosen || !kept || !held->rows) {
        free(chosen);
        free(kept);
        return error_no_memory(err);
    }

    struct shuffle shuffle;
    shuffle_init(&shuffle, (int64_t)count, seed, SPLIT_STREAM, task);
    for (size_t i = 0; i < wanted; i++)
        chosen[shuffle_at(&shuffle, (int64_t)i)] = true;
    for (size_t i = 0; i < count; i++) {
        uint32_t row = (uint32_t)selection_row(selection, i);
        if (chosen[i])
            held->rows[held->count++] = row;
        else
            kept[i - held->count] = row;
    }
    free(chosen);
    free(selection->rows);
    selection->rows = kept;
    selection->count = count - wanted;
    return STATUS_OK;
}

void selection_fini(struct selection *selection)
{
    free(selection->rows);
    *selection = (struct selection){0};
}
