/* The clock, the entropy source and the standard descriptors. Cores never call these; their edges
 * do. */
#ifndef PSD_BASE_SYSTEM_H
#define PSD_BASE_SYSTEM_H

#include <stdint.h>

int64_t system_now_us(void);

/* Unpredictable, above zero and below 2^63. */
int64_t system_random_id(void);

/* Fills whichever of descriptors 0 to 2 is closed, so that no file or socket gets its number and,
 * with it, the log. Reading or writing it still fails. Every program calls this first. */
void system_hold_standard_descriptors(void);

#endif
