/* A trained model: one safetensors file of F32 tensors under their declared names. The format
 * has no links, so an alias is a copy. */
#ifndef PSD_STORE_MODEL_FILE_H
#define PSD_STORE_MODEL_FILE_H

#include <stdbool.h>

#include "common/base/error.h"
#include "common/job/declaration.h"
#include "common/store/safetensors.h"

#define MODEL_FORMAT "1" /* Stored in the metadata, under METADATA_FORMAT_KEY. */

/* Atomic, and the same bytes for the same declaration and values. Creates missing folders. */
enum status model_file_write(const char *path, const struct declaration *declaration,
                             const float *values, struct error *err);

/* Whether the file is, byte for byte, what model_file_write gives for weights with that digest. */
bool model_file_matches(const char *path, const struct declaration *declaration,
                        const char *digest);

/* safetensors_open, but refuses a model in a later format. Other programs' files carry no version,
 * and pass. */
enum status model_file_open(const char *path, struct safetensors **out, struct error *err);

#endif
