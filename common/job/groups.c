#include "common/job/groups.h"

#include <fnmatch.h>
#include <string.h>

#include "common/base/util.h"

/* A name with brackets in it can be given as it stands. */
static bool matches(const char *pattern, const char *name)
{
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

static bool matches_any_name(const char *pattern, const struct declaration *declaration)
{
    for (size_t i = 0; i < declaration->name_count; i++)
        if (matches(pattern, declaration->variables[i].name))
            return true;
    return false;
}

static bool matches_a_table(const char *pattern, const struct declaration *declaration)
{
    for (size_t i = 0; i < declaration->table_count; i++)
        if (matches(pattern, declaration->tables[i].name))
            return true;
    return false;
}

enum status groups_check(const struct optimizer_config *config,
                         const struct declaration *declaration, struct error *err)
{
    for (size_t group = 0; group < config->group_count; group++) {
        const struct names *patterns = &config->groups[group].match;
        for (size_t i = 0; i < patterns->count; i++) {
            if (matches_any_name(patterns->items[i], declaration))
                continue;
            if (declaration->variable_count == 0 ||
                matches_a_table(patterns->items[i], declaration))
                return error_set(err, STATUS_INVALID,
                                 "the pattern \"%.200s\" in optimizer.groups matches no variable; "
                                 "embedding tables take their settings from optimizer.embeddings",
                                 patterns->items[i]);
            return error_set(err, STATUS_INVALID,
                             "the pattern \"%.200s\" in optimizer.groups matches no variable; "
                             "it must cover a whole name, such as \"%s\"",
                             patterns->items[i], declaration->variables[0].name);
        }
    }
    return STATUS_OK;
}

static size_t first_match(const struct optimizer_config *config, const char *name)
{
    for (size_t group = 0; group < config->group_count; group++)
        for (size_t i = 0; i < config->groups[group].match.count; i++)
            if (matches(config->groups[group].match.items[i], name))
                return group;
    return config->group_count;
}

void groups_assign(const struct optimizer_config *config, const struct declaration *declaration,
                   size_t *groups)
{
    for (size_t i = 0; i < declaration->variable_count; i++)
        groups[i] = first_match(config, declaration->variables[i].name);
    for (size_t i = declaration->variable_count; i < declaration->name_count; i++) {
        const struct variable *alias = &declaration->variables[i];
        size_t group = first_match(config, alias->name);
        groups[alias->original] = MIN_OF(groups[alias->original], group);
    }
}

struct optimizer_config groups_settings(const struct optimizer_config *config, size_t group)
{
    struct optimizer_config settings = *config;
    if (group < config->group_count) {
        settings.learning_rate = config->groups[group].learning_rate;
        settings.weight_decay = config->groups[group].weight_decay;
    }
    return settings;
}
