/* Each input becomes a file of records, and is given right checksums, so that the checks behind
 * them are reached. Whatever passes them must merge into ascending keys. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/store/record_reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct chain_link base = {{STATE_RECORDS, 0, 1, .id = {1, 1}}, .copies = STATE_COPIES};
static char dir[] = "/tmp/psd-fuzz-XXXXXX", path[PATH_MAX];

static void remove_dir(void)
{
    unlink(path);
    rmdir(dir);
}

static bool seal(char *bytes, size_t size, uint64_t offset, size_t length)
{
    if (offset > size || length > size || offset + length + RECORD_CHECKSUM_BYTES > size)
        return false;
    uint64_t checksum = record_checksum(&base.name, offset, bytes + offset, length);
    memcpy(bytes + offset + length, &checksum, sizeof checksum);
    return true;
}

static void seal_all(char *bytes, size_t size)
{
    struct record_header header;
    if (!seal(bytes, size, 0, sizeof header))
        return;
    memcpy(&header, bytes, sizeof header);
    if (header.run_count > size ||
        !seal(bytes, size, header.index_offset, record_index_bytes(&header)))
        return;
    const char *entries = bytes + header.index_offset + header.map_count * sizeof(int64_t);
    uint64_t offset = RECORD_RUNS_OFFSET;
    for (size_t i = 0; i < header.run_count; i++) {
        struct run_entry run;
        memcpy(&run, entries + i * sizeof run, sizeof run);
        while (record_stride_is_valid(run.stride) && run.count > 0) {
            size_t count = MIN_OF(run.count, record_block_count(run.stride));
            if (!seal(bytes, size, offset, count * run.stride))
                return;
            offset += count * run.stride + RECORD_CHECKSUM_BYTES;
            run.count -= count;
        }
    }
}

static void check_map(struct record_reader *reader, size_t map)
{
    static _Alignas(struct record) char copy[RECORD_BLOCK_BYTES];
    struct record_scan scan;
    struct error err;
    enum status status = record_scan_init(&scan, reader, map, &err);
    while (status == STATUS_OK && scan.record) {
        const struct record *last = memcpy(copy, scan.record, scan.stride);
        status = record_scan_next(&scan, &err);
        if (last->version < scan.floor || (scan.record && scan.record->key <= last->key))
            abort();
    }
    record_scan_fini(&scan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    if (!path[0] && (!mkdtemp(dir) || state_file_path(dir, &base.name, path, &err) != STATUS_OK ||
                     atexit(remove_dir) != 0))
        abort();
    char *bytes = memcpy(malloc(size + 1), data, size);
    seal_all(bytes, size);
    unlink(path);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        abort();
    free(bytes);

    struct record_reader *reader = NULL;
    if (record_reader_open_chain(dir, &(struct record_chain){&base, 1}, &reader, &err) == STATUS_OK)
        for (size_t map = 0; map < reader->map_count; map++)
            check_map(reader, map);
    record_reader_free(reader);
    return 0;
}
