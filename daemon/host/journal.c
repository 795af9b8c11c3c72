#include "daemon/host/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/store/atomic_file.h"
#include "common/store/state_held.h"
#include "common/store/state_names.h"
#include "daemon/host/journal_tally.h"

#define JOURNAL_FORMAT 1
#define APPLICATION_ID 0x7073646a /* "psdj" */

struct journal {
    char path[PATH_MAX], tally_path[PATH_MAX];
    char full_path[PATH_MAX], log_path[PATH_MAX]; /* As SQLite spells them, links followed. */
    sqlite3 *db;                                  /* NULL until the file exists. */
    sqlite3_stmt *put, *cut, *count;              /* NULL until the first commit. */
    int64_t commits;                              /* In the journal's whole life. */
    struct stat file, log;                        /* As last seen; zero until they are in use. */
    bool is_displaced;                            /* And a commit has said so. */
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

/* The table is missing until this release, or a later one, first writes. */
static enum status read_commits(struct journal *journal, struct error *err)
{
    if (sqlite3_table_column_metadata(journal->db, NULL, "commits", NULL, NULL, NULL, NULL, NULL,
                                      NULL) != SQLITE_OK)
        return STATUS_OK;
    sqlite3_stmt *query = NULL;
    enum status status = STATUS_OK;
    if (prepare(journal->db, "SELECT max(count) FROM commits", &query) &&
        sqlite3_step(query) == SQLITE_ROW)
        journal->commits = sqlite3_column_int64(query, 0);
    else
        status = fail(journal, "read", err);
    sqlite3_finalize(query);
    return status;
}

/* Opens and checks the file without writing to it. Exclusive locking spares SQLite its shared
 * memory, which network file systems cannot provide. */
static enum status attach(struct journal *journal, struct error *err)
{
    enum status status;
    if (sqlite3_open_v2(journal->full_path, &journal->db, SQLITE_OPEN_READWRITE, NULL) !=
            SQLITE_OK ||
        sqlite3_db_config(journal->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) != SQLITE_OK ||
        !run(journal->db, "PRAGMA locking_mode = EXCLUSIVE"))
        status = fail(journal, "open", err);
    else
        status = check_format(journal, err);
    if (status == STATUS_OK)
        status = journal_read(journal, ignore_entry, NULL, err);
    if (status == STATUS_OK)
        status = read_commits(journal, err);
    if (status == STATUS_OK)
        status = state_held_verify(journal->path, &journal->file, err);
    if (status != STATUS_OK) {
        sqlite3_close(journal->db);
        journal->db = NULL;
    }
    return status;
}

static enum status attach_if_present(struct journal *journal, struct error *err)
{
    struct stat info;
    if (stat(journal->path, &info) == 0) /* SQLite would delete the log of an empty file. */
        return info.st_size > 0 ? attach(journal, err) : damaged(journal, "it is empty", err);
    if (errno != ENOENT)
        return error_set(err, STATUS_FAILED, "cannot open %s: %s", journal->path, strerror(errno));
    if (stat(journal->log_path, &info) == 0 && info.st_size > 0)
        return damaged(journal, "only its write-ahead log is left", err);
    return STATUS_OK;
}

static enum status check_tally(const struct journal *journal, struct error *err)
{
    int64_t acknowledged;
    enum status status = tally_read(journal->tally_path, &acknowledged, err);
    if (status != STATUS_OK || acknowledged <= journal->commits)
        return status;
    return error_set(err, STATUS_FAILED,
                     "%s has lost the last %" PRId64 " of %" PRId64 " acknowledged commits: %s; "
                     "restore it, or remove %s to go on without them",
                     journal->path, acknowledged - journal->commits, acknowledged,
                     journal->db ? "its -wal file is damaged, cut short or missing"
                                 : "it is missing",
                     journal->tally_path);
}

/* SQLite's paths are far shorter than the system's, and the file may be created only at the end. */
static enum status find_paths(struct journal *journal, const char *dir, int shard,
                              struct error *err)
{
    struct state_file file = {.kind = STATE_JOURNAL, .shard = shard};
    struct state_file tally = {.kind = STATE_JOURNAL, .shard = shard, .suffix = STATE_TALLY_SUFFIX};
    if (state_file_path(dir, &file, journal->path, err) != STATUS_OK ||
        state_file_path(dir, &tally, journal->tally_path, err) != STATUS_OK)
        return STATUS_FAILED;
    sqlite3_vfs *files = sqlite3_vfs_find(NULL);
    if (!files)
        return error_no_memory(err);
    int most = files->mxPathname - (int)strlen("-journal");
    int result = files->xFullPathname(files, journal->path, PATH_MAX, journal->full_path);
    if (result != SQLITE_OK && result != SQLITE_OK_SYMLINK)
        return error_set(err, STATUS_FAILED, "SQLite cannot follow the path %s", journal->path);
    if (strlen(journal->full_path) > (size_t)most)
        return error_set(err, STATUS_FAILED,
                         "state.dir is too long: the journal's full path would have %zu bytes, and "
                         "SQLite takes %d: %s",
                         strlen(journal->full_path), most, journal->full_path);
    text_append(journal->log_path, PATH_MAX, "%s-wal", journal->full_path);
    return STATUS_OK;
}

enum status journal_check_path(const char *dir, int shard, struct error *err)
{
    return find_paths(&(struct journal){0}, dir, shard, err);
}

enum status journal_open(const char *dir, int shard, struct journal **out, struct error *err)
{
    struct journal *journal = calloc(1, sizeof *journal);
    if (!journal)
        return error_no_memory(err);
    enum status status = find_paths(journal, dir, shard, err);
    if (status == STATUS_OK)
        status = attach_if_present(journal, err);
    if (status == STATUS_OK)
        status = check_tally(journal, err);
    if (status == STATUS_OK && access(journal->log_path, F_OK) == 0)
        status = state_held_verify(journal->log_path, &journal->log, err);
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

/* Only a URI can tell SQLite to leave a file and its log alone. */
char *journal_peek(const char *dir, int shard, const char *key)
{
    char path[PATH_MAX], log[PATH_MAX + 8] = "", uri[3 * PATH_MAX + 32] = "file:";
    struct error ignored;
    struct stat info;
    if (state_file_path(dir, &(struct state_file){.kind = STATE_JOURNAL, .shard = shard}, path,
                        &ignored) != STATUS_OK)
        return NULL;
    text_append(log, sizeof log, "%s-wal", path);
    for (const char *at = path; *at; at++)
        text_append(uri, sizeof uri, "%%%02x", (unsigned char)*at);
    text_append(uri, sizeof uri, "?immutable=1");
    sqlite3 *db = NULL;
    sqlite3_stmt *query = NULL;
    const char *value = NULL;
    if ((stat(log, &info) != 0 || info.st_size == 0) &&
        sqlite3_open_v2(uri, &db, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL) == SQLITE_OK &&
        prepare(db, "SELECT value, checksum FROM entries WHERE key = ?", &query) &&
        sqlite3_bind_text(query, 1, key, -1, SQLITE_STATIC) == SQLITE_OK &&
        sqlite3_step(query) == SQLITE_ROW)
        value = (const char *)sqlite3_column_text(query, 0);
    char *copy =
        value && checksum(key, value) == sqlite3_column_int64(query, 1) ? strdup(value) : NULL;
    sqlite3_finalize(query);
    sqlite3_close(db);
    return copy;
}

static enum status start_writing(struct journal *journal, struct error *err)
{
    if (!journal->db &&
        (create_file(journal, err) != STATUS_OK || attach(journal, err) != STATUS_OK))
        return STATUS_FAILED;
    sqlite3 *db = journal->db;
    if (!run(db, "PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL") ||
        sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL) != SQLITE_OK ||
        !run(db, "CREATE TABLE IF NOT EXISTS commits (count INTEGER NOT NULL)") ||
        (!journal->count &&
         !prepare(db, "INSERT OR REPLACE INTO commits (rowid, count) VALUES (1, ?)",
                  &journal->count)) ||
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

static bool count_commit(struct journal *journal)
{
    if (sqlite3_bind_int64(journal->count, 1, journal->commits + 1) != SQLITE_OK)
        return false;
    sqlite3_step(journal->count);
    return sqlite3_reset(journal->count) == SQLITE_OK;
}

static enum status transact(struct journal *journal, const struct change *changes, size_t count,
                            struct error *err)
{
    bool ok = run(journal->db, "BEGIN IMMEDIATE") && count_commit(journal);
    for (size_t i = 0; ok && i < count; i++)
        ok = apply(journal, &changes[i]);
    if (ok && run(journal->db, "COMMIT")) {
        journal->commits++;
        return STATUS_OK;
    }
    enum status status = fail(journal, "write", err);
    run(journal->db, "ROLLBACK"); /* Fails harmlessly if SQLite has rolled back by itself. */
    return status;
}

/* Whether the next psd would find the files that this one has open. */
static enum status check_in_place(struct journal *journal, bool has_log, struct error *err)
{
    enum status status =
        journal->db ? state_held_verify(journal->path, &journal->file, err) : STATUS_OK;
    if (status == STATUS_OK && (has_log || journal->log.st_size > 0))
        status = state_held_verify(journal->log_path, &journal->log, err);
    journal->is_displaced = status != STATUS_OK;
    return status;
}

enum status journal_commit(struct journal *journal, const struct change *changes, size_t count,
                           struct error *err)
{
    if (count == 0)
        return STATUS_OK;
    enum status status = check_in_place(journal, false, err);
    if (status == STATUS_OK && !journal->put)
        status = start_writing(journal, err);
    if (status == STATUS_OK)
        status = transact(journal, changes, count, err);
    if (status == STATUS_OK)
        status = check_in_place(journal, true, err);
    return status == STATUS_OK ? tally_write(journal->tally_path, journal->commits, err) : status;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    struct error err;
    if (!journal->is_displaced && check_in_place(journal, false, &err) != STATUS_OK)
        log_line(LEVEL_ERROR, "%s", err.text);
    bool wrote = journal->put != NULL;
    sqlite3_finalize(journal->put);
    sqlite3_finalize(journal->cut);
    sqlite3_finalize(journal->count);
    sqlite3_close(journal->db);
    /* SQLite removes the log once all of it is safely in the file, which then stands alone. */
    if (wrote && !journal->is_displaced && access(journal->log_path, F_OK) != 0)
        unlink(journal->tally_path);
    free(journal);
}
