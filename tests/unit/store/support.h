/* A scratch folder for each test, and a disk that fails on demand. */
#ifndef PSD_TESTS_STORE_SUPPORT_H
#define PSD_TESTS_STORE_SUPPORT_H

#include <criterion/criterion.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/util.h"

extern char scratch[];
extern struct error err;

void scratch_create(void);
void scratch_remove(void);
#define SCRATCH_SUITE(name) \
    TestSuite(name, .init = scratch_create, .fini = scratch_remove, .timeout = 120)

/* The result lasts for the next few calls. */
const char *in_scratch(const char *name);
size_t count_entries(const char *dir);

/* The result is terminated, and lasts until the next call. `size` may be NULL. */
char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *bytes, size_t size);

/* Applies to the product's write, fsync, rename and unlink, which the linker redirects. */
extern struct faults {
    int countdown;    /* The call that takes this to 0 fails... */
    int problem;      /* ...with this errno. */
    size_t write_max; /* If not 0, writes are cut short at this size. */
    bool counts_unlink;
    bool skips_sync; /* For tests that write thousands of files. */
    char failed;     /* The initial of the call that failed. */
    char calls[64];  /* The first calls made, by initial. */
} faults;

#define ASSERT_OK(call) cr_assert_eq(call, STATUS_OK, "%s", err.text)
void expect_error(enum status found, enum status expected, const char *words);

#endif
