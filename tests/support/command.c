#include "tests/support/command.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "tests/support/harness.h"

static char command[4096], output[1 << 20];

static void run(int status, bool with_errors, const char *format, va_list arguments)
{
    char line[sizeof command + 32];
    vsnprintf(command, sizeof command, format, arguments);
    snprintf(line, sizeof line, "%s%s", with_errors ? "exec 2>&1; " : "", command);
    FILE *pipe = popen(line, "re");
    assert_non_null(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = 0;
    int ended = pclose(pipe);
    if (!WIFEXITED(ended) || WEXITSTATUS(ended) != status)
        fail_msg("%s\nended with wait status %#x, not exit status %d, and gave\n%s", command, ended,
                 status, output);
}

const char *command_expect(int status, const char *words, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    run(status, true, format, arguments);
    va_end(arguments);
    if (!strstr(output, words))
        fail_msg("%s\ndid not say '%s', but\n%s", command, words, output);
    return output;
}

json_t *command_json(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    run(status, false, format, arguments);
    va_end(arguments);
    json_error_t error;
    json_t *json = json_loads(output, 0, &error);
    if (!json)
        fail_msg("%s\ngave no JSON (%s), but\n%s", command, error.text, output);
    return json;
}
