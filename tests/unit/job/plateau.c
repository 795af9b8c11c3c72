#include "common/job/plateau.h"

#include <criterion/criterion.h>

#include "common/base/util.h"

TestSuite(plateau, .timeout = 30);

static const double losses[] = {1,   0.9, 0.9, 0.895, 0.95, 0.95, 0.95, NAN, 0.95,
                                0.5, 0.6, 0.6, 0.6,   0.6,  0.6,  0.6,  0.6};

static void expect_rates(struct optimizer_config config, const double *rates)
{
    struct plateau plateau = PLATEAU_START;
    double factor = 1;
    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        factor = plateau_step(&plateau, &config, factor, losses[i]);
        cr_expect_float_eq(factor * config.learning_rate / rates[i], 1, 1e-12, "epoch %zu", i + 1);
    }
}

/* The rates are those of ReduceLROnPlateau in PyTorch 2.10. */
Test(plateau, follows_pytorch_through_threshold_cooldown_and_floor)
{
    const double rates[] = {0.8, 0.8, 0.8,  0.4,  0.4,  0.4,  0.4,  0.2, 0.2,
                            0.2, 0.2, 0.15, 0.15, 0.15, 0.15, 0.15, 0.15};
    expect_rates((struct optimizer_config){.learning_rate = 0.8,
                                           .plateau = {.factor = 0.5,
                                                       .threshold = 0.01,
                                                       .min_learning_rate = 0.15,
                                                       .patience = 1,
                                                       .cooldown = 2}},
                 rates);
}

Test(plateau, ignores_a_change_that_is_too_small)
{
    const double rates[] = {0.0001, 0.0001, 1e-05, 1e-05, 1e-06, 1e-07, 1e-08, 1e-08, 1e-08,
                            1e-08,  1e-08,  1e-08, 1e-08, 1e-08, 1e-08, 1e-08, 1e-08};
    expect_rates((struct optimizer_config){.learning_rate = 0.0001,
                                           .plateau = {.factor = 0.1,
                                                       .threshold = 0.0001,
                                                       .min_learning_rate = 0,
                                                       .patience = 0,
                                                       .cooldown = 0}},
                 rates);
}
