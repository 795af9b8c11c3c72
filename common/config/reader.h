/* The steps from a document to a struct config. Private to common/config. */
#ifndef PSD_CONFIG_READER_H
#define PSD_CONFIG_READER_H

#include "common/config/document.h"
#include "common/config/schema.h"

struct reader {
    struct config *config;
    const struct node *root;
    /* Where relative paths start. All are absolute; run_dir may be NULL. */
    const char *current_dir, *file_dir, *run_dir;
    struct error *err;
};

/* One key's value, on its way into a field. */
struct entry {
    const struct key *key;
    const struct node *node;
    const char *path; /* "train.epochs" */
};

/* read.c: fills the config from the root, key by key. */
enum status reader_document(struct reader *reader);

/* read_value.c: single values. */
enum status reader_mismatch(struct reader *reader, struct entry entry, const char *advice);
enum status reader_whole(struct reader *reader, struct entry entry, int64_t *out);
enum status reader_text(struct reader *reader, struct entry entry, char **out);
enum status reader_path(struct reader *reader, struct entry entry, char **out);
enum status reader_value(struct reader *reader, struct entry entry, void *field);

/* read_list.c: values that may be lists. */
enum status reader_addresses(struct reader *reader, struct entry entry, struct address **out,
                             int *count);
enum status reader_workers(struct reader *reader, struct entry entry, int *out);
enum status reader_names(struct reader *reader, struct entry entry, struct names *out);
enum status reader_tables(struct reader *reader, struct entry entry, struct data_source *out);
enum status reader_weights(struct reader *reader, struct entry entry, struct class_weights *out);
enum status reader_variables(struct reader *reader, struct entry entry);

/* resolve.c: the defaults that depend on other keys, and the rules between keys. */
enum status reader_resolve(struct reader *reader);

/* environment.c: puts TF_CONFIG's cluster into the document. */
enum status environment_apply(struct document *document, struct error *err);

/* environment.c: a variable's value, or NULL if it is unset or empty. */
const char *environment_get(const char *name);

/* read_value.c: `path` from `dir`, without "." parts and doubled slashes. NULL without memory. */
char *reader_join_path(const char *dir, const char *path);

#endif
