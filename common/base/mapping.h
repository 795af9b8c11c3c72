/* Lets an application keep a mapping that libpsd is through with. A language with a garbage
 * collector cannot take back the arrays that it has made over a slot. Safe from any thread. */
#ifndef PSD_BASE_MAPPING_H
#define PSD_BASE_MAPPING_H

#include <stddef.h>

/* munmap, put off while any address inside is pinned. */
void mapping_unmap(void *base, size_t size);

/* NULL when out of memory. */
struct psd_pin *mapping_pin(const void *address);
void mapping_unpin(struct psd_pin *pin);

#endif
