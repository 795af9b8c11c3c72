#include "common/store/checkpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/job/layout.h"
#include "tests/unit/store/support.h"

SCRATCH_SUITE(checkpoint);

#define GENERATION 0xabc
#define NAME(step, place) "step-00000000" step "-0000000000000abc.shard-" place ".safetensors"

static struct checkpoint_id at_step(int64_t step)
{
    return (struct checkpoint_id){GENERATION, step};
}

/* Element i holds i + step in "values", and the negative of that in "exp_avg". */
static enum status save(int64_t step, int64_t total, int shard, int shards)
{
    char record[32];
    snprintf(record, sizeof record, "{\"from\":%d}", shard);
    struct snapshot snapshot = {.id = at_step(step),
                                .shard = shard,
                                .shards = shards,
                                .total = total,
                                .has_tables = total == 0,
                                .record = record};
    float *values = snapshot_add(&snapshot, "values"), *mean = snapshot_add(&snapshot, "exp_avg");
    struct range range = layout_range(total, shard, shards);
    for (int64_t i = 0; i < range.count; i++) {
        values[i] = (float)(range.first + i + step);
        mean[i] = -values[i];
    }
    enum status status = checkpoint_write(scratch, &snapshot, &err);
    free(values);
    free(mean);
    return status;
}

static void expect_intact(const char *dir, int64_t step, int64_t total, int shard, int shards)
{
    struct snapshot *snapshot = NULL;
    ASSERT_OK(checkpoint_read(dir, at_step(step), shard, shards, &snapshot, &err));
    const float *values = snapshot_find(snapshot, "values"),
                *mean = snapshot_find(snapshot, "exp_avg");
    struct range range = layout_range(total, shard, shards);
    bool right = values && mean && snapshot->total == total && snapshot->array_count == 2;
    for (int64_t i = 0; right && i < range.count; i++)
        right = values[i] == (float)(range.first + i + step) && mean[i] == -values[i];
    cr_expect(right, "shard %d of %d", shard, shards);
    if (shard == 0)
        cr_expect_str_eq(snapshot->record, "{\"from\":0}");
    snapshot_free(snapshot);
}

static enum status try_read(int64_t step, int shard, int shards)
{
    struct snapshot *snapshot = NULL;
    enum status status = checkpoint_read(scratch, at_step(step), shard, shards, &snapshot, &err);
    snapshot_free(snapshot);
    return status;
}

/* The listed steps, as decimal digits. */
static int64_t listed(int shard, int shards)
{
    struct checkpoint_id *ids = NULL;
    size_t count = 0;
    ASSERT_OK(checkpoint_list(scratch, shard, shards, &ids, &count, &err));
    int64_t digits = 0;
    for (size_t i = 0; i < count; i++)
        digits = digits * 10 + ids[i].step;
    free(ids);
    return digits;
}

Test(checkpoint, opens_the_version_1_fixture)
{
    expect_intact("tests/fixtures/state-v1", 7, 20, 0, 1);
}

Test(checkpoint, any_number_of_shards_reads_what_any_number_wrote)
{
    static const int64_t totals[] = {0, 1, 33, 71, 1000};
    int64_t step = 0;
    for (size_t t = 0; t < COUNT_OF(totals); t++) {
        for (int writers = 1; writers <= 5; writers++, step++) {
            for (int shard = 0; shard < writers; shard++)
                ASSERT_OK(save(step, totals[t], shard, writers));
            for (int readers = 1; readers <= 6; readers++)
                for (int shard = 0; shard < readers; shard++)
                    expect_intact(scratch, step, totals[t], shard, readers);
        }
    }
}

Test(checkpoint, resharding_needs_only_the_files_that_overlap)
{
    ASSERT_OK(save(1, 128, 1, 2));
    expect_intact(scratch, 1, 128, 2, 4);
    expect_error(try_read(1, 0, 1), STATUS_FAILED, NAME("1", "0-of-2"));
}

Test(checkpoint, pieces_of_different_models_are_refused)
{
    ASSERT_OK(save(1, 64, 0, 2));
    ASSERT_OK(save(1, 128, 1, 2));
    expect_error(try_read(1, 0, 1), STATUS_FAILED, "differ from the other shards'");
}

Test(checkpoint, every_flipped_bit_and_every_truncation_is_caught)
{
    ASSERT_OK(save(1, 3, 0, 1));
    const char *path = in_scratch(NAME("1", "0-of-1"));
    size_t size, missed = 0;
    char *bytes = read_file(path, &size);
    for (size_t bit = 0; bit < size * 8; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        write_file(path, bytes, size);
        missed += try_read(1, 0, 1) != STATUS_FAILED;
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    for (size_t length = 0; length <= size + 1; length++) {
        write_file(path, bytes, length);
        missed += try_read(1, 0, 1) != (length == size ? STATUS_OK : STATUS_FAILED);
    }
    cr_expect_eq(missed, 0);
}

Test(checkpoint, a_newer_format_is_refused_by_its_number)
{
    ASSERT_OK(save(1, 3, 0, 1));
    const char *path = in_scratch(NAME("1", "0-of-1")), *key = "\"psd.checkpoint\":\"";
    size_t size;
    char *bytes = read_file(path, &size);
    strstr(bytes + sizeof(uint64_t), key)[strlen(key)] = '4';
    write_file(path, bytes, size);
    expect_error(try_read(1, 0, 1), STATUS_FAILED, "in format 4");
}

Test(checkpoint, a_renamed_file_is_refused)
{
    ASSERT_OK(save(1, 3, 0, 1));
    cr_assert_eq(rename(in_scratch(NAME("1", "0-of-1")), in_scratch(NAME("2", "0-of-1"))), 0);
    expect_error(try_read(2, 0, 1), STATUS_FAILED, "another checkpoint");
}

Test(checkpoint, failing_each_call_in_turn_loses_nothing_and_lists_no_half_file)
{
    ASSERT_OK(save(1, 100, 0, 1));
    faults = (struct faults){.write_max = 150};
    ASSERT_OK(save(1, 100, 0, 1));
    int calls = (int)strlen(faults.calls);
    cr_assert_str_eq(faults.calls + calls - 4, "wfrf");

    for (int call = 1; call <= calls; call++) {
        faults = (struct faults){.write_max = 150, .countdown = call, .problem = ENOSPC};
        expect_error(save(2, 100, 0, 1), STATUS_FAILED, strerror(ENOSPC));
        expect_intact(scratch, 1, 100, 0, 1);
        bool renamed = call == calls;
        cr_expect_eq(listed(0, 1), renamed ? 21 : 1);
        cr_expect_eq(count_entries(scratch), renamed ? 2 : 1);
    }
    expect_intact(scratch, 2, 100, 0, 1);
}

Test(checkpoint, a_shard_lists_and_prunes_its_own_files_and_other_layouts)
{
    for (int shard = 0; shard < 3; shard++)
        ASSERT_OK(save(1, 64, shard, 3));
    ASSERT_OK(save(2, 64, 0, 2));
    ASSERT_OK(save(2, 64, 1, 2));
    ASSERT_OK(save(3, 64, 0, 2));
    ASSERT_OK(save(4, 64, 1, 2));
    write_file(in_scratch(NAME("5", "0-of-2") ".tmp-0123456789abcdef"), "", 0);
    write_file(in_scratch(NAME("6", "0-of-2") ".backup"), "", 0);
    write_file(in_scratch("step-7-abc.shard-0-of-2.safetensors"), "", 0);
    cr_expect_eq(listed(0, 2), 321);
    cr_expect_eq(listed(1, 2), 421);

    struct checkpoint_id keep[] = {at_step(3), {GENERATION + 1, 2}};
    ASSERT_OK(checkpoint_prune(scratch, 0, 2, keep, COUNT_OF(keep), &err));
    cr_expect_eq(listed(0, 2), 3);
    cr_expect_eq(listed(1, 2), 42);
    cr_expect_eq(count_entries(scratch), 6);
}
