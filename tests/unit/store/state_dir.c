#include "common/store/state_dir.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/unit/store/support.h"

SCRATCH_SUITE(state_dir);

#define CHECKPOINT(shard) "step-000000001-0000000000000001.shard-" shard "-of-2.safetensors"
#define UNFINISHED ".tmp-0123456789abcdef"

static int lock, other;
static char moved_to[PATH_MAX];

static void touch(const char *name)
{
    write_file(in_scratch(name), "x", 1);
}

static bool exists(const char *name)
{
    return access(in_scratch(name), F_OK) == 0;
}

static enum status reset(void)
{
    return state_dir_reset(scratch, moved_to, sizeof moved_to, &err);
}

Test(state_dir, each_shard_is_locked_alone_until_closed)
{
    const char *dir = in_scratch("new/state");
    ASSERT_OK(state_dir_lock(dir, 0, &lock, &err));
    ASSERT_OK(state_dir_lock(dir, 1, &other, &err));
    expect_error(state_dir_lock(dir, 0, &other, &err), STATUS_INVALID, "in use");
    close(lock);
    ASSERT_OK(state_dir_lock(dir, 0, &lock, &err));
}

Test(state_dir, a_directory_that_was_moved_or_replaced_is_noticed)
{
    ASSERT_OK(state_dir_lock(in_scratch("state"), 0, &lock, &err));
    ASSERT_OK(state_dir_verify(in_scratch("state"), 0, lock, &err));
    cr_assert_eq(rename(in_scratch("state"), in_scratch("moved")), 0);
    expect_error(state_dir_verify(in_scratch("state"), 0, lock, &err), STATUS_FAILED, "removed");
    ASSERT_OK(state_dir_lock(in_scratch("state"), 0, &other, &err));
    expect_error(state_dir_verify(in_scratch("state"), 0, lock, &err), STATUS_FAILED, "replaced");
}

Test(state_dir, reset_takes_a_journals_tally_along)
{
    touch("journal.shard-0.sqlite.tally");
    ASSERT_OK(reset());
    cr_expect_not(exists("journal.shard-0.sqlite.tally"));
}

Test(state_dir, an_unwritable_directory_is_found_and_left_unlocked)
{
    touch("file");
    expect_error(state_dir_lock(in_scratch("file"), 0, &lock, &err), STATUS_FAILED,
                 strerror(ENOTDIR));
    faults = (struct faults){.countdown = 1, .problem = ENOSPC};
    expect_error(state_dir_lock(scratch, 0, &lock, &err), STATUS_FAILED, strerror(ENOSPC));
    ASSERT_OK(state_dir_lock(scratch, 0, &lock, &err));
}

Test(state_dir, locking_removes_only_that_shards_unfinished_files)
{
    touch(CHECKPOINT("0"));
    touch(CHECKPOINT("0") UNFINISHED);
    touch(CHECKPOINT("1") UNFINISHED);
    touch("notes" UNFINISHED);
    ASSERT_OK(state_dir_lock(scratch, 0, &lock, &err));
    cr_expect_not(exists(CHECKPOINT("0") UNFINISHED));
    cr_expect(exists(CHECKPOINT("0")) && exists(CHECKPOINT("1") UNFINISHED) &&
              exists("notes" UNFINISHED));
}

Test(state_dir, reset_moves_only_psds_files_and_never_overwrites)
{
    touch("notes");
    for (size_t round = 1; round <= 2; round++) {
        touch(CHECKPOINT("1"));
        touch("journal.shard-0.sqlite");
        touch("journal.shard-0.sqlite-wal");
        ASSERT_OK(reset());
        cr_expect_eq(count_entries(moved_to), 3);
        cr_expect_eq(count_entries(scratch), 1 + round);
    }
    ASSERT_OK(reset());
    cr_expect_str_empty(moved_to);
    cr_expect(exists("notes"));
}

Test(state_dir, reset_of_a_missing_directory_does_nothing)
{
    ASSERT_OK(state_dir_reset(in_scratch("none"), moved_to, sizeof moved_to, &err));
    cr_expect_eq(count_entries(scratch), 0);
}

Test(state_dir, reset_is_refused_while_any_shard_runs)
{
    touch(CHECKPOINT("0"));
    ASSERT_OK(state_dir_lock(scratch, 1, &lock, &err));
    expect_error(reset(), STATUS_INVALID, "shard 1");
    cr_expect(exists(CHECKPOINT("0")));
}

Test(state_dir, a_failed_reset_puts_everything_back)
{
    touch(CHECKPOINT("0"));
    touch(CHECKPOINT("1"));
    faults = (struct faults){.countdown = 2, .problem = EIO};
    expect_error(reset(), STATUS_FAILED, strerror(EIO));
    cr_expect(exists(CHECKPOINT("0")) && exists(CHECKPOINT("1")));
    cr_expect_eq(count_entries(scratch), 2);
}
