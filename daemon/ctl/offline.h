/* The model that a state directory holds, read without psd. */
#ifndef PSD_CTL_OFFLINE_H
#define PSD_CTL_OFFLINE_H

#include "common/client/control.h"

/* Does as control_export, from the newest checkpoint that can be read whole: early stopping's best
 * values if it has any, else the latest. Logs each checkpoint that it passes over. */
enum status offline_model(const char *state_dir, const struct row_sink *sink,
                          struct model_copy *out, struct error *err);

#endif
