/* A model that psd-worker accepts must look up any key, and run, within bounds. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "worker/saved_model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void run_a_row(const struct saved_model *model, int64_t key)
{
    struct net *net = model->net;
    int64_t keys[PSD_TABLES_MAX];
    for (size_t i = 0; i < model->embeddings.count; i++)
        keys[i] = key;
    float *features = calloc(net->inputs, sizeof *features);
    embeddings_look_up(&model->embeddings, keys, 1, features + net->plain_inputs, net->inputs);
    net_forward_uniform(net, model->parameters, features, 1);
    free(features);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[32];
    int fd = memfd_create("model", 0);
    if (write(fd, data, size) != (ssize_t)size)
        abort();
    snprintf(path, sizeof path, "/dev/fd/%d", fd);
    struct saved_model model;
    struct error err;
    if (saved_model_read(&model, path, 1, &err) == STATUS_OK) {
        run_a_row(&model, INT64_MIN);
        run_a_row(&model, 0);
        run_a_row(&model, INT64_MAX);
    }
    saved_model_fini(&model);
    close(fd);
    return 0;
}
