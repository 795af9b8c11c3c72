/* Writing CSV that is safe to open in a spreadsheet. */
#ifndef PSD_DATA_CELL_H
#define PSD_DATA_CELL_H

#include <stdio.h>

/* Writes one cell of a comma-separated file, quoted if need be, without the comma. Text that a
 * spreadsheet would run as a formula gets an apostrophe before it; a number such as -1.5 does not,
 * nor do signs alone. The caller checks ferror. */
void cell_write(FILE *file, const char *text);

#endif
