#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/status.h"
#include "shim/names.h"
#include "tools/commands.h"
#include "tools/run.h"

/* As a shell reports them, since every other status is the program's own. */
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static const char *const variables[] = {"LD_PRELOAD", "LD_LIBRARY_PATH", "VLLM_NCCL_SO_PATH",
                                        "SGLANG_NCCL_SO_PATH"};

static void print_usage(FILE *out)
{
    fputs("usage: nunacoll run [--nccl PATH] -- COMMAND [ARGUMENTS]\n"
          "       nunacoll run [--nccl PATH] --print-env [-- COMMAND]\n\n"
          "Runs an unmodified NCCL program, and its children, through the shim. The program takes\n"
          "this process's place, so signals and the exit status are its own.\n\n"
          "  --nccl PATH  the real NCCL (the one that the program would load)\n"
          "  --print-env  print the variables for a shell, and run nothing\n\n"
          "NUNACOLL_STATS=1 shows which calls the shim took.\n",
          out);
}

static bool prepend(const char *variable, const char *item)
{
    const char *old = getenv(variable);
    char *value;
    if (asprintf(&value, "%s%s%s", item, old && *old ? ":" : "", old ? old : "") < 0)
        return false;
    bool done = setenv(variable, value, 1) == 0;
    free(value);
    return done;
}

static nunacoll_result_t prepare(const char *chosen, char *const *command)
{
    struct nuna_found_nccl nccl;
    char folder[PATH_MAX], shim[PATH_MAX + sizeof NUNA_SHIM_FILE + 1];
    nunacoll_result_t status = nuna_find_nccl(chosen, command, &nccl);
    if (status != NUNACOLL_SUCCESS)
        return nuna_fail(status, "%s. Name the program's libnccl.so.2 with --nccl",
                         nuna_last_message());
    NUNA_TRY(nuna_link_shim(nccl.path, folder));
    nuna_info("NCCL is %s (%s), and the shim's links are in %s", nccl.path, nccl.source, folder);

    /* The preload beats a DT_RPATH, and the path serves a dlopen of libnccl.so. */
    snprintf(shim, sizeof shim, "%s/" NUNA_SHIM_FILE, folder);
    if (!prepend("LD_PRELOAD", shim) || !prepend("LD_LIBRARY_PATH", folder) ||
        setenv("VLLM_NCCL_SO_PATH", shim, 1) != 0 || setenv("SGLANG_NCCL_SO_PATH", shim, 1) != 0)
        return nuna_fail_errno("cannot set the environment");
    return NUNACOLL_SUCCESS;
}

static void print_environment(void)
{
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        printf("export %s='", variables[i]);
        for (const char *letter = getenv(variables[i]); letter && *letter; letter++)
            printf(*letter == '\'' ? "'\\''" : "%c", *letter);
        puts("'");
    }
}

int nuna_run_command(int argc, char **argv)
{
    static const struct option options[] = {{"nccl", required_argument, NULL, 'n'},
                                            {"print-env", no_argument, NULL, 'e'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *chosen = NULL;
    bool print_only = false;
    for (int letter; (letter = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        if (letter == 'h' || letter == '?') {
            print_usage(letter == 'h' ? stdout : stderr);
            return letter == 'h' ? NUNA_EXIT_OK : NUNA_EXIT_USAGE;
        }
        chosen = letter == 'n' ? optarg : chosen;
        print_only |= letter == 'e';
    }
    char *const *command = argv + optind;
    if (!*command && !print_only) {
        fputs("nunacoll run: there is no command to run\n", stderr);
        print_usage(stderr);
        return NUNA_EXIT_USAGE;
    }

    if (prepare(chosen, command) != NUNACOLL_SUCCESS) {
        fprintf(stderr, "nunacoll run: %s\n", nuna_last_message());
        return NUNA_EXIT_FAILURE;
    }
    if (print_only) {
        print_environment();
        return NUNA_EXIT_OK;
    }
    const char *obstacle = nuna_preload_obstacle(*command);
    if (obstacle)
        nuna_warn("%s %s", *command, obstacle);
    execvp(*command, command);
    int error = errno;
    fprintf(stderr, "nunacoll run: cannot run %s: %s\n", *command, strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
