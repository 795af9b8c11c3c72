#include "daemon/launch/result.h"

#include <string.h>

#include "common/base/text.h"
#include "daemon/core/alloc.h"
#include "daemon/launch/command.h"

#define RESULT_DIGITS 15 /* Any number of up to this many digits is printed as psd wrote it. */
#define CHARACTER_BYTES_MAX 4

json_t *result_read(const char *path)
{
    json_t *result = json_load_file(path, 0, NULL);
    if (json_is_string(json_object_get(result, "state")))
        return result;
    json_decref(result);
    return NULL;
}

enum outcome result_outcome(const json_t *result)
{
    static const char *const successes[] = {"finished", "early_stopped", "stopped"};

    if (!result)
        return OUTCOME_NONE;
    for (size_t i = 0; i < COUNT_OF(successes); i++)
        if (strcmp(json_string_value(json_object_get(result, "state")), successes[i]) == 0)
            return OUTCOME_SUCCEEDED;
    return OUTCOME_FAILED;
}

/* A control character becomes "?", and what is not UTF-8 is left out. */
static json_t *string_of_bytes(const char *bytes)
{
    char *text = ALLOC(char, strlen(bytes) + 1), *to = text;
    for (size_t length; *bytes; bytes += MAX_OF(length, 1)) {
        length = strnlen(bytes, CHARACTER_BYTES_MAX);
        while (length > 0 && !text_is_printable(bytes, length))
            length--;
        if (length > 0)
            to = mempcpy(to, bytes, length);
        else if ((unsigned char)*bytes < 0x80)
            *to++ = '?';
    }
    json_t *string = json_string(text);
    free(text);
    return string;
}

static json_t *own_result(json_t *recorded, int status, const char *error)
{
    static const char *const figures[] = {
        "steps",           "epochs",
        "resumed_from",    "loss",
        "validation_loss", "validation_accuracy",
        "validation_rmse", "test_loss",
        "test_accuracy",   "test_rmse",
        "best_epoch",      "steps_per_second",
        "weights_digest",
    };
    const char *state = status == 0                 ? "finished"
                        : exit_is_by_signal(status) ? "interrupted"
                                                    : "failed";
    json_t *result = must(json_pack("{ss}", "state", state));
    if (status != 0)
        json_object_set_new(result, "error", string_of_bytes(error));
    if (recorded)
        json_object_update_missing(result, recorded);
    for (size_t i = 0; !recorded && i < COUNT_OF(figures); i++)
        json_object_set_new(result, figures[i], json_null());
    return result;
}

char *result_line(json_t *result, int status, const char *error)
{
    bool stands = result && (status == 0 || result_outcome(result) == OUTCOME_FAILED);
    json_t *shown = stands ? json_incref(result) : own_result(result, status, error);
    char *text = must(json_dumps(shown, JSON_COMPACT | JSON_REAL_PRECISION(RESULT_DIGITS)));
    char *line = string_format("%s\n", text);
    free(text);
    json_decref(shown);
    return line;
}
