#include "common/job/plateau.h"

#define CHANGE_MIN 1e-8 /* Of the rate; PyTorch's `eps`. */

static double highest_rate(const struct optimizer_config *config)
{
    double rate = config->learning_rate;
    for (size_t group = 0; group < config->group_count; group++)
        rate = fmax(rate, config->groups[group].learning_rate);
    return rate;
}

double plateau_step(struct plateau *plateau, const struct optimizer_config *config, double factor,
                    double loss)
{
    bool is_better = loss < plateau->best_loss * (1 - config->plateau.threshold);
    plateau->best_loss = is_better ? loss : plateau->best_loss;
    plateau->bad_epochs = is_better || plateau->cooldown_left > 0 ? 0 : plateau->bad_epochs + 1;
    plateau->cooldown_left -= plateau->cooldown_left > 0;
    if (plateau->bad_epochs <= config->plateau.patience)
        return factor;
    plateau->bad_epochs = 0;
    plateau->cooldown_left = config->plateau.cooldown;
    double rate = highest_rate(config);
    double lower = fmax(factor * config->plateau.factor, config->plateau.min_learning_rate / rate);
    return (factor - lower) * rate > CHANGE_MIN ? lower : factor;
}

double plateau_floored(const struct optimizer_config *settings, double factor)
{
    if (settings->learning_rate <= settings->plateau.min_learning_rate)
        return 1;
    return fmax(factor, settings->plateau.min_learning_rate / settings->learning_rate);
}
