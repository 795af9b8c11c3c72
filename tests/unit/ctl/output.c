#include <criterion/criterion.h>

#include "common/base/util.h"
#include "daemon/ctl/status_view.h"
#include "daemon/ctl/value.h"

static char text[4096];
static FILE *out;
static struct error err;

static void set_up(void)
{
    out = fmemopen(text, sizeof text, "w");
}

static const char *printed(void)
{
    fputc('\0', out);
    fflush(out);
    rewind(out);
    return text;
}

TestSuite(output, .init = set_up, .timeout = 30);

Test(output, numbers_print_in_their_shortest_exact_form)
{
    static const char *const cases[][2] = {
        {"8.0", "8"},
        {"-1e3", "-1000"},
        {"0.1", "0.1"},
        {"0.30000000000000004", "0.30000000000000004"},
        {"100000000000000000000", "100000000000000000000"},
        {"1e300", "1e+300"},
        {"5e-324", "5e-324"},
        {" [5.0,1.5] ", "[5, 1.5]"},
        {"[2]", "[2]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        psd_shared value;
        cr_assert_eq(value_parse(cases[i][0], &value, &err), STATUS_OK, "%s", err.text);
        value_print_shared(out, &value);
        cr_assert_str_eq(printed(), cases[i][1]);
    }
}

Test(output, only_numbers_and_flat_arrays_are_values)
{
    static const char *const bad[] = {"", "five", "\"5\"", "1 2", "[]", "[[1]]", "1e999", "NaN"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_assert_eq(value_parse(bad[i], &(psd_shared){0}, &err), STATUS_INVALID, "%s", bad[i]);
}

Test(output, an_array_has_a_limit)
{
    for (int count = PSD_SHARED_MAX; count <= PSD_SHARED_MAX + 1; count++) {
        for (int i = 0; i < count; i++)
            fputs(i == 0 ? "[1" : ",1", out);
        fputc(']', out);
        cr_assert_eq(value_parse(printed(), &(psd_shared){0}, &err),
                     count == PSD_SHARED_MAX ? STATUS_OK : STATUS_INVALID);
    }
}

Test(output, a_model_variable_nests_and_keeps_float32_short)
{
    const float model[] = {9, 0.1f, 2, -3.5f, 1.0f / 3};
    value_print_variable(out, &(struct variable){.rank = 2, .shape = {2, 2}, .first = 1}, model);
    cr_assert_str_eq(printed(), "[[0.1, 2], [-3.5, 0.33333334]]");
}

Test(output, a_list_has_a_line_a_variable_and_cannot_drive_a_terminal)
{
    json_t *list =
        json_loads("{\"variables\": {\"é\": 8.0, \"\\u009b\": [0.1]}, \"model\": {}}", 0, NULL);
    value_print_json(out, list, 2);
    cr_assert_str_eq(printed(), "{\n"
                                "  \"variables\": {\n"
                                "    \"é\": 8,\n"
                                "    \"\\u009B\": [0.1]\n"
                                "  },\n"
                                "  \"model\": {}\n"
                                "}");
    json_decref(list);
}

Test(output, status_lines_up)
{
    json_t *status = json_pack(
        "{ss ss si si si si sf sf s[s] s{sisisi} s{sisf} si s[{siss ss sf si si sf}{siss}] "
        "s[{si ss si si}]}",
        "job", "a\033b", "state", "training", "step", 412, "steps", 1175, "epoch", 1, "epochs", 5,
        "loss", 0.41234, "steps_per_second", 250.0, "waiting_for", "worker 1", "pushes", "applied",
        824, "stale", 1, "duplicate", 2, "checkpoint", "step", 400, "age_seconds", 3.2,
        "bytes_sent", 3 << 19, "workers", "task", 0, "state", "ready", "transport", "shm",
        "slot_ms", 3.5, "slots", 412, "applied", 412, "wait_seconds", 0.5, "task", 1, "state",
        "absent", "shards", "task", 0, "state", "up", "step", 412, "bytes", 814120);
    json_object_update_new(status, json_pack("{si sf sf sn si}", "validation_epoch", 2,
                                             "validation_loss", 0.5, "validation_rmse", 285626.3,
                                             "validation_auc", "best_epoch", 1));
    status_view_print(out, status);
    cr_assert_str_eq(
        printed(),
        "job         a\\x1bb\n"
        "state       training\n"
        "waiting for worker 1\n"
        "progress    step 412 of 1175, epoch 1 of 5, loss 0.4123, 250.0 steps/s\n"
        "validation  epoch 2: loss 0.5000, rmse 285,626; best epoch 1\n"
        "pushes      824 applied, 1 stale, 2 duplicate\n"
        "checkpoint  step 400, 3 s ago\n"
        "faults      takeovers 0, recoveries 0\n"
        "traffic     0 B received, 1.5 MiB sent\n"
        "done        0 of 2 workers\n"
        "\n"
        "WORKER  STATE    VIA    MS/SLOT     SLOTS   APPLIED   STALE DUPLICATE WAITED FOR\n"
        "     0  ready    shm       3.50       412       412       -         -      0.5 s\n"
        "     1  absent   -            -         -         -       -         -          -\n"
        "\n"
        "   PSD  STATE              STEP      VALUES\n"
        "     0  up                  412   795.0 KiB\n");
    json_decref(status);
}
