/* Values as psctl reads and prints them: JSON, with whole numbers as such and every other number
 * in the shortest form that reads back exactly. */
#ifndef PSD_CTL_VALUE_H
#define PSD_CTL_VALUE_H

#include <stdio.h>

#include "common/client/psd.h"
#include "common/job/declaration.h"

/* A number, or a flat array of numbers. */
enum status value_parse(const char *text, psd_shared *out, struct error *err);

void value_print_shared(FILE *out, const psd_shared *value);

/* As nested arrays. `model` holds every variable's values. */
void value_print_variable(FILE *out, const struct variable *variable, const float *model);

/* Objects up to `open_depth` levels down get a line for each member. */
void value_print_json(FILE *out, json_t *json, int open_depth);

#endif
