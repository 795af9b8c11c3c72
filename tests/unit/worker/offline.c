/* eval and predict, on a stored model that tells an ant (size 0), a "=bee" (3) and a "cow, brown"
 * (6) apart. It also has a categorical column, colour, and drops rows with gaps. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/store/safetensors.h"
#include "worker/commands.h"
#include "worker/saved_model.h"

#define MODEL "tests/fixtures/worker-model-v1.safetensors"

static struct error err;

static void give_input(const char *text)
{
    int fd = memfd_create("input", 0);
    cr_assert_eq(pwrite(fd, text, strlen(text), 0), (ssize_t)strlen(text));
    cr_assert_geq(dup2(fd, STDIN_FILENO), 0);
}

static void capture_output(void)
{
    cr_assert_geq(dup2(memfd_create("output", 0), STDOUT_FILENO), 0);
    cr_assert_geq(dup2(memfd_create("log", 0), STDERR_FILENO), 0);
}

static char *written_to(int fd)
{
    static char text[4096];
    ssize_t size = pread(fd, text, sizeof text - 1, 0);
    cr_assert_geq(size, 0);
    text[size] = '\0';
    return text;
}

TestSuite(offline, .init = capture_output, .timeout = 30);

Test(offline, predict_writes_a_safe_row_for_each_row_with_pytorchs_probabilities)
{
    give_input("prediction,colour,size\n@a,red,0\nb,blue,3\nc,red,\nd,green,6\n");
    struct stream_options input = {
        .features = "-", .keep = (const char *[]){"prediction"}, .keep_count = 1};
    cr_assert_eq(predict_run(MODEL, input, 0, &err), STATUS_OK, "%s", err.text);

    static const char *const starts[] = {
        "input_prediction,prediction,probability_=bee,probability_ant,\"probability_cow, brown\"",
        "'@a,ant,0.00850", "b,'=bee,0.9919", "c,,,,", "d,\"cow, brown\",0.00661"};
    char *rest = written_to(STDOUT_FILENO);
    for (size_t i = 0; i < 5; i++) {
        const char *line = strsep(&rest, "\n");
        cr_assert(line && strncmp(line, starts[i], strlen(starts[i])) == 0, "line %zu", i);
    }
    cr_expect_str_empty(rest);
    cr_expect_not_null(strstr(written_to(STDERR_FILENO), "given an empty prediction: 1"));
}

Test(offline, predict_fails_when_its_output_cannot_be_written)
{
    give_input("colour,size\nred,0\n");
    cr_assert_not_null(freopen("/dev/full", "w", stdout));
    cr_expect_eq(predict_run(MODEL, (struct stream_options){.features = "-"}, 0, &err),
                 STATUS_FAILED);
    cr_expect_not_null(strstr(err.text, "write standard output"));
}

Test(offline, eval_gives_the_rates_of_each_class)
{
    give_input("size,colour,kind\n0,red,ant\n0,red,ant\n3,red,ant\n3,red,=bee\n,red,ant\n");
    cr_assert_eq(eval_run(MODEL, (struct stream_options){.features = "-"}, true, &err), STATUS_OK,
                 "%s", err.text);
    const char *output = written_to(STDOUT_FILENO);
    cr_expect_not_null(strstr(output, "{\"rows\": 4, \"skipped_rows\": 1,"));
    cr_expect_not_null(strstr(output, "\"accuracy\": 0.75,"));
    cr_expect_not_null(
        strstr(output, "\"=bee\", \"rows\": 1, \"precision\": 0.5, \"recall\": 1.0,"));
    cr_expect_not_null(strstr(
        output, "\"ant\", \"rows\": 3, \"precision\": 1.0, \"recall\": 0.666666667, \"f1\": 0.8}"));
    cr_expect_not_null(strstr(output, "\"rows\": 0, \"precision\": null, \"recall\": null,"));
}

Test(offline, net_is_described_as_it_was_stored)
{
    struct safetensors *file;
    struct saved_model model;
    cr_assert_eq(safetensors_open(MODEL, &file, &err), STATUS_OK);
    cr_assert_eq(saved_model_read(&model, MODEL, 1, &err), STATUS_OK);
    char *text = saved_model_describe(model.net);
    cr_expect_str_eq(text, safetensors_metadata(file, SAVED_MODEL_NET_KEY));
    free(text);
    saved_model_fini(&model);
    safetensors_free(file);
}

/* Reads a copy of the model in which the first `from` is overwritten with `to`. */
static void expect_refusal(const char *from, const char *to, const char *message)
{
    char bytes[4096], path[32];
    FILE *file = fopen(MODEL, "rb");
    cr_assert_not_null(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    char *place = memmem(bytes, size, from, strlen(from));
    cr_assert_not_null(place, "%s", from);
    while (*to)
        *place++ = *to++;
    int fd = memfd_create("model", 0);
    cr_assert_eq(write(fd, bytes, size), (ssize_t)size);
    snprintf(path, sizeof path, "/dev/fd/%d", fd);

    struct saved_model model;
    cr_expect_eq(saved_model_read(&model, path, 1, &err), STATUS_INVALID);
    cr_expect_not_null(strstr(err.text, message), "%s", err.text);
    saved_model_fini(&model);
    close(fd);
}

Test(offline, model_with_foreign_later_or_inconsistent_metadata_is_refused)
{
    expect_refusal("psd.net", "abc", "has no \"psd.net\" in its metadata");
    expect_refusal("1,\\\"inputs", "3", "has version 3; this psd-worker reads up to version 2");
    expect_refusal("1,\\\"inputs", "2", "the embeddings lack valid columns");
    expect_refusal("tanh", "sinh", "layer 0 has the unknown activation \"sinh\"");
    expect_refusal("3,\\\"loss", "4", "disagree on the inputs");
    expect_refusal("4,\\\"activation", "0", "layer 0 lacks valid units");
    expect_refusal("4,\\\"activation", "5", "has shape [4, 3]; expected [5, 3]");
}
