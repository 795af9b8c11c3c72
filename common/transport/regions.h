/* The two kinds of tensor memory. */
#ifndef PSD_TRANSPORT_REGIONS_H
#define PSD_TRANSPORT_REGIONS_H

#include "common/base/region.h"

/* Sealed memfds, which peers can map but neither write nor shrink. Falls back to private memory,
 * which links send as bytes, when no descriptor is to be had. */
extern const struct region_allocator shareable_regions;

/* Anonymous memory, on huge pages where that pays. */
extern const struct region_allocator private_regions;

#endif
