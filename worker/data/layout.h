/* The parts of schema.c that training needs while it builds a schema. */
#ifndef PSD_DATA_LAYOUT_H
#define PSD_DATA_LAYOUT_H

#include <jansson.h>

#include "common/base/error.h"
#include "worker/data/columns.h"
#include "worker/data/schema.h"

/* The columns' names, places and roles, without anything that the rows decide. A new object, or
 * NULL when out of memory. */
json_t *layout_to_json(const struct schema_columns *columns);

/* Fills empty columns. False if it is damaged, or when out of memory. */
bool layout_from_json(json_t *json, struct schema_columns *columns);

/* The oldest version of the schema that can describe them. */
int layout_version(const struct schema_columns *columns);

/* Fills in the schema's public fields from its loss, target_width and columns. */
enum status layout_derive_widths(struct schema *schema, struct error *err);

#endif
