#include "daemon/ctl/status_view.h"

#include <stdbool.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/job/measures.h"

#define LABEL "%-12s"

/* A short text, returned by value so that several can be arguments of one call. */
struct cell {
    char text[ERROR_TEXT_MAX];
};

static double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static struct cell printable(const json_t *string)
{
    struct cell cell;
    text_printable(cell.text, sizeof cell.text,
                   json_is_string(string) ? json_string_value(string) : "-");
    return cell;
}

static struct cell text_at(const json_t *object, const char *key)
{
    return printable(json_object_get(object, key));
}

static struct cell formatted_at(const json_t *object, const char *key, const char *format)
{
    struct cell cell = {"-"};
    if (json_is_number(json_object_get(object, key)))
        snprintf(cell.text, sizeof cell.text, format, number_at(object, key));
    return cell;
}

static struct cell bytes_at(const json_t *object, const char *key)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double amount = number_at(object, key);
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    struct cell cell;
    snprintf(cell.text, sizeof cell.text, "%.*f %s", unit > 0, amount, units[unit]);
    return cell;
}

static void print_count(FILE *out, const json_t *status, const char *key, const char *limit_key)
{
    fprintf(out, "%s %.0f", key, number_at(status, key));
    if (number_at(status, limit_key) > 0)
        fprintf(out, " of %.0f", number_at(status, limit_key));
}

static void print_validation(FILE *out, const json_t *status)
{
    char measures[MEASURES_TEXT_MAX] = "";
    measures_append(measures, sizeof measures, status, "validation_");
    if (!measures[0])
        return;
    fprintf(out, LABEL "epoch %.0f: %s", "validation", number_at(status, "validation_epoch"),
            measures);
    if (number_at(status, "best_epoch") > 0)
        fprintf(out, "; best epoch %.0f", number_at(status, "best_epoch"));
    fputc('\n', out);
}

static void print_training(FILE *out, const json_t *status)
{
    fprintf(out, LABEL, "progress");
    print_count(out, status, "step", "steps");
    fputs(", ", out);
    print_count(out, status, "epoch", "epochs");
    if (json_is_number(json_object_get(status, "loss")))
        fprintf(out, ", loss %s", text_figure(number_at(status, "loss")).text);
    if (number_at(status, "steps_per_second") > 0)
        fprintf(out, ", %s steps/s", text_figure(number_at(status, "steps_per_second")).text);
    fputc('\n', out);
    print_validation(out, status);

    const json_t *pushes = json_object_get(status, "pushes");
    fprintf(out, LABEL "%.0f applied, %.0f stale, %.0f duplicate", "pushes",
            number_at(pushes, "applied"), number_at(pushes, "stale"),
            number_at(pushes, "duplicate"));
    if (number_at(status, "max_staleness") > 0)
        fprintf(out, ", staleness up to %.0f", number_at(status, "max_staleness"));

    const json_t *checkpoint = json_object_get(status, "checkpoint");
    fprintf(out, "\n" LABEL, "checkpoint");
    if (json_is_object(checkpoint))
        fprintf(out, "step %.0f, %.0f s ago\n", number_at(checkpoint, "step"),
                number_at(checkpoint, "age_seconds"));
    else
        fputs("none\n", out);
    fprintf(out, LABEL "takeovers %.0f, recoveries %.0f\n", "faults",
            number_at(status, "takeovers"), number_at(status, "recoveries"));
}

static void print_waiting(FILE *out, const json_t *names)
{
    if (json_array_size(names) == 0)
        return;
    fprintf(out, LABEL, "waiting for");
    for (size_t i = 0; i < json_array_size(names); i++)
        fprintf(out, "%s%s", i > 0 ? ", " : "", printable(json_array_get(names, i)).text);
    fputc('\n', out);
}

static bool is_extra(const json_t *worker)
{
    return json_is_true(json_object_get(worker, "extra"));
}

static size_t count_extras(const json_t *workers)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(workers); i++)
        count += is_extra(json_array_get(workers, i));
    return count;
}

static void print_workers(FILE *out, const json_t *workers)
{
    static const char row[] = "%6s  %-8s %-4s %9s %9s %9s %7s %9s %10s%s\n";
    fputc('\n', out);
    fprintf(out, row, "WORKER", "STATE", "VIA", "MS/SLOT", "SLOTS", "APPLIED", "STALE", "DUPLICATE",
            "WAITED FOR", "");
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        fprintf(out, row, formatted_at(worker, "task", "%.0f").text, text_at(worker, "state").text,
                text_at(worker, "transport").text, formatted_at(worker, "slot_ms", "%.2f").text,
                formatted_at(worker, "slots", "%.0f").text,
                formatted_at(worker, "applied", "%.0f").text,
                formatted_at(worker, "stale", "%.0f").text,
                formatted_at(worker, "duplicate", "%.0f").text,
                formatted_at(worker, "wait_seconds", "%.1f s").text,
                is_extra(worker) ? "  extra" : "");
    }
}

static void print_shards(FILE *out, const json_t *shards)
{
    static const char row[] = "%6s  %-8s %14s %11s\n";
    fputc('\n', out);
    fprintf(out, row, "PSD", "STATE", "STEP", "VALUES");
    for (size_t i = 0; i < json_array_size(shards); i++) {
        const json_t *shard = json_array_get(shards, i);
        fprintf(out, row, formatted_at(shard, "task", "%.0f").text, text_at(shard, "state").text,
                formatted_at(shard, "step", "%.0f").text, bytes_at(shard, "bytes").text);
    }
}

static void print_tables(FILE *out, const json_t *tables)
{
    static const char row[] = "%6s %24s %11s  %s\n";
    if (json_array_size(tables) == 0)
        return;
    fputc('\n', out);
    fprintf(out, row, "WIDTH", "ROWS", "MEMORY", "EMBEDDING TABLE");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        fprintf(out, row, formatted_at(table, "width", "%.0f").text,
                text_number(number_at(table, "rows"), 1).text, bytes_at(table, "bytes").text,
                text_at(table, "name").text);
    }
}

/* Without a model, there is nothing to say of a process but its state. */
static void print_states(FILE *out, const char *heading, const json_t *processes)
{
    static const char row[] = "%6s  %s\n";
    fputc('\n', out);
    fprintf(out, row, heading, "STATE");
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        fprintf(out, row, formatted_at(process, "task", "%.0f").text,
                text_at(process, "state").text);
    }
}

void status_view_print(FILE *out, const json_t *status)
{
    const json_t *workers = json_object_get(status, "workers");
    const json_t *shards = json_object_get(status, "shards");
    bool has_model = number_at(status, "step") > 0 || number_at(status, "steps") > 0;
    fprintf(out, LABEL "%s\n", "job", text_at(status, "job").text);
    fprintf(out, LABEL "%s\n", "state", text_at(status, "state").text);
    print_waiting(out, json_object_get(status, "waiting_for"));
    if (has_model)
        print_training(out, status);
    fprintf(out, LABEL "%s received, %s sent\n", "traffic", bytes_at(status, "bytes_received").text,
            bytes_at(status, "bytes_sent").text);
    fprintf(out, LABEL "%.0f of %zu workers\n", "done", number_at(status, "done"),
            json_array_size(workers) - count_extras(workers));
    if (has_model) {
        print_workers(out, workers);
        print_shards(out, shards);
        print_tables(out, json_object_get(status, "tables"));
    } else {
        print_states(out, "WORKER", workers);
        print_states(out, "PSD", shards);
    }
}
