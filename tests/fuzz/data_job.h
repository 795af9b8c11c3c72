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

#include "worker/data/data.h"
#include "worker/data/stream.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* The stored schema must be readable, and the file must be readable under it without a crash. */
static void predict_from(const struct data *data, const char *path)
{
    struct error err;
    struct schema *schema;
    char *text = schema_to_json(data_schema(data));
    if (!text || schema_from_json(text, NULL, &schema, &err))
        abort();
    free(text);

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
static void gather_from(const struct data *data)
{
    size_t inputs = data_schema(data)->input_width,
           width = inputs + data_schema(data)->target_width;
    float *values = calloc(width, sizeof *values);
    assert(values);
    for (int64_t row = 0; row < data_rows(data, SET_TRAIN).count; row++) {
        data_gather(data, SET_TRAIN, &row, 1, values, values + inputs);
        for (size_t i = 0; i < width; i++)
            assert(isfinite(values[i]));
    }
    free(values);
}

/* The file is `magic` and then the bytes. Its size chooses the settings, so seeds are plain files.
 * An array serves as its own labels. */
static void run_data_job(const char *magic, size_t magic_size, const uint8_t *bytes, size_t size)
{
    int fd = memfd_create("data", 0);
    if (write(fd, magic, magic_size) != (ssize_t)magic_size ||
        write(fd, bytes, size) != (ssize_t)size)
        abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    bool is_array = magic_size > 0;
    struct layer_config layer = {0};
    char *first = "0";
    struct config config = {
        .cluster.workers = 1,
        .model = {.layers = &layer, .layer_count = 1, .loss = (enum loss)(size % 3)},
        .data = {.train = {.features = path, .labels = is_array ? path : NULL},
                 .missing = (enum missing)(size / 3 % 3),
                 .normalize = size & 1 ? NORMALIZE_STANDARD : NORMALIZE_NONE,
                 .validation_split = size & 2 ? 0.3 : 0,
                 .categorical = {&first, !is_array && size & 4}},
    };
    struct data *data = NULL;
    struct error err;
    if (!data_load(&config, (struct data_options){0}, &data, &err) && !data_finish(data, NULL, &err)) {
        gather_from(data);
        predict_from(data, path);
    }
    data_free(data);
    close(fd);
}

#endif
