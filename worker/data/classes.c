#include "worker/data/classes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/data/files.h"
#include "worker/data/part.h"

#define LISTED_SIZE 240

enum status census_add(struct census *census, const char *label, struct sighting sighting,
                       struct error *err)
{
    if (!census->sightings)
        census->sightings = calloc(DATA_CATEGORIES_MAX, sizeof *census->sightings);
    size_t number = vocabulary_add(&census->labels, label);
    if (!census->sightings || number == VOCABULARY_ABSENT)
        return error_no_memory(err);
    if (number >= DATA_CATEGORIES_MAX)
        return error_set(err, STATUS_INVALID, "the data has more than the limit of %d classes",
                         DATA_CATEGORIES_MAX);
    if (census->sightings[number].source)
        census->sightings[number].training_rows += sighting.training_rows;
    else
        census->sightings[number] = sighting;
    return STATUS_OK;
}

void census_fini(struct census *census)
{
    vocabulary_fini(&census->labels);
    free(census->sightings);
}

static enum status blame(const struct census *census, size_t label, struct error *err)
{
    const struct sighting *sighting = &census->sightings[label];
    const struct data_source *source = sighting->source;
    struct data_source labels = {.features = source->labels};
    struct vocabulary paths = {0};
    struct error unlisted; /* The files may be on another host. */
    size_t file = (size_t)(sighting->place >> PLACE_BITS);
    bool listed = files_list(census->config, source->labels ? &labels : source, sighting->task,
                             &paths, &unlisted) == STATUS_OK &&
                  file < paths.count;
    reader_blame_place(listed ? paths.names[file] : source->features, sighting->is_table,
                       sighting->place & ((INT64_C(1) << PLACE_BITS) - 1), err);
    vocabulary_fini(&paths);
    return STATUS_INVALID;
}

static bool is_class_number(const char *label, size_t count)
{
    bool plain = !label[strspn(label, "0123456789")] && (label[0] != '0' || !label[1]);
    return plain && strtoul(label, NULL, 10) < count;
}

/* The likeliest slip: the rarest training label that is not a class number. */
static size_t find_odd_label(const struct census *census, size_t count)
{
    size_t odd = VOCABULARY_ABSENT;
    for (size_t i = 0; i < census->labels.count; i++) {
        int64_t rows = census->sightings[i].training_rows;
        if (rows && !is_class_number(census->labels.names[i], count) &&
            (odd == VOCABULARY_ABSENT || rows <= census->sightings[odd].training_rows))
            odd = i;
    }
    return odd;
}

static enum status check_count(const struct census *census, enum loss loss, size_t wanted,
                               const struct vocabulary *classes, struct error *err)
{
    if (classes->count < 2)
        return error_set(err, STATUS_INVALID,
                         "every training row has the label \"%.60s\"; expected at least 2 classes "
                         "(is data.label the right column?)",
                         classes->count ? classes->names[0] : "");
    if (classes->count < wanted)
        return error_set(err, STATUS_INVALID,
                         "the training data has %zu classes, but the last layer has %zu units; "
                         "set `units: auto`",
                         classes->count, wanted);
    if (!wanted || classes->count == wanted)
        return STATUS_OK;

    size_t odd = find_odd_label(census, wanted);
    error_record(err, STATUS_INVALID,
                 "the label \"%.60s\" is out of range: the training data has %zu classes, but ",
                 census->labels.names[odd], classes->count);
    if (loss == LOSS_BINARY_CROSS_ENTROPY)
        text_append(err->text, sizeof err->text,
                    "binary_cross_entropy takes 2; correct the label, or use cross_entropy");
    else
        text_append(err->text, sizeof err->text,
                    "the last layer has %zu units; correct the label, or set `units: auto`",
                    wanted);
    return blame(census, odd, err);
}

static bool list_numbers(struct vocabulary *classes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        if (vocabulary_add(classes, name) == VOCABULARY_ABSENT)
            return false;
    }
    return true;
}

static bool list_training_labels(struct vocabulary *classes, const struct census *census)
{
    for (size_t i = 0; i < census->labels.count; i++)
        if (census->sightings[i].training_rows &&
            vocabulary_add(classes, census->labels.names[i]) == VOCABULARY_ABSENT)
            return false;
    vocabulary_sort(classes);
    return true;
}

enum status classes_settle(const struct census *census, enum loss loss, size_t units,
                           struct vocabulary *classes, struct error *err)
{
    bool binary = loss == LOSS_BINARY_CROSS_ENTROPY;
    if (units && (binary ? units != 1 : units < 2 || units > DATA_CATEGORIES_MAX))
        return error_set(err, STATUS_INVALID,
                         "the last layer has %zu unit%s, but %s needs %s; set `units: auto`", units,
                         units == 1 ? "" : "s", binary ? "binary_cross_entropy" : "cross_entropy",
                         binary ? "1" : "one for each class");
    size_t wanted = binary ? 2 : units;
    bool numbered = wanted && find_odd_label(census, wanted) == VOCABULARY_ABSENT;
    if (!(numbered ? list_numbers(classes, wanted) : list_training_labels(classes, census)))
        return error_no_memory(err);
    if (check_count(census, loss, wanted, classes, err))
        return err->status;
    return classes_check(census, classes, "the training data's", err);
}

enum status classes_check(const struct census *census, const struct vocabulary *classes,
                          const char *whose, struct error *err)
{
    for (size_t i = 0; i < census->labels.count; i++) {
        if (vocabulary_find(classes, census->labels.names[i]) == VOCABULARY_ABSENT) {
            classes_refuse(census->labels.names[i], classes, whose, err);
            return blame(census, i, err);
        }
    }
    return STATUS_OK;
}

/* A class that differs only as column names may, or NULL. */
static const char *find_near_class(const char *label, const struct vocabulary *classes)
{
    const char *near = NULL;
    char *key = word_key(word_cell(label));
    for (size_t i = 0; key && !near && i < classes->count; i++) {
        char *other = word_key(word_cell(classes->names[i]));
        if (other && strcmp(key, other) == 0)
            near = classes->names[i];
        free(other);
    }
    free(key);
    return near;
}

enum status classes_refuse(const char *label, const struct vocabulary *classes, const char *whose,
                           struct error *err)
{
    char listed[LISTED_SIZE];
    vocabulary_list(classes, listed, sizeof listed);
    error_record(err, STATUS_INVALID,
                 "the label \"%.60s\" is out of range: it is none of %s %zu classes, %s", label,
                 whose, classes->count, listed);
    const char *near = find_near_class(label, classes);
    if (near)
        text_append(err->text, sizeof err->text, "; if it means \"%.60s\", spell it so", near);
    return STATUS_INVALID;
}
