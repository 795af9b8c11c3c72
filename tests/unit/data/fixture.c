#include "tests/unit/data/fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/job/tables.h"
#include "worker/data/fingerprint.h"

#define WORKERS_MAX 8
#define REPEATED_BYTES_MAX 100000

struct layer_config last_layer;
char *base;
bool first_rules;
char logged[VALUES_MAX];
struct config job = {
    .cluster.workers = 1,
    .model = {.layers = &last_layer, .layer_count = 1, .loss = LOSS_MSE},
    .data = {.train.features = "t.csv", .normalize = NORMALIZE_NONE},
    .train.seed = 1,
};

static char folder[] = "/tmp/psd-data-XXXXXX";
static struct data *loaded[128];
static size_t loaded_count;

void fixture_enter(void)
{
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

void fixture_leave(void)
{
    free(base);
    while (loaded_count)
        data_free(loaded[--loaded_count]);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void put_bytes(const char *path, const void *bytes, size_t size)
{
    unlink(path); /* Earlier data may still map it. */
    FILE *file = fopen(path, "wb");
    cr_assert(file);
    cr_expect_eq(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

void put_text(const char *path, const char *text)
{
    put_bytes(path, text, strlen(text));
}

void put_gzip(const char *path, const void *bytes, size_t size)
{
    gzFile file = gzopen(path, "ab1");
    cr_assert_eq(gzfwrite(bytes, 1, size, file), size);
    cr_assert_eq(gzclose(file), Z_OK);
}

void put_npy(const char *path, const char *descr, bool fortran, const char *shape,
             const void *bytes, size_t size)
{
    char file[128 + VALUES_MAX] = "\x93NUMPY\1\0\x76\0";
    memset(file + 10, ' ', 117);
    int length = snprintf(file + 10, 117, "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }",
                          descr, fortran ? "True" : "False", shape);
    file[10 + length] = ' ';
    file[127] = '\n';
    memcpy(file + 128, bytes, size);
    put_bytes(path, file, 128 + size);
}

static struct schema *read_base(void)
{
    struct schema *schema = NULL;
    struct error err;
    if (base)
        cr_assert_eq(schema_from_json(base, NULL, &schema, &err), STATUS_OK, "%s", err.text);
    return schema;
}

static enum status load_and_finish(struct data **workers, int count, struct error *err)
{
    psd_bytes offers[WORKERS_MAX];
    job.cluster.workers = count;
    for (int task = 0; task < count; task++) {
        enum status status = data_load(
            &job,
            (struct data_options){.task = task, .base = read_base(), .first_rules = first_rules},
            &workers[task], err);
        if (status != STATUS_OK)
            return status;
        offers[task] = data_summary(workers[task]);
    }
    enum status status = data_finish(workers[0], data_is_split(workers[0]) ? offers : NULL, err);
    for (int task = 1; task < count; task++)
        cr_expect_eq(data_finish(workers[task], offers, err), status, "all workers end alike");
    return status;
}

static enum status load_logging(struct data **workers, int count, struct error *err)
{
    int log = memfd_create("log", 0), kept = dup(STDERR_FILENO);
    cr_assert(log >= 0 && kept >= 0 && dup2(log, STDERR_FILENO) >= 0);
    for (int task = 0; task < count; task++)
        workers[task] = NULL;
    enum status status = load_and_finish(workers, count, err);
    dup2(kept, STDERR_FILENO);
    memset(logged, 0, sizeof logged);
    cr_expect_geq(pread(log, logged, sizeof logged - 1, 0), 0);
    close(log);
    close(kept);
    return status;
}

static void add_rows(struct fingerprint *print, const struct data *data, enum data_set set,
                     int task)
{
    const struct schema *schema = data_schema(data);
    size_t width = 1 + schema->input_width + schema->target_width;
    float *values = calloc(width, sizeof *values);
    int64_t keys[TABLES_MAX];
    psd_rows rows = data_rows(data, set);
    cr_assert(values);
    for (int64_t row = 0; row < MIN_OF(rows.parts ? rows.parts[task] : rows.count, SHOWN_ROWS_MAX);
         row++) {
        if (set == SET_TRAIN && data_is_weighted(data))
            data_gather_weights(data, &row, 1, values);
        data_gather(data, set, &row, 1, values + 1, values + 1 + schema->input_width);
        data_gather_keys(data, set, &row, 1, keys);
        fingerprint_add(print, values, width * sizeof *values);
        fingerprint_add(print, keys, schema->key_count * sizeof *keys);
    }
    free(values);
}

/* Of all that psd, the net and the user get to see. */
static struct fingerprint outcome(struct data **workers, int count, enum status status,
                                  const struct error *err)
{
    struct fingerprint print = {0};
    fingerprint_add_text(&print, status ? err->text : NULL);
    for (int task = 0; task < count && workers[task]; task++) {
        const struct data *data = workers[task];
        fingerprint_add(&print, data_summary(data).data, data_summary(data).size);
        for (size_t i = 0; data_description(data, i); i++)
            fingerprint_add_text(&print, data_description(data, i));
        if (status != STATUS_OK)
            continue;
        char *schema = schema_to_json(data_schema(data));
        fingerprint_add_text(&print, schema);
        free(schema);
        fingerprint_add_text(&print, data_departs_from_first_rules(data) ? "departs" : NULL);
        for (int set = 0; set < SET_COUNT; set++)
            add_rows(&print, data, set, task);
    }
    return print;
}

/* The first load meets whatever the test's earlier loads have left, so a setting that shapes the
 * rows without making a cache stale shows here too. */
static void expect_same_from_cache(int count, struct fingerprint expected)
{
    job.data.cache_dir = ".";
    for (int round = 0; round < 2; round++) {
        struct data *workers[WORKERS_MAX];
        struct error err;
        enum status status = load_logging(workers, count, &err);
        cr_expect_str_eq(outcome(workers, count, status, &err).text, expected.text, "%s", logged);
        cr_expect(!round || status || !strstr(logged, "building"), "%s", logged);
        for (int task = 0; task < count; task++)
            data_free(workers[task]);
    }
    job.data.cache_dir = NULL;
}

enum status load_workers(struct data **workers, int count, struct error *err)
{
    struct stat info;
    cr_assert(count <= WORKERS_MAX && loaded_count + (size_t)count <= COUNT_OF(loaded));
    enum status status = load_logging(workers, count, err);
    for (int task = 0; task < count && workers[task]; task++)
        loaded[loaded_count++] = workers[task];
    bool is_costly = stat(job.data.train.features, &info) == 0 &&
                     (S_ISFIFO(info.st_mode) || info.st_size > REPEATED_BYTES_MAX);
    if (!job.data.cache_dir && !is_costly)
        expect_same_from_cache(count, outcome(workers, count, status, err));
    return status;
}

struct data *load(void)
{
    struct data *data = NULL;
    struct error err;
    enum status status = load_workers(&data, 1, &err);
    cr_assert_eq(status, STATUS_OK, "%s", err.text);
    return data;
}

struct data *load_text(const char *text)
{
    put_text("t.csv", text);
    return load();
}

void expect_error(enum status status, const struct error *err, const char *words)
{
    cr_assert_eq(status, STATUS_INVALID, "status %d instead of: %s", status, words);
    cr_expect(strstr(err->text, words), "[%s] lacks [%s]", err->text, words);
}

void expect_refusal(const char *words)
{
    struct data *data;
    struct error err;
    expect_error(load_workers(&data, 1, &err), &err, words);
}

void expect_text_refusal(const char *text, const char *words)
{
    put_text("t.csv", text);
    expect_refusal(words);
}

const char *show_rows(const struct schema *schema, const float *inputs, const float *targets,
                      size_t rows)
{
    static char text[8 * VALUES_MAX];
    text[0] = '\0';
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < schema->input_width; i++)
            text_append(text, sizeof text, "%s%g", i ? " " : row ? "; " : "", *inputs++);
        for (size_t i = 0; targets && i < schema->target_width; i++)
            text_append(text, sizeof text, "%s%g", i ? " " : " > ", *targets++);
    }
    return text;
}

const char *show(const struct data *data, enum data_set set, size_t rows)
{
    int64_t numbers[SHOWN_ROWS_MAX] = {0};
    float inputs[VALUES_MAX], targets[VALUES_MAX];
    cr_assert(rows <= SHOWN_ROWS_MAX && rows * data_schema(data)->input_width <= VALUES_MAX);
    for (size_t i = 0; i < rows; i++)
        numbers[i] = (int64_t)i;
    data_gather(data, set, numbers, rows, inputs, targets);
    return show_rows(data_schema(data), inputs, targets, rows);
}

const char *show_keys(const struct schema *schema, const int64_t *keys, size_t rows)
{
    static char text[8 * VALUES_MAX];
    text[0] = '\0';
    for (size_t i = 0; i < schema->key_count * rows; i++)
        text_append(text, sizeof text, "%s%lld",
                    i % rows ? " "
                    : i      ? "; "
                             : "",
                    (long long)keys[i]);
    return text;
}

const char *show_set_keys(const struct data *data, enum data_set set, size_t rows)
{
    int64_t numbers[SHOWN_ROWS_MAX] = {0}, keys[VALUES_MAX];
    cr_assert(rows <= SHOWN_ROWS_MAX && rows * data_schema(data)->key_count <= VALUES_MAX);
    for (size_t i = 0; i < rows; i++)
        numbers[i] = (int64_t)i;
    data_gather_keys(data, set, numbers, rows, keys);
    return show_keys(data_schema(data), keys, rows);
}

bool describes(const struct data *data, const char *words)
{
    for (size_t i = 0; data_description(data, i); i++)
        if (strstr(data_description(data, i), words))
            return true;
    return false;
}
