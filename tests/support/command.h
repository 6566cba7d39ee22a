/* Runs a shell command as a user would. */
#ifndef NUNA_TEST_COMMAND_H
#define NUNA_TEST_COMMAND_H

#include <jansson.h>

/* Fails the test unless the command exits with `status` and its output, with standard error, holds
 * `words`. Returns that output, which lasts until the next command. */
__attribute__((format(printf, 3, 4))) const char *command_expect(int status, const char *words,
                                                                 const char *format, ...);

/* Fails the test unless the command exits with `status` and its standard output is JSON. */
__attribute__((format(printf, 2, 3))) json_t *command_json(int status, const char *format, ...);

#endif
