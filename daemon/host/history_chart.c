#include "daemon/host/history_chart.h"

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/util.h"

/* In pixels. */
#define WIDTH 760
#define TITLE_HEIGHT 40
#define PANEL_HEIGHT 310
#define PLOT_TOP 36
#define PLOT_HEIGHT 224
#define PLOT_LEFT 84
#define PLOT_WIDTH 640
#define LEGEND_ENTRY_WIDTH 100

#define TITLE_FITS_BYTES 64
#define TICK_FITS_BYTES 11
#define TICKS_WANTED 6
#define DOTTED_ROWS_MAX 40
#define LOG_SCALE_RATIO 100 /* A loss that falls further than this gets a logarithmic axis. */
#define DRAWN_MAX 1e100     /* Beyond it, the arithmetic of an axis could overflow. */

struct series {
    const char *name, *colour;
    size_t offset; /* Of its member of struct history_row. */
};

static const struct series loss_series[] = {
    {"training", "#0072b2", offsetof(struct history_row, loss)},
    {"validation", "#d55e00", offsetof(struct history_row, validation.loss)},
};
static const struct series metric_series = {"validation", "#d55e00",
                                            offsetof(struct history_row, validation.metric)};
static const struct series auc_series = {"validation", "#d55e00",
                                         offsetof(struct history_row, validation.auc)};

/* On a logarithmic axis the three numbers are powers of ten. */
struct axis {
    double low, high, tick;
    bool logarithmic;
};

struct panel {
    FILE *out;
    const struct history *history;
    const struct series *series;
    size_t series_count;
    struct axis x, y;
};

/* NaN for a value that cannot be drawn. */
static double value_at(const struct history *history, const struct series *series, size_t row)
{
    double value;
    memcpy(&value, (const char *)&history->rows[row] + series->offset, sizeof value);
    return fabs(value) <= DRAWN_MAX ? value : NAN;
}

static bool has_values(const struct history *history, const struct series *series)
{
    for (size_t row = 0; row < history->count; row++)
        if (!isnan(value_at(history, series, row)))
            return true;
    return false;
}

/* 1, 2 or 5 times a power of ten. */
static double round_tick(double span)
{
    double least = span / TICKS_WANTED, unit = pow(10, floor(log10(least)));
    return unit * (least <= unit ? 1 : least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
}

static struct axis epoch_axis(const struct history *history)
{
    double low = history->count ? (double)history->rows[0].epoch : 1;
    double high = history->count ? (double)history->rows[history->count - 1].epoch : 1;
    if (high <= low)
        return (struct axis){low - 0.5, low + 0.5, 1, false};
    double tick = fmax(1, round_tick((high - low) / 2));
    return (struct axis){low < tick ? 0 : low, high, tick, false};
}

static struct axis value_axis(const struct panel *panel, bool is_share)
{
    double low = NAN, high = NAN; /* fmin and fmax pass over NaN. */
    for (size_t i = 0; i < panel->series_count; i++) {
        for (size_t row = 0; row < panel->history->count; row++) {
            low = fmin(low, value_at(panel->history, &panel->series[i], row));
            high = fmax(high, value_at(panel->history, &panel->series[i], row));
        }
    }
    if (isnan(low))
        return (struct axis){0, 1, 0.2, false};

    bool logarithmic = !is_share && low > 1 / DRAWN_MAX && high > low * LOG_SCALE_RATIO;
    double size = fmax(fabs(low), fabs(high));
    if (logarithmic) {
        low = log10(low);
        high = log10(high);
    } else if (high - low <= size * 1e-4 || size < 1 / DRAWN_MAX) { /* Flat: centre the line. */
        double margin = size < 1 / DRAWN_MAX ? 1 : size / 10;
        low = low >= 0 ? fmax(low - margin, 0) : low - margin;
        high = is_share && high <= 1 ? fmin(high + margin, 1) : high + margin;
    }
    double tick = logarithmic ? fmax(1, round_tick(high - low)) : round_tick(high - low);
    return (struct axis){floor(low / tick) * tick, ceil(high / tick) * tick, tick, logarithmic};
}

static double x_at(const struct panel *panel, double epoch)
{
    return PLOT_LEFT + PLOT_WIDTH * (epoch - panel->x.low) / (panel->x.high - panel->x.low);
}

static double y_at(const struct panel *panel, double value)
{
    double place = panel->y.logarithmic ? log10(value) : value;
    return PLOT_TOP + PLOT_HEIGHT * (panel->y.high - place) / (panel->y.high - panel->y.low);
}

/* Gives tick number `index`, or false past the last. The slack absorbs rounding at both ends. */
static bool tick_at(const struct axis *axis, int index, double *value)
{
    const double slack = 1e-6;
    double multiple = ceil(axis->low / axis->tick - slack) + index;
    *value = axis->logarithmic ? pow(10, multiple * axis->tick) : multiple * axis->tick;
    return multiple <= axis->high / axis->tick + slack;
}

static void draw_axes(const struct panel *panel)
{
    const int bottom = PLOT_TOP + PLOT_HEIGHT;
    double value;
    for (int i = 0; tick_at(&panel->y, i, &value); i++) {
        struct figure label = text_number(value, 7);
        size_t length = MAX_OF(strlen(label.text), TICK_FITS_BYTES);
        fprintf(panel->out,
                "<path d='M%d %.1fh%d' stroke='#e4e4e4'/>"
                "<text x='%d' y='%.1f' font-size='%zu' text-anchor='end'>%s</text>\n",
                PLOT_LEFT, y_at(panel, value), PLOT_WIDTH, PLOT_LEFT - 8, y_at(panel, value) + 4,
                (size_t)12 * TICK_FITS_BYTES / length, label.text);
    }
    for (int i = 0; tick_at(&panel->x, i, &value); i++)
        fprintf(panel->out,
                "<path d='M%.1f %dv5' stroke='#888'/>"
                "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
                x_at(panel, value), bottom, x_at(panel, value), bottom + 19,
                text_number(value, 1).text);
    fprintf(panel->out,
            "<path d='M%d %dh%d' stroke='#888'/>"
            "<text x='%d' y='%d' text-anchor='middle'>epoch</text>\n",
            PLOT_LEFT, bottom, PLOT_WIDTH, PLOT_LEFT + PLOT_WIDTH / 2, bottom + 38);
}

/* Rows that share a pixel are drawn as their lowest and highest, so that no spike is lost. */
static void draw_line(const struct panel *panel, const struct series *series)
{
    const struct history *history = panel->history;
    size_t stride = history->count / PLOT_WIDTH + 1;
    bool joined = false;
    fprintf(panel->out,
            "<path fill='none' stroke='%s' stroke-width='2' stroke-linecap='round' "
            "stroke-linejoin='round' d='",
            series->colour);
    for (size_t first = 0; first < history->count; first += stride) {
        double low = NAN, high = NAN;
        for (size_t row = first; row < MIN_OF(first + stride, history->count); row++) {
            low = fmin(low, value_at(history, series, row));
            high = fmax(high, value_at(history, series, row));
        }
        if (!isnan(low))
            fprintf(panel->out, "%c%.1f %.1fV%.1f", joined ? 'L' : 'M',
                    x_at(panel, (double)history->rows[first].epoch), y_at(panel, high),
                    y_at(panel, low));
        joined = !isnan(low);
    }
    fputs("'/>\n", panel->out);
}

static void draw_dots(const struct panel *panel, const struct series *series)
{
    for (size_t row = 0; row < panel->history->count; row++) {
        int64_t epoch = panel->history->rows[row].epoch;
        double value = value_at(panel->history, series, row);
        if (!isnan(value))
            fprintf(panel->out,
                    "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'>"
                    "<title>epoch %" PRId64 ": %s</title></circle>\n",
                    x_at(panel, (double)epoch), y_at(panel, value), series->colour, epoch,
                    text_number(value, 5).text);
    }
}

static void draw_legend_entry(FILE *out, double from_right, const char *name, const char *colour,
                              const char *dashes)
{
    int x = PLOT_LEFT + PLOT_WIDTH - (int)(from_right * LEGEND_ENTRY_WIDTH);
    fprintf(out,
            "<path d='M%d %dh18' stroke='%s' stroke-width='2' stroke-dasharray='%s'/>"
            "<text x='%d' y='%d'>%s</text>\n",
            x, PLOT_TOP - 18, colour, dashes, x + 24, PLOT_TOP - 14, name);
}

static void draw_best_epoch(const struct panel *panel)
{
    char label[32] = "";
    text_append(label, sizeof label, "best epoch %" PRId64, panel->history->best_epoch);
    fprintf(panel->out, "<path d='M%.1f %dv%d' stroke='#555' stroke-dasharray='4 3'/>\n",
            x_at(panel, (double)panel->history->best_epoch), PLOT_TOP, PLOT_HEIGHT);
    draw_legend_entry(panel->out, (double)panel->series_count + 1.5, label, "#555", "4 3");
}

static void draw_panel(struct panel *panel, int index, const char *title, bool is_share)
{
    panel->x = epoch_axis(panel->history);
    panel->y = value_axis(panel, is_share);
    fprintf(panel->out,
            "<g transform='translate(0 %d)'>\n"
            "<text x='%d' y='%d' font-size='14' font-weight='bold'>%s%s</text>\n",
            TITLE_HEIGHT + index * PANEL_HEIGHT, PLOT_LEFT, PLOT_TOP - 14, title,
            panel->y.logarithmic ? " (log scale)" : "");
    draw_axes(panel);
    if (panel->history->best_epoch > 0)
        draw_best_epoch(panel);
    for (size_t i = 0; i < panel->series_count; i++) {
        const struct series *series = &panel->series[i];
        draw_line(panel, series);
        if (panel->history->count <= DOTTED_ROWS_MAX)
            draw_dots(panel, series);
        draw_legend_entry(panel->out, (double)(panel->series_count - i), series->name,
                          series->colour, "none");
    }
    fputs("</g>\n", panel->out);
}

static void draw_title(FILE *out, const char *job_name)
{
    char name[1024];
    text_printable(name, sizeof name, job_name);
    size_t length = MAX_OF(strlen(name), TITLE_FITS_BYTES);
    fprintf(out, "<text x='%d' y='30' font-size='%zu' font-weight='bold'>", PLOT_LEFT,
            (size_t)16 * TITLE_FITS_BYTES / length);
    for (const char *at = name; *at; at++) {
        if (strchr("<>&", *at)) {
            fprintf(out, "&#%d;", *at);
        } else if (strncmp(at, "\xef\xbf\xbe", 3) == 0 || strncmp(at, "\xef\xbf\xbf", 3) == 0) {
            fputs("&#xfffd;", out); /* XML has no way to spell U+FFFE and U+FFFF. */
            at += 2;
        } else {
            fputc(*at, out);
        }
    }
    fputs("</text>\n", out);
}

void history_chart(FILE *out, const char *job_name, const struct history *history)
{
    bool has_metric = history->metric != METRIC_NONE && has_values(history, &metric_series);
    bool has_auc = has_values(history, &auc_series);
    int height = TITLE_HEIGHT + (1 + has_metric + has_auc) * PANEL_HEIGHT;
    fprintf(out,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, height, WIDTH, height);
    draw_title(out, job_name);

    struct panel panel = {.out = out, .history = history, .series = loss_series};
    panel.series_count = has_values(history, &loss_series[1]) ? 2 : 1;
    draw_panel(&panel, 0, "loss", false);
    panel.series_count = 1;
    if (has_metric) {
        panel.series = &metric_series;
        draw_panel(&panel, 1, metric_names[history->metric], history->metric == METRIC_ACCURACY);
    }
    if (has_auc) {
        panel.series = &auc_series;
        draw_panel(&panel, 1 + has_metric, "auc", true);
    }
    fputs("</svg>\n", out);
}
