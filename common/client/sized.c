#include "common/client/sized.h"

#include <string.h>

#include "common/base/util.h"
#include "common/client/psd.h"

/* A larger size was never initialised, so there may be no memory behind it. */
#define SIZE_PLAUSIBLE_MAX 4096

#define END_OF(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))

const struct sized_type sized_options = {"psd_options", "PSD_OPTIONS_INIT",
                                         END_OF(psd_options, context), sizeof(psd_options)};
const struct sized_type sized_model = {"psd_model", "PSD_MODEL_INIT",
                                       END_OF(psd_model, untrained_count), sizeof(psd_model)};
const struct sized_type sized_table = {"psd_table", "PSD_TABLE_INIT", END_OF(psd_table, count),
                                       sizeof(psd_table)};

enum status sized_copy(const struct sized_type *type, void *to, const void *from, struct error *err)
{
    size_t size = from ? *(const size_t *)from : 0;
    if (!from || size < type->first_size || size > SIZE_PLAUSIBLE_MAX)
        return error_set(err, STATUS_INVALID, "%s must start from %s", type->name,
                         type->initializer);
    for (size_t at = type->size; at < size; at++)
        if (((const char *)from)[at] != 0)
            return error_set(err, STATUS_INVALID,
                             "%s sets a member that this libpsd does not know; use a newer one",
                             type->name);
    memset(to, 0, type->size);
    memcpy(to, from, MIN_OF(size, type->size));
    return STATUS_OK;
}
