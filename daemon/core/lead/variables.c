#include "daemon/core/lead/variables.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "daemon/core/alloc.h"

static const char variable_prefix[] = "variable/", request_prefix[] = "request/";
static const char forgotten_key[] = "forgotten";

static json_t *value_new(const double *elements, size_t count, bool is_array)
{
    if (!is_array)
        return must(json_real(elements[0]));
    json_t *array = must(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, must(json_real(elements[i])));
    return array;
}

size_t variables_elements(const json_t *value, double out[SHARED_VALUES_MAX])
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++)
        out[i] = json_number_value(json_is_array(value) ? json_array_get(value, i) : value);
    return count;
}

static bool is_value(const json_t *value)
{
    size_t count = json_array_size(value);
    return json_is_number(value) || (count > 0 && count <= SHARED_VALUES_MAX);
}

void variables_init(struct variables *variables, const struct config *config,
                    variable_store *store_in, void *context)
{
    *variables = (struct variables){.values = must(json_object()),
                                    .requests = must(json_object()),
                                    .store = store_in,
                                    .context = context};
    for (size_t i = 0; i < config->variable_count; i++) {
        const struct shared_config *first = &config->variables[i];
        json_object_set_new(variables->values, first->name,
                            value_new(first->values, first->count, first->is_array));
    }
}

void variables_fini(struct variables *variables)
{
    json_decref(variables->values);
    json_decref(variables->requests);
}

static int64_t serial_of(const json_t *request)
{
    return json_integer_value(json_array_get(request, 1));
}

bool variables_recall(struct variables *variables, const char *key, json_t *value)
{
    if (strncmp(key, variable_prefix, strlen(variable_prefix)) == 0)
        return is_value(value) &&
               json_object_set(variables->values, key + strlen(variable_prefix), value) == 0;
    if (strncmp(key, request_prefix, strlen(request_prefix)) == 0)
        return is_value(json_array_get(value, 2)) &&
               json_object_set(variables->requests, key + strlen(request_prefix), value) == 0;
    if (strcmp(key, forgotten_key) == 0)
        variables->forgotten = json_integer_value(value);
    return true;
}

struct remembered {
    const char *client;
    json_t *request;
};

static int by_serial(const void *left, const void *right)
{
    int64_t a = serial_of(((const struct remembered *)left)->request);
    int64_t b = serial_of(((const struct remembered *)right)->request);
    return (a > b) - (a < b);
}

void variables_finish_recall(struct variables *variables)
{
    struct remembered *all = ALLOC(struct remembered, json_object_size(variables->requests));
    size_t count = 0;
    for (void *at = json_object_iter(variables->requests); at;
         at = json_object_iter_next(variables->requests, at))
        all[count++] = (struct remembered){json_object_iter_key(at), json_object_iter_value(at)};
    qsort(all, count, sizeof *all, by_serial);

    json_t *sorted = must(json_object());
    for (size_t i = 0; i < count; i++) {
        json_object_set(sorted, all[i].client, all[i].request);
        variables->serial = variables->settled = serial_of(all[i].request);
    }
    free(all);
    json_decref(variables->requests);
    variables->requests = sorted;
}

void variables_settle(struct variables *variables, int64_t serial)
{
    variables->settled = serial > variables->settled ? serial : variables->settled;
}

static void store(struct variables *variables, const char *prefix, const char *name,
                  const json_t *value)
{
    char key[SHARED_NAME_MAX + 16];
    snprintf(key, sizeof key, "%s%s", prefix, name);
    variables->store(variables->context, key, value);
}

static void remember(struct variables *variables, const char *client, int64_t id, json_t *result)
{
    json_t *request =
        must(json_pack("[IIO]", (json_int_t)id, (json_int_t)++variables->serial, result));
    json_object_del(variables->requests, client); /* So that it becomes the newest. */
    json_object_set_new(variables->requests, client, request);
    store(variables, request_prefix, client, request);
    if (json_object_size(variables->requests) <= SHARED_CLIENTS_REMEMBERED)
        return;

    void *oldest = json_object_iter(variables->requests);
    const json_t *serial = json_array_get(json_object_iter_value(oldest), 1);
    variables->forgotten = json_integer_value(serial);
    store(variables, "", forgotten_key, serial);
    store(variables, request_prefix, json_object_iter_key(oldest), NULL);
    json_object_del(variables->requests, json_object_iter_key(oldest));
}

static enum status check_new_name(const struct variables *variables, const char *name,
                                  struct error *err)
{
    size_t length = strlen(name);
    if (length == 0 || length > SHARED_NAME_MAX || !text_is_printable(name, length))
        return error_set(err, STATUS_INVALID,
                         "a variable's name is 1 to %d bytes of printable UTF-8", SHARED_NAME_MAX);
    if (json_object_size(variables->values) >= SHARED_VARIABLES_MAX)
        return error_set(err, STATUS_INVALID,
                         "there are %d shared variables already, which is the limit",
                         SHARED_VARIABLES_MAX);
    return STATUS_OK;
}

static enum status compute(const struct message *request, const json_t *old, json_t **out,
                           struct error *err)
{
    double operand[SHARED_VALUES_MAX], result[SHARED_VALUES_MAX];
    size_t given = (size_t)request->size / sizeof(double), count = given;
    if (request->size % (int64_t)sizeof(double) || given < 1 ||
        given > (request->array ? SHARED_VALUES_MAX : 1))
        return error_set(err, STATUS_INVALID, "a value is a number or an array of 1 to %d numbers",
                         SHARED_VALUES_MAX);
    memcpy(operand, request->payload, given * sizeof(double));

    bool adds = request->op == OP_ADD;
    if (adds)
        count = variables_elements(old, result);
    if (adds && request->array && (!json_is_array(old) || given != count))
        return error_set(err, STATUS_INVALID,
                         "cannot add an array of %zu to \"%s\", which holds %zu %s", given,
                         request->name, count, json_is_array(old) ? "in an array" : "scalar");
    for (size_t i = 0; i < count; i++) {
        double term = operand[request->array ? i : 0];
        result[i] = adds ? result[i] + term : term;
        if (!isfinite(result[i]))
            return error_set(err, STATUS_INVALID,
                             "\"%s\" would not be finite, so it is left as it was", request->name);
    }
    *out = value_new(result, count, adds ? json_is_array(old) : request->array);
    return STATUS_OK;
}

enum status variables_request(struct variables *variables, int64_t instance,
                              const struct message *request, const json_t **result,
                              struct error *err)
{
    const json_t *old = json_object_get(variables->values, request->name);
    if (!old && request->op != OP_SET)
        return error_set(
            err, STATUS_INVALID,
            "there is no variable \"%s\"; `psctl set` makes one, and `psctl list` shows them",
            request->name);
    *result = old;
    if (request->op == OP_GET)
        return STATUS_OK;

    char client[24];
    snprintf(client, sizeof client, "%" PRIx64, (uint64_t)instance);
    const json_t *last = json_object_get(variables->requests, client);
    int64_t last_id = json_integer_value(json_array_get(last, 0));
    if (last && request->id == last_id) {
        *result = json_array_get(last, 2);
        return STATUS_OK;
    }
    if (last && request->id < last_id)
        return error_set(err, STATUS_INVALID, "the request is older than this client's last write");
    /* Had the first sending been applied, its serial would be above `since`. */
    if (!last && request->strict && request->since < variables->forgotten)
        return error_set(err, STATUS_TIMEOUT,
                         "the write was resent too late to tell whether it had been applied; its "
                         "outcome is unknown");

    json_t *value = NULL;
    enum status status = old ? STATUS_OK : check_new_name(variables, request->name, err);
    if (status == STATUS_OK)
        status = compute(request, old, &value, err);
    if (status != STATUS_OK)
        return status;
    json_object_set_new(variables->values, request->name, value);
    store(variables, variable_prefix, request->name, value);
    remember(variables, client, request->id, value);
    *result = value;
    return STATUS_OK;
}
