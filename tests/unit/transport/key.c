#include <sys/stat.h>

#include "tests/unit/transport/rig.h"

TestSuite(key, .init = scratch_make, .fini = scratch_remove, .timeout = 60);

#define HALF "00112233445566778899aabbccddEEFF"

Test(key, a_new_key_is_private_and_replaces_nothing)
{
    struct stat file;
    umask(0);
    OK(key_generate(scratch_path("job.key"), &err));
    cr_assert_eq(key_generate(scratch_path("job.key"), &err), STATUS_INVALID);
    cr_assert_eq(stat(scratch_path("job.key"), &file), 0);
    cr_assert_eq(file.st_mode & 0777, 0600);
    cr_assert_eq(file.st_size, 65);
}

Test(key, blanks_round_the_digits_do_not_matter)
{
    static const char *const texts[] = {HALF HALF, HALF HALF "\r\n", "\n " HALF HALF " \n\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct key *key;
        OK(key_load(scratch_write("job.key", texts[i]), &key, &err));
        cr_assert(key);
        key_free(key);
    }
}

Test(key, anything_else_is_refused_without_being_quoted)
{
    static const char *const texts[] = {"", HALF, HALF HALF "0", HALF HALF "\n" HALF,
                                        HALF "00112233445566778899aabbccddeefg"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct key *key;
        cr_assert_eq(key_load(scratch_write("job.key", texts[i]), &key, &err), STATUS_INVALID);
        SAYS("psctl keygen");
        cr_assert(!key && !strstr(err.text, "00112233"));
    }
}

Test(key, a_missing_file_is_named)
{
    cr_assert_eq(key_load(scratch_path("absent.key"), &(struct key *){0}, &err), STATUS_INVALID);
    SAYS("absent.key: No such file");
}
