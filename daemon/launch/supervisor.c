#include "daemon/launch/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/system.h"
#include "common/base/text.h"
#include "daemon/core/alloc.h"
#include "daemon/launch/child.h"
#include "daemon/launch/result.h"

struct member {
    pid_t pid; /* 0 unless it runs. */
    struct speaker speaker;
};

/* An end, or with NOBODY a tick, on its way to the policy behind a fresh look at the result. */
struct event {
    struct errand errand;
    struct supervisor *supervisor;
    int process, status;
    json_t *result;
};

struct question {
    struct errand errand;
    struct supervisor *supervisor;
    json_t *answer;
};

static void on_timer(uv_timer_t *timer);

/* Follows every call of the policy. */
static void set_timer(struct supervisor *supervisor)
{
    int64_t wait_us = MAX_OF(policy_next_us(&supervisor->policy) - system_now_us(), 0);
    uv_update_time(supervisor->timer.loop);
    uv_timer_start(&supervisor->timer, on_timer, (uint64_t)(wait_us / MILLISECOND + 1), 0);
}

static void read_result(struct errand *errand)
{
    struct event *event = (struct event *)errand;
    event->result = result_read(event->supervisor->setup->result_file);
}

static void deliver(struct errand *errand)
{
    struct event *event = (struct event *)errand;
    struct supervisor *supervisor = event->supervisor;
    if (errand->ran && event->result) {
        json_decref(supervisor->result);
        supervisor->result = event->result;
        policy_saw_outcome(&supervisor->policy, result_outcome(event->result));
    }
    if (event->process == NOBODY)
        policy_tick(&supervisor->policy, system_now_us());
    else
        policy_ended(&supervisor->policy, event->process, event->status, system_now_us());
    set_timer(supervisor);
    if (!errand->stuck)
        free(event);
}

static void report(struct supervisor *supervisor, int process, int status)
{
    struct event *event = ALLOC(struct event, 1);
    *event = (struct event){.errand = {.run = read_result, .done = deliver},
                            .supervisor = supervisor,
                            .process = process,
                            .status = status};
    lane_submit(supervisor->output->disk, &event->errand);
}

static void on_timer(uv_timer_t *timer)
{
    struct supervisor *supervisor = timer->data;
    if (supervisor->policy.phase == LAUNCH_GRACE) {
        report(supervisor, NOBODY, 0);
    } else { /* These deadlines must not wait for the disk. */
        policy_tick(&supervisor->policy, system_now_us());
        set_timer(supervisor);
        uv_stop(timer->loop); /* Or it would poll before supervisor_wait sees the new phase. */
    }
}

static void on_child_ended(uv_signal_t *handle, int signal)
{
    struct supervisor *supervisor = handle->data;
    (void)signal;
    for (int i = 0, status; i < supervisor->policy.count; i++) {
        struct member *member = &supervisor->members[i];
        if (member->pid && child_reap(member->pid, &status)) {
            member->pid = 0;
            report(supervisor, i, status);
        }
    }
}

static void on_disk_hang(void *context)
{
    struct supervisor *supervisor = context;
    struct error why;
    setup_disk_hangs(supervisor->setup, &why);
    policy_lost_disk(&supervisor->policy, why.text, system_now_us());
    set_timer(supervisor);
}

static void put_question(struct errand *errand)
{
    struct question *question = (struct question *)errand;
    const struct setup *setup = question->supervisor->setup;
    const char *argv[] = {setup->psctl, "-c", setup->job_file, "--set=timeouts.connect=2", "status",
                          "--json",     NULL};
    struct printed printed;
    if (child_run(argv, &printed, &(struct error){0}) == 0)
        question->answer = json_loads(printed.out, 0, NULL);
    printed_fini(&printed);
}

static void pass_progress(struct policy *policy, int process, const json_t *figure)
{
    if (json_is_integer(figure))
        policy_saw_progress(policy, process, json_integer_value(figure));
}

static void on_answer(struct errand *errand)
{
    struct question *question = (struct question *)errand;
    struct policy *policy = &question->supervisor->policy;
    const json_t *answer = question->answer, *workers = json_object_get(answer, "workers");
    for (int i = 0; i < policy->job.shards; i++)
        pass_progress(policy, i, json_object_get(json_object_get(answer, "checkpoint"), "step"));
    for (int i = 0; i < policy->job.workers; i++)
        pass_progress(policy, policy->job.shards + i,
                      json_object_get(json_array_get(workers, (size_t)i), "slots"));
    const char *state = json_string_value(json_object_get(answer, "state"));
    policy_answered(policy, state && strcmp(state, "waiting") == 0, system_now_us());
    set_timer(question->supervisor);
    json_decref(question->answer);
    free(question);
}

static void ask_lead(void *context)
{
    struct supervisor *supervisor = context;
    struct question *question = ALLOC(struct question, 1);
    question->errand = (struct errand){.run = put_question, .done = on_answer};
    question->supervisor = supervisor;
    lane_submit(supervisor->questions, &question->errand);
}

/* srun passes only SIGINT on. At SIGTERM it kills its step, which it cannot once it is killed. */
static int signal_to_send(const struct supervisor *supervisor, int signal)
{
    if (!supervisor->policy.job.under_slurm)
        return signal;
    return signal == SIGKILL ? SIGTERM : SIGINT;
}

static void send_signal(void *context, int process, int signal)
{
    const struct supervisor *supervisor = context;
    if (supervisor->members[process].pid)
        child_signal(supervisor->members[process].pid, signal_to_send(supervisor, signal));
}

/* Returns the process id, or -1 with errno set. */
static pid_t spawn(struct supervisor *supervisor, int process)
{
    const struct job_shape *job = &supervisor->policy.job;
    struct speaker *speaker = &supervisor->members[process].speaker;
    bool has_stdout = process >= job->shards && setup_relays_stdout(supervisor->setup);
    bool draws = process == job->shards && !job->has_command && !job->under_slurm &&
                 supervisor->output->line_start[0];
    int err = relays_open(&supervisor->relays, speaker, STDERR_FILENO);
    int out = has_stdout ? relays_open(&supervisor->relays, speaker, STDOUT_FILENO) : err;
    int terminal = draws ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) : -1;

    struct command command = setup_command(supervisor->setup, process, terminal), variables = {0};
    command_add_all(&variables, (const char *const *)environ);
    command_add(&variables, "PSD_TASK=%d", job_task(job, process));
    struct child_request request = {.argv = command.argv,
                                    .environment = (char *const *)variables.argv,
                                    .out = out,
                                    .err = err,
                                    .kept = terminal,
                                    .last_signal = signal_to_send(supervisor, SIGKILL)};
    pid_t pid = out >= 0 && err >= 0 ? child_start(&request) : -1;

    int cause = errno, lent[] = {err, has_stdout ? out : -1, terminal};
    for (size_t i = 0; i < COUNT_OF(lent); i++)
        if (lent[i] >= 0)
            close(lent[i]);
    command_fini(&command);
    command_fini(&variables);
    errno = cause;
    return pid;
}

static void start_process(void *context, int process)
{
    struct supervisor *supervisor = context;
    struct member *member = &supervisor->members[process];
    char *last_line = member->speaker.last_line;
    last_line[0] = '\0';
    pid_t pid = spawn(supervisor, process);
    if (pid > 0) {
        member->pid = pid;
        return;
    }
    text_append(last_line, sizeof member->speaker.last_line, "cannot start %s: %s",
                member->speaker.name, strerror(errno));
    output_say(supervisor->output, "%s", last_line);
    report(supervisor, process, STATUS_FAILED);
}

static void say(void *context, const char *line)
{
    output_say(((struct supervisor *)context)->output, "%s", line);
}

static void name_members(struct supervisor *supervisor)
{
    supervisor->members = ALLOC(struct member, supervisor->policy.count);
    for (int i = 0; i < supervisor->policy.count; i++) {
        const char *name = supervisor->policy.processes[i].name;
        char *path = string_format("%s/%s.log", supervisor->setup->run_dir, name);
        *strrchr(path, ' ') = '-';
        supervisor->members[i].speaker = (struct speaker){.name = name, .log_path = path};
        output_log(supervisor->output, path, "", 0); /* Even a silent process has a log. */
    }
}

static const char *from_current_dir(const struct setup *setup, const char *path)
{
    size_t length = strlen(setup->current_dir);
    bool is_below = strncmp(path, setup->current_dir, length) == 0 && path[length] == '/';
    return is_below ? path + length + 1 : path;
}

bool supervisor_start(struct supervisor *supervisor, uv_loop_t *loop, const struct setup *setup,
                      struct output *output)
{
    *supervisor = (struct supervisor){.setup = setup, .output = output};
    if (!(supervisor->questions = lane_new(loop)))
        return false;
    const struct policy_host host = {supervisor, start_process, send_signal, ask_lead, say};
    policy_init(&supervisor->policy, &setup->shape, &host);
    relays_init(&supervisor->relays, loop, output);
    lane_set_patience(output->disk, setup_disk_patience_us(setup), on_disk_hang, supervisor);
    name_members(supervisor);
    uv_timer_init(loop, &supervisor->timer);
    uv_signal_init(loop, &supervisor->child_ended);
    supervisor->timer.data = supervisor->child_ended.data = supervisor;
    uv_signal_start(&supervisor->child_ended, on_child_ended, SIGCHLD);

    policy_start(&supervisor->policy, system_now_us());
    output_say(output, "started %s; see it with: psctl -c %s status", setup->config->job,
               from_current_dir(setup, setup->job_file));
    return true;
}

void supervisor_interrupt(struct supervisor *supervisor, int signal)
{
    policy_interrupted(&supervisor->policy, signal, system_now_us());
    set_timer(supervisor);
}

static void give_up_relays(uv_timer_t *timer)
{
    relays_close(timer->data);
}

void supervisor_wait(struct supervisor *supervisor)
{
    uv_loop_t *loop = supervisor->timer.loop;
    while (supervisor->policy.phase != LAUNCH_OVER)
        uv_run(loop, UV_RUN_ONCE);

    /* Some worker may have left a daemon that holds its output. */
    uv_timer_init(loop, &supervisor->drain_timer);
    supervisor->drain_timer.data = &supervisor->relays;
    uv_timer_start(&supervisor->drain_timer, give_up_relays, GRACE_US / MILLISECOND, 0);
    relays_drain(&supervisor->relays);
    while (supervisor->relays.first)
        uv_run(loop, UV_RUN_ONCE);

    policy_mention_crashes(&supervisor->policy);
    bool advises_reset = false;
    for (int i = 0; i < supervisor->policy.count; i++)
        advises_reset |= supervisor->members[i].speaker.advises_reset;
    if (advises_reset)
        output_say(supervisor->output,
                   "to move the stored state aside and start afresh, add --fresh to this command");
}

int supervisor_status(const struct supervisor *supervisor, char *why, size_t capacity)
{
    const struct policy *policy = &supervisor->policy;
    int culprit = policy->culprit;
    policy_explain(policy, culprit == NOBODY ? "" : supervisor->members[culprit].speaker.last_line,
                   why, capacity);
    return policy_status(policy);
}
