#include "common/transport/key.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_SIZE 32
#define KEY_DIGITS (2 * KEY_SIZE)
#define KEY_FILE_MAX 256
#define IDENTITY "psd"

/* The key exchange on top of the key keeps recorded traffic secret if the key leaks later. */
#define PRIORITIES                                                               \
    "NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+AES-128-GCM:-KX-ALL:+ECDHE-PSK:" \
    "-GROUP-ALL:+GROUP-X25519:+GROUP-SECP256R1"

struct key {
    unsigned char secret[KEY_SIZE];
    gnutls_psk_client_credentials_t client;
    gnutls_psk_server_credentials_t server;
    gnutls_priority_t priorities;
};

static bool parse_secret(const char *text, size_t length, unsigned char secret[KEY_SIZE])
{
    static const char blank[] = " \t\r\n";
    size_t start = strspn(text, blank), end = start + KEY_DIGITS, size = KEY_SIZE;
    if (end > length || end + strspn(text + end, blank) != length)
        return false;
    gnutls_datum_t digits = {(unsigned char *)text + start, KEY_DIGITS};
    return gnutls_hex_decode(&digits, secret, &size) == 0;
}

static enum status read_secret(const char *path, unsigned char secret[KEY_SIZE], struct error *err)
{
    char text[KEY_FILE_MAX + 1] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, KEY_FILE_MAX);
    enum status status = STATUS_OK;
    if (length < 0)
        status = error_set(err, STATUS_INVALID, "cannot read the key file %s: %s", path,
                           strerror(errno));
    else if (length == KEY_FILE_MAX || !parse_secret(text, (size_t)length, secret))
        status = error_set(err, STATUS_INVALID,
                           "%s is not a key; expected %d random hexadecimal digits, as `psctl "
                           "keygen FILE` writes",
                           path, KEY_DIGITS);
    explicit_bzero(text, sizeof text);
    if (fd >= 0)
        close(fd);
    return status;
}

/* There is one key, so whatever identity a client claims must come with that one. */
static int supply_secret(gnutls_session_t session, const char *identity, gnutls_datum_t *out)
{
    (void)identity;
    const struct key *key = gnutls_session_get_ptr(session);
    out->data = gnutls_malloc(KEY_SIZE);
    if (!out->data)
        return -1;
    memcpy(out->data, key->secret, KEY_SIZE);
    out->size = KEY_SIZE;
    return 0;
}

static enum status tls_setup_failed(int result, struct error *err)
{
    return error_set(err, STATUS_FAILED, "cannot set up TLS: %s", gnutls_strerror(result));
}

static enum status make_credentials(struct key *key, struct error *err)
{
    gnutls_datum_t secret = {key->secret, KEY_SIZE};
    int result = gnutls_priority_init(&key->priorities, PRIORITIES, NULL);
    if (result == 0)
        result = gnutls_psk_allocate_client_credentials(&key->client);
    if (result == 0)
        result =
            gnutls_psk_set_client_credentials(key->client, IDENTITY, &secret, GNUTLS_PSK_KEY_RAW);
    if (result == 0)
        result = gnutls_psk_allocate_server_credentials(&key->server);
    if (result != 0)
        return tls_setup_failed(result, err);
    gnutls_psk_set_server_credentials_function(key->server, supply_secret);
    return STATUS_OK;
}

enum status key_load(const char *path, struct key **out, struct error *err)
{
    *out = NULL;
    if (!path)
        return STATUS_OK;
    struct key *key = calloc(1, sizeof *key);
    if (!key)
        return error_no_memory(err);
    enum status status = read_secret(path, key->secret, err);
    if (status == STATUS_OK)
        status = make_credentials(key, err);
    if (status == STATUS_OK)
        *out = key;
    else
        key_free(key);
    return status;
}

bool key_is_exposed(const char *path, struct error *warning)
{
    struct stat info;
    if (!path || stat(path, &info) != 0 || !(info.st_mode & S_IROTH))
        return false;
    error_record(warning, STATUS_INVALID,
                 "other users can read the key file %s, and with it change the job; run chmod 600 "
                 "on it",
                 path);
    return true;
}

void key_free(struct key *key)
{
    if (!key)
        return;
    if (key->client)
        gnutls_psk_free_client_credentials(key->client);
    if (key->server)
        gnutls_psk_free_server_credentials(key->server);
    if (key->priorities)
        gnutls_priority_deinit(key->priorities);
    explicit_bzero(key, sizeof *key);
    free(key);
}

enum status key_start_session(const struct key *key, bool is_server, gnutls_session_t *out,
                              struct error *err)
{
    unsigned side = is_server ? GNUTLS_SERVER : GNUTLS_CLIENT;
    int result = gnutls_init(out, side | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS);
    if (result != 0)
        return tls_setup_failed(result, err);
    gnutls_session_set_ptr(*out, (void *)key);
    result = gnutls_priority_set(*out, key->priorities);
    if (result == 0)
        result = gnutls_credentials_set(*out, GNUTLS_CRD_PSK,
                                        is_server ? (void *)key->server : (void *)key->client);
    if (result == 0)
        return STATUS_OK;
    gnutls_deinit(*out);
    return tls_setup_failed(result, err);
}

static enum status write_new_secret(int fd, const char *path, struct error *err)
{
    unsigned char secret[KEY_SIZE];
    char digits[KEY_DIGITS + 1];
    int result = gnutls_rnd(GNUTLS_RND_KEY, secret, sizeof secret);
    if (result == 0)
        result = gnutls_hex_encode(&(gnutls_datum_t){secret, sizeof secret}, digits,
                                   &(size_t){sizeof digits});
    enum status status = STATUS_OK;
    if (result != 0)
        status = error_set(err, STATUS_FAILED, "cannot draw a key: %s", gnutls_strerror(result));
    else if (dprintf(fd, "%s\n", digits) < 0 || fsync(fd) != 0)
        status = error_set(err, STATUS_FAILED, "cannot write %s: %s", path, strerror(errno));
    explicit_bzero(secret, sizeof secret);
    explicit_bzero(digits, sizeof digits);
    return status;
}

enum status key_generate(const char *path, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST)
        return error_set(err, STATUS_INVALID, "%s exists; remove it first to replace it", path);
    if (fd < 0)
        return error_set(err, STATUS_INVALID, "cannot create %s: %s", path, strerror(errno));
    enum status status = write_new_secret(fd, path, err);
    close(fd);
    if (status != STATUS_OK)
        unlink(path);
    return status;
}
