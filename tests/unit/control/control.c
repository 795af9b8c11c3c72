/* The control connection runs on a thread, and each test plays the lead. */
#include <criterion/criterion.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/client/control.h"
#include "common/transport/listen.h"
#include "common/transport/wait.h"

#define OK(call) cr_assert_eq(call, STATUS_OK, "%s", err.text)
#define SAY(...) say(&(struct message){__VA_ARGS__})

static struct error err;
static struct config config;
static struct listeners listeners;
static struct link *lead;
static struct message heard;

static struct {
    struct control *control;
    pthread_t thread;
    atomic_bool interrupted;
    char logged[ERROR_TEXT_MAX];
    enum status status;
    struct error err;
    psd_shared value;
    struct model_copy model;
} client;

static void record_line(void *context, int priority, const char *line)
{
    (void)context, (void)priority;
    text_copy(client.logged, sizeof client.logged, line);
}

static int is_interrupted(void *context)
{
    (void)context;
    return client.interrupted;
}

static void set_up(void)
{
    OK(listeners_bind(&listeners, &(struct address){"127.0.0.1", 0}, false, true, &err));
    config =
        (struct config){.job = "test", .cluster.ps = &listeners.bound, .timeouts = {NEVER, NEVER}};
    client.control = control_new(&config, NULL,
                                 &(psd_options){.log = record_line, .interrupted = is_interrupted});
}

static void tear_down(void)
{
    control_free(client.control);
    model_copy_fini(&client.model);
    link_free(lead);
}

TestSuite(control, .init = set_up, .fini = tear_down, .timeout = 30);

static void *add_five(void *unused)
{
    client.status = control_variable(client.control, OP_ADD, "a", &(psd_shared){1, 0, {5}},
                                     &client.value, NULL, &client.err);
    return unused;
}

static void *fetch_model(void *unused)
{
    client.status = control_model(client.control, VIEW_BEST, 0, &client.model, &client.err);
    return unused;
}

static void begin(void *(*call)(void *))
{
    cr_assert_eq(pthread_create(&client.thread, NULL, call, NULL), 0);
}

static void expect_end(enum status status, const char *words)
{
    pthread_join(client.thread, NULL);
    cr_assert_eq(client.status, status, "%s", client.err.text);
    cr_assert(strstr(client.err.text, words), "%s", client.err.text);
}

static void say(const struct message *message)
{
    OK(link_send(lead, message, &err));
    OK(link_flush(lead, &err));
}

static bool keep(void *context, const struct message *message)
{
    (void)context;
    heard = *message;
    return true;
}

static void hear(enum message_type type)
{
    struct patience patience = {.deadline_us = NEVER, .cancel_fd = -1};
    for (heard.type = MSG_UNKNOWN; heard.type == MSG_UNKNOWN;)
        OK(wait_for_link(lead, &(struct link_receiver){.deliver = keep}, &patience, &err));
    cr_assert_eq(heard.type, type);
}

static void hear_hello(void)
{
    poll(&(struct pollfd){.fd = listeners.fds[0], .events = POLLIN}, 1, -1);
    link_free(lead);
    lead = link_accept(accept(listeners.fds[0], NULL, NULL), NULL, NULL, false);
    hear(MSG_HELLO);
    cr_assert(heard.role == ROLE_CONTROL && strcmp(heard.job, "test") == 0);
}

/* Returns the client's instance. */
static int64_t hear_request(int64_t since)
{
    hear_hello();
    int64_t instance = heard.instance;
    SAY(.type = MSG_ACCEPT, .since = since);
    hear(MSG_REQUEST);
    return instance;
}

static void answer(int64_t id, int64_t since, double value)
{
    SAY(.type = MSG_REPLY, .id = id, .since = since, .size = sizeof value, .payload = &value);
}

Test(control, a_resend_is_the_same_request_marked_strict)
{
    begin(add_five);
    int64_t instance = hear_request(10);
    cr_assert(heard.id == 1 && heard.since == 10 && !heard.strict && heard.op == OP_ADD);
    link_close(lead);
    cr_assert_eq(hear_request(20), instance);
    cr_assert(heard.id == 1 && heard.since == 10 && heard.strict);
    cr_assert_eq(*(const double *)heard.payload, 5);
    answer(1, 21, 13);
    expect_end(STATUS_OK, "");
    cr_assert_eq(client.value.values[0], 13);

    begin(add_five);
    hear(MSG_REQUEST);
    cr_assert(heard.id == 2 && heard.since == 21 && !heard.strict);
    answer(2, 22, 18);
    expect_end(STATUS_OK, "");
}

Test(control, a_connection_closed_while_idle_causes_no_resend)
{
    begin(add_five);
    hear_request(1);
    answer(1, 2, 13);
    expect_end(STATUS_OK, "");
    SAY(.type = MSG_PING);
    /* With lingering, closing returns once the client's socket has the news. */
    setsockopt(link_fd(lead), SOL_SOCKET, SO_LINGER, &(struct linger){1, 10},
               sizeof(struct linger));
    link_close(lead);

    begin(add_five);
    hear_request(50);
    cr_assert(heard.id == 2 && heard.since == 50 && !heard.strict);
    answer(2, 51, 18);
    expect_end(STATUS_OK, "");
}

Test(control, a_slow_request_answers_pings_logs_notes_and_ignores_the_rest)
{
    begin(add_five);
    hear_request(1);
    SAY(.type = MSG_PING);
    hear(MSG_PONG);
    SAY(.type = MSG_NOTE, .text = "waiting\nfor psd 1");
    SAY(.type = MSG_UNKNOWN);
    answer(99, 1, -1);
    answer(1, 1, 13);
    expect_end(STATUS_OK, "");
    cr_assert_eq(client.value.values[0], 13);
    cr_assert_str_eq(client.logged, "waiting\\x0afor psd 1");
}

Test(control, an_error_is_final_only_with_a_status)
{
    begin(add_five);
    hear_hello();
    SAY(.type = MSG_ERROR, .text = "restarting");
    hear_hello();
    SAY(.type = MSG_ERROR, .status = STATUS_REFUSED, .text = "another job");
    expect_end(STATUS_REFUSED, "another job");
}

Test(control, silence_leads_to_a_redial)
{
    config.timeouts.worker_us = MILLISECOND;
    begin(add_five);
    hear_request(1);
    hear_request(1);
    cr_assert(heard.strict);
    client.interrupted = true;
    expect_end(STATUS_INTERRUPTED, "outcome is unknown");
}

Test(control, a_write_that_was_never_sent_is_not_in_doubt)
{
    config.timeouts.connect_us = MILLISECOND;
    shutdown(listeners.fds[0], SHUT_RDWR);
    begin(add_five);
    expect_end(STATUS_TIMEOUT, "nothing listens there");
    cr_assert_null(strstr(client.err.text, "unknown"));
}

Test(control, done_keeps_to_its_own_deadline)
{
    cr_assert_eq(control_done(client.control, 0, MILLISECOND, &err), STATUS_TIMEOUT);
}

static void begin_model_of_three(void)
{
    static const char json[] =
        "{\"variables\": [{\"name\": \"w\", \"shape\": [3]}], \"rows\": {\"train\": 1}}";
    hear_request(1);
    cr_assert(heard.op == OP_MODEL && heard.view == VIEW_BEST);
    SAY(.type = MSG_REPLY, .id = 1, .step = 7, .size = sizeof json - 1, .payload = json);
}

static void send_values(int64_t offset, int64_t count)
{
    static const float values[] = {1, 2, 3, 4};
    SAY(.type = MSG_VALUES, .id = 1, .offset = offset, .size = 4 * count,
        .payload = values + offset);
}

Test(control, a_model_is_pieced_together_and_starts_over_after_a_break)
{
    begin(fetch_model);
    begin_model_of_three();
    send_values(0, 2);
    link_close(lead);
    begin_model_of_three();
    send_values(2, 1);
    send_values(0, 2);
    expect_end(STATUS_OK, "");
    cr_assert_arr_eq(client.model.values, ((float[]){1, 2, 3}), 3 * sizeof(float));
    cr_assert_eq(client.model.step, 7);
}

Test(control, values_outside_the_model_are_refused)
{
    begin(fetch_model);
    begin_model_of_three();
    send_values(2, 2);
    expect_end(STATUS_FAILED, "malformed \"values\"");
    cr_assert_null(client.model.values);
}

static struct {
    int beginnings;
    size_t count;
    int64_t keys[4];
} taken;

static enum status begin_taking(void *context, const struct declaration *declaration,
                                const struct table_summary *summaries, struct error *failure)
{
    (void)context, (void)declaration, (void)summaries, (void)failure;
    taken.beginnings++;
    taken.count = 0;
    return STATUS_OK;
}

static enum status take(void *context, size_t table, const void *keys, const void *values,
                        size_t count, struct error *failure)
{
    (void)context, (void)table, (void)values, (void)failure;
    memcpy(taken.keys + taken.count, keys, count * sizeof *taken.keys);
    taken.count += count;
    return STATUS_OK;
}

static void *export_model(void *unused)
{
    struct row_sink sink = {NULL, begin_taking, take};
    client.status = control_export(client.control, &sink, &client.model, &client.err);
    return unused;
}

/* No variables, an empty table, and one of two rows. */
static void begin_tables(void)
{
    static const char json[] =
        "{\"variables\": [], \"rows\": {\"train\": 1}, \"tables\": "
        "[{\"name\": \"a\", \"width\": 1}, {\"name\": \"b\", \"width\": 2}]}";
    static const struct table_summary summaries[] = {{.rows = 0}, {.rows = 2}};
    hear_request(1);
    cr_assert(heard.op == OP_MODEL && heard.tables);
    SAY(.type = MSG_REPLY, .id = 1, .size = sizeof json - 1, .payload = json);
    SAY(.type = MSG_SUMMARY, .id = 1, .size = sizeof summaries, .payload = summaries);
}

static void send_rows(int64_t key, int64_t count)
{
    SAY(.type = MSG_ROWS, .id = 1, .table = 1, .size = 16 * count, .payload = (int64_t[6]){key});
}

Test(control, an_export_starts_its_rows_over_after_a_break)
{
    begin(export_model);
    begin_tables();
    send_rows(5, 1);
    link_close(lead);
    begin_tables();
    send_rows(6, 1);
    send_rows(7, 1);
    expect_end(STATUS_OK, "");
    cr_assert(taken.beginnings == 2 && taken.count == 2);
    cr_assert(taken.keys[0] == 6 && taken.keys[1] == 7);
}

Test(control, more_rows_than_were_announced_are_refused)
{
    begin(export_model);
    begin_tables();
    send_rows(5, 3);
    expect_end(STATUS_FAILED, "malformed \"rows\"");
    cr_assert_eq(taken.count, 0);
}

Test(control, a_value_that_is_too_long_is_refused)
{
    static const double many[PSD_SHARED_MAX + 1];
    begin(add_five);
    hear_request(1);
    SAY(.type = MSG_REPLY, .id = 1, .array = 1, .size = sizeof many, .payload = many);
    expect_end(STATUS_FAILED, "malformed \"reply\"");
}
