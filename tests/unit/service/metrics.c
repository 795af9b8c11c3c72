#include "daemon/host/metrics.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/util.h"
#include "daemon/host/metrics_text.h"

TestSuite(metrics, .timeout = 60);

Test(metrics, text_gives_each_member_its_sample)
{
    static const char *const lines[] = {
        "psd_info{name=\"a \\\"b\\\"\\\\x0apsd_loss 0\",shard=\"0\",version=",
        "\npsd_state{state=\"training\"} 1\n",
        "\npsd_state{state=\"failed\"} 0\n",
        "\n# TYPE psd_step gauge\npsd_step 412\n",
        "\npsd_waiting_for 1\n",
        "\n# TYPE psd_pushes_total counter\npsd_pushes_total{outcome=\"applied\"} 824\n",
        "\npsd_checkpoint_age_seconds 1.5\n",
        "\npsd_received_bytes_total 12345678901234\n",
        "\npsd_worker_state{worker=\"1\",state=\"lost\"} 1\n",
        "\npsd_worker_slot_seconds{worker=\"0\"} 0.0025\n# HELP",
        "\npsd_worker_barrier_wait_seconds_total{worker=\"1\"} 30.25\n",
        "\npsd_worker_pushes_total{worker=\"1\",outcome=\"stale\"} 2\n",
        "\npsd_shard_bytes{shard=\"0\"} 940584\n",
        "\npsd_table_rows{table=\"us\\\"er\\\\x0a\"} 1234567\n",
        "\npsd_table_bytes{table=\"us\\\"er\\\\x0a\"} 98765432\n",
    };
    json_t *status = json_load_file("tests/unit/service/status.json", 0, NULL);
    char *text = metrics_text(status);
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        cr_expect(strstr(text, lines[i]), "%s", lines[i]);
    free(text);
    json_decref(status);
}

Test(metrics, text_leaves_out_what_the_status_lacks)
{
    json_t *status = json_pack("{s:i, s:n, s:n}", "step", 3, "loss", "checkpoint");
    char *text = metrics_text(status);
    cr_expect(strstr(text, "\npsd_step 3\n"));
    cr_expect(!strstr(text, "loss") && !strstr(text, "checkpoint") && !strstr(text, "worker"));
    free(text);
    json_decref(status);
}

static const struct address loopback = {"127.0.0.1", 0};
static const char *state = "training";
static struct metrics *metrics;
static struct error err;
static uv_loop_t loop;

static json_t *current_status(void *context)
{
    return json_pack("{s:s, s:i}", "state", *(const char **)context, "step", 7);
}

#ifdef HAVE_MICROHTTPD

static void start(void)
{
    uv_loop_init(&loop);
    cr_assert_eq(metrics_start(&loop, &loopback, current_status, &state, &metrics, &err),
                 STATUS_OK);
}

static void stop(void)
{
    metrics_stop(metrics);
    uv_run(&loop, UV_RUN_DEFAULT);
    cr_assert_eq(uv_loop_close(&loop), 0);
}

TestSuite(http, .init = start, .fini = stop, .timeout = 60);

static int dial(void)
{
    struct sockaddr_in address;
    uv_ip4_addr(loopback.host, metrics_address(metrics)->port, &address);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

/* Runs the server until it closes the connection, and returns what it sent. */
static const char *drain(int fd)
{
    static char answer[8192];
    size_t used = 0;
    ssize_t got;
    do {
        uv_run(&loop, UV_RUN_NOWAIT);
        got = recv(fd, answer + used, sizeof answer - 1 - used, MSG_DONTWAIT);
        used += got > 0 ? (size_t)got : 0;
    } while (got > 0 || (got < 0 && errno == EAGAIN));
    close(fd);
    answer[used] = '\0';
    return answer;
}

static const char *ask(const char *method, const char *path)
{
    int fd = dial();
    dprintf(fd, "%s %s HTTP/1.1\r\nHost: psd\r\n\r\n", method, path);
    return drain(fd);
}

Test(http, serves_metrics_in_prometheus_type)
{
    const char *answer = ask("GET", "/metrics");
    cr_expect(strstr(answer, " 200 ") && strstr(answer, "Content-Type: text/plain; version=0.0.4"));
    cr_expect(strstr(answer, "\npsd_step 7\n"));
}

Test(http, health_fails_only_with_the_job)
{
    cr_expect(strstr(ask("GET", "/healthz"), " 200 "));
    state = "failed";
    cr_expect(strstr(ask("GET", "/healthz"), " 503 "));
    cr_expect(strstr(ask("GET", "/metrics"), " 200 "));
}

Test(http, refuses_other_paths_methods_and_long_requests)
{
    static char path[METRICS_REQUEST_BYTES_MAX + 1];
    memset(path, '/', sizeof path - 1);
    cr_expect(strstr(ask("GET", "/"), " 404 "));
    cr_expect(strstr(ask("POST", "/metrics"), " 405 "));
    cr_expect(strstr(ask("GET", path), " 414 "));
}

Test(http, idle_clients_are_displaced_and_cannot_lock_a_scraper_out)
{
    int idle[METRICS_CONNECTIONS_MAX + 8];
    for (size_t i = 0; i < COUNT_OF(idle); i++) {
        idle[i] = dial();
        uv_run(&loop, UV_RUN_NOWAIT);
    }
    cr_expect(strstr(ask("GET", "/healthz"), " 200 "));
    char byte;
    for (size_t i = 0; i < COUNT_OF(idle); i++) {
        bool displaced = i <= COUNT_OF(idle) - METRICS_CONNECTIONS_MAX;
        cr_expect_eq(recv(idle[i], &byte, 1, displaced ? 0 : MSG_DONTWAIT), displaced ? 0 : -1);
    }
}

Test(http, sets_no_timer_once_the_last_client_has_gone)
{
    cr_assert(strstr(ask("GET", "/metrics"), " 200 "));
    uv_run(&loop, UV_RUN_NOWAIT);
    cr_expect_eq(uv_backend_timeout(&loop), -1);
}

Test(http, an_address_in_use_is_invalid)
{
    struct metrics *second;
    cr_expect_eq(
        metrics_start(&loop, metrics_address(metrics), current_status, &state, &second, &err),
        STATUS_INVALID);
    cr_expect(strstr(err.text, "metrics.listen"));
}

#else

Test(metrics, a_build_without_the_library_says_so)
{
    cr_expect_eq(metrics_start(&loop, &loopback, current_status, &state, &metrics, &err),
                 STATUS_INVALID);
    cr_expect(strstr(err.text, "libmicrohttpd"));
}

#endif
