#include "daemon/host/journal.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/base/text.h"
#include "common/store/atomic_file.h"
#include "common/store/state_names.h"

#define JOURNAL_FORMAT 1
#define APPLICATION_ID 0x7073646a /* "psdj" */

struct journal {
    char path[PATH_MAX];
    sqlite3 *db;             /* NULL until the file exists. */
    sqlite3_stmt *put, *cut; /* NULL until the first commit. */
};

static enum status fail(const struct journal *journal, const char *verb, struct error *err)
{
    return error_set(err, STATUS_FAILED, "cannot %s %s: %s", verb, journal->path,
                     sqlite3_errmsg(journal->db));
}

static enum status damaged(const struct journal *journal, const char *how, struct error *err)
{
    return error_set(err, STATUS_FAILED, "%s is damaged: %s", journal->path, how);
}

static bool run(sqlite3 *db, const char *sql)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static bool prepare(sqlite3 *db, const char *sql, sqlite3_stmt **statement)
{
    return sqlite3_prepare_v2(db, sql, -1, statement, NULL) == SQLITE_OK;
}

/* SQLite checks the structure of its pages, but would serve a value with a flipped bit. */
static sqlite3_int64 checksum(const char *key, const char *value)
{
    return (sqlite3_int64)XXH3_64bits_withSeed(value, strlen(value), XXH3_64bits(key, strlen(key)));
}

/* The file appears with its table or not at all, so an empty one always means damage. */
static enum status create_file(const struct journal *journal, struct error *err)
{
    char sql[256] = "";
    text_append(sql, sizeof sql,
                "PRAGMA application_id = %d; PRAGMA user_version = %d;"
                "CREATE TABLE entries (key TEXT PRIMARY KEY, value TEXT NOT NULL,"
                " checksum INTEGER NOT NULL) WITHOUT ROWID",
                APPLICATION_ID, JOURNAL_FORMAT);
    sqlite3 *db = NULL;
    sqlite3_int64 size = 0;
    void *image = NULL;
    if (sqlite3_open(":memory:", &db) == SQLITE_OK && run(db, sql))
        image = sqlite3_serialize(db, "main", &size, 0);
    sqlite3_close(db);
    if (!image)
        return error_no_memory(err);
    enum status status =
        atomic_file_write(journal->path, &(struct iovec){image, (size_t)size}, 1, err);
    sqlite3_free(image);
    return status;
}

static enum status check_format(struct journal *journal, struct error *err)
{
    sqlite3_stmt *query = NULL;
    enum status status = STATUS_OK;
    if (!prepare(journal->db,
                 "SELECT * FROM pragma_application_id, pragma_user_version, pragma_quick_check(1)",
                 &query) ||
        sqlite3_step(query) != SQLITE_ROW)
        status = fail(journal, "read", err);
    else if (sqlite3_column_int(query, 0) != APPLICATION_ID)
        status = damaged(journal, "it is empty, or not psd's", err);
    else if (sqlite3_column_int(query, 1) != JOURNAL_FORMAT)
        status = error_set(err, STATUS_FAILED,
                           "%s is in format %d, and this release reads format %d; use a newer one",
                           journal->path, sqlite3_column_int(query, 1), JOURNAL_FORMAT);
    else if (sqlite3_stricmp((const char *)sqlite3_column_text(query, 2), "ok") != 0)
        status = damaged(journal, "it fails SQLite's integrity check", err);
    sqlite3_finalize(query);
    return status;
}

static void ignore_entry(void *context, const char *key, const char *value)
{
    (void)context;
    (void)key;
    (void)value;
}

/* Opens and checks the file without writing to it. Exclusive locking spares SQLite its shared
 * memory, which network file systems cannot provide. */
static enum status attach(struct journal *journal, struct error *err)
{
    enum status status;
    if (sqlite3_open_v2(journal->path, &journal->db, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK ||
        sqlite3_db_config(journal->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) != SQLITE_OK ||
        !run(journal->db, "PRAGMA locking_mode = EXCLUSIVE"))
        status = fail(journal, "open", err);
    else
        status = check_format(journal, err);
    if (status == STATUS_OK)
        status = journal_read(journal, ignore_entry, NULL, err);
    if (status != STATUS_OK) {
        sqlite3_close(journal->db);
        journal->db = NULL;
    }
    return status;
}

static enum status attach_if_present(struct journal *journal, struct error *err)
{
    char log[PATH_MAX + 8] = "";
    text_append(log, sizeof log, "%s-wal", journal->path);
    struct stat info;
    if (stat(journal->path, &info) == 0) /* SQLite would delete the log of an empty file. */
        return info.st_size > 0 ? attach(journal, err) : damaged(journal, "it is empty", err);
    if (errno != ENOENT)
        return error_set(err, STATUS_FAILED, "cannot open %s: %s", journal->path, strerror(errno));
    if (stat(log, &info) == 0 && info.st_size > 0)
        return damaged(journal, "only its write-ahead log is left", err);
    return STATUS_OK;
}

enum status journal_open(const char *dir, int shard, struct journal **out, struct error *err)
{
    struct journal *journal = calloc(1, sizeof *journal);
    if (!journal)
        return error_no_memory(err);
    struct state_file file = {.kind = STATE_JOURNAL, .shard = shard};
    enum status status = state_file_path(dir, &file, journal->path, err);
    if (status == STATUS_OK)
        status = attach_if_present(journal, err);
    if (status == STATUS_OK)
        *out = journal;
    else
        journal_close(journal);
    return status;
}

enum status journal_read(struct journal *journal,
                         void (*visit)(void *context, const char *key, const char *value),
                         void *context, struct error *err)
{
    if (!journal->db)
        return STATUS_OK;
    sqlite3_stmt *query = NULL;
    if (!prepare(journal->db, "SELECT key, value, checksum FROM entries ORDER BY key", &query))
        return fail(journal, "read", err);
    int result;
    while ((result = sqlite3_step(query)) == SQLITE_ROW) {
        const char *key = (const char *)sqlite3_column_text(query, 0);
        const char *value = (const char *)sqlite3_column_text(query, 1);
        if (!key || !value || checksum(key, value) != sqlite3_column_int64(query, 2))
            break;
        visit(context, key, value);
    }
    enum status status = STATUS_OK;
    if (result == SQLITE_ROW)
        status = damaged(journal, "an entry's checksum does not match", err);
    else if (result != SQLITE_DONE)
        status = fail(journal, "read", err);
    sqlite3_finalize(query);
    return status;
}

static enum status start_writing(struct journal *journal, struct error *err)
{
    if (!journal->db &&
        (create_file(journal, err) != STATUS_OK || attach(journal, err) != STATUS_OK))
        return STATUS_FAILED;
    sqlite3 *db = journal->db;
    if (!run(db, "PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL") ||
        sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL) != SQLITE_OK ||
        (!journal->cut && !prepare(db, "DELETE FROM entries WHERE key = ?", &journal->cut)) ||
        !prepare(db, "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", &journal->put))
        return fail(journal, "write", err);
    return STATUS_OK;
}

static bool apply(struct journal *journal, const struct change *change)
{
    sqlite3_stmt *statement = change->value ? journal->put : journal->cut;
    bool ok = sqlite3_bind_text(statement, 1, change->key, -1, SQLITE_STATIC) == SQLITE_OK;
    if (ok && change->value)
        ok = sqlite3_bind_text(statement, 2, change->value, -1, SQLITE_STATIC) == SQLITE_OK &&
             sqlite3_bind_int64(statement, 3, checksum(change->key, change->value)) == SQLITE_OK;
    if (!ok)
        return false;
    sqlite3_step(statement);
    return sqlite3_reset(statement) == SQLITE_OK; /* It repeats the step's error. */
}

enum status journal_commit(struct journal *journal, const struct change *changes, size_t count,
                           struct error *err)
{
    if (count == 0)
        return STATUS_OK;
    if (!journal->put && start_writing(journal, err) != STATUS_OK)
        return STATUS_FAILED;
    bool ok = run(journal->db, "BEGIN IMMEDIATE");
    for (size_t i = 0; ok && i < count; i++)
        ok = apply(journal, &changes[i]);
    if (ok && run(journal->db, "COMMIT"))
        return STATUS_OK;
    enum status status = fail(journal, "write", err);
    run(journal->db, "ROLLBACK"); /* Fails harmlessly if SQLite has rolled back by itself. */
    return status;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    sqlite3_finalize(journal->put);
    sqlite3_finalize(journal->cut);
    sqlite3_close(journal->db);
    free(journal);
}
