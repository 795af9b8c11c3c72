/* The lead's status, laid out for a person. */
#ifndef PSD_CTL_STATUS_VIEW_H
#define PSD_CTL_STATUS_VIEW_H

#include <jansson.h>
#include <stdio.h>

/* Members that are absent or of another type show as "-" or as zero, or leave their line out. */
void status_view_print(FILE *out, const json_t *status);

#endif
