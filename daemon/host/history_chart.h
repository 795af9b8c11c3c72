/* Draws the learning curves as an SVG that refers to nothing outside itself. */
#ifndef PSD_HOST_HISTORY_CHART_H
#define PSD_HOST_HISTORY_CHART_H

#include <stdio.h>

#include "common/job/history.h"

/* The size of the picture is bounded, however many rows there are. The caller checks `out`. */
void history_chart(FILE *out, const char *job_name, const struct history *history);

#endif
