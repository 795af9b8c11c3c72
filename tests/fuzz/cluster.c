/* A cluster file, then after each 0x01 byte a --set value. Whatever loads must be written out as
 * YAML that loads to the same job. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/config/describe.h"

#define OVERRIDES_MAX 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct config *load(const void *bytes, size_t size, struct config_source source)
{
    int fd = memfd_create("cluster", MFD_CLOEXEC);
    if (fd < 0 || write(fd, bytes, size) != (ssize_t)size)
        abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    source.path = path;
    struct config *config = NULL;
    struct error err;
    enum status status = config_load(&source, &config, &err);
    if (status != STATUS_OK && status != STATUS_INVALID)
        abort();
    close(fd);
    return config;
}

static void check_round_trip(const struct config *config)
{
    char *yaml = config_to_yaml(config);
    struct config *again = yaml ? load(yaml, strlen(yaml), (struct config_source){0}) : NULL;
    if (!again)
        abort();
    json_t *before = config_describe(config), *after = config_describe(again);
    json_t *settings = config_settings(config);
    if (!settings || !json_equal(before, after))
        abort();
    json_decref(settings);
    json_decref(after);
    json_decref(before);
    config_free(again);
    free(yaml);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *mark = memchr(data, 1, size);
    size_t file_size = mark ? (size_t)(mark - data) : size;
    char *tail = mark ? strndup((const char *)mark + 1, size - file_size - 1) : NULL;
    const char *overrides[OVERRIDES_MAX];
    struct config_source source = {.overrides = overrides};
    for (char *rest = tail; rest && source.override_count < OVERRIDES_MAX;)
        overrides[source.override_count++] = strsep(&rest, "\x01");

    struct config *config = load(data, file_size, source);
    if (config)
        check_round_trip(config);
    config_free(config);
    free(tail);
    return 0;
}
