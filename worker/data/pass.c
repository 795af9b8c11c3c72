/* One pass through a part's files. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/util.h"
#include "worker/data/part.h"

struct loading {
    struct part *part;
    struct schema_columns *columns;
    bool is_training, weighs;
    struct reader reader;
    size_t file, label_width;
    XXH3_state_t *hash;
    float *values, *labels; /* One row of each. */
    size_t rows;
};

enum status part_open(const struct part *part, size_t file, const struct schema_columns *columns,
                      bool surveying, struct reader *reader, struct error *err)
{
    const struct data_config *data = &part->options.config->data;
    const struct schema_columns *base = part->options.base;
    /* Arrays name no columns, so the cluster file does for the tables that go with them. */
    bool by_keys = columns->file_width ? !columns->features && columns_are_named(data)
                                       : !base || !base->label.name;
    struct reader_options options = {
        .features = part->paths.names[file],
        .labels = part->labels_path,
        .copy = part->copies[file],
        .table = {.format = data->format, .first_rules = part->options.first_rules},
        .training = true,
        .naming = by_keys ? part->options.config : NULL,
        .tolerates_absence = surveying && columns->features};
    options.table.format.date_order = DATE_ORDER_UNKNOWN; /* Each column has its own by now. */
    if (columns->file_width || by_keys)
        return reader_init(reader, &options, columns, err);
    struct schema_columns like_base = *base;
    like_base.format = columns->format;
    return reader_init(reader, &options, &like_base, err);
}

/* Without data.label, the label is that of model.init. */
static enum status take_columns(struct loading *loading, struct error *err)
{
    const struct reader *reader = &loading->reader;
    const struct schema_columns *base = loading->part->options.base;
    struct config config = *loading->part->options.config;
    struct data_config *data = &config.data;
    if (!reader->is_table && config.model.embeddings.columns.count)
        return error_set(err, STATUS_INVALID,
                         "model.embeddings names columns of a table, but %s is an array; save the "
                         "data as CSV",
                         reader->input.name);
    if (!reader->is_table)
        return columns_from_array(loading->columns, &reader->features, data, err);
    char position[24];
    if (base && base->features && !data->label) {
        snprintf(position, sizeof position, "%zu", base->label.position);
        data->label = reader->table.names && base->label.name ? base->label.name : position;
    }
    loading->columns->label.verbatim = base && base->label.verbatim;
    if (columns_from_table(loading->columns, &reader->table, &config, err))
        return err->status;
    return base ? columns_follow_keys(loading->columns, base, &reader->table, err) : STATUS_OK;
}

static enum status start_survey(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    const struct part_options *options = &part->options;
    if (!part->survey.features) {
        if (!survey_init(&part->survey, loading->columns, options->rules.date_order))
            return error_no_memory(err);
        part->survey.parts_codes = loading->is_training && !options->source->per_task &&
                                   !options->first_rules && !options->base;
        if (options->settled_by)
            survey_follow(&part->survey, options->settled_by, options->rules);
    }
    for (size_t i = 0; i < part->survey.count; i++)
        part->survey.features[i].absent |= loading->reader.positions[i] == READER_ABSENT;
    return STATUS_OK;
}

static enum status find_weights(struct reader *reader, const char *name, struct error *err)
{
    if (!reader->is_table)
        return error_set(
            err, STATUS_INVALID,
            "data.weight names a column of a table, but data.train is an array; remove it");
    return table_find(&reader->table, name, &reader->weight_position, err);
}

static enum status open_file(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    struct reader *reader = &loading->reader;
    struct schema_columns *columns = loading->columns;
    const struct config *config = part->options.config;
    if (part_open(part, loading->file, columns, true, reader, err))
        return err->status;
    if (!reader->is_table && part->paths.count > 1)
        return error_set(err, STATUS_INVALID,
                         "%s is an array, but only tables can be joined from several files",
                         reader->input.name);
    if ((columns->file_width == 0 && take_columns(loading, err)) ||
        reader_bind(reader, columns, label_kind_of(config->model.loss, reader->label_width), err) ||
        (loading->weighs && find_weights(reader, config->data.weight, err)))
        return err->status;
    return reader->is_table && columns->features ? start_survey(loading, err) : STATUS_OK;
}

static enum status number_class(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    const struct reader *reader = &loading->reader;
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
        part->class_uses[number].place = (int64_t)loading->file << PLACE_BITS | reader->place;
    loading->labels[0] = (float)number;
    return STATUS_OK;
}

/* Arrays stay as they are, but for labels that are classes. */
static enum status keep_row(struct loading *loading, struct error *err)
{
    const struct reader *reader = &loading->reader;
    const struct schema_columns *columns = loading->columns;
    void *to;
    if (!reader->is_table && reader->label_kind != LABEL_CLASS)
        return STATUS_OK;
    if (rows_add(&loading->part->rows, &to, err))
        return err->status;
    if (reader->is_table) {
        to = mempcpy(to, reader->keys, columns->key_count * sizeof *reader->keys);
        to = mempcpy(to, loading->values, columns->count * sizeof *loading->values);
    }
    to = mempcpy(to, loading->labels, sizeof *loading->labels);
    if (loading->weighs)
        memcpy(to, &reader->weight, sizeof reader->weight);
    return STATUS_OK;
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

static enum status take_row(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    const struct reader *reader = &loading->reader;
    size_t key_count = loading->columns->key_count;
    if (loading->rows == DATA_ROWS_MAX)
        return error_set(err, STATUS_INVALID, "%s has more than the limit of %d rows",
                         part_name(part), DATA_ROWS_MAX);
    if (!reader->usable) {
        loading->labels[0] = NAN;
        if (!part_leave_out(part, loading->rows))
            return error_no_memory(err);
    } else {
        if (reader->label_kind == LABEL_CLASS && number_class(loading, err))
            return err->status;
        if (array_holds_bytes(&reader->features))
            hash_bytes(loading);
        else
            XXH3_128bits_update(loading->hash, loading->values,
                                reader->columns->count * sizeof(float));
        XXH3_128bits_update(loading->hash, loading->labels, reader->label_width * sizeof(float));
        if (loading->weighs)
            XXH3_128bits_update(loading->hash, &reader->weight, sizeof reader->weight);
        if (key_count)
            XXH3_128bits_update(loading->hash, reader->keys, key_count * sizeof *reader->keys);
    }
    loading->rows++;
    return keep_row(loading, err);
}

static void hash_names(XXH3_state_t *hash, const struct vocabulary *names)
{
    for (size_t i = 0; i < names->count; i++)
        XXH3_128bits_update(hash, names->names[i], strlen(names->names[i]) + 1);
    XXH3_128bits_update(hash, "", 1);
}

static void conclude_digest(struct loading *loading)
{
    struct part *part = loading->part;
    hash_names(loading->hash, &part->classes);
    for (size_t i = 0; i < part->survey.count; i++)
        if (part->survey.features[i].reading.kind == KIND_CATEGORY)
            hash_names(loading->hash, &part->survey.features[i].tally.names);
    XXH128_hash_t hash = XXH3_128bits_digest(loading->hash);
    uint64_t whole[] = {hash.high64, hash.low64, loading->columns->count, loading->label_width};
    digest_text(whole, sizeof whole, part->digest);
}

/* Takes from the reader what is worth keeping. */
static void conclude_file(struct loading *loading)
{
    struct part *part = loading->part;
    struct reader *reader = &loading->reader;
    struct table *table = &reader->table;
    if (loading->file == 0) {
        part->dialect = table->dialect;
        part->decimal_comma = table->mark == ',';
        part->begins_unnamed = table->names && !*table->names[0];
    }
    part->is_table = reader->is_table;
    part->ends_abruptly |= table->ends_abruptly;
    part->met_gap |= reader->met_gap;
    part->departs |= table->departs || reader->input.departs;
    for (int i = 0; i < ODDITY_COUNT; i++) {
        if (!part->warnings[i]) {
            part->warnings[i] = table->warnings[i];
            table->warnings[i] = NULL;
        }
    }
    if (!reader->is_table) {
        part->features = reader->features;
        reader->features = (struct array){0};
    }
    if (!reader->is_table && reader->label_kind != LABEL_CLASS) {
        part->targets = reader->labels;
        reader->labels = (struct array){0};
    }
}

static enum status start_rows(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    loading->label_width = loading->reader.label_width;
    part->rows.stride =
        loading->reader.is_table ? part_row_size(loading->columns, loading->weighs) : sizeof(float);
    part->class_uses = calloc(DATA_CATEGORIES_MAX, sizeof *part->class_uses);
    loading->values = calloc(loading->columns->count + 1, sizeof(float));
    loading->labels = calloc(loading->label_width, sizeof(float));
    loading->hash = XXH3_createState();
    if (!part->class_uses || !loading->values || !loading->labels || !loading->hash)
        return error_no_memory(err);
    XXH3_128bits_reset(loading->hash);
    return STATUS_OK;
}

static enum status read_file(struct loading *loading, struct error *err)
{
    struct reader *reader = &loading->reader;
    struct survey *survey = &loading->part->survey;
    if (open_file(loading, err) || (loading->file == 0 && start_rows(loading, err)))
        return err->status;
    float *values = array_holds_bytes(&reader->features) ? NULL : loading->values;
    for (bool found = true; found;)
        if ((survey->features ? survey_next(survey, reader, values, loading->labels, &found, err)
                              : reader_next(reader, values, loading->labels, &found, err)) ||
            (found && take_row(loading, err)))
            return err->status;
    if (value_check_mark(&reader->table, err) &&
        (!survey->features || survey_keep_fault(&survey->mark_fault, err)))
        return err->status;
    conclude_file(loading);
    return STATUS_OK;
}

static enum status conclude_rows(struct loading *loading, struct error *err)
{
    struct part *part = loading->part;
    if (rows_finish(&part->rows, err))
        return err->status;
    if (part->is_table)
        part_find_arrays(part, loading->columns, loading->weighs);
    else if (!part->targets.mapping)
        part->targets = array_within(&part->rows, 0, 1);
    conclude_digest(loading);
    return STATUS_OK;
}

enum status part_read(struct part *part, struct schema_columns *columns, bool is_training,
                      const struct rows_file *file, struct error *err)
{
    struct loading loading = {.part = part,
                              .columns = columns,
                              .is_training = is_training,
                              .weighs = is_training && part->options.config->data.weight};
    part->rows.file = file;
    enum status status = STATUS_OK;
    for (; loading.file < part->paths.count && status == STATUS_OK; loading.file++) {
        status = read_file(&loading, err);
        reader_fini(&loading.reader);
    }
    if (status == STATUS_OK)
        status = conclude_rows(&loading, err);
    XXH3_freeState(loading.hash);
    free(loading.values);
    free(loading.labels);
    return status;
}
