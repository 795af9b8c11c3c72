/* psd-worker's commands. */
#ifndef PSD_WORKER_COMMANDS_H
#define PSD_WORKER_COMMANDS_H

#include "common/cli/options.h"
#include "worker/data/stream.h"
#include "worker/report.h"

/* Ends the report itself, with any error, and returns the exit status. */
enum status train_run(const struct config_source *source, int task, struct report *report);

enum status eval_run(const char *model_path, struct stream_options options, bool json,
                     struct error *err);

/* With `top` above 0, only so many of the likeliest classes get their probabilities written. */
enum status predict_run(const char *model_path, struct stream_options options, size_t top,
                        struct error *err);

#endif
