#include "daemon/host/journal.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/text.h"
#include "tests/unit/store/support.h"

SCRATCH_SUITE(journal);

#define NAME "journal.shard-0.sqlite"
#define FIXTURE "tests/fixtures/state-v1/" NAME
#define USER_VERSION_LAST_BYTE 63 /* In SQLite's file header. */

static struct journal *journal;
static char entries[256];

static void note(void *context, const char *key, const char *value)
{
    text_append(context, sizeof entries, "%s=%s ", key, value);
}

static const char *stored(int shard)
{
    entries[0] = '\0';
    ASSERT_OK(journal_open(scratch, shard, &journal, &err));
    ASSERT_OK(journal_read(journal, note, entries, &err));
    journal_close(journal);
    return entries;
}

static void expect_refused_and_unchanged(const char *bytes, size_t size, const char *words)
{
    write_file(in_scratch(NAME), bytes, size);
    char *before = memcpy(malloc(size + 1), bytes, size);
    expect_error(journal_open(scratch, 0, &journal, &err), STATUS_FAILED, words);
    size_t size_after;
    const char *after = read_file(in_scratch(NAME), &size_after);
    cr_expect(size_after == size && memcmp(before, after, size) == 0);
    free(before);
}

/* Leaves the commit in the write-ahead log. */
static void commit_and_crash(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(journal_open(scratch, 0, &journal, &err) ||
              journal_commit(journal, &(struct change){"a", "1"}, 1, &err));
    int outcome;
    cr_assert(waitpid(child, &outcome, 0) == child && outcome == 0);
}

Test(journal, changes_apply_in_order_to_one_shard)
{
    ASSERT_OK(journal_open(scratch, 0, &journal, &err));
    cr_expect_eq(count_entries(scratch), 0);
    struct change changes[] = {{"b", "1"}, {"a'", "2"}, {"c", "3"}, {"b", "4"}, {"c", NULL}};
    ASSERT_OK(journal_commit(journal, changes, COUNT_OF(changes), &err));
    journal_close(journal);
    cr_expect_str_eq(stored(0), "a'=2 b=4 ");
    cr_expect_str_eq(stored(1), "");
}

Test(journal, a_commit_survives_a_crash_and_later_readers)
{
    commit_and_crash();
    cr_expect_str_eq(stored(0), "a=1 ");
    cr_expect_str_eq(stored(0), "a=1 ");
}

Test(journal, a_log_without_its_database_is_not_a_fresh_start)
{
    commit_and_crash();
    cr_assert_eq(unlink(in_scratch(NAME)), 0);
    expect_error(journal_open(scratch, 0, &journal, &err), STATUS_FAILED, "write-ahead log");
}

/* Sets "a" to 1, 2 and so on up to `last`, a commit each. */
static void count_and_crash(int last)
{
    pid_t child = fork();
    if (child == 0) {
        enum status status = journal_open(scratch, 0, &journal, &err);
        for (int number = 1; number <= last && status == STATUS_OK; number++) {
            char value[16] = "";
            text_append(value, sizeof value, "%d", number);
            status = journal_commit(journal, &(struct change){"a", value}, 1, &err);
        }
        _exit((int)status);
    }
    int outcome;
    cr_assert(waitpid(child, &outcome, 0) == child && outcome == 0);
}

static void expect_loss(void)
{
    expect_error(journal_open(scratch, 0, &journal, &err), STATUS_FAILED, "acknowledged commits");
}

Test(journal, damage_anywhere_in_the_log_is_noticed_until_it_is_mended)
{
    count_and_crash(5);
    size_t size;
    const char *bytes = read_file(in_scratch(NAME "-wal"), &size);
    char *log = memcpy(malloc(size), bytes, size);
    for (size_t at = 0; at < size; at += 997) {
        log[at] ^= 1;
        write_file(in_scratch(NAME "-wal"), log, size);
        expect_loss();
        log[at] ^= 1;
        write_file(in_scratch(NAME "-wal"), log, at);
        expect_loss();
    }
    cr_assert(unlink(in_scratch(NAME "-wal")) == 0 || errno == ENOENT);
    expect_loss();
    write_file(in_scratch(NAME "-wal"), log, size);
    cr_expect_str_eq(stored(0), "a=5 ");
    free(log);
}

Test(journal, a_lost_log_is_noticed_after_earlier_ones_were_folded_in)
{
    count_and_crash(520); /* SQLite folds the log in after 1,000 pages. */
    cr_assert_eq(unlink(in_scratch(NAME "-wal")), 0);
    expect_loss();
    cr_assert_eq(unlink(in_scratch(NAME ".tally")), 0);
    cr_expect(strncmp(stored(0), "a=49", 4) == 0, "%s", entries);
}

Test(journal, a_tally_without_its_journal_is_not_a_fresh_start)
{
    commit_and_crash();
    cr_assert(unlink(in_scratch(NAME)) == 0 && unlink(in_scratch(NAME "-wal")) == 0);
    expect_error(journal_open(scratch, 0, &journal, &err), STATUS_FAILED, "it is missing");
}

Test(journal, a_tally_that_lags_or_is_torn_raises_no_alarm)
{
    count_and_crash(3);
    cr_expect_str_eq(read_file(in_scratch(NAME ".tally"), NULL),
                     "psd tally 1 0000000000000000003 0000000000000000003\n");
    const char *tallies[] = {"", "psd tally 1 00000000",
                             "psd tally 1 0000000000000000002 0000000000000000002\n",
                             "psd tally 1 0000000000000000007 0000000000000000003\n"};
    for (size_t i = 0; i < COUNT_OF(tallies); i++) {
        write_file(in_scratch(NAME ".tally"), tallies[i], strlen(tallies[i]));
        cr_expect_str_eq(stored(0), "a=3 ");
    }
}

/* Opens, commits twice and closes, for ever. `acknowledged` is in memory that the parent shares. */
static void commit_until_killed(volatile int *acknowledged)
{
    while (journal_open(scratch, 0, &journal, &err) == STATUS_OK) {
        for (int i = 0; i < 2; i++) {
            char value[16] = "";
            text_append(value, sizeof value, "%d", *acknowledged + 1);
            if (journal_commit(journal, &(struct change){"a", value}, 1, &err) != STATUS_OK)
                _exit(1);
            ++*acknowledged;
        }
        journal_close(journal);
    }
    _exit(1);
}

Test(journal, a_kill_at_any_moment_loses_nothing_and_raises_no_alarm)
{
    int *acknowledged =
        mmap(NULL, sizeof *acknowledged, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (unsigned round = 0; round < 150 || *acknowledged < 10; round++) {
        pid_t child = fork();
        if (child == 0)
            commit_until_killed(acknowledged);
        usleep(round * 40);
        kill(child, SIGKILL);
        int outcome;
        cr_assert(waitpid(child, &outcome, 0) == child && WIFSIGNALED(outcome));
        long found = stored(0)[0] ? strtol(entries + strlen("a="), NULL, 10) : 0;
        cr_assert(found == *acknowledged || found == *acknowledged + 1);
    }
}

Test(journal, opens_the_version_1_fixture_with_a_tally_and_believes_that)
{
    const char *names[] = {NAME, NAME "-wal", NAME ".tally"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX] = "";
        text_append(path, sizeof path, "tests/fixtures/tally-v1/%s", names[i]);
        size_t size;
        const char *bytes = read_file(path, &size);
        write_file(in_scratch(names[i]), bytes, size);
    }
    cr_expect(strstr(stored(0), "variable/a=13"), "%s", entries);
    cr_assert_eq(unlink(in_scratch(NAME "-wal")), 0);
    expect_loss();
}

Test(journal, after_a_clean_end_the_file_stands_alone)
{
    commit_and_crash();
    ASSERT_OK(journal_open(scratch, 0, &journal, &err));
    ASSERT_OK(journal_commit(journal, &(struct change){"b", "2"}, 1, &err));
    journal_close(journal);
    cr_expect_eq(count_entries(scratch), 1);
    cr_expect_str_eq(stored(0), "a=1 b=2 ");
}

Test(journal, no_commit_succeeds_once_a_file_is_removed_replaced_or_cut)
{
    const char *fates[] = {"removed", "replaced", "cut short"};
    for (int shard = 0; shard < 6; shard++) {
        char name[64] = "";
        text_append(name, sizeof name, "journal.shard-%d.sqlite%s", shard, shard % 2 ? "-wal" : "");
        ASSERT_OK(journal_open(scratch, shard, &journal, &err));
        ASSERT_OK(journal_commit(journal, &(struct change){"a", "1"}, 1, &err));
        size_t size;
        const char *bytes = read_file(in_scratch(name), &size);
        int fate = shard / 2;
        cr_assert_eq(fate == 2 ? truncate(in_scratch(name), 100) : unlink(in_scratch(name)), 0);
        if (fate == 1)
            write_file(in_scratch(name), bytes, size);
        for (int attempt = 0; attempt < 2; attempt++)
            expect_error(journal_commit(journal, &(struct change){"a", "2"}, 1, &err),
                         STATUS_FAILED, fates[fate]);
        journal_close(journal);
    }
}

Test(journal, a_path_is_refused_at_opening_exactly_if_sqlite_could_not_use_it)
{
    for (size_t length = 502; length <= 506; length++) {
        char dir[PATH_MAX] = "";
        text_append(dir, sizeof dir, "%s/%0200d/%0200d/", scratch, 0, 0);
        while (strlen(dir) + strlen("/" NAME) < length)
            text_append(dir, sizeof dir, "d");
        enum status status = journal_open(dir, 0, &journal, &err);
        if (length > 504) {
            expect_error(status, STATUS_FAILED, "state.dir is too long");
            continue;
        }
        ASSERT_OK(status);
        ASSERT_OK(journal_commit(journal, &(struct change){"a", "1"}, 1, &err));
        journal_close(journal);
    }
}

Test(journal, a_commit_that_does_not_fit_changes_nothing)
{
    static char large[1 << 20];
    memset(large, '1', sizeof large - 1);
    ASSERT_OK(journal_open(scratch, 0, &journal, &err));
    ASSERT_OK(journal_commit(journal, &(struct change){"a", "1"}, 1, &err));

    struct rlimit usual;
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof large / 2, usual.rlim_max});
    enum status status =
        journal_commit(journal, (struct change[]){{"a", "2"}, {"b", large}}, 2, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    expect_error(status, STATUS_FAILED, NAME);

    ASSERT_OK(journal_commit(journal, &(struct change){"c", "3"}, 1, &err));
    journal_close(journal);
    cr_expect_str_eq(stored(0), "a=1 c=3 ");
}

Test(journal, opens_the_version_1_fixture)
{
    size_t size;
    const char *bytes = read_file(FIXTURE, &size);
    write_file(in_scratch(NAME), bytes, size);
    cr_expect_str_eq(stored(0), "first=[5.0,1.5] second=13 ");
}

Test(journal, a_newer_file_is_refused_and_left_unchanged)
{
    size_t size;
    char *bytes = read_file(FIXTURE, &size);
    bytes[USER_VERSION_LAST_BYTE] = 2;
    expect_refused_and_unchanged(bytes, size, "in format 2");
}

Test(journal, a_damaged_file_is_refused_and_left_unchanged)
{
    size_t size;
    char *bytes = read_file(FIXTURE, &size);
    *(char *)memmem(bytes, size, "5.0", 3) ^= 1;
    expect_refused_and_unchanged(bytes, size, "checksum");
    expect_refused_and_unchanged(read_file(FIXTURE, NULL), size / 2, "malformed");
    expect_refused_and_unchanged("some other file, long enough", 28, "not a database");
    expect_refused_and_unchanged("", 0, "empty");
}
