/* Shared by the csv, idx and npy targets: takes the input through all that a file can meet. */
#ifndef PSD_TESTS_FUZZ_DATA_JOB_H
#define PSD_TESTS_FUZZ_DATA_JOB_H

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/job/tables.h"
#include "worker/data/data.h"
#include "worker/data/stream.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* What training stores must be readable. */
static struct schema *stored_schema(const struct data *data)
{
    struct error err;
    struct schema *schema;
    char *text = schema_to_json(data_schema(data)), *hint = schema_hint(data_schema(data));
    if (!text || !hint || schema_from_json(text, hint, &schema, &err))
        abort();
    free(text);
    free(hint);
    return schema;
}

/* The file must be readable under its own schema without a crash. */
static void predict_from(const struct data *data, const char *path)
{
    struct error err;
    struct schema *schema = stored_schema(data);
    struct stream *stream;
    struct batch batch;
    if (!stream_open(schema, &(struct stream_options){.features = path, .batch_rows = 3}, &stream,
                     &err)) {
        while (!stream_next(stream, &batch, &err) && batch.rows)
            continue;
        stream_free(stream);
    }
    schema_free(schema);
}

/* Whatever was accepted must give the net numbers. */
static void gather_from(const struct data *data, enum data_set set)
{
    size_t inputs = data_schema(data)->input_width,
           width = inputs + data_schema(data)->target_width;
    float *values = calloc(width, sizeof *values);
    assert(values);
    psd_rows rows = data_rows(data, set);
    for (int64_t row = 0; row < (rows.parts ? rows.parts[0] : rows.count); row++) {
        data_gather(data, set, &row, 1, values, values + inputs);
        int64_t keys[TABLES_MAX];
        data_gather_keys(data, set, &row, 1, keys);
        float weight = 1;
        if (set == SET_TRAIN && data_is_weighted(data))
            data_gather_weights(data, &row, 1, &weight);
        assert(weight >= 0);
        for (size_t i = 0; i < width; i++)
            assert(isfinite(values[i]));
    }
    free(values);
}

/* NULL if the data is refused. */
static struct data *load_job(const struct config *config, struct data_options options)
{
    struct data *data = NULL;
    struct error err;
    if (data_load(config, options, &data, &err))
        return NULL;
    psd_bytes offer = data_summary(data);
    if (data_finish(data, &offer, &err)) {
        assert(err.status == STATUS_INVALID);
        data_free(data);
        return NULL;
    }
    gather_from(data, SET_TRAIN);
    if (config->data.test.features)
        gather_from(data, SET_TEST);
    return data;
}

/* The file is `magic` and then the bytes. Its size chooses the settings, so seeds are plain files.
 * An array serves as its own labels. */
static void run_data_job(const char *magic, size_t magic_size, const uint8_t *bytes, size_t size)
{
    int scratch = memfd_create("data", 0), fd = dup2(scratch, 100);
    close(scratch);
    if (write(fd, magic, magic_size) != (ssize_t)magic_size ||
        write(fd, bytes, size) != (ssize_t)size)
        abort();
    char path[] = "/proc/self/fd/100", part[] = "/proc/self/fd/10{task}";

    bool is_array = magic_size > 0;
    struct layer_config layer = {0};
    char *first = "0", *any = "*", *gaps[] = {"-", "-9"};
    size_t choice = size * 2654435761u >> 8;
    bool split = choice & 8, has_keys = !is_array && choice % 5 == 0;
    struct data_source source = {.features = split ? part : path, .per_task = split};
    source.labels = is_array ? source.features : NULL;
    struct config config = {
        .cluster.workers = 1,
        .model = {.layers = &layer,
                  .layer_count = 1,
                  .loss = (enum loss)(size % 3),
                  .class_weight.balanced = size % 3 && choice & 16,
                  .embeddings.columns = {choice & 8192 ? &any : &first,
                                         choice % 3 == 0 && choice & 4096}},
        .data = {.train = source,
                 .test = choice & 32 ? source : (struct data_source){0},
                 .missing = (enum missing)(size / 3 % 4),
                 .normalize = choice & 1 ? NORMALIZE_STANDARD : NORMALIZE_NONE,
                 .validation_split = choice & 2 ? 0.3 : 0,
                 .weight = has_keys && choice & 64 ? "1" : NULL,
                 .categorical = {&first, !is_array && choice & 4}},
    };
    if (has_keys)
        config.data.format = (struct format_config){.encoding = choice & 128 ? "shift_jis" : NULL,
                                                    .delimiter = choice & 256 ? " " : NULL,
                                                    .header = (enum header_key)(choice / 512 % 3),
                                                    .skip_rows = choice & 2048 ? 1 : 0,
                                                    .date_order = DATE_DAY_FIRST,
                                                    .missing_values = {gaps, 2}};
    struct data *data = load_job(&config, (struct data_options){.first_rules = choice % 7 == 0});
    if (data) {
        predict_from(data, path);
        data_free(load_job(&config, (struct data_options){.base = stored_schema(data)}));
    }
    data_free(data);
    close(fd);
}

#endif
