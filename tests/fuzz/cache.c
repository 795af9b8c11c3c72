/* Cache files. The input is a table, a NUL, and changes to that table's caches: each is two bytes
 * of distance from the end, and bits to flip. The checksums are then put right, so that what lies
 * behind them is reached. */
#include <assert.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/job/digest.h"
#include "worker/data/cache_file.h"
#include "worker/data/data.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static char folder[] = "/tmp/psd-fuzz-XXXXXX";

static void remove_folder(void)
{
    rmdir(folder);
}

static void put(const char *path, const void *bytes, size_t size)
{
    unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    if (write(fd, bytes, size) != (ssize_t)size)
        abort();
    close(fd);
}

static void mend_checksums(unsigned char *bytes, size_t size, size_t notes_size)
{
    static const char key[] = "\"checksum\":\"";
    size_t end = size - sizeof(struct cache_trailer), start = end - notes_size;
    char digest[DIGEST_TEXT_SIZE];
    unsigned char *at = memmem(bytes + start, notes_size, key, strlen(key));
    digest_text(bytes, start, digest);
    if (at && at + strlen(key) + DIGEST_TEXT_SIZE < bytes + end)
        memcpy(at + strlen(key), digest, DIGEST_TEXT_SIZE - 1);
    uint64_t checksum = XXH3_64bits(bytes + start, notes_size);
    memcpy(bytes + end + offsetof(struct cache_trailer, notes_checksum), &checksum,
           sizeof checksum);
}

static void damage(const char *path, const uint8_t *changes, size_t count)
{
    struct stat info;
    struct cache_trailer trailer;
    int fd = open(path, O_RDONLY);
    if (fstat(fd, &info) != 0)
        abort();
    size_t size = (size_t)info.st_size;
    unsigned char *bytes = malloc(size);
    if (!bytes || read(fd, bytes, size) != info.st_size)
        abort();
    close(fd);
    memcpy(&trailer, bytes + size - sizeof trailer, sizeof trailer);
    for (size_t i = 0; i + 3 <= count; i += 3)
        bytes[size - 1 - (size_t)(changes[i] << 8 | changes[i + 1]) % size] ^= changes[i + 2];
    mend_checksums(bytes, size, trailer.notes_size);
    put(path, bytes, size);
    free(bytes);
}

/* Forged rows may hold any numbers, but must never lead outside an array. */
static struct data *load_forged(const struct config *config, const char *base_text)
{
    struct data *data = NULL;
    struct schema *base = NULL;
    struct error err;
    if (base_text && schema_from_json(base_text, NULL, &base, &err))
        abort();
    if (data_load(config, (struct data_options){.base = base}, &data, &err))
        return NULL;
    if (data_finish(data, NULL, &err)) {
        data_free(data);
        return NULL;
    }
    const struct schema *schema = data_schema(data);
    float *inputs = calloc(schema->input_width + 1, sizeof *inputs), label, weight;
    int64_t keys[TABLES_MAX];
    assert(inputs);
    for (int64_t row = 0; row < data_rows(data, SET_TRAIN).count; row++) {
        data_gather(data, SET_TRAIN, &row, 1, inputs, &label);
        data_gather_keys(data, SET_TRAIN, &row, 1, keys);
        data_gather_weights(data, &row, 1, &weight);
        assert(!schema->class_count || (label >= 0 && label < (float)schema->class_count));
    }
    free(inputs);
    return data;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static char table[64], caches[64];
    if (!*table) {
        if (!mkdtemp(folder) || atexit(remove_folder))
            abort();
        snprintf(table, sizeof table, "%s/table", folder);
        snprintf(caches, sizeof caches, "%s/*.psd-cache", folder);
    }
    size_t length = strnlen((const char *)bytes, size), changes = length + (length < size);
    put(table, bytes, length);
    struct layer_config layer = {0};
    char *first = "0";
    struct config config = {
        .cluster.workers = 1,
        .model = {.layers = &layer,
                  .layer_count = 1,
                  .loss = length & 1 ? LOSS_CROSS_ENTROPY : LOSS_MSE,
                  .class_weight.balanced = length & 1,
                  .embeddings.columns = {&first, length >> 1 & 1}},
        .data = {.train.features = table, .test.features = table, .cache_dir = folder},
    };
    struct data *sound = load_forged(&config, NULL);
    char *base = sound && length & 4 ? schema_to_json(data_schema(sound)) : NULL;
    data_free(sound);
    if (base)
        data_free(load_forged(&config, base));

    glob_t found = {0};
    glob(caches, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (found.gl_pathc == 1 || size >> i & 1)
            damage(found.gl_pathv[i], bytes + changes, size - changes);
    data_free(load_forged(&config, base));
    free(base);
    glob(caches, GLOB_APPEND, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    unlink(table);
    return 0;
}
