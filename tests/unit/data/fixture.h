/* Each test runs in a new temporary folder, and names its files by relative paths. */
#ifndef PSD_TESTS_DATA_FIXTURE_H
#define PSD_TESTS_DATA_FIXTURE_H

#include <criterion/criterion.h>
#include <stddef.h>
#include <string.h>

#include "worker/data/data.h"

#define SHOWN_ROWS_MAX 256
#define VALUES_MAX 4096

/* The job under test: mse on "t.csv", `units: auto`, nothing normalised. Tests change it. */
extern struct config job;
extern struct layer_config last_layer;
extern char *base; /* The schema of model.init, or NULL. It is freed when the test ends. */
extern bool first_rules;
extern char logged[VALUES_MAX]; /* By the last load. */

/* These last as long as the block that they are in. */
#define NAMES(...) \
    ((struct names){(char *[]){__VA_ARGS__}, sizeof((char *[]){__VA_ARGS__}) / sizeof(char *)})
#define EMBED(...) (job.model.embeddings.columns = NAMES(__VA_ARGS__))

void fixture_enter(void);
void fixture_leave(void);

#define DATA_SUITE(name) \
    TestSuite(name, .init = fixture_enter, .fini = fixture_leave, .timeout = 60)

void put_bytes(const char *path, const void *bytes, size_t size);
void put_text(const char *path, const char *text);

/* Adds a gzip member to the file. */
void put_gzip(const char *path, const void *bytes, size_t size);

/* `shape` is as Python writes it. */
void put_npy(const char *path, const char *descr, bool fortran, const char *shape,
             const void *bytes, size_t size);

/* The job's data, finished. It lasts until the test ends. */
struct data *load(void);
struct data *load_text(const char *text);

/* Loads the job on each of `count` workers, and exchanges their summaries. Unless the test has
 * set data.cache_dir, or the table is large, it expects the same outcome from building a cache and
 * from using one. */
enum status load_workers(struct data **workers, int count, struct error *err);

/* Expects STATUS_INVALID, with `words` in the message. */
void expect_refusal(const char *words);
void expect_text_refusal(const char *text, const char *words);
void expect_error(enum status status, const struct error *err, const char *words);

/* The first rows of a set as text: "1 2 > 3; 4 5 > 6". It lasts until the next call. */
const char *show(const struct data *data, enum data_set set, size_t rows);
const char *show_rows(const struct schema *schema, const float *inputs, const float *targets,
                      size_t rows);

/* The same for keys, column by column: "7 8; 100 200". */
const char *show_set_keys(const struct data *data, enum data_set set, size_t rows);
const char *show_keys(const struct schema *schema, const int64_t *keys, size_t rows);

#define expect_rows(data, set, rows, text) cr_expect_str_eq(show(data, set, rows), text)

/* Whether a line of the description holds `words`. */
bool describes(const struct data *data, const char *words);

#endif
