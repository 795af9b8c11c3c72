/* What a cache needs to know of a part: all that shapes it, and all that it holds beside its rows.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "worker/data/files.h"
#include "worker/data/layout.h"
#include "worker/data/part.h"

static void add_format(struct fingerprint *print, const struct format_config *format)
{
    int64_t choices[] = {format->header, format->skip_rows, format->date_order};
    fingerprint_add(print, choices, sizeof choices);
    fingerprint_add_text(print, format->encoding);
    fingerprint_add_text(print, format->delimiter);
    fingerprint_add_names(print, format->missing_values.items, format->missing_values.count);
}

static bool add_columns(struct fingerprint *print, const struct schema_columns *columns)
{
    int64_t choices[] = {columns->missing, columns->means != NULL};
    fingerprint_add(print, choices, sizeof choices);
    add_format(print, &columns->format);
    for (size_t i = 0; columns->features && i < columns->count; i++)
        fingerprint_add_names(print, columns->features[i].categories.names,
                              columns->features[i].categories.count);
    return fingerprint_add_json(print, layout_to_json(columns));
}

/* The seed, the validation split and the layers are not among them, so a search over those parses
 * once. */
static bool add_settings(struct fingerprint *print, const struct part_options *options)
{
    const struct config *config = options->config;
    const struct data_config *data = &config->data;
    const struct names *keys = &config->model.embeddings.columns;
    int64_t choices[] = {label_kind_of(config->model.loss, 1), data->missing,
                         options->source->per_task, options->rules.drops_row_numbers,
                         options->rules.centres};
    fingerprint_add(print, choices, sizeof choices);
    add_format(print, &data->format);
    fingerprint_add_text(print, data->label);
    fingerprint_add_text(print, data->weight);
    fingerprint_add_names(print, data->ignore.items, data->ignore.count);
    fingerprint_add_names(print, data->categorical.items, data->categorical.count);
    fingerprint_add_names(print, keys->items, keys->count);
    return (!options->base || add_columns(print, options->base)) &&
           (!options->settled_by ||
            fingerprint_add_json(print, survey_to_json(options->settled_by)));
}

/* By the paths as written, so that a pattern which matches more files than before has one cache. */
static bool add_subject(struct fingerprint *print, const struct part_options *options)
{
    const struct data_source *source = options->source;
    for (size_t i = 0; i <= source->further.count; i++) {
        char *path = files_path(i ? source->further.items[i - 1] : source->features, options->task);
        if (!path)
            return false;
        fingerprint_add_text(print, path);
        free(path);
    }
    fingerprint_add(print, &options->first_rules, sizeof options->first_rules);
    return true;
}

enum status part_fetch(struct part *part, const struct schema_columns *columns,
                       struct cache_task *task, struct error *err)
{
    const struct part_options *options = &part->options;
    task->config = options->config;
    task->title = part_title(part);
    task->paths = &part->paths;
    task->copies = part->copies;
    if (options->config->data.cache_dir &&
        !(add_subject(&task->subject, options) && add_settings(&task->settings, options) &&
          add_columns(&task->settings, columns)))
        return error_no_memory(err);
    return cache_fetch(task, err);
}

json_t *part_to_json(const struct part *part, const struct schema_columns *columns)
{
    const struct dialect *dialect = &part->dialect;
    return json_pack("{so so so so ss s[iiIIb] s[bbbbbb]}", "layout", layout_to_json(columns),
                     "survey", survey_to_json(&part->survey), "classes", part_classes_to_json(part),
                     "warnings", messages_to_json(part->warnings, ODDITY_COUNT), "digest",
                     part->digest, "dialect", dialect->delimiter, dialect->header,
                     (json_int_t)dialect->line, (json_int_t)dialect->width, dialect->short_header,
                     "flags", part->decimal_comma, part->begins_unnamed, part->ends_abruptly,
                     part->met_gap, part->departs, part->label_is_moved);
}

json_t *part_classes_to_json(const struct part *part)
{
    json_t *classes = json_array();
    for (size_t i = 0; classes && i < part->classes.count; i++) {
        const struct class_use *use = &part->class_uses[i];
        if (json_array_append_new(classes,
                                  json_pack("[sII]", part->classes.names[i], (json_int_t)use->rows,
                                            (json_int_t)use->place))) {
            json_decref(classes);
            classes = NULL;
        }
    }
    return classes;
}

static bool read_classes(struct part *part, const json_t *json)
{
    size_t count = json_array_size(json);
    if (count > DATA_CATEGORIES_MAX ||
        !(part->class_uses = calloc(count + 1, sizeof *part->class_uses)))
        return false;
    for (size_t i = 0; i < count; i++) {
        const char *name;
        json_int_t rows, place;
        if (json_unpack(json_array_get(json, i), "[sII!]", &name, &rows, &place) ||
            vocabulary_add(&part->classes, name) != i)
            return false;
        part->class_uses[i] = (struct class_use){rows, place};
    }
    return true;
}

/* A row that is left out has no label. */
static bool read_labels(struct part *part)
{
    bool are_classes = label_kind_of(part->options.config->model.loss, 1) == LABEL_CLASS;
    for (size_t row = 0; row < part->rows.count; row++) {
        float label = *array_floats(&part->targets, row);
        if (isnan(label) ? !part_leave_out(part, row)
                         : are_classes && !(label >= 0 && label < (float)part->classes.count))
            return false;
    }
    return true;
}

/* Of the dialect, only what the description names. */
static bool read_traits(struct part *part, json_t *json)
{
    const char *digest;
    int delimiter, header, short_header, flags[6];
    json_int_t line, width;
    if (json_unpack(json, "{ss s[iiIIb] s[bbbbbb]}", "digest", &digest, "dialect", &delimiter,
                    &header, &line, &width, &short_header, "flags", &flags[0], &flags[1], &flags[2],
                    &flags[3], &flags[4], &flags[5]))
        return false;
    text_copy(part->digest, sizeof part->digest, digest);
    part->is_table = true;
    part->dialect = (struct dialect){.delimiter = (char)delimiter,
                                     .header = (enum header)header,
                                     .line = line,
                                     .width = (size_t)width,
                                     .short_header = short_header};
    part->decimal_comma = flags[0];
    part->begins_unnamed = flags[1];
    part->ends_abruptly = flags[2];
    part->met_gap = flags[3];
    part->departs = flags[4];
    part->label_is_moved = flags[5];
    return true;
}

bool part_from_json(struct part *part, struct schema_columns *columns, json_t *json)
{
    const struct data_config *config = &part->options.config->data;
    bool is_training = columns->file_width == 0, has_weight = is_training && config->weight;
    if (is_training) {
        columns_take_table_settings(columns, config);
        if (!layout_from_json(json_object_get(json, "layout"), columns) || !columns->features)
            return false;
    }
    if (part->rows.stride != part_row_size(columns, has_weight))
        return false;
    part_find_arrays(part, columns, has_weight);
    return read_traits(part, json) &&
           messages_from_json(json_object_get(json, "warnings"), part->warnings, ODDITY_COUNT) &&
           (!columns->features ||
            survey_from_json(&part->survey, columns, json_object_get(json, "survey"))) &&
           read_classes(part, json_object_get(json, "classes")) && read_labels(part);
}
