#include "daemon/ctl/lookalike.h"

#include <string.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/config/schema.h"

/* Finds the key below `section` whose path is `name` or ends in it. */
static bool find_key(const struct key *section, const char *parent, const char *name,
                     char path[KEY_PATH_MAX])
{
    for (const struct key *key = section->members; key && key->name; key++) {
        char own[KEY_PATH_MAX];
        schema_path(own, parent, key->name);
        size_t length = strlen(own), start = length - MIN_OF(strlen(name), length);
        if (strcmp(own + start, name) == 0 && (start == 0 || own[start - 1] == '.')) {
            text_copy(path, KEY_PATH_MAX, own);
            return true;
        }
        if (find_key(key, own, name, path))
            return true;
    }
    return false;
}

void lookalike_warn(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->variable_count; i++)
        if (strcmp(config->variables[i].name, name) == 0)
            return;
    char path[KEY_PATH_MAX];
    if (find_key(&schema_root, "", name, path))
        log_line(LEVEL_WARNING,
                 "%s is now a shared variable, which does not change the job; to change the "
                 "cluster file's %s, stop the job, edit the file and start it again",
                 name, path);
}
