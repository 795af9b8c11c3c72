#include "worker/data/part.h"

#include <stdlib.h>
#include <string.h>

#include "worker/data/files.h"

size_t part_row_size(const struct schema_columns *columns, bool has_weight)
{
    return columns->key_count * sizeof(int64_t) + (columns->count + 1 + has_weight) * sizeof(float);
}

void part_find_arrays(struct part *part, const struct schema_columns *columns, bool has_weight)
{
    size_t values = columns->key_count * sizeof(int64_t);
    size_t label = values + columns->count * sizeof(float);
    part->features = array_within(&part->rows, values, columns->count);
    part->targets = array_within(&part->rows, label, 1);
    if (has_weight)
        part->weights = array_within(&part->rows, label + sizeof(float), 1);
}

bool part_leave_out(struct part *part, size_t row)
{
    if (row >= part->left_out_size) {
        size_t size = 2 * row + 1;
        unsigned char *marks = realloc(part->left_out, size);
        if (!marks)
            return false;
        memset(marks + part->left_out_size, 0, size - part->left_out_size);
        part->left_out = marks;
        part->left_out_size = size;
    }
    part->left_out[row] = true;
    part->left_out_count++;
    return true;
}

static void forget_rows(struct part *part)
{
    array_fini(&part->features);
    array_fini(&part->targets);
    rows_fini(&part->rows);
    rows_fini(&part->reread);
    for (size_t i = 0; i < part->recoding_count; i++)
        free(part->recodings[i].numbers);
    free(part->recodings);
    free(part->label.numbers);
    vocabulary_fini(&part->classes);
    free(part->class_uses);
    free(part->left_out);
    for (int i = 0; i < ODDITY_COUNT; i++)
        free(part->warnings[i]);
    *part = (struct part){.options = part->options,
                          .paths = part->paths,
                          .copies = part->copies,
                          .labels_path = part->labels_path,
                          .survey = part->survey,
                          .label_is_moved = part->label_is_moved};
}

/* The label is the last column unless the job names it, but a column of names is left out. */
static bool move_label(struct part *part, struct schema_columns *columns)
{
    const struct part_options *options = &part->options;
    const struct tally *tally = &part->survey.label.tally;
    if (options->config->data.label || options->base || options->source->per_task ||
        columns->count == 0 || columns_read_count(columns) < 2 || tally->counts[TALLY_NUMBERS] ||
        column_judge(&(struct column){0}, tally, options->rules) != FOUND_DISTINCT)
        return false;
    survey_fini(&part->survey);
    column_fini(&columns->label);
    columns->label = columns->features[--columns->count];
    return part->label_is_moved = true;
}

static enum status find_files(struct part *part, struct error *err)
{
    const struct part_options *options = &part->options;
    const char *labels = options->source->labels;
    if (files_list(options->config, options->source, options->task, &part->paths, err))
        return err->status;
    if (!(part->copies = calloc(part->paths.count, sizeof(FILE *))) ||
        (labels && !(part->labels_path = files_path(labels, options->task))))
        return error_no_memory(err);
    for (size_t i = 0; !labels && i < part->paths.count; i++)
        if (files_copy_pipe(part->paths.names[i], &part->copies[i], err))
            return err->status;
    return STATUS_OK;
}

enum status part_explain_failure(const struct part *part, struct error *err)
{
    if (err->status != STATUS_FAILED || strcmp(err->text, "out of memory") != 0)
        return err->status;
    return error_set(
        err, STATUS_FAILED,
        "out of memory after %zu rows of %s; %ssplit it among the workers with {task}, or list "
        "columns under data.ignore",
        part->reread.stride ? part->reread.count : part->rows.count, part_title(part),
        part->options.config->data.cache_dir
            ? ""
            : "set data.cache_dir, so that the table is mapped and may be larger than memory, ");
}

struct load {
    struct part *part;
    struct schema_columns *columns;
    bool is_training;
};

static enum status parse(void *context, const struct rows_file *file, struct error *err)
{
    const struct load *load = context;
    struct part *part = load->part;
    struct schema_columns *columns = load->columns;
    bool is_training = load->is_training, is_whole = !part->options.source->per_task;
    for (;;) {
        if (part_read(part, columns, is_training, file, err))
            return part_explain_failure(part, err);
        if (!(is_training && move_label(part, columns)) &&
            !survey_revise(&part->survey, &part->features, columns->missing, is_whole))
            break;
        forget_rows(part);
    }
    if (is_training && part->survey.features)
        columns->label.verbatim = part->survey.label.reading.verbatim;
    return !is_training || is_whole || survey_list_numbers(&part->survey, &part->features)
               ? STATUS_OK
               : error_no_memory(err);
}

static json_t *note(void *context)
{
    const struct load *load = context;
    return part_to_json(load->part, load->columns);
}

static bool recall(void *context, json_t *notes)
{
    const struct load *load = context;
    if (part_from_json(load->part, load->columns, notes))
        return true;
    forget_rows(load->part);
    survey_fini(&load->part->survey);
    load->part->label_is_moved = false;
    if (load->is_training)
        columns_clear(load->columns);
    return false;
}

enum status part_load(struct part *part, const struct part_options *options,
                      struct schema_columns *columns, struct error *err)
{
    *part = (struct part){.options = *options};
    struct load load = {part, columns, .is_training = columns->file_width == 0};
    if (find_files(part, err))
        return err->status;
    if (part->labels_path) /* Arrays need no parsing. */
        return parse(&load, NULL, err);
    struct cache_task task = {
        .context = &load, .rows = &part->rows, .parse = parse, .note = note, .recall = recall};
    fingerprint_add_text(&task.subject, load.is_training ? "training" : "evaluation");
    return part_fetch(part, columns, &task, err);
}

void part_fini(struct part *part)
{
    forget_rows(part);
    for (size_t i = 0; part->copies && i < part->paths.count; i++)
        if (part->copies[i])
            fclose(part->copies[i]);
    free(part->copies);
    vocabulary_fini(&part->paths);
    free(part->labels_path);
    survey_fini(&part->survey);
    *part = (struct part){0};
}
