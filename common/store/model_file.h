/* A trained model: one safetensors file of F32 tensors under their declared names. */
#ifndef PSD_STORE_MODEL_FILE_H
#define PSD_STORE_MODEL_FILE_H

#include "common/base/error.h"
#include "common/job/declaration.h"

/* Atomic, and the same bytes for the same declaration and values. Creates missing folders. */
enum status model_file_write(const char *path, const struct declaration *declaration,
                             const float *values, struct error *err);

#endif
