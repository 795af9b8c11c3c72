/* The job's pre-shared key, and the TLS credentials made from it. */
#ifndef PSD_TRANSPORT_KEY_H
#define PSD_TRANSPORT_KEY_H

#include <stdbool.h>

#include "common/base/error.h"

struct key;
struct gnutls_session_int;

/* The file holds 64 hexadecimal digits. A NULL path gives a NULL key. No message ever quotes the
 * file's contents. */
enum status key_load(const char *path, struct key **out, struct error *err);
void key_free(struct key *key);

/* Whether every user of the host may read the file; if so, *warning says that. A NULL path may be
 * given. A group's access is taken as meant. */
bool key_is_exposed(const char *path, struct error *warning);

/* Writes a new random key, readable by its owner alone. Never replaces a file. */
enum status key_generate(const char *path, struct error *err);

/* A GnuTLS session that accepts this key and nothing else. The key must outlive it. */
enum status key_start_session(const struct key *key, bool is_server,
                              struct gnutls_session_int **out, struct error *err);

#endif
