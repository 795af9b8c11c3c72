#include "common/job/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

void digest_text(const void *bytes, size_t size, char text[DIGEST_TEXT_SIZE])
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    snprintf(text, DIGEST_TEXT_SIZE, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
}

void digest_add_tables(char text[DIGEST_TEXT_SIZE], const struct table_summary *tables,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char both[DIGEST_TEXT_SIZE - 1 + sizeof *tables];
        memcpy(mempcpy(both, text, DIGEST_TEXT_SIZE - 1), &tables[i], sizeof *tables);
        digest_text(both, sizeof both, text);
    }
}
