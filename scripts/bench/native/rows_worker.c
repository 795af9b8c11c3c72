/* rows-worker ROWS FILL_STEPS KEYS
 * The only worker of a job that has one embedding table and nothing else. Its first FILL_STEPS
 * steps make ROWS rows, and each later one draws KEYS of them, uniformly. It prints every step's
 * time and loss, and works only until the number of steps that it last read from standard input. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/system.h"
#include "common/base/util.h"
#include "common/client/psd.h"
#include "common/job/tables.h"

#define WIDTH 16

struct work {
    int64_t rows, fill_steps, step_keys;
    int64_t *keys;
    float *values;
};

static size_t choose_keys(const struct work *work, const psd_slot *slot)
{
    bool fills = slot->step < work->fill_steps;
    int64_t first = work->rows * slot->step / work->fill_steps;
    int64_t count =
        fills ? work->rows * (slot->step + 1) / work->fill_steps - first : work->step_keys;
    for (int64_t i = 0; i < count; i++) {
        uint64_t draw = table_mix((int64_t)(slot->seed + (uint64_t)i));
        int64_t row = fills ? first + i : (int64_t)(draw % (uint64_t)work->rows);
        work->keys[i] = (int64_t)((uint64_t)row * UINT64_C(0x9e3779b97f4a7c15));
    }
    return (size_t)count;
}

/* Draws every value towards 1. The loss thus depends on every value that was read. */
static psd_status do_slot(psd *handle, const struct work *work, const psd_slot *slot, double *loss)
{
    size_t count = choose_keys(work, slot);
    psd_status status = psd_lookup(handle, 0, work->keys, count, work->values);
    double squares[WIDTH] = {0};
    for (float *row = work->values; row < work->values + count * WIDTH; row += WIDTH)
        for (int i = 0; i < WIDTH; i++) {
            row[i] -= 1;
            squares[i] += (double)row[i] * row[i];
        }
    *loss = 0;
    for (int i = 0; i < WIDTH; i++)
        *loss += squares[i] / 2;
    if (status == PSD_OK)
        status = psd_push_rows(handle, 0, work->keys, count, work->values);
    return status == PSD_OK ? psd_push(handle, *loss, 0) : status;
}

/* At the end of the input there is no limit. */
static int64_t read_limit(void)
{
    char line[32];
    return fgets(line, sizeof line, stdin) ? strtoll(line, NULL, 10) : INT64_MAX;
}

static psd_status train(psd *handle, const struct work *work)
{
    for (int64_t done = 0, limit = 0;;) {
        while (done >= limit)
            limit = read_limit();
        int64_t start_us = system_now_us();
        const psd_slot *slot = NULL;
        psd_status status = psd_next(handle, &slot);
        if (status != PSD_OK || slot->work == PSD_END)
            return status == PSD_OK ? psd_done(handle) : status;
        done = slot->step + 1;
        double loss = 0;
        if ((status = do_slot(handle, work, slot, &loss)) != PSD_OK)
            return status;
        fprintf(stderr, "step %" PRId64 ": %" PRId64 " us, loss %a\n", done,
                system_now_us() - start_us, loss);
    }
}

static psd_status declare(psd *handle)
{
    psd_table table = PSD_TABLE_INIT;
    table.name = "rows";
    table.width = WIDTH;
    psd_model model = PSD_MODEL_INIT;
    model.tables = &table;
    model.table_count = 1;
    model.train.count = INT32_MAX; /* So that no epoch ends. */
    return psd_declare(handle, &model);
}

int main(int argc, char **argv)
{
    int64_t numbers[3] = {0};
    for (int i = 0; argc == 4 && i < 3; i++)
        numbers[i] = strtoll(argv[i + 1], NULL, 10);
    struct work work = {.rows = numbers[0], .fill_steps = numbers[1], .step_keys = numbers[2]};
    if (work.rows < 1 || work.fill_steps < 1 || work.step_keys < 1) {
        fputs("usage: rows-worker ROWS FILL_STEPS KEYS\n", stderr);
        return PSD_INVALID;
    }
    size_t most_keys = (size_t)MAX_OF(work.rows / work.fill_steps + 1, work.step_keys);
    work.keys = calloc(most_keys, sizeof *work.keys);
    work.values = calloc(most_keys, WIDTH * sizeof *work.values);
    if (!work.keys || !work.values)
        abort();

    psd_options options = PSD_OPTIONS_INIT;
    psd *handle = NULL;
    psd_status status = psd_open(&options, &handle);
    if (status == PSD_OK)
        status = declare(handle);
    if (status == PSD_OK)
        status = train(handle, &work);
    if (status != PSD_OK)
        fprintf(stderr, "%s\n", psd_error(handle));
    psd_close(handle);
    free(work.keys);
    free(work.values);
    return (int)status;
}
