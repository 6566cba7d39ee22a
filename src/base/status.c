#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_message[NUNA_MESSAGE_BYTES];

static void format_message(const char *format, va_list arguments)
{
    char message[NUNA_MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, arguments);
    memcpy(last_message, message, strlen(message) + 1);
}

void nuna_set_message(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_message(format, arguments);
    va_end(arguments);
}

void nuna_set_errno_message(const char *format, ...)
{
    char buffer[128];
    const char *reason = strerror_r(errno, buffer, sizeof buffer);
    va_list arguments;
    va_start(arguments, format);
    format_message(format, arguments);
    va_end(arguments);
    nuna_set_message("%s: %s", last_message, reason);
}

const char *nuna_last_message(void)
{
    return last_message;
}
