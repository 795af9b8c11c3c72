/* Loads cluster files from text. Each test runs in a scratch folder, with an empty environment. */
#ifndef PSD_TESTS_CONFIG_FIXTURE_H
#define PSD_TESTS_CONFIG_FIXTURE_H

#include <criterion/criterion.h>

#include "common/config/config.h"

#define CLUSTER "cluster: {ps: [localhost:2222], worker: 4}\n"
#define CLIENT_JOB CLUSTER "train: {epochs: 2}\n"
#define WHOLE_JOB                                                       \
    CLIENT_JOB "model: {layers: [{units: 8}, {units: 3}], loss: mse}\n" \
               "data: {train: train.csv}\n"

#define FILE_PATH "jobs/job.yaml"
#define SCRATCH_SUITE(name) \
    TestSuite(name, .init = scratch_enter, .fini = scratch_leave, .timeout = 30)

/* Expands to a config_source with these --set values. */
#define SET(...)                                                        \
    ((struct config_source){.overrides = (const char *[]){__VA_ARGS__}, \
                            .override_count =                           \
                                sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)})
#define PLAIN ((struct config_source){0})

void scratch_enter(void);
void scratch_leave(void);

/* These results last until the test ends. */
const char *in_scratch(const char *path);
const struct config *load(const char *text, struct config_source source);
const struct config *load_bytes(const char *bytes, size_t size, struct config_source source);
const json_t *settings_of(const char *text, struct config_source source);

void expect_refusal(const char *text, struct config_source source, const char *message_part);

#endif
