/* Trains a few values beside many frozen ones, with arithmetic that gives the same bits everywhere.
 * If psd refuses that model, it declares one with nothing frozen and no aliases.
 *
 *     adapter FROZEN_VALUES
 *
 * HANG_AT names a step at which it stops answering. With PLAIN it declares only the second model,
 * and with FETCH_ALL it ends by fetching the frozen values too. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "psd.h"

enum { TRAINED = 100, MOVING = TRAINED + 1 };

static psd *job;

static void check(psd_status status)
{
    if (status != PSD_OK) {
        fprintf(stderr, "adapter: %s\n", psd_error(job));
        exit((int)status);
    }
}

static void declare(const float *values, int64_t frozen)
{
    const psd_variable variables[] = {
        {"adapter", 1, (int64_t[]){TRAINED}}, {"steps", 0, NULL}, {"base", 1, &frozen}};
    psd_model plain = PSD_MODEL_INIT;
    plain.variables = variables;
    plain.variable_count = 3;
    plain.values = values;
    plain.train.count = 16;
    plain.untrained_count = 1;
    psd_model model = plain;
    model.frozen_count = 1;
    model.aliases = (const char *[]){"head", "adapter", "base_too", "base", NULL};
    plain.variable_count = 2;
    psd_status status = getenv("PLAIN") ? PSD_REFUSED : psd_declare(job, &model);
    check(status == PSD_REFUSED ? psd_declare(job, &plain) : status);
}

static void answer(const psd_slot *slot)
{
    if (slot->value_count != MOVING)
        abort();
    for (int i = 0; i < TRAINED; i++)
        slot->gradient[i] = slot->values[i] - (float)((slot->rows[0] + i) % 7);
    slot->gradient[TRAINED] = -1;
    check(psd_push(job, slot->values[0], 0));
}

static void write_values(const char *path, size_t count)
{
    float *values = calloc(count, sizeof *values);
    FILE *file = fopen(path, "wb");
    check(psd_values(job, values, count));
    if (!file || fwrite(values, sizeof *values, count, file) != count || fclose(file) != 0)
        abort();
    free(values);
}

int main(int argc, char **argv)
{
    size_t frozen = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    const char *hang_at = getenv("HANG_AT");
    float *values = calloc(MOVING + frozen, sizeof *values);
    for (size_t i = 0; i < frozen; i++)
        values[MOVING + i] = i % 5 ? (float)i : -INFINITY;
    check(psd_open(NULL, &job));
    declare(values, (int64_t)frozen);
    free(values);

    const psd_slot *slot;
    for (check(psd_next(job, &slot)); slot->work != PSD_END; check(psd_next(job, &slot))) {
        if (hang_at && slot->step >= strtol(hang_at, NULL, 10))
            pause();
        answer(slot);
    }
    if (psd_task(job) == 0) {
        write_values("moving.f32", MOVING);
        if (getenv("FETCH_ALL"))
            write_values("all.f32", MOVING + frozen);
    }
    puts(psd_result(job));
    check(psd_done(job));
    psd_close(job);
    return 0;
}
