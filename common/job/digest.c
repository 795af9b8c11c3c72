#include "common/job/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

void digest_text(const void *bytes, size_t size, char text[DIGEST_TEXT_SIZE])
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    snprintf(text, DIGEST_TEXT_SIZE, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
}
