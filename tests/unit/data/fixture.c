#include "tests/unit/data/fixture.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "common/base/text.h"
#include "common/base/util.h"

struct layer_config last_layer;
char *base;
bool first_rules;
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

void fixture_leave(void)
{
    free(base);
    while (loaded_count)
        data_free(loaded[--loaded_count]);
    DIR *files = opendir(folder);
    if (!files)
        return;
    for (struct dirent *file; (file = readdir(files));)
        unlinkat(dirfd(files), file->d_name, 0);
    closedir(files);
    rmdir(folder);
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

enum status load_workers(struct data **workers, int count, struct error *err)
{
    psd_bytes offers[8];
    job.cluster.workers = count;
    for (int task = 0; task < count; task++) {
        cr_assert_lt(loaded_count, COUNT_OF(loaded));
        enum status status = data_load(
            &job,
            (struct data_options){.task = task, .base = read_base(), .first_rules = first_rules},
            &workers[task], err);
        if (status != STATUS_OK)
            return status;
        loaded[loaded_count++] = workers[task];
        offers[task] = data_summary(workers[task]);
    }
    enum status status = data_finish(workers[0], data_is_split(workers[0]) ? offers : NULL, err);
    for (int task = 1; task < count; task++)
        cr_expect_eq(data_finish(workers[task], offers, err), status, "all workers end alike");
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
