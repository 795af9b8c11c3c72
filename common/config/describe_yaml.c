/* Writes a job's description through libyaml's emitter, which knows what needs escaping. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "common/config/describe.h"
#include "common/config/scalar.h"

/* Text that this or another YAML reader would take for a number, a boolean or a null. */
static bool needs_quotes(const char *text)
{
    static const char *const words[] = {"",    "~",  "null", "true", "false",
                                        "yes", "no", "on",   "off",  NULL};
    return scalar_word(text, words) >= 0 || strchr("0123456789+-.", text[0]);
}

/* The add_ functions return a node's number, or 0 when out of memory. */
static int add_scalar(yaml_document_t *document, const char *text, bool quoted)
{
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
                                    quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
                                           : YAML_ANY_SCALAR_STYLE);
}

static int add_value(yaml_document_t *document, json_t *value, bool on_one_line);

static int add_list(yaml_document_t *document, const json_t *list)
{
    bool of_maps = json_is_object(json_array_get(list, 0));
    int node = yaml_document_add_sequence(
        document, NULL, of_maps ? YAML_BLOCK_SEQUENCE_STYLE : YAML_FLOW_SEQUENCE_STYLE);
    for (size_t i = 0; node && i < json_array_size(list); i++) {
        int item = add_value(document, json_array_get(list, i), true);
        if (!item || !yaml_document_append_sequence_item(document, node, item))
            return 0;
    }
    return node;
}

static int add_map(yaml_document_t *document, json_t *object, bool on_one_line)
{
    int node = yaml_document_add_mapping(
        document, NULL, on_one_line ? YAML_FLOW_MAPPING_STYLE : YAML_BLOCK_MAPPING_STYLE);
    const char *name;
    json_t *member;
    json_object_foreach(object, name, member)
    {
        int key = add_scalar(document, name, needs_quotes(name));
        int value = add_value(document, member, false);
        if (!node || !key || !value ||
            !yaml_document_append_mapping_pair(document, node, key, value))
            return 0;
    }
    return node;
}

static int add_value(yaml_document_t *document, json_t *value, bool on_one_line)
{
    char number[SCALAR_TEXT_MAX];
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return add_map(document, value, on_one_line);
    case JSON_ARRAY:
        return add_list(document, value);
    case JSON_STRING:
        return add_scalar(document, json_string_value(value),
                          needs_quotes(json_string_value(value)));
    case JSON_INTEGER:
        snprintf(number, sizeof number, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        return add_scalar(document, number, false);
    case JSON_REAL:
        scalar_format(json_real_value(value), number);
        return add_scalar(document, number, false);
    default:
        return add_scalar(document, json_is_true(value) ? "true" : "false", false);
    }
}

static bool emit(json_t *job, FILE *stream)
{
    yaml_emitter_t emitter;
    yaml_document_t document;
    if (!yaml_emitter_initialize(&emitter))
        return false;
    yaml_emitter_set_output_file(&emitter, stream);
    yaml_emitter_set_unicode(&emitter, true);
    yaml_emitter_set_width(&emitter, -1);
    bool ok = yaml_document_initialize(&document, NULL, NULL, NULL, true, true);
    if (ok && !add_value(&document, job, false)) {
        yaml_document_delete(&document);
        ok = false;
    }
    /* Dumping consumes the document, even when it fails. */
    ok = ok && yaml_emitter_dump(&emitter, &document) && yaml_emitter_flush(&emitter);
    yaml_emitter_delete(&emitter);
    return ok;
}

char *config_to_yaml(const struct config *config)
{
    char *text = NULL;
    size_t size;
    json_t *job = config_describe(config);
    FILE *stream = job ? open_memstream(&text, &size) : NULL;
    bool ok = stream && emit(job, stream);
    if (stream && fclose(stream) != 0)
        ok = false;
    json_decref(job);
    if (ok)
        return text;
    free(text);
    return NULL;
}
