#include "tests/unit/config/fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/util.h"

static char scratch[] = "/tmp/psd-config-XXXXXX";
static struct {
    char *path;
    struct config *config;
    json_t *json;
} kept[256];
static size_t kept_count;

static size_t keep(void)
{
    cr_assert_lt(kept_count, COUNT_OF(kept));
    return kept_count++;
}

void scratch_enter(void)
{
    cr_assert(mkdtemp(scratch) && chdir(scratch) == 0 && mkdir("jobs", 0700) == 0);
    clearenv();
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

void scratch_leave(void)
{
    for (size_t i = 0; i < kept_count; i++) {
        free(kept[i].path);
        config_free(kept[i].config);
        json_decref(kept[i].json);
    }
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *in_scratch(const char *path)
{
    char **joined = &kept[keep()].path;
    cr_assert_gt(asprintf(joined, "%s/%s", scratch, path), 0);
    return *joined;
}

static enum status try_load(const char *bytes, size_t size, struct config_source source,
                            struct config **out, struct error *err)
{
    source.path = source.path ? source.path : FILE_PATH;
    FILE *file = fopen(source.path, "wb");
    if (!file)
        return error_set(err, STATUS_FAILED, "cannot write %s", source.path);
    fwrite(bytes, 1, size, file);
    fclose(file);
    return config_load(&source, out, err);
}

const struct config *load_bytes(const char *bytes, size_t size, struct config_source source)
{
    struct error err = {0};
    struct config **config = &kept[keep()].config;
    enum status status = try_load(bytes, size, source, config, &err);
    cr_assert_eq(status, STATUS_OK, "%s", err.text);
    return *config;
}

const struct config *load(const char *text, struct config_source source)
{
    return load_bytes(text, strlen(text), source);
}

const json_t *settings_of(const char *text, struct config_source source)
{
    json_t *settings = config_settings(load(text, source));
    kept[keep()].json = settings;
    return settings;
}

void expect_refusal(const char *text, struct config_source source, const char *message_part)
{
    struct error err = {0};
    struct config *config = NULL;
    enum status status = try_load(text, strlen(text), source, &config, &err);
    cr_expect(status == STATUS_INVALID && strstr(err.text, message_part),
              "wanted <%s>, got status %d and <%s>", message_part, status, err.text);
    config_free(config);
}
