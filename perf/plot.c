/* Latency by size on log scales, one panel for each table, as SVG. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "perf/output.h"
#include "perf/table.h"

enum {
    PANEL_WIDTH = 480,
    PANEL_HEIGHT = 350,
    PANELS_ACROSS = 2,
    HEADING_HEIGHT = 56,
    LEFT = 66,
    RIGHT = PANEL_WIDTH - 26,
    TOP = 34,
    BOTTOM = PANEL_HEIGHT - 52,
    MOST_TICKS = 7,
    FLOOR_COLUMN = -1,
};

/* Told apart with the common kinds of colour blindness too. */
static const char *const colours[BENCH_MAX_ENTRANTS] = {"#0072b2", "#d55e00", "#009e73",
                                                        "#cc79a7", "#e69f00", "#56b4e9"};

struct panel {
    FILE *svg;
    const struct bench_table *table;
    int first_octave, last_octave; /* of bytes */
    int first_decade, last_decade; /* of microseconds */
};

static void write_escaped(FILE *svg, const char *text, size_t length)
{
    for (const char *c = text; c < text + length; c++) {
        if (*c == '<' || *c == '>' || *c == '&')
            fprintf(svg, "&#%d;", *c);
        else
            fputc(*c >= ' ' && *c <= '~' ? *c : '?', svg);
    }
}

static double time_of(const struct bench_row *row, int column)
{
    return column == FLOOR_COLUMN ? row->floor_us : row->timings[column].us;
}

static double x_of(const struct panel *panel, double bytes)
{
    return LEFT + (RIGHT - LEFT) * (log2(bytes) - panel->first_octave) /
                      (panel->last_octave - panel->first_octave);
}

static double y_of(const struct panel *panel, double us)
{
    return BOTTOM - (BOTTOM - TOP) * (log10(us) - panel->first_decade) /
                        (panel->last_decade - panel->first_decade);
}

static void fit_axes(struct panel *panel)
{
    const struct bench_table *table = panel->table;
    double least = INFINITY, most = 0;
    for (int i = 0; i < table->row_count; i++) {
        for (int column = FLOOR_COLUMN; column < table->column_count; column++) {
            double us = time_of(&table->rows[i], column);
            least = us > 0 ? fmin(least, us) : least;
            most = fmax(most, us);
        }
    }
    panel->first_decade = most > 0 ? (int)floor(log10(least)) : 0;
    panel->last_decade = most > 0 ? (int)floor(log10(most)) + 1 : 1;
    panel->first_octave = ilogb((double)bench_bytes(&table->rows[0].workload));
    panel->last_octave =
        (int)ceil(log2((double)bench_bytes(&table->rows[table->row_count - 1].workload)));
    if (panel->last_octave == panel->first_octave)
        panel->last_octave++;
}

static void draw_axes(const struct panel *panel)
{
    FILE *svg = panel->svg;
    int step = (panel->last_octave - panel->first_octave + MOST_TICKS - 1) / MOST_TICKS;
    for (int octave = panel->first_octave; octave <= panel->last_octave; octave += step) {
        char size[BENCH_NAME_BYTES];
        double x = x_of(panel, exp2(octave));
        fprintf(svg, "<path d='M%.1f %dV%d' stroke='#e4e4e4'/>", x, TOP, BOTTOM);
        fprintf(svg, "<text x='%.1f' y='%d' text-anchor='middle' font-size='11'>%s</text>\n", x,
                BOTTOM + 16, bench_size_text(UINT64_C(1) << octave, size));
    }
    for (int decade = panel->first_decade; decade <= panel->last_decade; decade++) {
        double y = y_of(panel, pow(10, decade));
        fprintf(svg, "<path d='M%d %.1fH%d' stroke='#e4e4e4'/>", LEFT, y, RIGHT);
        fprintf(svg, "<text x='%d' y='%.1f' text-anchor='end' font-size='11'>%g</text>\n", LEFT - 6,
                y + 4, pow(10, decade));
    }
    fprintf(svg, "<path d='M%d %dV%dH%d' fill='none' stroke='#555'/>\n", LEFT, TOP, BOTTOM, RIGHT);
    fprintf(svg, "<text x='%d' y='%d' text-anchor='middle'>message size</text>\n",
            (LEFT + RIGHT) / 2, BOTTOM + 36);
    fprintf(svg,
            "<text transform='translate(20 %d) rotate(-90)' text-anchor='middle'>"
            "time per call (&#181;s)</text>\n",
            (TOP + BOTTOM) / 2);
}

static void draw_series(const struct panel *panel, int column, int legend_line)
{
    FILE *svg = panel->svg;
    const struct bench_table *table = panel->table;
    bool is_floor = column == FLOOR_COLUMN;
    const char *colour = is_floor ? "#777" : colours[(unsigned)column % BENCH_MAX_ENTRANTS];
    int legend_y = TOP + 14 + 17 * legend_line;
    fprintf(svg, "<path fill='none' stroke='%s' stroke-width='%s' %s d='M%d %dh22", colour,
            column == 0 ? "2.6" : "1.6", is_floor ? "stroke-dasharray='5 4'" : "", LEFT + 12,
            legend_y);
    char command = 'M';
    for (const struct bench_row *row = table->rows; row < table->rows + table->row_count; row++) {
        if (!(time_of(row, column) > 0))
            continue;
        fprintf(svg, "%c%.1f %.1f", command, x_of(panel, (double)bench_bytes(&row->workload)),
                y_of(panel, time_of(row, column)));
        command = 'L';
    }
    fprintf(svg, "'/>\n<text x='%d' y='%d'>%s</text>\n", LEFT + 40, legend_y + 4,
            is_floor ? "floor" : table->columns[column].name);
    for (const struct bench_row *row = table->rows; row < table->rows + table->row_count; row++)
        if (!is_floor && time_of(row, column) > 0)
            fprintf(svg, "<circle cx='%.1f' cy='%.1f' r='2.2' fill='%s'/>\n",
                    x_of(panel, (double)bench_bytes(&row->workload)),
                    y_of(panel, time_of(row, column)), colour);
}

static void draw_panel(FILE *svg, const struct bench_table *table, int index)
{
    struct panel panel = {.svg = svg, .table = table};
    fit_axes(&panel);
    fprintf(svg, "<g transform='translate(%d %d)'>\n", index % PANELS_ACROSS * PANEL_WIDTH,
            HEADING_HEIGHT + index / PANELS_ACROSS * PANEL_HEIGHT);
    fprintf(svg, "<text x='%d' y='22' font-size='14' font-weight='bold'>%s, %s%s</text>\n", LEFT,
            table->form->name, nuna_type_name(table->rows[0].workload.type),
            table->graph ? ", in a graph" : "");
    draw_axes(&panel);
    if (table->rows[0].floor_us > 0)
        draw_series(&panel, FLOOR_COLUMN, table->column_count);
    for (int column = table->column_count - 1; column >= 0; column--)
        draw_series(&panel, column, column);
    fputs("</g>\n", svg);
}

static bool has_sizes(const struct bench_table *table)
{
    return table->row_count > 0 && table->form->collective != NUNACOLL_BARRIER;
}

static void draw(FILE *svg, const struct bench_session *session, const struct bench_table *tables,
                 int count, int panels)
{
    int width = PANEL_WIDTH * (panels < PANELS_ACROSS ? panels : PANELS_ACROSS);
    int height = HEADING_HEIGHT + PANEL_HEIGHT * ((panels + PANELS_ACROSS - 1) / PANELS_ACROSS);
    fprintf(svg,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='#fff'/>\n",
            width, height, width, height);
    fprintf(svg,
            "<text x='16' y='26' font-size='16' font-weight='bold'>%d ranks, %s back end</text>\n",
            session->nranks, session->platform.gpus ? "cuda" : "host");
    fprintf(svg, "<text x='16' y='45' fill='#555'>%s ",
            session->platform.emulated ? "These times mean nothing: emulated on"
                                       : "Lower is better. Measured on");
    write_escaped(svg, session->description, strcspn(session->description, ";"));
    fputs(".</text>\n", svg);
    for (int i = 0, index = 0; i < count; i++)
        if (has_sizes(&tables[i]))
            draw_panel(svg, &tables[i], index++);
    fputs("</svg>", svg);
}

nunacoll_result_t bench_plot(const struct bench_session *session, const struct bench_table *tables,
                             int count, const char *path)
{
    int panels = 0;
    for (int i = 0; i < count; i++)
        panels += has_sizes(&tables[i]);
    if (panels == 0)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "a barrier has no sizes to plot");
    char *text = NULL;
    size_t length;
    FILE *svg = open_memstream(&text, &length);
    if (!svg)
        return nuna_fail_errno("cannot allocate");
    draw(svg, session, tables, count, panels);
    nunacoll_result_t status =
        fclose(svg) == 0 ? bench_output_write(path, text) : nuna_fail_errno("cannot allocate");
    free(text);
    return status;
}
