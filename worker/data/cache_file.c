#include "worker/data/cache_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/job/digest.h"
#include "worker/data/limits.h"

static json_t *checksum_of(const struct rows *rows)
{
    char digest[DIGEST_TEXT_SIZE];
    digest_text(rows->bytes, rows->count * rows->stride, digest);
    return json_string(digest);
}

/* Nothing is synced: what a crash tears is found by the checksums. */
enum status cache_file_seal(const struct rows_file *file, const struct rows *rows, json_t *notes,
                            struct error *err)
{
    json_t *own = json_pack("{sI sI so}", "stride", (json_int_t)rows->stride, "rows",
                            (json_int_t)rows->count, "checksum", checksum_of(rows));
    char *text = json_object_update_new(notes, own) ? NULL : json_dumps(notes, JSON_COMPACT);
    if (!text)
        return error_no_memory(err);
    size_t start = rows->count * rows->stride, size = strlen(text);
    struct cache_trailer trailer = {
        .notes_size = size, .notes_checksum = XXH3_64bits(text, size), .version = CACHE_VERSION};
    memcpy(trailer.magic, CACHE_MAGIC, sizeof trailer.magic);
    enum status status = rows_file_write(file, text, size, start, err);
    free(text);
    if (status || rows_file_write(file, &trailer, sizeof trailer, start + size, err))
        return err->status;
    /* An earlier pass may have written more. */
    if (ftruncate(file->fd, (off_t)(start + size + sizeof trailer)) != 0)
        return error_set(err, STATUS_FAILED, "cannot write %s: %s", file->name, strerror(errno));
    return STATUS_OK;
}

enum cache_verdict cache_file_parse(struct rows *rows, json_t **notes)
{
    struct cache_trailer trailer;
    if (rows->mapped < sizeof trailer)
        return CACHE_DAMAGED;
    size_t end = rows->mapped - sizeof trailer;
    memcpy(&trailer, rows->bytes + end, sizeof trailer);
    if (memcmp(trailer.magic, CACHE_MAGIC, sizeof trailer.magic) != 0)
        return CACHE_DAMAGED;
    if (trailer.version != CACHE_VERSION)
        return CACHE_OTHER_VERSION;
    if (trailer.notes_size > end)
        return CACHE_DAMAGED;
    size_t start = end - trailer.notes_size;
    const char *text = (const char *)rows->bytes + start;
    if (XXH3_64bits(text, trailer.notes_size) != trailer.notes_checksum)
        return CACHE_DAMAGED;

    json_t *json = json_loadb(text, trailer.notes_size, 0, NULL);
    json_int_t stride, count;
    if (json_unpack(json, "{sI sI}", "stride", &stride, "rows", &count) || stride < 1 ||
        stride > INT32_MAX || count < 0 || count > DATA_ROWS_MAX ||
        (size_t)(stride * count) != start) {
        json_decref(json);
        return CACHE_DAMAGED;
    }
    rows->stride = (size_t)stride;
    rows->count = (size_t)count;
    *notes = json;
    return CACHE_SOUND;
}

bool cache_file_rows_are_intact(const struct rows *rows, const json_t *notes)
{
    json_t *checksum = checksum_of(rows);
    bool intact = json_equal(checksum, json_object_get(notes, "checksum"));
    json_decref(checksum);
    return intact;
}
