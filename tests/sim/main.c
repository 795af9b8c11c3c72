/* sim FIRST_SEED COUNT: runs that many schedules, and traces a single one. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

#include "tests/sim/sim.h"

/* Fewer schedules than this say nothing about how often a case is reached. */
#define SCHEDULES_FOR_COVERAGE 1000

/* Processor time after which a schedule must be stuck inside a core. */
#define SPIN_SECONDS 10

/* The fewest times in a thousand schedules that each hard case must really happen. */
static const struct {
    const char *name;
    size_t offset;
    int64_t least;
} cases[] = {
    {"takeovers after a worker's loss", offsetof(struct coverage, orphans), 150},
    {"takeovers of an overdue slot", offsetof(struct coverage, overdue), 150},
    {"rollbacks", offsetof(struct coverage, rollbacks), 50},
    {"shards left a step apart", offsetof(struct coverage, shards_apart), 20},
    {"payloads cut short", offsetof(struct coverage, partial_chunks), 10},
    {"replaced workers fenced", offsetof(struct coverage, fenced), 10},
    {"fallbacks from a damaged checkpoint", offsetof(struct coverage, fallbacks), 5},
    {"writes resent", offsetof(struct coverage, resends), 3},
    {"faults after the last step", offsetof(struct coverage, ending_faults), 200},
    {"shards lost in the ending", offsetof(struct coverage, ending_crashes), 20},
    {"SIGTERMs in the last validation", offsetof(struct coverage, terminated_in_last_validation),
     3},
    {"steps saved again once validated", offsetof(struct coverage, saved_again), 2},
    {"updates during a checkpoint's copy", offsetof(struct coverage, copies_overtaken), 20},
    {"stops", offsetof(struct coverage, stops), 50},
    {"stops in a validation", offsetof(struct coverage, stops_in_validation), 3},
    {"stops with a step partly applied", offsetof(struct coverage, stops_rolled_back), 2},
    {"exports of the best values", offsetof(struct coverage, best_exports), 10},
    {"outputs written again", offsetof(struct coverage, rewrites), 1},
    {"early stops by the auc", offsetof(struct coverage, auc_stops), 10},
    {"histories completed without an output", offsetof(struct coverage, last_histories), 10},
    {"steps clipped", offsetof(struct coverage, clipped), 500},
    {"steps within the clipping norm", offsetof(struct coverage, unclipped), 500},
    {"kills with a gradient partly measured", offsetof(struct coverage, lost_in_measuring), 3},
    {"jobs whose rate a plateau cut", offsetof(struct coverage, rate_cuts), 20},
    {"frozen values read from disk", offsetof(struct coverage, frozen_reads), 20},
    {"workers lost while sending frozen values", offsetof(struct coverage, frozen_sources_lost), 3},
    {"reads from the undo map", offsetof(struct coverage, undo_reads), 20},
    {"reads of rows that were asked for ahead", offsetof(struct coverage, forecast_reads), 500},
    {"reads of rows that were gone", offsetof(struct coverage, useless_reads), 10},
    {"reads of the best rows", offsetof(struct coverage, best_reads), 10},
    {"restores through deltas", offsetof(struct coverage, delta_restores), 50},
    {"deltas in several parts", offsetof(struct coverage, split_deltas), 100},
    {"rows admitted after several uses", offsetof(struct coverage, admissions), 200},
    {"rows expired", offsetof(struct coverage, expiries), 200},
    {"exports of tables", offsetof(struct coverage, row_exports), 30},
    {"outputs whose rows were cut short", offsetof(struct coverage, outputs_begun_again), 1},
    {"jobs of tables alone", offsetof(struct coverage, jobs_of_rows_alone), 20},
    {"sums of several slots", offsetof(struct coverage, sums), 1000},
    {"pieces that overlap others of another size", offsetof(struct coverage, overlaps), 20},
    {"slots skipped in the middle of a sum", offsetof(struct coverage, sums_abandoned), 2},
    {"slots done by extra workers", offsetof(struct coverage, extra_slots), 500},
    {"extra workers killed", offsetof(struct coverage, extras_lost), 20},
    {"extra workers that found psd gone", offsetof(struct coverage, extras_too_late), 10},
    {"jobs that had to fail", offsetof(struct coverage, doomed), 10},
};

/* Not safe in a handler, but the process is lost anyway, and the seed is what matters. */
static void on_crash(int number)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler) */
    violation("%s", number == SIGVTALRM ? "a core spins" : strsignal(number));
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: sim FIRST_SEED COUNT\n", stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    signal(SIGABRT, on_crash);
    signal(SIGVTALRM, on_crash);
#ifndef __SANITIZE_ADDRESS__
    static char spare_stack[1 << 16]; /* The crash may be an overflow of the usual one. */
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_crash, .sa_flags = SA_ONSTACK}, NULL);
    signal(SIGFPE, on_crash);
#endif

    int64_t totals[COUNT_OF(cases)] = {0}, events = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = SPIN_SECONDS}, NULL);
        struct coverage coverage = world_run(seed, count == 1);
        events += coverage.events;
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            totals[i] += *(const int64_t *)((const char *)&coverage + cases[i].offset);
    }
    printf("%" PRIu64 " schedules from seed %" PRIu64 " kept every guarantee through %" PRId64
           " events\n",
           count, first, events);
    bool enough = true;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bool too_few =
            count >= SCHEDULES_FOR_COVERAGE && totals[i] * 1000 < cases[i].least * (int64_t)count;
        printf("%10" PRId64 " %s%s\n", totals[i], cases[i].name, too_few ? ": too few" : "");
        enough = enough && !too_few;
    }
    return enough ? 0 : 1;
}
