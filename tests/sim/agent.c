/* Control requests, resent until answered; and users who add to a shared variable, save, export and
 * stop the job while it runs. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/sim.h"

#define RETRY_US (20 * MILLISECOND)

void agent_ask(struct process *process, struct message request)
{
    struct agent *agent = &process->agent;
    request.type = MSG_REQUEST;
    request.id = agent->request.id + 1;
    agent->request = request;
    agent->active = true;
    agent->sent = false;
    agent->retry_us = world.now_us;
}

void agent_lost(struct process *process)
{
    struct agent *agent = &process->agent;
    if (agent->endpoint)
        net_close(agent->endpoint, true, false);
    agent->endpoint = NULL;
    agent->retry_us = agent->active ? world.now_us + draw_delay_us(RETRY_US) : NEVER;
}

void agent_step(struct process *process)
{
    struct agent *agent = &process->agent;
    agent_lost(process);
    if (!(agent->endpoint = net_connect(process, 0, false)))
        return;
    agent->endpoint->is_control = true;
    agent->retry_us = world.now_us + world.scenario.config.timeouts.worker_us;
    net_send(agent->endpoint, &(struct message){.type = MSG_HELLO,
                                                .magic = WIRE_MAGIC,
                                                .version = WIRE_VERSION,
                                                .job = world.scenario.config.job,
                                                .role = ROLE_CONTROL,
                                                .instance = agent->instance});
}

static void send_request(struct agent *agent, int64_t since)
{
    world.coverage.resends += agent->sent && agent->request.op == OP_ADD;
    agent->request.since = agent->sent ? agent->request.since : since;
    agent->request.strict = agent->sent;
    agent->sent = true;
    net_send(agent->endpoint, &agent->request);
}

static void finish(struct process *process, const struct message *reply)
{
    process->agent.active = false;
    agent_lost(process);
    if (process->kind == PROCESS_USER)
        user_answered(process, reply);
}

static void check_export(const struct process *process, const struct message *model)
{
    const struct scenario *scenario = &world.scenario;
    size_t size = (size_t)scenario->total * sizeof(float);
    bool is_best = process->agent.request.view == VIEW_BEST;
    if (model->size != (scenario->total + scenario->frozen) * (int64_t)sizeof(float))
        violation("an exported model has %" PRId64 " bytes", model->size);
    check_frozen("an exported model", model->payload);
    if (process->saw_outcome && memcmp(model->payload, world.output, size) != 0)
        violation("a finished job served other weights than its output's");
    /* Where timing decides the result, shards need not be at one step while workers are missing. */
    if (!scenario->exact)
        return;
    world.coverage.best_exports += is_best && scenario->best_step[model->step] > 0;
    /* The job may have ended since the request, and then serves its result for either view. */
    if (is_best || memcmp(model->payload, scenario->versions[model->step], size) != 0)
        check_best("an exported model", model->payload, 0, scenario->total, model->step);
}

static void check_exported_rows(const struct process *process)
{
    const struct agent *agent = &process->agent;
    struct arriving_rows output = {.rows = agent->rows.rows};
    rows_summarise(&world.output_rows, output.promised);
    if (process->saw_outcome && !rows_have_arrived(&output))
        violation("a finished job served other rows than its output's");
    if (agent->request.view == VIEW_BEST || !rows_are_of(&agent->rows.rows, agent->step, NOBODY))
        check_best_rows("an export", &agent->rows.rows, agent->step, NOBODY);
    world.coverage.row_exports += world.scenario.declaration->table_count > 0;
}

static void hear_export(struct process *process, const struct message *message)
{
    const struct declaration *model = world.scenario.declaration;
    struct agent *agent = &process->agent;
    if (message->type == MSG_REPLY) {
        agent->step = message->step;
        agent->awaits_values = declaration_size(model) > 0;
        agent->awaits_summaries = model->table_count > 0;
        agent->rows = (struct arriving_rows){0};
    } else if (message->type == MSG_SUMMARY) {
        memcpy(agent->rows.promised, message->payload, (size_t)message->size);
        agent->awaits_summaries = false;
    } else if (message->type == MSG_VALUES) {
        check_export(process, message);
        agent->awaits_values = false;
    } else {
        const int64_t *keys = message->payload;
        size_t count = (size_t)message->size / table_row_bytes(&model->tables[message->table]);
        rows_arrive(&agent->rows, (size_t)message->table, keys, (const float *)(keys + count),
                    count);
    }
    if (agent->awaits_values || agent->awaits_summaries || !rows_have_arrived(&agent->rows))
        return;
    check_exported_rows(process);
    finish(process, message);
}

void agent_deliver(struct process *process, const struct message *message)
{
    struct agent *agent = &process->agent;
    agent->retry_us = world.now_us + world.scenario.config.timeouts.worker_us;
    if (message->type == MSG_PING) {
        net_send(agent->endpoint, &(struct message){.type = MSG_PONG, .id = message->id});
    } else if (message->type == MSG_ACCEPT) {
        send_request(agent, message->since);
    } else if (message->type == MSG_REPLY &&
               (agent->request.op != OP_MODEL || message->status != STATUS_OK)) {
        finish(process, message);
    } else if (message->type == MSG_REPLY || message->type == MSG_SUMMARY ||
               message->type == MSG_VALUES || message->type == MSG_ROWS) {
        hear_export(process, message);
    } else if (message->type == MSG_ERROR) {
        violation("a request was refused: %s", message->text);
    }
}

void user_start(int task, bool wants_stop)
{
    struct process *process = process_new(PROCESS_USER, task);
    process->wants_stop = wants_stop;
    process->requests_left = wants_stop ? 1 : 1 + (int)draw(12);
    process->act_us = world.now_us + draw_delay_us((wants_stop ? 1 : 20) * MILLISECOND);
}

static void ask_something(struct process *process)
{
    static const double one = 1;
    static const enum request_op others[] = {OP_SAVE, OP_MODEL, OP_MODEL, OP_STATUS, OP_LIST};
    process->saw_outcome = world.has_finished;
    if (process->wants_stop) {
        agent_ask(process, (struct message){.op = OP_STOP});
    } else if (one_in(2)) {
        agent_ask(process, (struct message){
                               .op = OP_ADD, .name = "sum", .payload = &one, .size = sizeof one});
        world.adds_begun++;
    } else if (world.scenario.declaration->table_count > 0 && one_in(4)) {
        for (size_t place = 0; place < SIM_KEYS; place++)
            process->agent.keys[place] = rows_key(place);
        agent_ask(process, (struct message){.op = OP_ROWS,
                                            .name = "user",
                                            .view = VIEW_BEST,
                                            .payload = process->agent.keys,
                                            .size = sizeof process->agent.keys});
    } else {
        agent_ask(process, (struct message){.op = others[draw(COUNT_OF(others))],
                                            .tables = true,
                                            .view = one_in(2) ? VIEW_EXACT : VIEW_BEST});
    }
}

void user_step(struct process *process)
{
    if (world.lead_has_left || (process->act_us <= world.now_us && process->requests_left-- == 0)) {
        process_end(process, false);
    } else if (process->act_us <= world.now_us) {
        process->act_us = NEVER;
        ask_something(process);
    } else {
        agent_step(process);
    }
}

/* Adds of 1 that are each applied once give distinct sums, none above the number begun. */
static void check_sum(const struct message *reply)
{
    double sum;
    if (reply->status != STATUS_OK)
        violation("an add failed: %s", reply->text);
    memcpy(&sum, reply->payload, sizeof sum);
    if (sum > (double)world.adds_begun)
        violation("a write was applied twice: the sum is %g after %" PRId64 " adds", sum,
                  world.adds_begun);
    if (world.sums_seen[(int)sum])
        violation("an acknowledged write was lost: the sum is %g again", sum);
    world.sums_seen[(int)sum] = true;
    const char *stored = json_string_value(json_object_get(world.disks[0].journal, "variable/sum"));
    if (world.scenario.config.state.dir && (!stored || strtod(stored, NULL) < sum))
        violation("a write was acknowledged before it was stored");
}

/* They are all that the first table has. */
static void check_rows(const struct message *reply)
{
    const struct table_spec *table = world.scenario.declaration->tables;
    const int64_t *keys = reply->payload;
    size_t count = (size_t)reply->size / table_row_bytes(table);
    for (int validated = 0; validated < 2; validated++) {
        int64_t version = kept_step(reply->step, validated);
        struct rows rows = world.scenario.rows[version];
        memset(rows.present[0], 0, sizeof rows.present[0]);
        for (size_t i = 0; i < count; i++) {
            rows.present[0][rows_place(keys[i])] = true;
            memcpy(rows.values[0][rows_place(keys[i])],
                   (const float *)(keys + count) + i * (size_t)table->width,
                   (size_t)table->width * sizeof(float));
        }
        if (rows_are_of(&rows, version, NOBODY))
            return;
    }
    violation("the rows that a user asked for are not those of step %" PRId64, reply->step);
}

void user_answered(struct process *process, const struct message *reply)
{
    if (process->agent.request.op == OP_ROWS && reply->status == STATUS_OK)
        check_rows(reply);
    if (process->agent.request.op == OP_ADD)
        check_sum(reply);
    process->act_us = world.now_us + draw_delay_us(10 * MILLISECOND);
}
