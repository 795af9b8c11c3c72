#include "common/job/plan.h"

#include "common/base/util.h"
#include "common/job/groups.h"

#define STEPS_MAX (INT64_C(1) << 53)

enum status plan_check(const struct config *config, const struct declaration *declaration,
                       struct error *err)
{
    const struct row_counts *rows = declaration->rows;
    if (!config->train.enabled)
        return error_set(
            err, STATUS_INVALID,
            "the cluster file has no `train` section, so there is no model to declare");
    int workers = config->cluster.workers;
    for (enum data_set set = 0; set < SET_COUNT; set++) {
        if (rows[set].parts && config_max_workers(config) > workers)
            return error_set(err, STATUS_INVALID,
                             "split %s data leaves no rows for extra workers; remove "
                             "cluster.max_workers",
                             data_set_names[set]);
        if (rows[set].parts && rows[set].part_count != workers)
            return error_set(err, STATUS_REFUSED,
                             "the %s data has %d parts, but the job has %d workers",
                             data_set_names[set], rows[set].part_count, workers);
    }
    if (rows[SET_TRAIN].parts &&
        (config->sync.slots != workers || config->sync.async || config->sync.backup_workers))
        return error_set(
            err, STATUS_INVALID,
            "split training data needs sync mode, one slot a worker and no backup workers");
    if (declaration->table_count > 0 && (config->sync.async || config->sync.backup_workers))
        return error_set(err, STATUS_INVALID,
                         "embedding tables need sync.mode sync without backup workers");
    struct plan plan;
    plan_init(&plan, config, declaration);
    if (declaration->table_count > 0 && plan.steps > TABLE_STEPS_MAX)
        return error_set(
            err, STATUS_INVALID,
            "a job with embedding tables may have %d steps; lower train.epochs or train.steps",
            TABLE_STEPS_MAX);
    if (config->train.patience && rows[SET_VALIDATION].total == 0)
        return error_set(err, STATUS_INVALID, "train.early_stopping needs validation data");
    if (config->optimizer.schedule == SCHEDULE_PLATEAU && rows[SET_VALIDATION].total == 0)
        return error_set(err, STATUS_INVALID, "optimizer.schedule plateau needs validation data");
    enum stop_metric stop = config->train.stop_metric;
    enum metric needed = stop == STOP_ON_RMSE ? METRIC_RMSE : METRIC_ACCURACY;
    if (stop != STOP_ON_LOSS && declaration->metric != needed)
        return error_set(err, STATUS_INVALID,
                         "train.early_stopping.metric is %s, but the model declares the metric %s; "
                         "use loss, or declare %s",
                         stop_metric_names[stop], metric_names[declaration->metric],
                         metric_names[needed]);
    return groups_check(&config->optimizer, declaration, err);
}

void plan_init(struct plan *plan, const struct config *config,
               const struct declaration *declaration)
{
    const struct row_counts *rows = declaration->rows;
    int64_t batch_size = MIN_OF(config->train.batch_size, rows[SET_TRAIN].total);
    *plan = (struct plan){
        .rows = rows,
        .trained = declaration->trained,
        .batch_size = batch_size,
        .epoch_steps =
            (rows[SET_TRAIN].total + (config->train.drop_last ? 0 : batch_size - 1)) / batch_size,
        .steps = config->train.steps ? config->train.steps : STEPS_MAX,

        .takes_sums = !config->sync.async && !config->sync.backup_workers && !rows[SET_TRAIN].parts,
    };
    plan_set_slots(plan, config, config->sync.slots);
    if (config->train.epochs && config->train.epochs <= plan->steps / plan->epoch_steps)
        plan->steps = config->train.epochs * plan->epoch_steps;
}

void plan_set_slots(struct plan *plan, const struct config *config, int slots)
{
    plan->train_slots = config->sync.async ? 1 : slots;
    plan->evaluation_slots = slots;
}

bool plan_lacks_slots(const struct config *config, int slots, struct error *why)
{
    int workers = config_max_workers(config), count = (int)MIN_OF(slots, config->train.batch_size);
    bool lacks_rows = count < slots;
    error_record(why, STATUS_OK,
                 "a step has %d %s%s for up to %d workers, so the rest would stand idle; to use "
                 "them all, start the job afresh with %s of %d or more",
                 count, lacks_rows ? "row" : "slot", count == 1 ? "" : "s", workers,
                 lacks_rows ? "train.batch_size" : "sync.slots", workers);
    return count < workers;
}

int64_t plan_epochs(const struct plan *plan)
{
    return (plan->steps + plan->epoch_steps - 1) / plan->epoch_steps;
}

bool plan_is_pinned(const struct plan *plan, enum data_set set)
{
    return plan->rows[set].parts != NULL;
}

int plan_slots(const struct plan *plan, enum data_set set)
{
    if (plan_is_pinned(plan, set))
        return plan->rows[set].part_count;
    return set == SET_TRAIN ? plan->train_slots : plan->evaluation_slots;
}

int64_t plan_batch_rows(const struct plan *plan, int64_t step)
{
    int64_t begin = step % plan->epoch_steps * plan->batch_size;
    return MIN_OF(plan->batch_size, plan->rows[SET_TRAIN].total - begin);
}

int plan_filled(const struct plan *plan, int64_t step)
{
    return (int)MIN_OF(plan->train_slots, plan_batch_rows(plan, step));
}

static int64_t share(int64_t amount, int64_t part, int64_t whole)
{
    return part == 0 ? 0 : (int64_t)((__int128)amount * part / whole);
}

/* Each part takes its share of what the parts before it left. Unlike rounding each share alone,
 * this adds up exactly, and a part's position never moves backwards. */
static void slice_parts(const struct row_counts *rows, int64_t begin, int64_t end,
                        struct slice *out)
{
    int64_t whole = rows->total;
    for (int i = 0; i < rows->part_count; i++) {
        int64_t from = share(begin, rows->parts[i], whole), to = share(end, rows->parts[i], whole);
        out[i] = (struct slice){from, to - from};
        begin -= from;
        end -= to;
        whole -= rows->parts[i];
    }
}

void plan_slices(const struct plan *plan, enum data_set set, int64_t step, struct slice *out)
{
    const struct row_counts *rows = &plan->rows[set];
    int64_t begin = 0, end = rows->total;
    if (set == SET_TRAIN) {
        begin = step % plan->epoch_steps * plan->batch_size;
        end = begin + plan_batch_rows(plan, step);
    }
    if (rows->parts) {
        slice_parts(rows, begin, end, out);
        return;
    }
    int slots = plan_slots(plan, set);
    int64_t each = (end - begin) / slots, longer = (end - begin) % slots;
    for (int i = 0; i < slots; i++)
        out[i] = (struct slice){begin + i * each + MIN_OF(i, longer), each + (i < longer)};
}
