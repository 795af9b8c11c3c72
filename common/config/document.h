/* YAML as a tree of untyped nodes, each of which remembers where it was written. */
#ifndef PSD_CONFIG_DOCUMENT_H
#define PSD_CONFIG_DOCUMENT_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

#define DOCUMENT_BYTES_MAX (1 << 20)
#define DOCUMENT_DEPTH_MAX 16
#define DOCUMENT_MEMBERS_MAX 4096 /* In one list or map. */

enum node_kind { NODE_NULL, NODE_TEXT, NODE_LIST, NODE_MAP };

struct origin {
    const char *name; /* The file, flag or variable. Borrowed for the document's life. */
    int line;         /* From 1 in a file, else 0. */
};

struct node {
    enum node_kind kind;
    struct origin origin;
    const char *key;   /* In a map. */
    const char *text;  /* Empty unless NODE_TEXT. */
    const char *uncut; /* Or NULL. See node_whole_text. */
    bool is_blank;     /* A null that is not spelt out. */
    struct node *first, *last, *next;
    size_t count;
};

/* Starts zeroed, and owns every node and string made through it. */
struct document {
    struct node *root;
    struct allocation *allocations;
};

void document_fini(struct document *document);

/* Both return NULL when out of memory. */
char *document_copy(struct document *document, const char *text, size_t length);
struct node *document_node(struct document *document, enum node_kind kind, struct origin origin);

/* Parses YAML into a tree that is not yet part of the root. Empty input gives NODE_NULL. */
enum status document_parse(struct document *document, const char *bytes, size_t size,
                           struct origin origin, struct node **out, struct error *err);

/* Puts `value` at a path such as "model.layers.0.units", making maps on the way. The index after a
 * list's last appends, and a null removes an item. */
enum status document_set(struct document *document, const char *path, struct node *value,
                         struct error *err);

void node_append(struct node *parent, struct node *child);
void node_remove(struct node *parent, const struct node *child);

/* A map's member, even a null one, or NULL. `map` may be NULL or of another kind. */
struct node *node_member(const struct node *map, const char *key);

/* The text of a path or a name. On the command line, where nobody writes comments after those,
 * " #" and what follows are part of it. */
const char *node_whole_text(const struct node *node);

/* False for NULL, a null, and a map with nothing set in it. */
bool node_is_set(const struct node *node);

/* The node at `path` if it is set, else NULL. */
const struct node *node_find(const struct node *root, const char *path);

/* The node at `path`, or the last one on the way there. */
const struct node *node_nearest(const struct node *root, const char *path);

/* Records STATUS_INVALID as "FILE:LINE: text". */
void origin_record(struct origin origin, struct error *err, const char *format, ...) PRINTF_LIKE(3);
#define origin_error(origin, err, ...) (origin_record(origin, err, __VA_ARGS__), STATUS_INVALID)

#endif
