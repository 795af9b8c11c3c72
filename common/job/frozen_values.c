#include "common/job/frozen_values.h"

struct frozen_values frozen_values_of(const struct declaration *declaration, float *data)
{
    struct frozen_values values = {.data = data, .count = declaration->frozen};
    const json_t *first_values = json_object_get(declaration->json, "first_values");
    digest_text(json_string_value(first_values), json_string_length(first_values), values.model);
    return values;
}
