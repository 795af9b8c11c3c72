#include <criterion/criterion.h>
#include <string.h>

#include "worker/embeddings.h"

#define KEYS_MAX 10000

static struct embeddings embeddings;
static struct error err;
static int64_t keys[KEYS_MAX];
static float rows[KEYS_MAX][2];
static struct tensor tensors[] = {
    {"embeddings.user.keys", "I64", 1, {0}, 0, keys, 0},
    {"embeddings.user.weight", "F32", 2, {0, 2}, 0, rows, 0},
};

static enum status name(const char *const *columns, size_t count)
{
    embeddings_fini(&embeddings);
    return embeddings_init(&embeddings, &(struct schema){.key_count = count, .key_names = columns},
                           &(struct embeddings_config){.dim = 2}, &err);
}

/* The keys are the multiples of 3 from -30. */
static void make_table(void)
{
    for (int i = 0; i < KEYS_MAX; i++) {
        keys[i] = 3 * i - 30;
        rows[i][0] = (float)keys[i];
        rows[i][1] = 1;
    }
    cr_assert_eq(name((const char *[]){"user"}, 1), STATUS_OK);
}

static void free_table(void)
{
    embeddings_fini(&embeddings);
}

TestSuite(embeddings, .init = make_table, .fini = free_table, .timeout = 30);

static enum status attach(int64_t key_count, int64_t row_count)
{
    tensors[0].count = tensors[0].shape[0] = key_count;
    tensors[1].shape[0] = row_count;
    return embeddings_attach(&embeddings, &(struct safetensors){.tensors = tensors, .count = 2},
                             &err);
}

static void expect_refusal(int64_t key_count, int64_t row_count, const char *text)
{
    cr_assert_eq(attach(key_count, row_count), STATUS_INVALID);
    cr_expect_not_null(strstr(err.text, text), "%s", err.text);
}

Test(embeddings, every_key_is_found_in_a_table_of_any_size_and_others_read_as_zeros)
{
    enum { ASKED = 250, STRIDE = 3 };
    int64_t asked[ASKED] = {INT64_MIN, INT64_MAX};
    for (int i = 2; i < ASKED; i++)
        asked[i] = i - 40;
    for (int count = 0; count <= 70; count++) {
        float found[ASKED][STRIDE];
        for (int i = 0; i < ASKED; i++)
            found[i][0] = found[i][1] = found[i][2] = 7;
        cr_assert_eq(attach(count, count), STATUS_OK);
        cr_assert_eq(embeddings_look_up(&embeddings, asked, ASKED, found[0], STRIDE),
                     (size_t)(ASKED - count));
        for (int i = 0; i < ASKED; i++) {
            bool stored = asked[i] % 3 == 0 && asked[i] >= -30 && asked[i] < 3 * count - 30;
            cr_assert(found[i][0] == (stored ? (float)asked[i] : 0) &&
                      found[i][1] == (float)stored && found[i][2] == 7);
        }
    }
}

Test(embeddings, malformed_pair_is_refused)
{
    expect_refusal(5, 4, "embeddings.user.weight has 4 rows for 5 keys");
    tensors[1].shape[1] = 3;
    expect_refusal(5, 5, "has rows of 3, but model.embeddings.dim is 2");
    tensors[1].dtype = "F16";
    expect_refusal(5, 5, "is F16 of rank 2; expected F32 of rank 2");
    tensors[0].rank = 2;
    expect_refusal(5, 5, "embeddings.user.keys is I64 of rank 2; expected I64 of rank 1");
    tensors[0].name = "user.keys";
    expect_refusal(5, 5, "has no tensor \"embeddings.user.keys\"");
}

Test(embeddings, keys_that_repeat_or_start_again_are_refused)
{
    memcpy(keys + 6000, keys, 4000 * sizeof *keys);
    expect_refusal(KEYS_MAX, KEYS_MAX, "expected distinct keys in ascending order");
    keys[11] = 0;
    expect_refusal(12, 12, "embeddings.user.keys has 0 after 0");
}

Test(embeddings, tables_are_numbered_only_if_names_repeat)
{
    const char *columns[] = {"a.keys", "größe", "a.keys"};
    cr_assert_eq(name(columns, 2), STATUS_OK);
    cr_expect_str_eq(embeddings.tables[1].name, "embeddings.größe");
    cr_expect(embeddings_have_tensor(&embeddings, "embeddings.a.keys.weight"));
    cr_expect(!embeddings_have_tensor(&embeddings, "embeddings.a.keys"));
    cr_assert_eq(name(columns, 3), STATUS_OK);
    cr_expect_str_eq(embeddings.tables[2].name, "embeddings.2.a.keys");
}
