/* Digests that tell whether anything from which a cache was made has changed. */
#ifndef PSD_DATA_FINGERPRINT_H
#define PSD_DATA_FINGERPRINT_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "common/job/digest.h"
#include "worker/data/vocabulary.h"

/* Starts zeroed. It is empty until something is added. */
struct fingerprint {
    char text[DIGEST_TEXT_SIZE];
};

void fingerprint_add(struct fingerprint *print, const void *bytes, size_t size);
void fingerprint_add_text(struct fingerprint *print, const char *text); /* It may be NULL. */
void fingerprint_add_names(struct fingerprint *print, char *const *names, size_t count);

/* Takes over `json`. False if that is NULL, or when out of memory. */
bool fingerprint_add_json(struct fingerprint *print, json_t *json);

/* Whether the text, which may be NULL, is this fingerprint, and that is not empty. */
bool fingerprint_is(const struct fingerprint *print, const char *text);

/* Below, `copies` is as in struct part. */

/* The files' identities, sizes and times, which any change from now on alters. So it is empty if
 * one changed so lately that a coarse clock might give the next change the same time. False unless
 * all are regular files. */
bool fingerprint_stamps(const struct vocabulary *paths, FILE *const *copies,
                        struct fingerprint *print);

/* Their names and all their bytes. It is empty if one cannot be read. */
struct fingerprint fingerprint_contents(const struct vocabulary *paths, FILE *const *copies);

#endif
