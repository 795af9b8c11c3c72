#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "worker/weights.h"

static struct net *net;
static float stored[] = {1, 2, 3, 4, 5, 6, 7, 8}, parameters[8];
static struct tensor tensors[] = {
    {"layers.0.bias", "F32", 1, {2}, 2, stored + 6, 2 * sizeof(float)},
    {"layers.0.weight", "F32", 2, {2, 3}, 6, stored, 6 * sizeof(float)},
    {"layers.1.bias", "F32", 1, {2}, 2, stored, 2 * sizeof(float)},
};
static struct error err;

static void make_net(void)
{
    struct layer_config layer = {.units = 2};
    cr_assert_eq(net_new(&(struct net_shape){3, &layer, 1, LOSS_MSE, {0}}, 1, &net, &err),
                 STATUS_OK);
}

static void free_net(void)
{
    net_free(net);
}

TestSuite(weights, .init = make_net, .fini = free_net, .timeout = 30);

static enum status read_first(size_t count)
{
    struct iovec header;
    cr_assert_eq(safetensors_header(tensors, count, NULL, &header, &err), STATUS_OK);
    char bytes[1024];
    size_t size = header.iov_len;
    memcpy(bytes, header.iov_base, size);
    free(header.iov_base);
    for (size_t i = 0; i < count; size += tensors[i++].size)
        memcpy(bytes + size, tensors[i].data, tensors[i].size);

    struct safetensors *file;
    cr_assert_eq(safetensors_parse(bytes, size, &file, &err), STATUS_OK);
    enum status status = weights_read(net, &(struct embeddings){0}, file, parameters, &err);
    safetensors_free(file);
    return status;
}

static void expect_refusal(size_t count, const char *text)
{
    cr_assert_eq(read_first(count), STATUS_INVALID);
    cr_expect_not_null(strstr(err.text, text), "%s", err.text);
}

Test(weights, tensors_are_found_by_name_in_any_order)
{
    cr_assert_eq(read_first(2), STATUS_OK);
    cr_expect_arr_eq(parameters, stored, sizeof stored);
}

Test(weights, missing_tensor_is_named)
{
    expect_refusal(1, "no tensor \"layers.0.weight\";");
}

Test(weights, misnamed_tensor_is_named_beside_the_right_name)
{
    tensors[1].name = "0.weight";
    expect_refusal(2, "no tensor \"layers.0.weight\" but an unknown tensor \"0.weight\"");
}

Test(weights, extra_tensor_is_named)
{
    expect_refusal(3, "an unknown tensor \"layers.1.bias\"");
}

Test(weights, transposed_tensor_is_refused_with_both_shapes)
{
    tensors[1].shape[0] = 3;
    tensors[1].shape[1] = 2;
    expect_refusal(2, "layers.0.weight has shape [3, 2]; expected [2, 3]");
}

Test(weights, value_that_is_not_finite_is_located)
{
    stored[7] = -INFINITY;
    expect_refusal(2, "element 1 of layers.0.bias is infinite");
}
