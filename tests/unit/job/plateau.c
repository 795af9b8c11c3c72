#include "common/job/plateau.h"

#include <criterion/criterion.h>

#include "common/base/util.h"
#include "common/job/groups.h"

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

Test(plateau, stops_each_group_at_the_floor_and_raises_none_to_it)
{
    struct optimizer_group groups[] = {{.learning_rate = 1.6},
                                       {.learning_rate = 0.2},
                                       {.learning_rate = 0.1},
                                       {.learning_rate = 0}};
    struct optimizer_config config = {.learning_rate = 0.4,
                                      .groups = groups,
                                      .group_count = COUNT_OF(groups),
                                      .plateau = {.factor = 0.5, .min_learning_rate = 0.15}};
    const double rates[][COUNT_OF(groups) + 1] = {{1.6, 0.2, 0.1, 0, 0.4},
                                                  {0.8, 0.15, 0.1, 0, 0.2},
                                                  {0.4, 0.15, 0.1, 0, 0.15},
                                                  {0.2, 0.15, 0.1, 0, 0.15},
                                                  {0.15, 0.15, 0.1, 0, 0.15}};
    struct plateau plateau = PLATEAU_START;
    double factor = 1;
    for (size_t epoch = 0; epoch < COUNT_OF(rates); epoch++) {
        factor = plateau_step(&plateau, &config, factor, 1);
        for (size_t group = 0; group <= config.group_count; group++) {
            struct optimizer_config settings = groups_settings(&config, group);
            cr_expect_float_eq(plateau_floored(&settings, factor) * settings.learning_rate,
                               rates[epoch][group], 1e-12, "epoch %zu, group %zu", epoch, group);
        }
    }
}
