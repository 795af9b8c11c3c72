#include "common/store/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/store/support.h"

SCRATCH_SUITE(atomic_file);

static enum status put(const char *name, const char *text)
{
    return atomic_file_write(in_scratch(name), &(struct iovec){(void *)text, strlen(text)}, 1,
                             &err);
}

Test(atomic_file, syncs_new_folders_then_the_data_then_the_name)
{
    ASSERT_OK(put("a/b/file", "text"));
    cr_expect_str_eq(faults.calls, "ffwfrf");
    cr_expect_str_eq(read_file(in_scratch("a/b/file"), NULL), "text");
    cr_expect_eq(count_entries(in_scratch("a/b")), 1);
}

Test(atomic_file, carries_on_after_short_and_interrupted_writes)
{
    faults = (struct faults){.write_max = 3, .countdown = 2, .problem = EINTR};
    ASSERT_OK(put("file", "0123456789"));
    cr_expect_str_eq(read_file(in_scratch("file"), NULL), "0123456789");
}

Test(atomic_file, writes_a_part_of_several_windows_whole)
{
    size_t count = (9 << 20) + 3;
    uint32_t *numbers = malloc(2 * count * sizeof *numbers), *stored = numbers + count;
    cr_assert(numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = (uint32_t)i;
    struct iovec parts[] = {{"odd", 3}, {numbers, count * sizeof *numbers}};
    ASSERT_OK(atomic_file_write(in_scratch("file"), parts, 2, &err));
    int fd = open(in_scratch("file"), O_RDONLY);
    cr_expect_eq(lseek(fd, 0, SEEK_END), 3 + (off_t)parts[1].iov_len);
    cr_assert_eq(file_read_at(fd, 3, stored, parts[1].iov_len), 0);
    cr_expect(memcmp(stored, numbers, parts[1].iov_len) == 0);
    close(fd);
    free(numbers);
}

Test(atomic_file, failure_up_to_the_rename_keeps_the_old_file)
{
    ASSERT_OK(put("file", "old"));
    for (int call = 1; call <= 3; call++) {
        faults = (struct faults){.countdown = call, .problem = EIO};
        expect_error(put("file", "new"), STATUS_FAILED, strerror(EIO));
        cr_expect_str_eq(read_file(in_scratch("file"), NULL), "old");
        cr_expect_eq(count_entries(scratch), 1);
    }
}

Test(atomic_file, writes_through_a_link_and_keeps_permissions)
{
    ASSERT_OK(put("real", "old"));
    cr_assert(chmod(in_scratch("real"), 0640) == 0 && symlink("real", in_scratch("link")) == 0);
    ASSERT_OK(put("link", "new"));
    struct stat info;
    cr_expect(stat(in_scratch("real"), &info) == 0 && (info.st_mode & 0777) == 0640);
    cr_expect_str_eq(read_file(in_scratch("real"), NULL), "new");
}

Test(atomic_file, replaces_only_regular_files)
{
    cr_assert_eq(mkfifo(in_scratch("fifo"), 0600), 0);
    expect_error(put("fifo", "text"), STATUS_FAILED, "not a regular file");
    expect_error(put(".", "text"), STATUS_FAILED, strerror(EISDIR));
}

Test(atomic_file, check_leaves_nothing)
{
    ASSERT_OK(atomic_file_check(in_scratch("a/b/file"), &err));
    cr_expect_eq(count_entries(scratch), 0);
}

Test(atomic_file, check_finds_what_would_stop_a_write)
{
    ASSERT_OK(put("file", "text"));
    expect_error(atomic_file_check(in_scratch("file/a/b"), &err), STATUS_FAILED, strerror(ENOTDIR));
    expect_error(atomic_file_check(scratch, &err), STATUS_FAILED, strerror(EISDIR));
    faults = (struct faults){.countdown = 1, .problem = ENOSPC};
    expect_error(atomic_file_check(in_scratch("new"), &err), STATUS_FAILED, strerror(ENOSPC));
    cr_expect_eq(count_entries(scratch), 1);
}
