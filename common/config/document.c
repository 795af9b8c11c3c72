#include "common/config/document.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/scalar.h"

struct allocation {
    struct allocation *next;
    void *memory[];
};

static void *allocate(struct document *document, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + size);
    if (!allocation)
        return NULL;
    allocation->next = document->allocations;
    document->allocations = allocation;
    return allocation->memory;
}

void document_fini(struct document *document)
{
    while (document->allocations) {
        struct allocation *next = document->allocations->next;
        free(document->allocations);
        document->allocations = next;
    }
    document->root = NULL;
}

char *document_copy(struct document *document, const char *text, size_t length)
{
    char *copy = allocate(document, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

struct node *document_node(struct document *document, enum node_kind kind, struct origin origin)
{
    struct node *node = allocate(document, sizeof *node);
    if (node)
        *node = (struct node){.kind = kind, .origin = origin, .text = ""};
    return node;
}

void origin_record(struct origin origin, struct error *err, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (origin.line)
        error_record(err, STATUS_INVALID, "%s:%d: %s", origin.name, origin.line, text);
    else
        error_record(err, STATUS_INVALID, "%s: %s", origin.name, text);
}

void node_append(struct node *parent, struct node *child)
{
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    parent->count++;
}

void node_remove(struct node *parent, const struct node *child)
{
    struct node *rest = parent->first;
    parent->first = parent->last = NULL;
    parent->count = 0;
    while (rest) {
        struct node *node = rest;
        rest = node->next;
        node->next = NULL;
        if (node != child)
            node_append(parent, node);
    }
}

static struct node *member_named(const struct node *map, const char *key, size_t length)
{
    for (struct node *node = map && map->kind == NODE_MAP ? map->first : NULL; node;
         node = node->next)
        if (strncmp(node->key, key, length) == 0 && !node->key[length])
            return node;
    return NULL;
}

struct node *node_member(const struct node *map, const char *key)
{
    return member_named(map, key, strlen(key));
}

const char *node_whole_text(const struct node *node)
{
    return node->uncut ? node->uncut : node->text;
}

bool node_is_set(const struct node *node)
{
    if (!node || node->kind != NODE_MAP)
        return node && node->kind != NODE_NULL;
    for (const struct node *member = node->first; member; member = member->next)
        if (node_is_set(member))
            return true;
    return false;
}

/* Follows *path through maps as far as it leads, and leaves the rest in *path. */
static const struct node *follow(const struct node *node, const char **path)
{
    while (**path) {
        size_t length = strcspn(*path, ".");
        const struct node *member = member_named(node, *path, length);
        if (!member)
            break;
        node = member;
        *path += length + ((*path)[length] == '.');
    }
    return node;
}

const struct node *node_find(const struct node *root, const char *path)
{
    const struct node *node = follow(root, &path);
    return !*path && node_is_set(node) ? node : NULL;
}

const struct node *node_nearest(const struct node *root, const char *path)
{
    return follow(root, &path);
}

/* Finds the child that `name` stands for in a map or a list, adding a null one if it is new. */
static enum status child_at(struct document *document, struct node *parent, const char *name,
                            struct origin origin, struct node **out, struct error *err)
{
    if (parent->kind == NODE_NULL) {
        parent->kind = NODE_MAP;
        parent->origin = origin;
    }
    if (parent->kind == NODE_TEXT)
        return origin_error(origin, err, "\"%.80s\" is a single value, with no \"%.80s\" in it",
                            parent->text, name);
    *out = node_member(parent, name);
    if (parent->kind == NODE_LIST) {
        int64_t index;
        if (!scalar_whole(name, &index) || index < 0 || index > (int64_t)parent->count)
            return origin_error(origin, err,
                                "\"%.80s\" is not a place in a list of %zu; they count from 0",
                                name, parent->count);
        for (*out = parent->first; *out && index > 0; index--)
            *out = (*out)->next;
    }
    if (*out)
        return STATUS_OK;
    if (parent->count == DOCUMENT_MEMBERS_MAX)
        return origin_error(origin, err, "a list or map may have %d members", DOCUMENT_MEMBERS_MAX);
    if (!(*out = document_node(document, NODE_NULL, origin)))
        return error_no_memory(err);
    (*out)->key = name;
    node_append(parent, *out);
    return STATUS_OK;
}

enum status document_set(struct document *document, const char *path, struct node *value,
                         struct error *err)
{
    char *rest = document_copy(document, path, strlen(path));
    if (!rest)
        return error_no_memory(err);
    struct node *parent, *node = document->root;
    int depth = 0;
    do {
        const char *name = strsep(&rest, ".");
        if (!*name || ++depth > DOCUMENT_DEPTH_MAX)
            return origin_error(value->origin, err, "expected a key such as train.epochs");
        parent = node;
        enum status status = child_at(document, parent, name, value->origin, &node, err);
        if (status != STATUS_OK)
            return status;
    } while (rest);

    value->key = node->key;
    value->next = node->next;
    *node = *value;
    if (parent->kind == NODE_LIST && node->kind == NODE_NULL)
        node_remove(parent, node);
    return STATUS_OK;
}
