#include "common/store/model_probe.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/base/util.h"
#include "common/config/config.h"
#include "common/job/digest.h"
#include "common/store/atomic_file.h"
#include "common/store/model_file.h"

#define BUFFER_BYTES ((size_t)1 << 20)

struct probe {
    int fd;
    uint64_t size;
    struct iovec header; /* With its length. */
    json_t *entries;
};

/* Call probe_fini whatever the outcome. */
static enum status probe_init(struct probe *probe, const char *path, struct error *err)
{
    struct stat info;
    uint64_t length;
    *probe = (struct probe){.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (probe->fd < 0 || fstat(probe->fd, &info) != 0)
        return error_set(err, STATUS_INVALID, "cannot read %s: %s", path, strerror(errno));
    probe->size = (uint64_t)info.st_size;
    if (file_read_at(probe->fd, 0, &length, sizeof length) == 0 &&
        length <= SAFETENSORS_HEADER_MAX && sizeof length + length <= probe->size) {
        char *bytes = malloc(sizeof length + length);
        if (!bytes)
            return error_no_memory(err);
        probe->header = (struct iovec){bytes, sizeof length + length};
        if (file_read_at(probe->fd, 0, bytes, probe->header.iov_len) == 0)
            probe->entries =
                json_loadb(bytes + sizeof length, length, JSON_REJECT_DUPLICATES, NULL);
    }
    if (!probe->entries)
        return error_set(err, STATUS_INVALID, "%s is not a safetensors file", path);
    return model_file_check_format(path, json_object_get(probe->entries, SAFETENSORS_METADATA_KEY),
                                   err);
}

static void probe_fini(struct probe *probe)
{
    if (probe->fd >= 0)
        close(probe->fd);
    free(probe->header.iov_base);
    json_decref(probe->entries);
}

static json_t *entry_of(const struct probe *probe, const char *table, const char *suffix)
{
    char name[VARIABLE_NAME_MAX + 1];
    int length = snprintf(name, sizeof name, "%s%s", table, suffix);
    return length < (int)sizeof name ? json_object_get(probe->entries, name) : NULL;
}

/* Finds the data of a tensor, which must be `rows` times `row_bytes` of that type. */
static bool locate(const struct probe *probe, json_t *entry, const char *dtype, int64_t rows,
                   size_t row_bytes, uint64_t *at)
{
    uint64_t room = probe->size - probe->header.iov_len;
    const char *found;
    json_int_t begin, end;
    if (json_unpack(entry, "{s:s, s:[II!]}", "dtype", &found, "data_offsets", &begin, &end) != 0)
        return false;
    *at = probe->header.iov_len + (uint64_t)begin;
    return strcmp(found, dtype) == 0 && begin >= 0 && begin <= end && (uint64_t)end <= room &&
           (uint64_t)rows <= room / row_bytes &&
           (uint64_t)(end - begin) == (uint64_t)rows * row_bytes;
}

static bool find_table(const struct probe *probe, const char *name, struct stored_table *table)
{
    json_t *keys = entry_of(probe, name, TABLE_KEYS_SUFFIX);
    json_t *weight = entry_of(probe, name, TABLE_WEIGHT_SUFFIX);
    json_int_t rows, width;
    if (json_unpack(weight, "{s:[II!]}", "shape", &rows, &width) != 0 || width < 1 ||
        width > TABLE_WIDTH_MAX)
        return false;
    *table = (struct stored_table){probe->fd, (int)width, .rows = rows};
    return locate(probe, keys, "I64", rows, sizeof(int64_t), &table->keys_at) &&
           locate(probe, weight, "F32", rows, (size_t)width * sizeof(float), &table->rows_at);
}

enum status stored_table_open(struct stored_table *table, const char *path, const char *name,
                              struct error *err)
{
    struct probe probe;
    enum status status = probe_init(&probe, path, err);
    if (status == STATUS_OK && !entry_of(&probe, name, TABLE_KEYS_SUFFIX))
        status = error_set(
            err, STATUS_INVALID,
            "%s has no embedding table \"%s\"; psd-worker names a column's embeddings.COLUMN", path,
            name);
    if (status == STATUS_OK && !find_table(&probe, name, table))
        status = error_set(err, STATUS_INVALID,
                           "%s: the embedding table \"%s\" is malformed or cut short", path, name);
    if (status == STATUS_OK)
        probe.fd = -1;
    probe_fini(&probe);
    return status;
}

static int read_rows(const struct stored_table *table, int64_t first, size_t count, float *rows)
{
    size_t row_bytes = (size_t)table->width * sizeof(float);
    return file_read_at(table->fd, table->rows_at + (uint64_t)first * row_bytes, rows,
                        count * row_bytes);
}

static int read_keys(const struct stored_table *table, int64_t first, size_t count, int64_t *keys)
{
    return file_read_at(table->fd, table->keys_at + (uint64_t)first * sizeof *keys, keys,
                        count * sizeof *keys);
}

enum status stored_table_find(const struct stored_table *table, int64_t key, float *row,
                              bool *is_found, struct error *err)
{
    int problem = 0;
    *is_found = false;
    for (int64_t low = 0, high = table->rows; low < high && !problem && !*is_found;) {
        int64_t middle = low + (high - low) / 2, found = 0;
        problem = read_keys(table, middle, 1, &found);
        if ((*is_found = !problem && found == key))
            problem = read_rows(table, middle, 1, row);
        else if (found < key)
            low = middle + 1;
        else
            high = middle;
    }
    if (problem)
        return error_set(err, STATUS_INVALID, "cannot read the model: %s", strerror(problem));
    return STATUS_OK;
}

/* False also if the keys do not ascend, which a summary would not show. */
static bool summarise(const struct stored_table *table, void *buffer, struct table_summary *summary)
{
    size_t most = BUFFER_BYTES / (sizeof(int64_t) + (size_t)table->width * sizeof(float));
    int64_t *keys = buffer, last = 0;
    float *rows = (float *)(keys + most);
    while (summary->rows < table->rows) {
        size_t count = MIN_OF(most, (size_t)(table->rows - summary->rows));
        if (read_keys(table, summary->rows, count, keys) != 0 ||
            read_rows(table, summary->rows, count, rows) != 0)
            return false;
        for (size_t i = 0; i < count; last = keys[i++]) {
            if (summary->rows > 0 && keys[i] <= last)
                return false;
            table_summary_add(summary, keys[i], rows + i * (size_t)table->width, table->width);
        }
    }
    return true;
}

/* What digest_text gives for so many floats of the file. */
static bool digest_at(int fd, uint64_t at, int64_t count, void *buffer, char text[DIGEST_TEXT_SIZE])
{
    XXH3_state_t *state = XXH3_createState();
    bool ok = state && XXH3_128bits_reset(state) == XXH_OK;
    for (uint64_t end = at + (uint64_t)count * sizeof(float); ok && at < end; at += BUFFER_BYTES) {
        size_t size = MIN_OF(end - at, BUFFER_BYTES);
        ok = file_read_at(fd, at, buffer, size) == 0 &&
             XXH3_128bits_update(state, buffer, size) == XXH_OK;
    }
    if (ok) {
        XXH128_hash_t hash = XXH3_128bits_digest(state);
        snprintf(text, DIGEST_TEXT_SIZE, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    }
    XXH3_freeState(state);
    return ok;
}

/* Whether what follows the variables at `start` is a copy of one for each alias, and no more. */
static bool aliases_match(const struct probe *probe, const struct declaration *declaration,
                          uint64_t start, void *buffer)
{
    uint64_t at = start + (uint64_t)declaration_size(declaration) * sizeof(float);
    for (size_t i = declaration->variable_count; i < declaration->name_count; i++) {
        const struct variable *alias = &declaration->variables[i];
        char copy[DIGEST_TEXT_SIZE], original[DIGEST_TEXT_SIZE];
        if (!digest_at(probe->fd, at, alias->count, buffer, copy) ||
            !digest_at(probe->fd, start + (uint64_t)alias->first * sizeof(float), alias->count,
                       buffer, original) ||
            strcmp(copy, original) != 0)
            return false;
        at += (uint64_t)alias->count * sizeof(float);
    }
    return at == probe->size;
}

bool model_file_matches(const char *path, const struct declaration *declaration, const char *digest)
{
    struct probe probe;
    struct table_summary summaries[TABLES_MAX] = {0};
    struct iovec header = {0};
    struct error ignored;
    char found[DIGEST_TEXT_SIZE];
    void *buffer = malloc(BUFFER_BYTES);
    bool ok = probe_init(&probe, path, &ignored) == STATUS_OK && buffer;
    uint64_t start = probe.header.iov_len;
    for (size_t i = 0; ok && i < declaration->table_count; i++) {
        struct stored_table table;
        ok = find_table(&probe, declaration->tables[i].name, &table) &&
             summarise(&table, buffer, &summaries[i]);
        start += (uint64_t)summaries[i].rows * table_row_bytes(&declaration->tables[i]);
    }
    ok = ok && model_file_header(declaration, summaries, &header, &ignored) == STATUS_OK &&
         header.iov_len == probe.header.iov_len &&
         memcmp(header.iov_base, probe.header.iov_base, header.iov_len) == 0 &&
         aliases_match(&probe, declaration, start, buffer) &&
         digest_at(probe.fd, start, declaration_size(declaration), buffer, found);
    if (ok)
        digest_add_tables(found, summaries, declaration->table_count);
    free(header.iov_base);
    free(buffer);
    probe_fini(&probe);
    return ok && strcmp(found, digest) == 0;
}
