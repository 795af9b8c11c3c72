/* psctl status --watch. */
#ifndef PSD_CTL_WATCH_H
#define PSD_CTL_WATCH_H

#include "common/client/control.h"

/* Shows the status every second until the job or psd ends: redrawn on a terminal, and otherwise
 * one after another. */
enum status watch_run(struct control *control, bool json, struct error *err);

#endif
