/* Prints rows of an embedding table on standard output. */
#ifndef PSD_CTL_ROWS_H
#define PSD_CTL_ROWS_H

#include "common/client/control.h"

struct rows_wanted {
    const char *table;
    const char **ids; /* As text, which table_key_of turns into keys. */
    size_t count;
    bool as_json;
};

/* From psd or, without a `control`, from the model file. */
enum status rows_print(struct control *control, const char *model_path,
                       const struct rows_wanted *wanted, struct error *err);

#endif
