/* Misuses libpsd around a whole one-worker job, and checks that it leaves its host alone. Says
 * nothing unless a check fails. */
#include <psd.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static int failures;

static void check(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "failed: %s\n", what);
        failures++;
    }
}

#define CHECK(condition) check(condition, #condition)
#define CHECK_INVALID(job, call, words) \
    check((call) == PSD_INVALID && strstr(psd_error(job), words), #call)

struct signals {
    void (*handlers[NSIG])(int);
    int blocked[NSIG];
};

static struct signals read_signals(void)
{
    struct signals signals = {0};
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        signals.handlers[number] = action.sa_handler;
        signals.blocked[number] = sigismember(&mask, number);
    }
    return signals;
}

static void check_signals(const struct signals *before)
{
    struct signals now = read_signals();
    for (int number = 1; number < NSIG; number++)
        CHECK(now.handlers[number] == before->handlers[number] &&
              now.blocked[number] == before->blocked[number]);
}

static void misuse_unopened(psd *job)
{
    const psd_slot *slot;
    const psd_bytes *offers;
    psd_shared shared = {.count = 1};
    CHECK(psd_join(job) == PSD_INVALID);
    CHECK(psd_exchange(job, "", 0, &offers) == PSD_INVALID);
    CHECK(psd_declare(job, NULL) == PSD_INVALID);
    CHECK(psd_next(job, &slot) == PSD_INVALID);
    CHECK(psd_push_from(job, 0) == PSD_INVALID);
    CHECK(psd_push(job, 0, 0) == PSD_INVALID);
    CHECK(psd_values(job, NULL, 0) == PSD_INVALID);
    CHECK(psd_done(job) == PSD_INVALID);
    CHECK(psd_get(job, "a", &shared) == PSD_INVALID);
    CHECK(psd_set(job, "a", &shared) == PSD_INVALID);
    CHECK(psd_add(job, "a", &shared, NULL) == PSD_INVALID);
    CHECK(!psd_forecast(job) && !psd_result(job) && psd_get_progress(job)->step == 0);
    CHECK(psd_task(job) == -1 && psd_workers(job) == 0);
    psd_close(job);
}

static void misuse_open(void)
{
    psd *job;
    CHECK(psd_open(NULL, NULL) == PSD_INVALID);
    misuse_unopened(NULL);
    psd_options options = PSD_OPTIONS_INIT;
    options.config = "absent.yaml";
    CHECK_INVALID(job, psd_open(&options, &job), "absent.yaml");
    misuse_unopened(job);
    options.size = 0;
    CHECK_INVALID(job, psd_open(&options, &job), "PSD_OPTIONS_INIT");
    psd_close(job);
}

static void misuse_shared(psd *job)
{
    psd_shared shared = {.count = PSD_SHARED_MAX + 1, .is_array = 1};
    CHECK_INVALID(job, psd_set(job, "a", &shared), "1 to 256");
    CHECK_INVALID(job, psd_get(job, NULL, &shared), "NULL");
    CHECK_INVALID(job, psd_add(job, "a", NULL, NULL), "NULL");
    CHECK_INVALID(job, psd_get(job, "absent", &shared), "absent");
}

static void misuse_declare(psd *job, const psd_model *good)
{
    psd_model model = *good;
    model.size = 0;
    CHECK_INVALID(job, psd_declare(job, &model), "PSD_MODEL_INIT");
    model = *good;
    model.values = NULL;
    CHECK_INVALID(job, psd_declare(job, &model), "first values");
    model = *good;
    model.untrained_count = 2;
    CHECK_INVALID(job, psd_declare(job, &model), "untrained");
    model = *good;
    model.train.count = 0;
    CHECK_INVALID(job, psd_declare(job, &model), "no training rows");
    model = *good;
    model.variables = &(psd_variable){"w", 1, (int64_t[]){-1}};
    CHECK_INVALID(job, psd_declare(job, &model), "shape");
    model.variables = &(psd_variable){"w", 1, NULL};
    CHECK_INVALID(job, psd_declare(job, &model), "shape");
}

static void train(psd *job)
{
    const psd_slot *slot;
    int slots = 0;
    while (psd_next(job, &slot) == PSD_OK && slot->work != PSD_END) {
        const psd_slot *second;
        CHECK_INVALID(job, psd_next(job, &second), "pushed");
        CHECK_INVALID(job, psd_push_from(job, 2), "offset");
        slot->gradient[0] = 1;
        CHECK(psd_push(job, 0, 0) == PSD_OK);
        CHECK_INVALID(job, psd_push(job, 0, 0), "no slot");
        slots++;
    }
    float values[2];
    CHECK_INVALID(job, psd_values(job, values, 2), "has 1 values");
    CHECK(psd_values(job, values, 1) == PSD_OK && slots == 3 && values[0] == -3);
}

int main(void)
{
    struct signals before = read_signals();
    misuse_open();

    psd *job;
    const psd_slot *slot;
    const psd_bytes *offers;
    psd_model model = PSD_MODEL_INIT;
    model.variables = &(psd_variable){.name = "w"};
    model.variable_count = 1;
    model.values = &(float){0};
    model.train.count = 4;
    CHECK(psd_open(NULL, &job) == PSD_OK);
    misuse_shared(job);
    misuse_declare(job, &model);
    CHECK_INVALID(job, psd_next(job, &slot), "psd_declare");
    CHECK(psd_declare(job, &model) == PSD_OK);
    CHECK_INVALID(job, psd_declare(job, &model), "already");
    CHECK_INVALID(job, psd_exchange(job, "", 0, &offers), "before psd_declare");
    train(job);
    check_signals(&before);
    CHECK(psd_done(job) == PSD_OK);
    psd_close(job);
    check_signals(&before);
    return failures > 0;
}
