#include "daemon/ctl/watch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/util.h"
#include "daemon/ctl/status_view.h"
#include "daemon/ctl/value.h"

#define INTERVAL_US SECOND

static bool can_redraw(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

/* Writes over the last picture, as clearing it first would flicker. What does not fit is cut, so
 * that the top of a large cluster's status stays in sight. */
static void redraw(char *text)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 2)
        size.ws_row = UINT16_MAX;
    fputs("\033[H", stdout);
    for (int row = 1; text && *text && row < size.ws_row; row++)
        printf("\033[K%s\n", strsep(&text, "\n"));
    fputs("\033[J", stdout);
}

static enum status show(json_t *status, bool json, bool is_first, struct error *err)
{
    if (json) {
        value_print_json(stdout, status, 0);
        putchar('\n');
    } else if (can_redraw()) {
        char *text = NULL;
        size_t size;
        FILE *picture = open_memstream(&text, &size);
        if (!picture)
            return error_no_memory(err);
        status_view_print(picture, status);
        fclose(picture);
        redraw(text);
        free(text);
    } else {
        fputs(is_first ? "" : "\n", stdout);
        status_view_print(stdout, status);
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return error_set(err, STATUS_FAILED, "write standard output: %s", strerror(errno));
    return STATUS_OK;
}

static bool is_over(const json_t *status)
{
    static const char *const endings[] = {"finished", "early_stopped", "stopped", "failed"};
    const char *state = json_string_value(json_object_get(status, "state"));
    for (size_t i = 0; state && i < COUNT_OF(endings); i++)
        if (strcmp(state, endings[i]) == 0)
            return true;
    return false;
}

enum status watch_run(struct control *control, bool json, struct error *err)
{
    enum status status = STATUS_OK;
    for (bool is_first = true, is_last = false; status == STATUS_OK && !is_last; is_first = false) {
        json_t *answer;
        status = control_watch(control, is_first ? 0 : INTERVAL_US, &answer, &is_last, err);
        if (status == STATUS_OK)
            status = show(answer, json, is_first, err);
        is_last = is_last || is_over(answer);
        json_decref(answer);
    }
    return status;
}
