#include "daemon/ctl/rows.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/config/suggest.h"
#include "common/job/table_key.h"
#include "common/store/model_probe.h"
#include "daemon/ctl/value.h"

static enum status no_such_table(json_t *tables, const char *table, struct error *err)
{
    const char *names[TABLES_MAX + 1] = {0};
    size_t count = 0;
    for (void *at = json_object_iter(tables); at && count < TABLES_MAX;
         at = json_object_iter_next(tables, at))
        names[count++] = json_object_iter_key(at);
    char advice[ERROR_TEXT_MAX] = "it has none, or no worker has declared it yet";
    if (count > 0)
        suggest_advice(advice, sizeof advice, table, names);
    return error_set(err, STATUS_INVALID, "the model has no embedding table \"%.240s\"; %s", table,
                     advice);
}

static enum status ask_width(struct control *control, struct row_query *query, struct error *err)
{
    json_t *list;
    enum status status = control_command(control, OP_LIST, &list, err);
    json_t *tables = json_object_get(list, "tables");
    json_int_t width = json_integer_value(json_object_get(tables, query->table));
    if (status == STATUS_OK && (width < 1 || width > TABLE_WIDTH_MAX))
        status = no_such_table(tables, query->table, err);
    query->width = (int)width;
    json_decref(list);
    return status;
}

static enum status search_file(const struct stored_table *file, struct row_query *query,
                               struct error *err)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; i < query->count && status == STATUS_OK; i++)
        status = stored_table_find(file, query->keys[i], query->values + i * (size_t)query->width,
                                   &query->is_found[i], err);
    return status;
}

static void print_values(const struct row_query *query, size_t index, const char *if_absent)
{
    struct variable row = {.rank = 1, {query->width}, .first = (int64_t)index * query->width};
    if (query->is_found[index])
        value_print_variable(stdout, &row, query->values);
    else
        fputs(if_absent, stdout);
}

static void print_line(const char *id, const struct row_query *query, size_t index)
{
    char printable[ERROR_TEXT_MAX];
    text_printable(printable, sizeof printable, id);
    printf("%s\t", printable);
    print_values(query, index, "no row");
    putchar('\n');
}

static void print_member(const char *id, const struct row_query *query, size_t index)
{
    json_t *text = json_string(id); /* NULL unless it is UTF-8. */
    fputs("{\"id\": ", stdout);
    value_print_json(stdout, text ? text : json_null(), 0);
    json_decref(text);
    printf(", \"key\": %" PRId64 ", ", query->keys[index]);
    if (query->step >= 0)
        printf("\"step\": %" PRId64 ", ", query->step);
    fputs("\"values\": ", stdout);
    print_values(query, index, "null");
    putchar('}');
}

static void print_answer(const struct rows_wanted *wanted, size_t first,
                         const struct row_query *query)
{
    for (size_t i = 0; i < query->count; i++) {
        if (wanted->as_json)
            fputs(first + i > 0 ? ", " : "{\"rows\": [", stdout);
        (wanted->as_json ? print_member : print_line)(wanted->ids[first + i], query, i);
    }
    if (wanted->as_json && first + query->count == wanted->count)
        puts("]}");
}

enum status rows_print(struct control *control, const char *model_path,
                       const struct rows_wanted *wanted, struct error *err)
{
    struct row_query query = {.table = wanted->table, .step = -1};
    struct stored_table file = {.fd = -1};
    enum status status = control ? ask_width(control, &query, err)
                                 : stored_table_open(&file, model_path, wanted->table, err);
    if (status != STATUS_OK)
        return status;
    query.width = control ? query.width : file.width;
    if (!(query.values = calloc(CONTROL_ROWS_MAX, (size_t)query.width * sizeof(float))))
        status = error_no_memory(err);
    for (size_t first = 0; first < wanted->count && status == STATUS_OK; first += query.count) {
        const char **ids = wanted->ids + first;
        query.count = MIN_OF(wanted->count - first, CONTROL_ROWS_MAX);
        for (size_t i = 0; i < query.count; i++)
            query.keys[i] = table_key_of(ids[i], strlen(ids[i]));
        status = control ? control_rows(control, &query, err) : search_file(&file, &query, err);
        if (status == STATUS_OK)
            print_answer(wanted, first, &query);
    }
    if (!control)
        close(file.fd);
    free(query.values);
    return status;
}
