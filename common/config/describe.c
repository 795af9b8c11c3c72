#include "common/config/describe.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/config/scalar.h"
#include "common/config/schema.h"

/* Below, NULL is a lack of memory, and JSON's null is a key that is not set. */

static json_t *appended(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *with_member(json_t *object, const char *name, json_t *value)
{
    if (json_is_null(value) || json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *null_if_empty(json_t *container)
{
    if (!container || json_array_size(container) || json_object_size(container))
        return container;
    json_decref(container);
    return json_null();
}

static json_t *describe_number(double value)
{
    bool is_whole = value == trunc(value) && fabs(value) < 0x1p53;
    return is_whole ? json_integer((json_int_t)value) : json_real(value);
}

static json_t *describe_whole(const struct key *key, int64_t value)
{
    if (value == 0 && key->flags & KEY_ZERO_UNSET)
        return json_null();
    if (value == 0 && key->or_word)
        return json_string(key->or_word);
    if (key->type == KEY_BOOL)
        return json_boolean(value);
    return key->words ? json_string(key->words[value]) : json_integer(value);
}

static json_t *describe_real(const struct key *key, double value)
{
    double preset;
    if (key->flags & KEY_QUIET && scalar_real(key->preset, &preset) && value == preset)
        return json_null();
    return value == 0 ? describe_whole(key, 0) : describe_number(value);
}

static json_t *describe_text(const char *text)
{
    return text ? json_string(text) : json_null();
}

static json_t *describe_names(const struct names *names)
{
    json_t *list = json_array();
    for (size_t i = 0; i < names->count; i++)
        list = appended(list, json_string(names->items[i]));
    return null_if_empty(list);
}

static json_t *describe_tables(const struct data_source *source)
{
    if (source->further.count == 0)
        return describe_text(source->features);
    json_t *list = appended(json_array(), json_string(source->features));
    for (size_t i = 0; i < source->further.count; i++)
        list = appended(list, json_string(source->further.items[i]));
    return list;
}

static json_t *describe_weights(const struct class_weights *weights)
{
    if (weights->balanced)
        return json_string("balanced");
    json_t *map = json_object();
    for (size_t i = 0; i < weights->classes.count; i++)
        map = with_member(map, weights->classes.items[i], describe_number(weights->weights[i]));
    return null_if_empty(map);
}

static json_t *describe_addresses(const struct address *addresses, int count)
{
    json_t *list = json_array();
    for (int i = 0; addresses && i < count; i++) {
        char text[ADDRESS_TEXT_MAX];
        address_format(&addresses[i], text);
        list = appended(list, json_string(text));
    }
    return null_if_empty(list);
}

static json_t *describe_variables(const struct config *config)
{
    json_t *object = json_object();
    for (size_t i = 0; i < config->variable_count; i++) {
        const struct shared_config *variable = &config->variables[i];
        json_t *value = variable->is_array ? json_array() : describe_number(variable->values[0]);
        for (size_t j = 0; variable->is_array && j < variable->count; j++)
            value = appended(value, describe_number(variable->values[j]));
        object = with_member(object, variable->name, value);
    }
    return null_if_empty(object);
}

static json_t *describe_section(const struct config *config, const struct key *section,
                                const void *base);

static json_t *describe_maps(const struct config *config, const struct key *key, const void *items,
                             size_t count, size_t size)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = appended(list, describe_section(config, key, (const char *)items + i * size));
    return null_if_empty(list);
}

static json_t *describe_key(const struct config *config, const struct key *key, const void *base)
{
    const void *field = (const char *)base + key->offset;
    switch (key->type) {
    case KEY_SECTION:
        return describe_section(config, key, base);
    case KEY_BOOL:
    case KEY_SWITCH:
        return describe_whole(key, *(const bool *)field);
    case KEY_CHOICE:
    case KEY_INT:
    case KEY_WORKERS:
        return describe_whole(key, *(const int *)field);
    case KEY_INT64:
        return describe_whole(key, *(const int64_t *)field);
    case KEY_REAL:
        return describe_real(key, *(const double *)field);
    case KEY_SECONDS:
        return *(const int64_t *)field == NEVER
                   ? json_string(key->or_word)
                   : describe_number((double)*(const int64_t *)field / SECOND);
    case KEY_TEXT:
    case KEY_PATH:
        return describe_text(*(char *const *)field);
    case KEY_NAMES:
        return describe_names(field);
    case KEY_SOURCE: {
        const struct data_source *source = field;
        return source->labels ? describe_section(config, key, source) : describe_tables(source);
    }
    case KEY_WEIGHTS:
        return describe_weights(field);
    case KEY_SHARDS:
        return describe_addresses(config->cluster.ps, config->cluster.shards);
    case KEY_METRICS:
        return describe_addresses(config->metrics, config->cluster.shards);
    case KEY_LAYERS:
        return describe_maps(config, key, config->model.layers, config->model.layer_count,
                             sizeof *config->model.layers);
    case KEY_GROUPS:
        return describe_maps(config, key, config->optimizer.groups, config->optimizer.group_count,
                             sizeof *config->optimizer.groups);
    case KEY_VARIABLES:
        return describe_variables(config);
    case KEY_DERIVED:
        break;
    }
    return json_null();
}

static json_t *describe_section(const struct config *config, const struct key *section,
                                const void *base)
{
    json_t *object = json_object();
    for (const struct key *key = section->members; key->name; key++)
        if (schema_applies(key, config))
            object = with_member(object, key->name, describe_key(config, key, base));
    return null_if_empty(object);
}

json_t *config_describe(const struct config *config)
{
    json_t *job = describe_section(config, &schema_root, config);
    if (config->model.layer_count == 0)
        json_object_del(job, "model");
    return job;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

char *config_to_shell(const struct config *config)
{
    bool any_port_zero = false;
    for (int i = 0; i < config->cluster.shards; i++)
        any_port_zero |= config->cluster.ps[i].port == 0;

    char *text;
    int length = asprintf(
        &text,
        "job=%s\nshards=%d\nworkers=%d\nport_zero=%d\naddress_dir=%s\nstate_dir=%s\nkey_file=%s\n"
        "train=%d\nmodel=%d\nthreads=%d\nsurvives_loss=%d\nnever_shut_down=%d\n"
        "min_workers=%d\n",
        config->job, config->cluster.shards, config->cluster.workers, any_port_zero,
        or_empty(config->cluster.address_dir), or_empty(config->state.dir),
        or_empty(config->security.key_file), config->train.enabled, config->model.layer_count > 0,
        config->train.threads,
        config->sync.on_worker_loss == WORKER_LOSS_CONTINUE && !config->data.train.per_task,
        config->never_shut_down, config->sync.min_workers);
    return length < 0 ? NULL : text;
}
