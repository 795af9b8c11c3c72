#ifndef PSD_CTL_EXPORT_H
#define PSD_CTL_EXPORT_H

#include "common/client/control.h"

/* Writes the model to `path`, from psd or, without a `control`, from the state directory. Gives the
 * step at which it was taken. */
enum status export_model(struct control *control, const char *state_dir, const char *path,
                         int64_t *step, struct error *err);

#endif
