/* The limits on a user's data. psd-data(5) states them. */
#ifndef PSD_DATA_LIMITS_H
#define PSD_DATA_LIMITS_H

#include <stdint.h>

#define DATA_COLUMNS_MAX 65536     /* Of a table, or of an array that needs statistics. */
#define DATA_LINE_MAX (4 << 20)    /* Bytes in a table's row. */
#define DATA_NAME_MAX 1024         /* Bytes in the name of a column, category or class. */
#define DATA_CATEGORIES_MAX 16384  /* Of one column. Also the most classes. */
#define DATA_WIDTH_MAX (1 << 24)   /* Inputs or targets of one row. */
#define DATA_ROWS_MAX INT32_MAX    /* Of one file. */
#define DATA_SUMMARY_MAX (8 << 20) /* Bytes; what psd_exchange carries. */

#endif
