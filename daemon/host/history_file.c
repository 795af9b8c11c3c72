#include "daemon/host/history_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/store/atomic_file.h"
#include "daemon/host/history_chart.h"

static void put_cell(FILE *out, double value)
{
    fputc(',', out);
    if (!isnan(value))
        fprintf(out, "%.9g", value);
}

static void put_table(FILE *out, const struct history *history)
{
    fputs("epoch,step,learning_rate,loss,validation_loss", out);
    if (history->metric != METRIC_NONE)
        fprintf(out, ",validation_%s", metric_names[history->metric]);
    bool is_ranked = history_is_ranked(history);
    fputs(is_ranked ? ",validation_auc" : "", out);
    for (int i = 0; i < history->means.count; i++)
        fprintf(out, ",validation_%s", history->means.names[i]);
    fputs(history->has_norm ? ",gradient_norm\n" : "\n", out);
    for (size_t i = 0; i < history->count; i++) {
        const struct history_row *row = &history->rows[i];
        fprintf(out, "%" PRId64 ",%" PRId64, row->epoch, row->step);
        put_cell(out, row->learning_rate);
        put_cell(out, row->loss);
        put_cell(out, row->validation.loss);
        if (history->metric != METRIC_NONE)
            put_cell(out, row->validation.metric);
        if (is_ranked)
            put_cell(out, row->validation.auc);
        for (int mean = 0; mean < history->means.count; mean++)
            put_cell(out, measures_mean(&row->validation, mean));
        if (history->has_norm)
            put_cell(out, row->gradient_norm);
        fputc('\n', out);
    }
}

/* The length of the path without its extension. A table named x.svg keeps its own, or the chart
 * would replace it. */
static int stem_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    bool replace = dot && dot != name && strcasecmp(dot, ".svg") != 0;
    return replace ? (int)(dot - path) : (int)strlen(path);
}

enum status history_write(const char *csv_path, const char *job_name, const struct history *history,
                          struct error *err)
{
    char svg_path[PATH_MAX + sizeof ".svg"];
    snprintf(svg_path, sizeof svg_path, "%.*s.svg", stem_length(csv_path), csv_path);

    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return error_no_memory(err);
    put_table(out, history);
    size_t table_size = (size_t)ftell(out);
    history_chart(out, job_name, history);
    bool failed = ferror(out);

    enum status status = fclose(out) != 0 || failed || !text ? error_no_memory(err) : STATUS_OK;
    if (status == STATUS_OK)
        status = atomic_file_write(csv_path, &(struct iovec){text, table_size}, 1, err);
    if (status == STATUS_OK)
        status = atomic_file_write(svg_path, &(struct iovec){text + table_size, size - table_size},
                                   1, err);
    free(text);
    return status;
}
