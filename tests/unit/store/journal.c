#include "daemon/host/journal.h"

#include <signal.h>
#include <stdlib.h>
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
