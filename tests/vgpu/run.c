/* vgpu-run: starts a command with the stand-in driver first on its library path. */
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/config.h"

enum { EXIT_USAGE = 2, MAX_OPTIONS = 32, HELP = 'h' };

static int usage(FILE *out, int status)
{
    fputs("usage: vgpu-run [OPTION VALUE]... -- COMMAND...\n"
          "Runs a CUDA program on virtual GPUs. Each option is also a variable, such as\n"
          "VGPU_FAIL_CALL for --fail-call.\n\n",
          out);
    for (const struct vgpu_option *option = vgpu_options; option->name; option++)
        fprintf(out, "  --%s %s\n        %s (default %s)\n", option->name, option->values,
                option->help, option->preset);
    return status;
}

/* The stand-in NCCL has a folder of its own, beside the driver's. */
static bool put_libraries_on_path(void)
{
    char self[PATH_MAX], library[PATH_MAX + 32], resolved[PATH_MAX];
    if (!realpath("/proc/self/exe", self))
        return false;
    snprintf(library, sizeof library, "%s/../lib/vgpu/libcuda.so.1", dirname(self));
    if (!realpath(library, resolved))
        return false;
    const char *rest = getenv("LD_LIBRARY_PATH");
    char *path, *folder = dirname(resolved);
    if (asprintf(&path, "%s:%s-nccl%s%s", folder, folder, rest && *rest ? ":" : "",
                 rest ? rest : "") < 0)
        return false;
    bool done = setenv("LD_LIBRARY_PATH", path, 1) == 0;
    free(path);
    return done;
}

int main(int argc, char **argv)
{
    struct option flags[MAX_OPTIONS] = {{"help", no_argument, NULL, HELP}};
    for (int i = 0; vgpu_options[i].name; i++)
        flags[i + 1] = (struct option){vgpu_options[i].name, required_argument, NULL, 0};

    for (int flag, index; (flag = getopt_long(argc, argv, "+h", flags, &index)) != -1;) {
        if (flag != 0)
            return flag == HELP ? usage(stdout, EXIT_SUCCESS) : usage(stderr, EXIT_USAGE);
        char variable[32];
        vgpu_option_variable(&vgpu_options[index - 1], variable);
        setenv(variable, optarg, 1);
    }
    if (!vgpu_config_load())
        return EXIT_USAGE;
    if (optind == argc)
        return usage(stderr, EXIT_USAGE);
    if (!put_libraries_on_path()) {
        vgpu_report("cannot find ../lib/vgpu/libcuda.so.1 beside this program: %s",
                    strerror(errno));
        return EXIT_FAILURE;
    }
    execvp(argv[optind], argv + optind);
    vgpu_report("cannot run %s: %s", argv[optind], strerror(errno));
    return EXIT_FAILURE;
}
