/* The part of a job on which its processes, and its stored state, must agree. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/describe.h"
#include "common/config/scalar.h"
#include "common/config/schema.h"

static json_t *setting_text(const struct key *key, const json_t *value)
{
    if (key->type == KEY_SHARDS)
        return json_sprintf("%zu", json_array_size(value));
    if (json_is_string(value))
        return json_string(json_string_value(value));
    char number[SCALAR_TEXT_MAX], *dumped = NULL;
    if (json_is_real(value))
        scalar_format(json_real_value(value), number);
    else if (!(dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS)))
        return NULL;
    json_t *text = json_string(dumped ? dumped : number);
    free(dumped);
    return text;
}

/* Adds the settings in `object`, which describes `section`. False when out of memory. */
static bool collect(json_t *settings, const struct key *section, const char *parent,
                    const json_t *object)
{
    bool ok = true;
    for (const struct key *key = section->members; key->name && ok; key++) {
        const json_t *value = json_object_get(object, key->name);
        char path[KEY_PATH_MAX];
        schema_path(path, parent, key->name);
        if (key->type == KEY_SECTION) {
            ok = collect(settings, key, path, value);
        } else if (schema_is_list_of_maps(key)) {
            for (size_t i = 0; i < json_array_size(value) && ok; i++) {
                char item[KEY_PATH_MAX];
                snprintf(item, sizeof item, "%.200s.%zu", path, i);
                ok = collect(settings, key, item, json_array_get(value, i));
            }
        } else if (value && key->flags & KEY_SETTING) {
            ok = json_object_set_new(settings, path, setting_text(key, value)) == 0;
        }
    }
    return ok;
}

json_t *config_settings(const struct config *config)
{
    json_t *job = config_describe(config), *settings = json_object();
    if (!config->train.enabled)
        json_object_del(job, "sync");
    if (config->sync.async) /* Slots then only cut up evaluation. */
        json_object_del(json_object_get(job, "sync"), "slots");
    if (config->data.missing == MISSING_DEFAULT)
        json_object_del(json_object_get(job, "data"), "missing");
    if (!job || !settings || !collect(settings, &schema_root, "", job)) {
        json_decref(settings);
        settings = NULL;
    }
    json_decref(job);
    return settings;
}

json_t *config_hello_settings(const struct config *config)
{
    json_t *settings = config_settings(config);
    if (json_object_get(settings, "model.loss") && config->data.missing == MISSING_DEFAULT &&
        json_object_set_new(settings, "data.missing", json_string("error")) != 0) {
        json_decref(settings);
        return NULL;
    }
    return settings;
}

struct comparison {
    const json_t *ours, *theirs;
    bool (*may_differ)(const struct comparison *comparison, const char *key);
    bool lenient; /* What that means is up to may_differ. */
};

static const char *value_of(const json_t *settings, const char *key)
{
    const json_t *value = json_object_get(settings, key);
    return !value ? "not set" : json_is_string(value) ? json_string_value(value) : "not text";
}

/* Without data.missing a table's gaps are filled, as by "mean", and an array's refused, as by
 * "error", which is also how older programs spell the key's absence. Whether the rows came out the
 * same is settled by comparing the data. */
static bool agree_on_gaps(const struct comparison *comparison, const char *key)
{
    if (strcmp(key, "data.missing") != 0)
        return false;
    bool we_say = json_object_get(comparison->ours, key);
    const char *said = value_of(we_say ? comparison->ours : comparison->theirs, key);
    return !(we_say && json_object_get(comparison->theirs, key)) &&
           (strcmp(said, "error") == 0 || strcmp(said, "mean") == 0);
}

/* In our order, and then among the keys that only they have. NULL if there is none. */
static const char *first_difference(const struct comparison *comparison)
{
    const json_t *const sides[] = {comparison->ours, comparison->theirs};
    for (int i = 0; i < 2; i++) {
        const char *key;
        const json_t *value;
        json_object_foreach((json_t *)sides[i], key, value)
        {
            if (!json_equal(value, json_object_get(sides[1 - i], key)) &&
                !agree_on_gaps(comparison, key) && !comparison->may_differ(comparison, key))
                return key;
        }
    }
    return NULL;
}

static bool peer_may_differ(const struct comparison *comparison, const char *key)
{
    return comparison->lenient && !json_object_get(comparison->theirs, key);
}

enum status settings_match_peer(const json_t *ours, const json_t *theirs, bool whole,
                                struct error *err)
{
    const char *key = first_difference(&(struct comparison){ours, theirs, peer_may_differ, !whole});
    if (!key)
        return STATUS_OK;
    return error_set(err, STATUS_REFUSED,
                     "%s%.100s is %.200s for the job but %.200s for the newcomer; give every "
                     "process the same cluster file and --set options",
                     strcmp(key, "cluster.ps") == 0 ? "the length of " : "", key,
                     value_of(ours, key), value_of(theirs, key));
}

static bool is_optimizer_key(const char *key)
{
    return strncmp(key, "optimizer.", strlen("optimizer.")) == 0;
}

static bool is_length_key(const char *key)
{
    return strcmp(key, "train.epochs") == 0 || strcmp(key, "train.steps") == 0;
}

static bool state_may_differ(const struct comparison *comparison, const char *key)
{
    const char *schedule = value_of(comparison->ours, "optimizer.schedule");
    if (is_length_key(key))
        return strcmp(schedule, "cosine") != 0 && strcmp(schedule, "linear") != 0 &&
               strcmp(schedule, "one_cycle") != 0;
    return strcmp(key, "cluster.ps") == 0 || strcmp(key, "cluster.worker") == 0 ||
           (comparison->lenient && is_optimizer_key(key));
}

enum status settings_match_state(const json_t *ours, const json_t *stored, bool allow_changes,
                                 struct error *err)
{
    const char *key =
        first_difference(&(struct comparison){ours, stored, state_may_differ, allow_changes});
    if (!key)
        return STATUS_OK;
    return error_set(
        err, STATUS_REFUSED,
        "%.100s is %.200s, but the stored state has %.200s%s; set it back to resume, "
        "or start afresh with `psctl reset`, which moves the state aside "
        "(--allow-changes %s)",
        key, value_of(ours, key), value_of(stored, key),
        is_length_key(key) ? ", and a cosine, linear or one_cycle schedule depends on it" : "",
        is_optimizer_key(key) ? "resumes with the new value"
                              : "covers only the optimizer's settings");
}
