/* The clock and the entropy source. Cores never call these; their edges do. */
#ifndef PSD_BASE_SYSTEM_H
#define PSD_BASE_SYSTEM_H

#include <stdint.h>

int64_t system_now_us(void);

/* Unpredictable, above zero and below 2^63. */
int64_t system_random_id(void);

#endif
