/* What becomes of a cache. That it changes no outcome is checked by every load of the other suites.
 */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/thread.h"
#include "tests/unit/data/fixture.h"
#include "worker/data/cache_file.h"
#include "worker/data/cache_folder.h"
#include "worker/data/fingerprint.h"

/* The fixture is the cache of this, with `user` under model.embeddings. */
#define TABLE "user,hue,x,y\n7,red,1,2\n8,blue,3,4\n9,red,5,\n"
#define ROWS "0 1 1 > 2; 1 0 3 > 4"
#define FILE_MAX 4096
#define DAY (24 * 3600)

static unsigned char stored[FILE_MAX];
static size_t stored_size;

static size_t read_bytes(const char *path, unsigned char bytes[FILE_MAX])
{
    FILE *file = fopen(path, "rb");
    cr_assert(file, "%s", path);
    size_t size = fread(bytes, 1, FILE_MAX, file);
    fclose(file);
    return size;
}

static void enter(void)
{
    static char *keys[] = {"user"};
    stored_size = read_bytes("tests/fixtures/table-v1.psd-cache", stored);
    fixture_enter();
    put_text("t.csv", TABLE);
    job.model.embeddings.columns = (struct names){keys, 1};
    job.data.cache_dir = "var/cache";
}

TestSuite(cache, .init = enter, .fini = fixture_leave, .timeout = 60);

#define expect_logged(words) cr_expect(strstr(logged, words), "[%s] lacks [%s]", logged, words)

static size_t count_files(const char *pattern, char first[PATH_MAX])
{
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    if (count && first)
        text_copy(first, PATH_MAX, found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static const char *build_one(void)
{
    static char path[PATH_MAX];
    load();
    cr_assert_eq(count_files("var/cache/*", path), 1);
    return path;
}

static void set_age(const char *path, time_t seconds)
{
    struct timespec then = {.tv_sec = time(NULL) - seconds};
    cr_assert_eq(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

Test(cache, is_built_once_and_is_private)
{
    struct stat info;
    cr_assert_eq(stat(build_one(), &info), 0);
    cr_expect_eq(info.st_mode & 0777, 0400);
    expect_logged("t.csv: building the cache var/cache/");
    put_text("t.csv", TABLE); /* Another file, with the same content. */
    job.train.seed++;
    job.model.loss = LOSS_HUBER;
    expect_rows(load(), SET_TRAIN, 2, ROWS);
    expect_logged("t.csv: using the cache");
}

/* A release rebuilds the caches of any other, but must know them for what they are. */
Test(cache, of_version_1_is_read)
{
    struct rows rows = {.bytes = stored, .mapped = stored_size};
    json_t *notes = NULL;
    cr_assert_eq(cache_file_parse(&rows, &notes), CACHE_SOUND);
    cr_expect(rows.count == 3 && cache_file_rows_are_intact(&rows, notes));
    json_decref(notes);
    put_bytes(build_one(), stored, stored_size);
    struct data *data = load();
    expect_rows(data, SET_TRAIN, 2, ROWS);
    cr_expect_str_eq(show_set_keys(data, SET_TRAIN, 2), "7 8");
    cr_expect(strstr(logged, "using") || strstr(logged, "another version"), "%s", logged);
}

Test(cache, is_stale_after_a_rewrite_of_the_same_size_and_time)
{
    set_age("t.csv", DAY);
    struct stat before;
    cr_assert_eq(stat("t.csv", &before), 0);
    build_one();
    int fd = open("t.csv", O_WRONLY);
    cr_assert_eq(pwrite(fd, "6", 1, strlen("user,hue,x,y\n7,red,")), 1);
    futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim});
    close(fd);
    expect_rows(load(), SET_TRAIN, 1, "0 1 6 > 2");
    expect_logged("as the table has changed");
}

Test(cache, trusts_the_stamps_only_of_files_that_have_been_still)
{
    struct vocabulary old = {.names = (char *[]){"/bin/sh"}, .count = 1},
                      new = {.names = (char *[]){"t.csv"}, .count = 1};
    struct fingerprint first, second;
    FILE *copy = NULL;
    cr_assert(fingerprint_stamps(&old, &copy, &first) && fingerprint_stamps(&old, &copy, &second));
    cr_expect(fingerprint_is(&first, second.text));
    time_t start = time(NULL);
    set_age("t.csv", DAY);
    cr_assert(fingerprint_stamps(&new, &copy, &first));
    cr_expect(!*first.text || time(NULL) > start + 1);
}

Test(cache, is_replaced_when_a_pattern_matches_more_or_the_settings_change)
{
    job.data.train.features = "*";
    job.data.cache_dir = "cache";
    load();
    put_text("u.csv", TABLE);
    cr_expect_eq(data_rows(load(), SET_TRAIN).count, 4);
    expect_logged("as the table has changed");
    job.data.ignore = NAMES("hue");
    expect_rows(load(), SET_TRAIN, 1, "1 > 2");
    expect_logged("as the settings or the columns have changed");
    cr_expect_eq(count_files("cache/*", NULL), 1);
}

Test(cache, follows_the_schema_of_model_init)
{
    char *first = schema_to_json(data_schema(load()));
    char *second = schema_to_json(data_schema(load_text("user,hue,x,y\n1,red,1,2\n2,tan,3,4\n")));
    put_text("t.csv", TABLE);
    base = first;
    expect_rows(load(), SET_TRAIN, 2, ROWS);
    free(first);
    base = second;
    expect_rows(load(), SET_TRAIN, 2, "1 0 1 > 2; 0 0 3 > 4");
    expect_logged("as the settings or the columns have changed");
    cr_expect(describes(load(), "unknown to model.init and read as all zeros, in 1 cell"));
    cr_expect_not(strstr(logged, "building"));
}

Test(cache, any_flipped_bit_or_lost_end_is_found)
{
    for (size_t i = 0; i < 2 * stored_size; i++) {
        unsigned char bytes[FILE_MAX];
        memcpy(bytes, stored, stored_size);
        if (i < stored_size)
            bytes[i] ^= (unsigned char)(1 << i % 8);
        struct rows rows = {.bytes = bytes,
                            .mapped = i < stored_size ? stored_size : i - stored_size};
        json_t *notes = NULL;
        cr_assert(cache_file_parse(&rows, &notes) != CACHE_SOUND ||
                  !cache_file_rows_are_intact(&rows, notes));
        json_decref(notes);
    }
}

static void expect_rebuilt(const char *path, const void *bytes, size_t size, const char *words)
{
    put_bytes(path, bytes, size);
    expect_rows(load(), SET_TRAIN, 2, ROWS);
    expect_logged(words);
    load();
    expect_logged("using");
}

Test(cache, that_is_damaged_or_of_another_version_is_rebuilt)
{
    const char *path = build_one();
    unsigned char bytes[FILE_MAX];
    size_t size = read_bytes(path, bytes);
    expect_rebuilt(path, bytes, 0, "warning: t.csv: rebuilding the cache");
    expect_rebuilt(path, bytes, size - 1, "as it is damaged");
    bytes[12] ^= 1;
    expect_rebuilt(path, bytes, size, "as it is damaged");
    bytes[size - sizeof(struct cache_trailer) + offsetof(struct cache_trailer, version)]++;
    expect_rebuilt(path, bytes, size, "as another version of psd-worker wrote it");
}

Test(cache, may_vanish_or_be_replaced_while_in_use)
{
    const char *path = build_one();
    struct data *data = load();
    load_text("user,hue,x,y\n1,tan,0,0\n");
    expect_rows(data, SET_TRAIN, 2, ROWS);
    data = load();
    cr_assert(unlink(path) == 0 && rmdir("var/cache") == 0);
    expect_rows(data, SET_TRAIN, 1, "1 0 > 0");
}

Test(cache, is_taken_over_from_a_silent_builder)
{
    char partial[PATH_MAX + 16];
    const char *path = build_one();
    snprintf(partial, sizeof partial, "%s" CACHE_PARTIAL_SUFFIX, path);
    cr_assert_eq(rename(path, partial), 0);
    set_age(partial, 6);
    expect_rows(load(), SET_TRAIN, 2, ROWS);
    cr_expect(strstr(logged, "building") && count_files("var/cache/*", NULL) == 1);
}

Test(cache, a_builder_that_was_given_up_on_leaves_its_successor_alone)
{
    struct claim first = {0}, second = {0};
    struct error err;
    cr_assert(claim_try(&first, ".", "c", &err) == STATUS_OK && first.is_held);
    cr_assert(claim_try(&second, ".", "c", &err) == STATUS_OK && !second.is_held);
    unlink(first.partial);
    cr_assert(claim_try(&second, ".", "c", &err) == STATUS_OK && second.is_held);
    cr_expect(claim_publish(&first, "c") && access("c", F_OK) != 0);
    claim_release(&first);
    cr_expect(claim_publish(&second, "c") && access("c", F_OK) == 0);
    claim_release(&second);
}

static void expect_failure(const char *words)
{
    struct data *data;
    struct error err;
    cr_assert_eq(load_workers(&data, 1, &err), STATUS_FAILED);
    cr_expect(strstr(err.text, words), "%s", err.text);
}

Test(cache, that_cannot_be_written_is_an_error_and_leaves_nothing)
{
    struct rlimit before;
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    for (rlim_t size = 10; size < 1000; size *= 10) { /* Within the rows, and the notes. */
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, before.rlim_max});
        struct data *data;
        struct error err;
        enum status status = load_workers(&data, 1, &err);
        setrlimit(RLIMIT_FSIZE, &before);
        cr_expect(status == STATUS_FAILED &&
                  strstr(err.text, "make room there, or change data.cache_dir"));
        cr_expect_eq(count_files("var/cache/*", NULL), 0);
    }
    job.data.cache_dir = "t.csv/cache";
    expect_failure("data.cache_dir: ");
    job.data.cache_dir = "/proc";
    expect_failure("data.cache_dir must be a folder that workers can write to");
}

Test(cache, old_ones_go_and_other_files_stay)
{
    static const char *const others[] = {"notes.txt", "old.psd-cache", "dead.psd-cache.partial"};
    job.data.cache_dir = ".";
    for (int i = 0; i < 3; i++) {
        put_text(others[i], "x");
        set_age(others[i], 8 * DAY);
    }
    load();
    cr_expect(count_files("*.psd-cache*", NULL) == 1 && access("notes.txt", F_OK) == 0);
    for (int i = 10; i < 30; i++) {
        char name[32];
        snprintf(name, sizeof name, "n%d.psd-cache", i);
        put_text(name, "x");
        set_age(name, 100 * i);
    }
    load_text(TABLE TABLE);
    cr_expect_eq(count_files("*.psd-cache", NULL), 12);
    cr_expect_eq(count_files("n1?.psd-cache", NULL) + count_files("n20.psd-cache", NULL), 11);
}

static void *feed_pipe(void *text)
{
    FILE *pipe = fopen("pipe", "w");
    if (pipe) {
        fputs(text, pipe);
        fclose(pipe);
    }
    return NULL;
}

Test(cache, of_a_pipe_goes_by_what_comes_through)
{
    static char *const texts[][2] = {
        {TABLE, "building"}, {TABLE, "using"}, {"user,x,y\n1,2,3\n", "the table has changed"}};
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    job.data.train.features = "pipe";
    for (int i = 0; i < 3; i++) {
        pthread_t feeder;
        cr_assert(thread_start(&feeder, feed_pipe, texts[i][0]));
        expect_rows(load(), SET_TRAIN, 1, i < 2 ? "0 1 1 > 2" : "2 > 3");
        pthread_join(feeder, NULL);
        expect_logged(texts[i][1]);
    }
}
