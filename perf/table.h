/* One collective's results by size, and the ways to show them. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include "perf/compare.h"

/* Figures that there are none of are NaN. */
struct bench_row {
    struct bench_workload workload;
    struct bench_timing timings[BENCH_MAX_ENTRANTS]; /* by column */
    double floor_us;
    double ratio; /* the fastest peer's time over nunacoll's */
};

/* Column 0 is nunacoll, and the peers follow it. */
struct bench_table {
    const struct bench_form *form;
    bool graph;
    struct bench_entrant columns[BENCH_MAX_ENTRANTS];
    int column_count;
    int peer_count;
    struct bench_row *rows;
    int row_count;
};

void bench_print_heading(struct bench_session *session, const struct bench_table *table);

/* Prints the row, and records it in the JSON. */
void bench_report_row(struct bench_session *session, const struct bench_table *table,
                      const struct bench_row *row);

/* Geometric means by range of sizes, likewise. */
void bench_report_means(struct bench_session *session, const struct bench_table *tables, int count);

nunacoll_result_t bench_plot(const struct bench_session *session, const struct bench_table *tables,
                             int count, const char *path);

/* Prints a space and a column `width` wide: `value` and then `unit`, or a dash for NaN. */
void bench_print_figure(FILE *out, int width, double value, const char *unit);

/* "512 B", "16 KiB". */
const char *bench_size_text(uint64_t bytes, char text[BENCH_NAME_BYTES]);

#endif
