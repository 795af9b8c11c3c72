#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/store/record_rig.h"

RIG_SUITE(records);

#define KEEP 2

static struct state kept[KEEP]; /* Newest first. */
static size_t kept_count;

static void drop_warnings(void)
{
    cr_assert(freopen("/dev/null", "w", stderr));
}

static enum status commit(void)
{
    kept[1] = kept[0];
    kept[0] = rig.now;
    kept_count = MIN_OF(kept_count + 1, KEEP);
    return rig_prune(kept, kept_count);
}

static void checkpoint(unsigned percent)
{
    rig_step(percent);
    ASSERT_OK(rig_save(2));
    ASSERT_OK(commit());
    rig_await_compactions();
}

static void expect_kept(void)
{
    for (size_t i = 0; i < kept_count; i++)
        ASSERT_OK(rig_read(&kept[i]));
}

/* The listing lasts until the next call. */
static const struct state_file *list(size_t *count)
{
    static struct state_file *files;
    free(files);
    ASSERT_OK(state_files_list(scratch, &files, count, &err));
    return files;
}

static const char *path_of(const struct state_file *file)
{
    char name[STATE_NAME_MAX];
    state_file_name(file, name);
    return in_scratch(name);
}

static const char *base_path(int64_t step, int copy)
{
    return path_of(&(struct state_file){STATE_RECORDS, 0, 1, {1, step}, .copy = copy});
}

/* A second call undoes it. */
static void flip(const char *path, off_t offset, unsigned char bits)
{
    int fd = open(path, O_RDWR);
    unsigned char byte = 0;
    bool ok = pread(fd, &byte, 1, offset) == 1;
    byte ^= bits;
    ok = ok && pwrite(fd, &byte, 1, offset) == 1;
    cr_assert(close(fd) == 0 && ok, "%s", path);
}

static off_t size_of(const char *path)
{
    struct stat info;
    cr_assert_eq(stat(path, &info), 0, "%s", path);
    return info.st_size;
}

Test(records, agree_with_a_model_through_abandoned_attempts_compaction_and_resharding)
{
    size_t most_files = 0;
    checkpoint(50);
    for (int round = 0; round < 400; round++) {
        static const unsigned percents[] = {0, 1, 1, 5, 60};
        rig_step(percents[pick(COUNT_OF(percents))]);
        if (pick(20) == 0)
            rig.now.floors[pick(MAPS)] = MAX_OF(rig.now.id.step - 3, 0);
        ASSERT_OK(rig_save(1 + (int)pick(3)));
        if (pick(30) == 0) { /* A crash before the commit, perhaps on other shards. */
            rig_restart(pick(2) ? rig.shards : 1 + (int)pick(SHARDS_MAX), &kept[0]);
            expect_kept();
            checkpoint(1);
        } else if (pick(5) > 0) {
            ASSERT_OK(commit());
        }
        if (pick(4) > 0)
            rig_await_compactions();
        if (round % 4 == 0)
            expect_kept();
        most_files = MAX_OF(most_files, count_entries(scratch) / (size_t)rig.shards);
    }
    cr_expect_not(rig.needs_base);
    cr_expect_lt(most_files, 150);
    for (int i = 0; i < KEEP; i++)
        checkpoint(1);
    size_t count;
    const struct state_file *files = list(&count);
    for (size_t i = 0; i < count; i++)
        cr_expect_eq(files[i].shards, rig.shards);
}

Test(records, small_changes_are_merged_without_rewriting_the_base)
{
    checkpoint(100);
    for (int i = 0; i < 60; i++) {
        rig_step(0);
        rig.now.versions[0][i] = (uint32_t)rig.now.id.step;
        ASSERT_OK(rig_save(1));
        ASSERT_OK(commit());
        rig_await_compactions();
        cr_assert_leq(count_entries(scratch), 2 * 20);
    }
    cr_expect_eq(access(base_path(1, 0), F_OK), 0);
    expect_kept();
}

Test(records, large_changes_bring_a_new_base_without_the_dead)
{
    checkpoint(100);
    off_t whole = size_of(base_path(1, 0));
    checkpoint(100);
    rig.now.floors[1] = 3;
    checkpoint(10);
    checkpoint(0);
    cr_expect_lt(size_of(base_path(3, 1)), whole / 4);
    cr_expect_eq(count_entries(scratch), 2 * 2);
    expect_kept();
}

Test(records, no_one_file_is_needed, .init = drop_warnings)
{
    rig_restart(2, NULL);
    checkpoint(100);
    checkpoint(10);
    checkpoint(10);
    size_t count;
    const struct state_file *files = list(&count);
    cr_assert_eq(count, 2 * 3 * 2);
    for (size_t i = 0; i < count; i++) {
        char path[PATH_MAX];
        state_file_path(scratch, &files[i], path, &err);
        off_t size = size_of(path), offsets[] = {0, 8, 20, size / 2, size - 20, size - 1};
        for (size_t at = 0; at < COUNT_OF(offsets); at++) {
            flip(path, offsets[at], 1);
            expect_kept();
            flip(path, offsets[at], 1);
        }
        cr_assert_eq(rename(path, in_scratch("aside")), 0);
        expect_kept();
        write_file(path, "psd", 3);
        expect_kept();
        cr_assert_eq(rename(in_scratch("aside"), path), 0);
    }
}

Test(records, copies_make_good_each_others_blocks, .init = drop_warnings)
{
    checkpoint(100);
    off_t size = size_of(base_path(1, 0));
    flip(base_path(1, 0), size / 8, 1);
    flip(base_path(1, 1), size / 8 * 7, 1);
    expect_kept();
    flip(base_path(1, 0), size / 8 * 7, 1);
    expect_error(rig_read(&kept[0]), STATUS_FAILED, "its other copy is no better");
}

Test(records, every_byte_is_checked)
{
    rig.wide_stride = 16;
    checkpoint(5);
    cr_assert_eq(unlink(base_path(1, 1)), 0);
    for (off_t at = size_of(base_path(1, 0)); at-- > 0;) {
        flip(base_path(1, 0), at, 0x10);
        cr_assert_eq(rig_read(&kept[0]), STATUS_FAILED, "byte %d", (int)at);
        flip(base_path(1, 0), at, 0x10);
    }
    flip(base_path(1, 0), 8, 3);
    expect_error(rig_read(&kept[0]), STATUS_FAILED, "in format 2");
}

Test(records, a_bad_copy_is_mended_by_the_next_checkpoints, .init = drop_warnings)
{
    checkpoint(100);
    flip(base_path(1, 0), 5000, 1);
    expect_kept();
    for (int i = 0; i < 2; i++)
        checkpoint(0);
    cr_expect_eq(access(base_path(1, 0), F_OK), -1);

    cr_assert_eq(unlink(base_path(2, 1)), 0); /* This needs no reading to be noticed. */
    for (int i = 0; i < 2; i++)
        checkpoint(0);
    cr_expect(access(base_path(2, 0), F_OK) != 0 && access(base_path(4, 1), F_OK) == 0);
    expect_kept();
}

Test(records, a_lost_ancestor_fails_the_read_and_asks_for_a_base, .init = drop_warnings)
{
    checkpoint(100);
    checkpoint(1);
    checkpoint(1);
    struct state_file second = {STATE_RECORDS, 0, 1, {1, 2}, .parent = {1, 1}};
    for (; second.copy < STATE_COPIES; second.copy++)
        cr_assert_eq(unlink(path_of(&second)), 0);
    expect_error(rig_read(&kept[0]), STATUS_FAILED, "shard 0 of 1 stored at step 2");
    checkpoint(1);
    cr_expect(rig.needs_base);
    cr_expect_eq(access(base_path(1, 0), F_OK), 0, "what lies behind the gap must stay");
}

Test(records, a_snapshot_needs_all_its_parts)
{
    struct record_store *store = &rig.stores[0];
    struct snapshot snapshot = {.id = {1, 5}, .has_tables = true};
    struct record_part part = {.id = snapshot.id, .shards = 1};
    ASSERT_OK(record_store_write(store, &part, &err));
    expect_error(record_store_check(store, &snapshot, &err), STATUS_FAILED, "were not stored");
    part.number = 2;
    part.is_last = true;
    expect_error(record_store_write(store, &part, &err), STATUS_FAILED, "were not stored");
    cr_expect_eq(count_entries(scratch), 0);
    part.number = 0;
    ASSERT_OK(record_store_write(store, &part, &err));
    ASSERT_OK(record_store_check(store, &snapshot, &err));
}

/* A base, two deltas that bring a compaction, and the checkpoints that commit it and prune. */
Test(records, no_failed_call_loses_anything_committed, .init = drop_warnings)
{
    char seen[5] = "";
    rig.wide_stride = 100;
    for (int number = 1;; number++) {
        rig_restart(1, NULL);
        scratch_remove();
        scratch_create();
        kept_count = 0;
        faults = (struct faults){number, number % 2 ? EIO : ENOSPC, .counts_unlink = true,
                                 .skips_sync = true};
        for (int step = 0; step < 5; step++) {
            rig_step(step < 3 ? 90 : 1);
            if (rig_save(2) == STATUS_OK)
                commit();
            else /* The job fails, and is run again. */
                rig_restart(1, kept_count ? &kept[0] : NULL);
            rig_await_compactions();
            expect_kept();
        }
        if (!faults.failed)
            break;
        if (!strchr(seen, faults.failed))
            seen[strlen(seen)] = faults.failed;
        /* A compaction that got only one copy in place must not have replaced anything. */
        size_t count;
        const struct state_file *files = list(&count);
        for (size_t i = 0; i < count; i++) {
            cr_assert_eq(rename(path_of(&files[i]), in_scratch("aside")), 0);
            expect_kept();
            cr_assert_eq(rename(in_scratch("aside"), path_of(&files[i])), 0);
        }
    }
    cr_expect_str_eq(seen, "wfru");
    cr_expect_not(rig.needs_base);
}

Test(records, stopping_cancels_a_compaction_and_leaves_nothing_of_it)
{
    checkpoint(100);
    checkpoint(100);
    rig_step(100);
    ASSERT_OK(rig_save(1));
    ASSERT_OK(commit());
    cr_assert_not_null(rig.stores[0].compaction);
    rig_restart(1, &kept[0]);
    cr_expect_eq(count_entries(scratch), 3 * 2);
    expect_kept();
}

Test(records, a_run_of_more_than_is_sorted_or_read_at_once_comes_back_whole)
{
    size_t count = 1100000, found = 0;
    struct record_part *part = malloc(sizeof *part + sizeof *part->runs);
    *part = (struct record_part){.id = {1, 1}, .shards = 1, .is_last = true, .run_count = 1};
    part->runs[0] =
        (struct record_run){sizeof(struct record), count, 0, malloc(count * sizeof(struct record))};
    for (size_t i = 0; i < count; i++) /* 7919 is prime, so each key comes once. */
        *record_at(part->runs, i) = (struct record){(int64_t)(i * 7919 % count) - 500, 1};
    ASSERT_OK(record_store_write(&rig.stores[0], part, &err));
    record_part_free(part);
    struct disk_job job = {.id = {1, 1}, .is_first = true};
    for (; record_store_read(&rig.stores[0], &job) == STATUS_OK && job.run.count > 0;
         job.is_first = false) {
        for (size_t i = 0; i < job.run.count; i++)
            found += record_at(&job.run, i)->key == (int64_t)found - 500;
        free(job.run.records);
    }
    cr_expect_eq(found, count);
}
