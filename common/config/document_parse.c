/* Builds a document from libyaml's events. Its own loader is not used, as that accepts duplicate
 * keys, unbounded nesting and cycles of aliases. */
#include <ctype.h>
#include <string.h>
#include <yaml.h>

#include "common/config/document.h"
#include "common/config/scalar.h"

struct parser {
    yaml_parser_t yaml;
    yaml_event_t event;
    struct document *document;
    const char *bytes;
    size_t size;
    struct origin origin;
    struct error *err;
};

static struct origin origin_at(const struct parser *parser, size_t line)
{
    return (struct origin){parser->origin.name, parser->origin.line ? (int)line + 1 : 0};
}

/* What the line that libyaml stumbled on suggests. */
static const char *syntax_advice(const struct parser *parser, size_t line)
{
    const char *at = parser->bytes, *end = at + parser->size, *newline;
    for (; (newline = memchr(at, '\n', end - at)) && line > 0; line--)
        at = newline + 1;
    size_t length = (newline ? newline : end) - at;
    if (memchr(at, '\t', length))
        return "indent with spaces, not tabs";
    if (memmem(parser->bytes, at + length - parser->bytes, "\xc2\xa0", 2))
        return "replace the no-break spaces in or before this line with plain ones";
    if (memmem(at, length, "```", 3))
        return "remove the Markdown fences";
    if (memmem(at, length, "]:", 2))
        return "put an IPv6 address in quotes: \"[::1]:2222\"";
    if (memmem(at, length, "{task}", 6))
        return "put a path with {task} in quotes";
    if (memchr(at, '\\', length))
        return "put text with a backslash in single quotes";
    return "check the indentation and brackets, and put text that holds \": \" in quotes";
}

static enum status syntax_error(const struct parser *parser)
{
    const yaml_parser_t *yaml = &parser->yaml;
    if (yaml->error == YAML_MEMORY_ERROR)
        return error_no_memory(parser->err);
    if (yaml->error == YAML_READER_ERROR) { /* These have an offset but no line. */
        size_t line = 0;
        for (size_t i = 0; i < yaml->problem_offset && i < parser->size; i++)
            line += parser->bytes[i] == '\n';
        return origin_error(origin_at(parser, line), parser->err, "%s; expected YAML text in UTF-8",
                            yaml->problem);
    }
    size_t line = yaml->problem_mark.line;
    const char *advice = syntax_advice(parser, line);
    if (yaml->context && yaml->context_mark.line != line && parser->origin.line)
        return origin_error(origin_at(parser, line), parser->err, "%s %s from line %zu; %s",
                            yaml->problem, yaml->context, yaml->context_mark.line + 1, advice);
    return origin_error(origin_at(parser, line), parser->err, "%s; %s", yaml->problem, advice);
}

static enum status advance(struct parser *parser)
{
    yaml_event_delete(&parser->event);
    return yaml_parser_parse(&parser->yaml, &parser->event) ? STATUS_OK : syntax_error(parser);
}

static enum status parse_scalar(struct parser *parser, struct node *node, bool is_key)
{
    static const char *const nulls[] = {"", "~", "null", NULL};

    const char *text = (const char *)parser->event.data.scalar.value;
    size_t length = parser->event.data.scalar.length;
    if (strlen(text) != length)
        return origin_error(node->origin, parser->err, "text holds a NUL character; remove it");
    if (!is_key && parser->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        scalar_word(text, nulls) >= 0) {
        node->is_blank = length == 0;
        return STATUS_OK;
    }
    node->kind = NODE_TEXT;
    node->text = document_copy(parser->document, text, length);
    return node->text ? STATUS_OK : error_no_memory(parser->err);
}

/* If a flag's whole value is plain text and then a comment, notes it as it was written. */
static enum status keep_uncut(struct parser *parser, struct node *node)
{
    const char *start = parser->bytes, *end = start + parser->size;
    while (start < end && isblank((unsigned char)*start))
        start++;
    while (start < end && isblank((unsigned char)end[-1]))
        end--;
    size_t length = strlen(node->text), size = (size_t)(end - start);
    if (length == 0 || length >= size || memcmp(start, node->text, length) != 0 ||
        !isblank((unsigned char)start[length]) || !memchr(start + length, '#', size - length))
        return STATUS_OK;
    node->uncut = document_copy(parser->document, start, size);
    return node->uncut ? STATUS_OK : error_no_memory(parser->err);
}

static const yaml_char_t *tag_of(const yaml_event_t *event)
{
    return event->type == YAML_SCALAR_EVENT           ? event->data.scalar.tag
           : event->type == YAML_SEQUENCE_START_EVENT ? event->data.sequence_start.tag
           : event->type == YAML_MAPPING_START_EVENT  ? event->data.mapping_start.tag
                                                      : NULL;
}

static enum status refuse_tag(const struct parser *parser, struct origin origin, const char *tag)
{
    static const char standard[] = "tag:yaml.org,2002:"; /* What libyaml makes of "!!". */

    bool is_standard = strncmp(tag, standard, strlen(standard)) == 0;
    return origin_error(origin, parser->err,
                        "tags such as %s%.80s are not supported; write the value out, in quotes if "
                        "it is text",
                        is_standard ? "!!" : "", tag + (is_standard ? strlen(standard) : 0));
}

static enum status parse_node(struct parser *parser, int depth, bool is_key, struct node **out);

static enum status parse_member(struct parser *parser, int depth, struct node *map)
{
    struct node *key, *value;
    enum status status = parse_node(parser, depth, true, &key);
    if (status != STATUS_OK)
        return status;
    if (key->kind != NODE_TEXT)
        return origin_error(key->origin, parser->err, "a list or map stands where a key should");
    if (node_member(map, key->text))
        return origin_error(key->origin, parser->err, "\"%.80s\" is given twice; keep one",
                            key->text);
    if ((status = advance(parser)) != STATUS_OK ||
        (status = parse_node(parser, depth, false, &value)) != STATUS_OK)
        return status;
    value->key = key->text;
    value->origin = key->origin;
    node_append(map, value);
    return STATUS_OK;
}

static enum status parse_children(struct parser *parser, int depth, struct node *node)
{
    if (depth > DOCUMENT_DEPTH_MAX)
        return origin_error(node->origin, parser->err, "lists and maps may nest %d deep",
                            DOCUMENT_DEPTH_MAX);
    enum status status;
    while ((status = advance(parser)) == STATUS_OK) {
        yaml_event_type_t type = parser->event.type;
        if (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT)
            break;
        if (node->count == DOCUMENT_MEMBERS_MAX)
            return origin_error(node->origin, parser->err, "a list or map may have %d members",
                                DOCUMENT_MEMBERS_MAX);
        struct node *item;
        if (node->kind == NODE_MAP)
            status = parse_member(parser, depth, node);
        else if ((status = parse_node(parser, depth, false, &item)) == STATUS_OK)
            node_append(node, item);
        if (status != STATUS_OK)
            break;
    }
    return status;
}

/* Parses the node that starts at the current event. */
static enum status parse_node(struct parser *parser, int depth, bool is_key, struct node **out)
{
    struct origin origin = origin_at(parser, parser->event.start_mark.line);
    struct node *node = *out = document_node(parser->document, NODE_NULL, origin);
    if (!node)
        return error_no_memory(parser->err);
    if (tag_of(&parser->event))
        return refuse_tag(parser, origin, (const char *)tag_of(&parser->event));
    if (parser->event.type == YAML_SCALAR_EVENT)
        return parse_scalar(parser, node, is_key);
    if (parser->event.type == YAML_ALIAS_EVENT)
        return origin_error(origin, parser->err, "aliases are not supported; write the value out");
    node->kind = parser->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    return parse_children(parser, depth + 1, node);
}

/* Takes the one document that is not empty. */
static enum status parse_stream(struct parser *parser, struct node **out)
{
    if (!(*out = document_node(parser->document, NODE_NULL, parser->origin)))
        return error_no_memory(parser->err);
    enum status status;
    while ((status = advance(parser)) == STATUS_OK && parser->event.type != YAML_STREAM_END_EVENT) {
        if (parser->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        struct node *node;
        if ((status = advance(parser)) != STATUS_OK ||
            (status = parse_node(parser, 0, false, &node)) != STATUS_OK)
            break;
        if (node->kind == NODE_NULL)
            continue;
        if ((*out)->kind != NODE_NULL)
            return origin_error(node->origin, parser->err,
                                "a second document starts here; remove the \"---\" above");
        *out = node;
    }
    return status;
}

enum status document_parse(struct document *document, const char *bytes, size_t size,
                           struct origin origin, struct node **out, struct error *err)
{
    if (size > DOCUMENT_BYTES_MAX)
        return origin_error(origin, err, "longer than the %d bytes that a cluster file may have",
                            DOCUMENT_BYTES_MAX);
    struct parser parser = {
        .document = document, .bytes = bytes, .size = size, .origin = origin, .err = err};
    if (!yaml_parser_initialize(&parser.yaml))
        return error_no_memory(err);
    yaml_parser_set_input_string(&parser.yaml, (const unsigned char *)bytes, size);
    if (size >= 2 && !bytes[0] != !bytes[1]) /* UTF-16 without a byte order mark. */
        yaml_parser_set_encoding(&parser.yaml,
                                 bytes[0] ? YAML_UTF16LE_ENCODING : YAML_UTF16BE_ENCODING);
    enum status status = parse_stream(&parser, out);
    if (status == STATUS_OK && origin.line == 0)
        status = keep_uncut(&parser, *out);
    yaml_event_delete(&parser.event);
    yaml_parser_delete(&parser.yaml);
    return status;
}
