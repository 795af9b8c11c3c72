/* An input is one declaration or two. What is accepted must tile the model, and matching must be
 * symmetric. */
#include "common/job/declaration.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Consumes one JSON value. */
static struct declaration *next_declaration(const uint8_t **data, size_t *size)
{
    json_error_t place;
    json_t *json =
        json_loadb((const char *)*data, *size, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &place);
    if (!json)
        return NULL;
    *data += place.position;
    *size -= (size_t)place.position;
    struct error err;
    struct declaration *declaration = NULL;
    declaration_new(json, &declaration, &err);
    json_decref(json);
    return declaration;
}

static void check_tiling(const struct declaration *declaration)
{
    int64_t end = 0;
    for (size_t i = 0; i < declaration->variable_count; i++) {
        const struct variable *variable = &declaration->variables[i];
        if (variable->first != end || declaration_find(declaration, variable->name) != variable)
            abort();
        end += variable->count;
    }
    for (size_t i = declaration->variable_count; i < declaration->name_count; i++) {
        const struct variable *alias = &declaration->variables[i];
        if (alias->original >= declaration->variable_count ||
            alias->first != declaration->variables[alias->original].first ||
            declaration_find(declaration, alias->name) != alias)
            abort();
    }
    if (end != declaration_size(declaration) ||
        (declaration->total < 1 && declaration->table_count == 0) || end > PARAMETERS_MAX)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct declaration *a = next_declaration(&data, &size);
    if (!a)
        return 0;
    check_tiling(a);
    struct declaration *b = next_declaration(&data, &size);
    struct error err;
    if (declaration_match(a, a, &err) != STATUS_OK ||
        (b && declaration_match(a, b, &err) != declaration_match(b, a, &err)))
        abort();
    declaration_free(a);
    declaration_free(b);
    return 0;
}
