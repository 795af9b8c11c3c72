#include "daemon/ctl/commands.h"

#include <inttypes.h>
#include <limits.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/client/control.h"
#include "common/store/state_dir.h"
#include "daemon/ctl/export.h"
#include "daemon/ctl/lookalike.h"
#include "daemon/ctl/rows.h"
#include "daemon/ctl/status_view.h"
#include "daemon/ctl/value.h"
#include "daemon/ctl/watch.h"

struct session {
    const struct command_line *line;
    const char **arguments; /* After the command's name. */
    enum request_op op;
    struct config *config;
    struct key *key;
    struct control *control;
};

static void print_json_line(json_t *json, int open_depth)
{
    value_print_json(stdout, json, open_depth);
    putchar('\n');
}

static void print_sentence(const char *start, const char *untrusted)
{
    char printable[PATH_MAX];
    text_printable(printable, sizeof printable, untrusted ? untrusted : "");
    printf("%s%s", start, printable);
}

/* status, list, save and stop. */
static enum status run_report(struct session *session, struct error *err)
{
    json_t *answer;
    enum status status = control_command(session->control, session->op, &answer, err);
    if (status != STATUS_OK)
        return status;
    if (json_object_get(answer, "abandoned_steps"))
        log_line(LEVEL_WARNING,
                 "the workers were missing in the middle of a step, so the job went back %.0f "
                 "steps, to its last checkpoint",
                 json_number_value(json_object_get(answer, "abandoned_steps")));
    if (session->line->json) {
        print_json_line(answer, 0);
    } else if (session->op == OP_LIST) {
        print_json_line(answer, 2);
    } else if (session->op == OP_STATUS) {
        status_view_print(stdout, answer);
    } else {
        const char *state = json_string_value(json_object_get(answer, "state"));
        print_sentence("", session->op == OP_SAVE ? "saved" : state);
        printf(" at step %.0f\n", json_number_value(json_object_get(answer, "step")));
    }
    json_decref(answer);
    return STATUS_OK;
}

static enum status run_status(struct session *session, struct error *err)
{
    if (session->line->watch)
        return watch_run(session->control, session->line->json, err);
    return run_report(session, err);
}

static enum status print_model_variable(struct control *control, const char *name,
                                        struct error *err)
{
    struct model_copy model;
    enum status status = control_model(control, VIEW_EXACT, 0, &model, err);
    if (status != STATUS_OK)
        return status;
    const struct variable *variable = declaration_find(model.declaration, name);
    if (variable)
        value_print_variable(stdout, variable, model.values);
    else
        status = error_set(err, STATUS_INVALID, "the model has no variable \"%s\"", name);
    model_copy_fini(&model);
    return status;
}

/* get, set and add. */
static enum status run_variable(struct session *session, struct error *err)
{
    const char *name = session->arguments[0];
    bool is_write = session->op != OP_GET, is_model = false;
    psd_shared operand, result;
    enum status status = is_write ? value_parse(session->arguments[1], &operand, err) : STATUS_OK;
    if (status == STATUS_OK)
        status = control_variable(session->control, session->op, name, is_write ? &operand : NULL,
                                  &result, &is_model, err);
    if (status == STATUS_OK)
        value_print_shared(stdout, &result);
    else if (is_model && !is_write)
        status = print_model_variable(session->control, name, err);
    if (status == STATUS_OK)
        putchar('\n');
    if (status == STATUS_OK && session->op == OP_SET)
        lookalike_warn(session->config, name);
    return status;
}

static enum status run_done(struct session *session, struct error *err)
{
    int given = session->line->options.task, task;
    const char *origin;
    enum status status = config_task(session->config, ROLE_WORKER, given, &task, &origin, err);
    if (status != STATUS_OK || task == TASK_EVALUATOR || task == TASK_AUTO)
        return status;
    if (given == TASK_UNSET && !origin)
        return error_set(err, STATUS_INVALID, "which worker is done? usage: psctl done --task I");
    return control_done(session->control, task, session->config->timeouts.connect_us, err);
}

static enum status need_state_dir(const struct config *config, struct error *err)
{
    if (config->state.dir)
        return STATUS_OK;
    return error_set(err, STATUS_INVALID, "%s sets no state.dir, so the job stores nothing",
                     config->path);
}

static enum status run_export(struct session *session, struct error *err)
{
    const char *path = session->arguments[0];
    int64_t step = 0;
    enum status status = session->line->offline ? need_state_dir(session->config, err) : STATUS_OK;
    if (status == STATUS_OK)
        status = export_model(session->control, session->config->state.dir, path, &step, err);
    if (status == STATUS_OK && session->line->json) {
        printf("{\"step\": %" PRId64 "}\n", step);
    } else if (status == STATUS_OK) {
        print_sentence("wrote ", path);
        printf(" at step %" PRId64 "\n", step);
    }
    return status;
}

static enum status run_rows(struct session *session, struct error *err)
{
    const struct command_line *line = session->line;
    struct rows_wanted wanted = {session->arguments[0], session->arguments + 1,
                                 line->options.arguments.count - 2, line->json};
    return rows_print(session->control, line->model, &wanted, err);
}

static enum status run_reset(struct session *session, struct error *err)
{
    const char *dir = session->config->state.dir;
    char moved_to[PATH_MAX];
    enum status status = need_state_dir(session->config, err);
    if (status == STATUS_OK)
        status = state_dir_reset(dir, moved_to, sizeof moved_to, err);
    if (status != STATUS_OK)
        return status;
    if (moved_to[0])
        print_sentence("moved the state to ", moved_to);
    else
        print_sentence("there is no state in ", dir);
    putchar('\n');
    return STATUS_OK;
}

static enum status run_keygen(struct session *session, struct error *err)
{
    return key_generate(session->arguments[0], err);
}

enum needs { NEEDS_NOTHING, NEEDS_CONFIG, NEEDS_PSD };

static const struct command {
    const char *name, *synopsis;
    size_t argument_count;
    enum status (*run)(struct session *, struct error *);
    enum needs needs;
    enum request_op op; /* OP_COUNT for none. */
} commands[] = {
    {"status", "psctl status [--watch] [--json]", 0, run_status, NEEDS_PSD, OP_STATUS},
    {"list", "psctl list [--json]", 0, run_report, NEEDS_PSD, OP_LIST},
    {"get", "psctl get NAME", 1, run_variable, NEEDS_PSD, OP_GET},
    {"set", "psctl set NAME VALUE", 2, run_variable, NEEDS_PSD, OP_SET},
    {"add", "psctl add NAME VALUE", 2, run_variable, NEEDS_PSD, OP_ADD},
    {"rows", "psctl rows TABLE KEY... [--model FILE] [--json]", 2, run_rows, NEEDS_PSD, OP_ROWS},
    {"done", "psctl done --task I", 0, run_done, NEEDS_PSD, OP_DONE},
    {"save", "psctl save [--json]", 0, run_report, NEEDS_PSD, OP_SAVE},
    {"export", "psctl export OUT [--offline] [--json]", 1, run_export, NEEDS_PSD, OP_MODEL},
    {"stop", "psctl stop [--json]", 0, run_report, NEEDS_PSD, OP_STOP},
    {"reset", "psctl reset", 0, run_reset, NEEDS_CONFIG, OP_COUNT},
    {"keygen", "psctl keygen FILE", 1, run_keygen, NEEDS_NOTHING, OP_COUNT},
};

static const char *misplaced_flag(const struct command_line *line, enum request_op op)
{
    if (line->offline && op != OP_MODEL)
        return "--offline";
    if (line->model && op != OP_ROWS)
        return "--model";
    if (line->watch && op != OP_STATUS)
        return "--watch";
    if (line->options.task != TASK_UNSET && op != OP_DONE)
        return "--task";
    return line->json && (op == OP_COUNT || op == OP_DONE) ? "--json" : NULL;
}

static enum status find_command(const struct command_line *line, const struct command **out,
                                struct error *err)
{
    const char *names[COUNT_OF(commands) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        names[i] = commands[i].name;
    int index;
    enum status status = options_command(&line->options, names, &index, err);
    if (status != STATUS_OK)
        return status;
    const struct command *command = *out = &commands[index];
    const char *flag = misplaced_flag(line, command->op);
    if (flag)
        return error_set(err, STATUS_INVALID, "%s does not go with %s; usage: %s", flag,
                         command->name, command->synopsis);
    size_t count = 1 + command->argument_count;
    return options_expect(&line->options, count, command->op == OP_ROWS ? SIZE_MAX : count,
                          command->synopsis, err);
}

static void log_wait(void *context, int priority, const char *line)
{
    (void)context;
    log_line((enum log_level)priority, "%s", line);
}

static enum status open_control(struct session *session, struct error *err)
{
    enum status status = key_load(session->config->security.key_file, &session->key, err);
    if (status != STATUS_OK)
        return status;
    psd_options callbacks = PSD_OPTIONS_INIT;
    callbacks.log = log_wait;
    session->control = control_new(session->config, session->key, &callbacks);
    return session->control ? STATUS_OK : error_no_memory(err);
}

enum status command_run(const struct command_line *line, struct error *err)
{
    const struct command *command;
    enum status status = find_command(line, &command, err);
    if (status != STATUS_OK)
        return status;
    struct session session = {line, line->options.arguments.items + 1, .op = command->op};
    enum needs needs = line->model ? NEEDS_NOTHING : line->offline ? NEEDS_CONFIG : command->needs;
    if (needs != NEEDS_NOTHING)
        status = config_load(&line->options.source, &session.config, err);
    if (status == STATUS_OK && needs == NEEDS_PSD)
        status = open_control(&session, err);
    if (status == STATUS_OK)
        status = command->run(&session, err);
    control_free(session.control);
    key_free(session.key);
    config_free(session.config);
    return status;
}
