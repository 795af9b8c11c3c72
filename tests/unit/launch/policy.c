#include <criterion/criterion.h>
#include <signal.h>

#include "common/base/text.h"
#include "daemon/launch/policy.h"

enum { SHARD_1 = 1, WORKER_0, WORKER_1 };
enum { KILLED = EXIT_BY_SIGNAL + SIGKILL, CRASHED = EXIT_BY_SIGNAL + SIGSEGV };

static struct policy policy;
static struct job_shape job;
static int64_t now_us;
static char actions[4096], said[4096];

static void note_start(void *context, int process)
{
    (void)context;
    text_append(actions, sizeof actions, "start %d;", process);
}

static void note_signal(void *context, int process, int signal)
{
    (void)context;
    text_append(actions, sizeof actions, "%s %d;", signal_name(signal).text + 3, process);
}

static void ask(void *context)
{
    (void)context;
    text_append(actions, sizeof actions, "ask;");
}

static void say(void *context, const char *line)
{
    (void)context;
    text_copy(said, sizeof said, line);
}

static void set_up(void)
{
    job = (struct job_shape){
        .shards = 2, .workers = 2, .min_workers = 1, .trains = true, .survives_loss = true};
}

static void tear_down(void)
{
    policy_fini(&policy);
}

#define expect_actions(expected)             \
    do {                                     \
        cr_expect_str_eq(actions, expected); \
        actions[0] = '\0';                   \
    } while (0)

static void launch(void)
{
    policy_init(&policy, &job, &(struct policy_host){NULL, note_start, note_signal, ask, say});
    policy_start(&policy, now_us);
    expect_actions("start 0;start 1;start 2;start 3;");
}

static void end(int process, int status)
{
    policy_ended(&policy, process, status, now_us);
}

static void end_times(int process, int status, int times)
{
    for (int i = 0; i < times; i++)
        end(process, status);
    actions[0] = '\0';
}

static void pass(int64_t time_us)
{
    policy_tick(&policy, now_us += time_us);
}

static void answer(int process, int64_t progress)
{
    policy_saw_progress(&policy, process, progress);
    policy_answered(&policy, false, now_us);
}

/* Ends what still runs, with status 0. */
static int final_status(void)
{
    for (int i = 0; i < policy.count; i++)
        if (policy.processes[i].running)
            end(i, 0);
    cr_expect_eq(policy.phase, LAUNCH_OVER);
    return policy_status(&policy);
}

static const char *explanation(const char *last_line)
{
    static char text[256];
    policy_explain(&policy, last_line, text, sizeof text);
    return text;
}

TestSuite(policy, .init = set_up, .fini = tear_down, .timeout = 30);

Test(policy, a_job_that_succeeds_needs_no_action)
{
    launch();
    cr_expect_eq(policy_next_us(&policy), NEVER);
    policy_saw_outcome(&policy, OUTCOME_SUCCEEDED);
    cr_expect_eq(final_status(), 0);
    expect_actions("");
    cr_expect_str_empty(said);
}

Test(policy, a_failed_outcome_is_a_failure_whatever_the_processes_say)
{
    launch();
    policy_saw_outcome(&policy, OUTCOME_FAILED);
    cr_expect_eq(final_status(), 1);
}

Test(policy, a_killed_worker_is_given_up_after_five_restarts_without_progress)
{
    launch();
    end(WORKER_0, KILLED);
    expect_actions("start 2;ask;");
    cr_expect_str_eq(said, "worker 0 was ended by SIGKILL; restarting it (1 of 5)");
    end_times(WORKER_0, KILLED, 4);
    answer(WORKER_1, 100); /* Another's progress does not count. */
    pass(100 * STEADY_US); /* Nor does time. */
    expect_actions("ask;");
    end(WORKER_0, KILLED);
    expect_actions("");
    cr_expect_str_eq(said, "worker 0 was ended by SIGKILL; giving it up after 5 restarts");
    policy_saw_outcome(&policy, OUTCOME_SUCCEEDED);
    cr_expect_eq(final_status(), 0);
}

Test(policy, progress_wins_the_restarts_back_and_ends_the_asking)
{
    launch();
    for (int round = 1; round <= 3; round++) {
        end_times(WORKER_0, KILLED, RESTARTS_MAX);
        cr_expect_str_eq(said, "worker 0 was ended by SIGKILL; restarting it (5 of 5)");
        answer(WORKER_0, round);
        cr_expect_eq(policy_next_us(&policy), NEVER);
    }
}

Test(policy, a_shard_that_never_reaches_a_new_checkpoint_fails_the_job)
{
    job.has_state = true;
    launch();
    answer(LEAD, 100);
    for (int i = 0; i <= RESTARTS_MAX; i++) {
        end(LEAD, CRASHED);
        answer(LEAD, 100);
    }
    cr_expect_str_eq(said, "psd 0 was ended by SIGSEGV; giving it up after 5 restarts");
    cr_expect_eq(final_status(), 1);
    cr_expect_str_eq(explanation("psd 0: epoch 1"), "psd 0 was ended by SIGSEGV");
}

Test(policy, the_lead_is_asked_ever_more_rarely)
{
    launch();
    end(WORKER_0, KILLED);
    answer(WORKER_0, 0);
    int64_t first_us = policy_next_us(&policy) - now_us;
    pass(first_us);
    expect_actions("start 2;ask;ask;");
    answer(WORKER_0, 0);
    cr_expect_eq(policy_next_us(&policy) - now_us, 2 * first_us);
}

Test(policy, without_training_staying_up_is_progress)
{
    job.trains = false;
    job.has_state = true;
    launch();
    end_times(LEAD, KILLED, RESTARTS_MAX);
    pass(STEADY_US);
    end(LEAD, KILLED);
    expect_actions("start 0;");
    cr_expect_str_eq(said, "psd 0 was ended by SIGKILL; restarting it (1 of 5)");
}

Test(policy, a_failure_gives_grace_then_stops_then_kills_then_gives_up)
{
    launch();
    end(SHARD_1, KILLED);
    cr_expect_str_eq(said, "psd 1 was ended by SIGKILL; without state.dir the job cannot resume");
    end(WORKER_1, KILLED);
    pass(GRACE_US - 1);
    expect_actions("");
    pass(1);
    expect_actions("TERM 0;TERM 2;");
    end(LEAD, 0);
    pass(STOP_US);
    expect_actions("KILL 2;");
    pass(KILL_US);
    cr_expect_eq(policy.phase, LAUNCH_OVER);
    cr_expect_eq(policy_status(&policy), 1);
}

Test(policy, a_cause_outranks_the_failure_that_it_led_to)
{
    launch();
    end(LEAD, 3);
    end(WORKER_0, 2);
    expect_actions("TERM 1;TERM 3;");
    end(WORKER_1, 4);
    cr_expect_eq(final_status(), 2);
    cr_expect_eq(policy.culprit, WORKER_0);
    cr_expect_str_eq(explanation("worker 0: no data"), "worker 0: no data");
    cr_expect_str_eq(explanation(""), "worker 0 exited with status 2");
}

Test(policy, a_failed_worker_fails_the_job_if_the_first_step_waits_for_it)
{
    job.min_workers = 2;
    launch();
    end(WORKER_1, 7);
    expect_actions("ask;");
    policy_answered(&policy, true, now_us);
    cr_expect_eq(policy.phase, LAUNCH_GRACE);
    cr_expect_eq(final_status(), 7);
}

Test(policy, a_failed_worker_is_not_needed_once_training_has_begun)
{
    job.min_workers = 2;
    launch();
    end(WORKER_1, 7);
    policy_answered(&policy, false, now_us);
    cr_expect_eq(policy.phase, LAUNCH_RUNNING);
    policy_saw_outcome(&policy, OUTCOME_SUCCEEDED);
    end(WORKER_0, 0);
    expect_actions("ask;TERM 0;TERM 1;"); /* They would wait for it to say that it is done. */
    cr_expect_eq(final_status(), 0);
}

Test(policy, a_command_that_fails_after_training_gives_its_status)
{
    job.has_command = true;
    launch();
    policy_saw_outcome(&policy, OUTCOME_SUCCEEDED);
    end(WORKER_0, 7);
    cr_expect_eq(policy.phase, LAUNCH_RUNNING);
    cr_expect_eq(final_status(), 7);
}

Test(policy, workers_that_leave_before_the_end_fail_the_job)
{
    launch();
    end(WORKER_0, 0);
    end(WORKER_1, 0);
    pass(GRACE_US);
    cr_expect_eq(final_status(), 1);
    cr_expect_str_eq(explanation(""), said);
    cr_expect_not_null(strstr(said, "training has not finished"));
}

Test(policy, with_state_the_lead_is_interrupted_first_and_only_sigint_counts_twice)
{
    job.has_state = true;
    launch();
    policy_interrupted(&policy, SIGHUP, now_us);
    policy_interrupted(&policy, SIGTERM, now_us);
    expect_actions("TERM 0;");
    end(LEAD, 0);
    end(WORKER_0, KILLED);
    expect_actions("TERM 1;TERM 2;TERM 3;");
    policy_interrupted(&policy, SIGINT, now_us);
    expect_actions("KILL 1;KILL 3;");
    cr_expect_eq(final_status(), 129);
    cr_expect_str_eq(explanation(""), "interrupted by SIGHUP");
}

Test(policy, a_lost_disk_fails_a_job_whose_outcome_is_unknown)
{
    launch();
    policy_lost_disk(&policy, "it hangs", now_us);
    expect_actions("TERM 0;TERM 1;TERM 2;TERM 3;");
    cr_expect_eq(final_status(), 3);
    cr_expect_str_eq(explanation(""), "it hangs");
}

Test(policy, a_lost_disk_does_not_undo_a_success)
{
    launch();
    policy_saw_outcome(&policy, OUTCOME_SUCCEEDED);
    policy_lost_disk(&policy, "it hangs", now_us);
    cr_expect_eq(final_status(), 0);
}

Test(policy, only_crashes_are_mentioned_at_the_end)
{
    launch();
    end_times(WORKER_0, CRASHED, 2);
    end(WORKER_0, KILLED);
    end(WORKER_1, KILLED);
    policy_mention_crashes(&policy);
    cr_expect_str_eq(said, "warning: worker 0 crashed 2 times, last with SIGSEGV");
}

Test(policy, a_worker_that_the_job_did_without_is_mentioned_at_the_end)
{
    launch();
    end(WORKER_1, STATUS_FAILED);
    policy_saw_outcome(&policy, OUTCOME_SUCCEEDED);
    cr_expect_eq(final_status(), 0);
    policy_mention_crashes(&policy);
    cr_expect_str_eq(said, "warning: the job succeeded, but worker 1 exited with status 1");
}
