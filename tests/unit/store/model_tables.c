#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/job/digest.h"
#include "common/store/model_file.h"
#include "common/store/model_probe.h"
#include "tests/unit/store/support.h"

#define FIXTURE "tests/fixtures/model-v2.safetensors"
#define ROWS 5

static const int64_t keys[ROWS] = {INT64_MIN, -3, 0, 8, INT64_MAX};
static const float rows[ROWS * 3] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
static const float bias[] = {0.5f};
static struct declaration *model;
static struct table_summary summaries[3];
static struct model_writer *writer;

/* Its tables have all the rows, none, and the first three keys with one value each. */
static void set_up(void)
{
    scratch_create();
    json_t *json = json_pack("{s[{ss s[i]}] s[{ss ss}] s{si} s[{ss si} {ss si} {ss si}]}",
                             "variables", "name", "bias", "shape", 1, "aliases", "name", "tied",
                             "of", "bias", "rows", "train", 1, "tables", "name", "user", "width", 3,
                             "name", "empty", "width", 2, "name", "item", "width", 1);
    ASSERT_OK(declaration_new(json, &model, &err));
    json_decref(json);
    for (size_t i = 0; i < ROWS; i++)
        table_summary_add(&summaries[0], keys[i], rows + 3 * i, 3);
    for (size_t i = 0; i < 3; i++)
        table_summary_add(&summaries[2], keys[i], rows + i, 1);
}

static void tear_down(void)
{
    model_writer_free(writer);
    declaration_free(model);
    scratch_remove();
}

TestSuite(model_tables, .init = set_up, .fini = tear_down, .timeout = 120);

static enum status begin(void)
{
    model_writer_free(writer);
    writer = NULL;
    return model_writer_open(in_scratch("model"), model, summaries, &writer, &err);
}

static enum status write_model(size_t batch)
{
    enum status status = begin();
    for (size_t at = 0; at < ROWS && status == STATUS_OK; at += batch)
        status =
            model_writer_add(writer, 0, keys + at, rows + 3 * at, MIN_OF(batch, ROWS - at), &err);
    if (status == STATUS_OK)
        status = model_writer_add(writer, 2, keys, rows, 3, &err);
    return status == STATUS_OK ? model_writer_finish(writer, model, bias, &err) : status;
}

static bool matches(const char *path)
{
    char digest[DIGEST_TEXT_SIZE];
    digest_text(bias, sizeof bias, digest);
    digest_add_tables(digest, summaries, COUNT_OF(summaries));
    return model_file_matches(path, model, digest);
}

Test(model_tables, any_batches_give_the_bytes_of_the_fixture)
{
    char wanted[1024];
    size_t size, found;
    const char *bytes = read_file(FIXTURE, &size);
    memcpy(wanted, bytes, size);
    for (size_t batch = 1; batch <= ROWS; batch++) {
        ASSERT_OK(write_model(batch));
        bytes = read_file(in_scratch("model"), &found);
        cr_expect(found == size && memcmp(bytes, wanted, size) == 0);
    }
    cr_expect_eq(count_entries(scratch), 1);
}

Test(model_tables, the_fixture_is_plain_safetensors_with_aligned_keys)
{
    struct safetensors *file;
    ASSERT_OK(model_file_open(FIXTURE, &file, &err));
    const struct tensor *item = safetensors_find(file, "item.keys");
    const struct tensor *user = safetensors_find(file, "user.weight");
    cr_expect_str_eq(safetensors_metadata(file, "psd.format"), "2");
    cr_expect(item->count == 3 && (uintptr_t)item->data % 8 == 0);
    cr_expect_arr_eq(item->data, keys, item->size);
    cr_expect(user->shape[0] == ROWS && user->shape[1] == 3);
    cr_expect_arr_eq(user->data, rows, sizeof rows);
    cr_expect_eq(safetensors_find(file, "empty.weight")->shape[1], 2);
    safetensors_free(file);
}

Test(model_tables, rows_are_found_in_the_file)
{
    struct stored_table table;
    float row[3];
    bool is_found;
    ASSERT_OK(stored_table_open(&table, FIXTURE, "user", &err));
    for (size_t i = 0; i < ROWS; i++) {
        ASSERT_OK(stored_table_find(&table, keys[i], row, &is_found, &err));
        cr_expect(is_found && row[0] == rows[3 * i] && row[2] == rows[3 * i + 2]);
        ASSERT_OK(stored_table_find(&table, keys[i] ^ 1, row, &is_found, &err));
        cr_expect_not(is_found);
    }
    close(table.fd);
    expect_error(stored_table_open(&table, FIXTURE, "bias", &err), STATUS_INVALID,
                 "no embedding table");
    size_t size;
    const char *bytes = read_file(FIXTURE, &size);
    write_file(in_scratch("cut"), bytes, size - 12);
    expect_error(stored_table_open(&table, in_scratch("cut"), "item", &err), STATUS_INVALID,
                 "cut short");
}

Test(model_tables, only_the_very_bytes_match)
{
    size_t size;
    char *bytes = read_file(FIXTURE, &size);
    cr_assert(matches(FIXTURE));
    for (size_t at = 0; at < size; at++) {
        bytes[at] ^= 1;
        write_file(in_scratch("model"), bytes, size);
        cr_assert_not(matches(in_scratch("model")), "byte %zu", at);
        bytes[at] ^= 1;
    }
    for (size_t length = size - 1; length <= size + 1; length += 2) {
        write_file(in_scratch("model"), bytes, length);
        cr_expect_not(matches(in_scratch("model")));
    }
}

Test(model_tables, rows_that_are_not_the_summaries_are_refused)
{
    ASSERT_OK(begin());
    expect_error(model_writer_add(writer, 0, (int64_t[]){2, 2}, rows, 2, &err), STATUS_FAILED,
                 "not those");
    ASSERT_OK(begin());
    expect_error(model_writer_add(writer, 1, keys, rows, 1, &err), STATUS_FAILED, "not those");
    ASSERT_OK(begin());
    expect_error(model_writer_finish(writer, model, bias, &err), STATUS_FAILED, "not those");
    summaries[2].sums[1]++;
    expect_error(write_model(ROWS), STATUS_FAILED, "not those");
    summaries[1].rows = INT64_MAX;
    expect_error(begin(), STATUS_FAILED, "impossible size");
    cr_expect_eq(count_entries(scratch), 0);
}

Test(model_tables, a_failed_call_leaves_the_old_file_or_the_new)
{
    int failures = 0;
    for (enum status status = STATUS_FAILED; status != STATUS_OK; failures++) {
        write_file(in_scratch("model"), "old", 3);
        faults = (struct faults){failures + 1, .problem = ENOSPC};
        status = write_model(2);
        model_writer_free(writer);
        writer = NULL;
        cr_assert(
            matches(in_scratch("model")) ||
            (status != STATUS_OK && strcmp(read_file(in_scratch("model"), NULL), "old") == 0));
        cr_assert_eq(count_entries(scratch), 1);
    }
    cr_expect_gt(failures, 12);
}

Test(model_tables, what_a_killed_writer_left_is_removed_and_nothing_else)
{
    static const char *const names[] = {"model.tmp-00000000000000ab", "model.tmp-00000000000000cd",
                                        "model.tmp-mine", "other.tmp-00000000000000ab"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        write_file(in_scratch(names[i]), "rows", 4);
    int living = open(in_scratch(names[1]), O_WRONLY);
    cr_assert_eq(flock(living, LOCK_EX), 0);
    ASSERT_OK(write_model(ROWS));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_expect_eq(access(in_scratch(names[i]), F_OK) == 0, i > 0, "%s", names[i]);
    close(living);
}
