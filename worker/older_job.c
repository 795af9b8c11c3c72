#include "worker/older_job.h"

#include <string.h>

#include "common/base/util.h"
#include "common/client/control.h"
#include "worker/data/data.h"

#define PAUSE_US (20 * MILLISECOND)

bool older_job_accepts_data(const struct config *config, int task)
{
    struct data_options options = {.task = task, .first_rules = true};
    struct data *data = NULL;
    struct error ignored;
    bool accepts = data_load(config, options, &data, &ignored) == STATUS_OK &&
                   (data_is_split(data) || data_finish(data, NULL, &ignored) == STATUS_OK);
    data_free(data);
    return accepts;
}

static bool begins_with(const json_t *text, const char *start)
{
    return json_is_string(text) && strncmp(json_string_value(text), start, strlen(start)) == 0;
}

/* Shards come first among those that psd waits for. */
static bool is_looking_for_state(const json_t *status)
{
    return begins_with(json_object_get(status, "state"), "recovering") ||
           begins_with(json_array_get(json_object_get(status, "waiting_for"), 0), "psd ");
}

/* psd may answer between hearing its last shard and acting on that, so a no must come twice. */
static bool has_declaration(struct control *control)
{
    bool declared = false, is_last = false;
    for (int noes = 0; noes < 2 && !declared && !is_last;) {
        json_t *status = NULL;
        struct error ignored;
        if (control_watch(control, PAUSE_US, &status, &is_last, &ignored))
            return false;
        declared = json_is_integer(json_object_get(status, "steps"));
        noes = is_looking_for_state(status) ? 0 : noes + 1;
        json_decref(status);
    }
    return declared;
}

bool older_job_has_begun(const struct config *config)
{
    psd_options options = PSD_OPTIONS_INIT;
    struct key *key = NULL;
    struct error ignored;
    if (key_load(config->security.key_file, &key, &ignored))
        return false;
    struct control *control = control_new(config, key, &options);
    bool begun = control && has_declaration(control);
    if (control)
        control_free(control);
    if (key)
        key_free(key);
    return begun;
}
