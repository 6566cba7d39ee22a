/* What the commands that show a machine share. */
#ifndef NUNA_TOOLS_TOPO_H
#define NUNA_TOOLS_TOPO_H

#include <stdio.h>

#include "topology/machine.h"

struct nuna_machine_options {
    const char *output;
    bool as_json;
};

/* Returns false if the command should end, after help or bad usage. Leaves optind at the rest. */
bool nuna_parse_machine_options(int argc, char **argv, void (*usage)(FILE *out),
                                struct nuna_machine_options *options, int *exit_status);

/* This machine's GPUs, or its cores where a communicator would take the host back end. Without
 * `measure` nothing is timed. The caller frees the machine. */
nunacoll_result_t nuna_this_machine(bool measure, struct nuna_machine **machine);

/* To standard output. */
nunacoll_result_t nuna_print_summary(const struct nuna_machine *machine, bool as_json);

#endif
