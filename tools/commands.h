/* The `nunacoll` command's subcommands. Each gets its own name as argv[0], and returns the exit
 * status. */
#ifndef NUNA_TOOLS_COMMANDS_H
#define NUNA_TOOLS_COMMANDS_H

enum { NUNA_EXIT_OK = 0, NUNA_EXIT_FAILURE = 1, NUNA_EXIT_USAGE = 2 };

int nuna_topo_command(int argc, char **argv);
int nuna_probe_command(int argc, char **argv);
int nuna_plan_command(int argc, char **argv);
int nuna_run_command(int argc, char **argv);
int nuna_doctor_command(int argc, char **argv);
int nuna_report_command(int argc, char **argv);

#endif
