#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/status.h"

enum { LEVEL_NOT_SET = -1 };

static atomic_int chosen_level = LEVEL_NOT_SET;

void nuna_log_set_level(enum nuna_log_level level)
{
    atomic_store(&chosen_level, level);
}

static enum nuna_log_level current_level(void)
{
    int level = atomic_load(&chosen_level);
    if (level != LEVEL_NOT_SET)
        return level;
    const char *text = getenv("NUNACOLL_LOG");
    if (text && strcasecmp(text, "off") == 0)
        return NUNA_LOG_OFF;
    return text && strcasecmp(text, "info") == 0 ? NUNA_LOG_INFO : NUNA_LOG_WARN;
}

/* One write for the whole line, so that the lines of different ranks do not mix. */
static void print_line(enum nuna_log_level level, const char *format, va_list arguments)
{
    if (current_level() < level)
        return;
    char text[NUNA_MESSAGE_BYTES + 256];
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "nunacoll: %s%s\n", level == NUNA_LOG_WARN ? "warning: " : "", text);
}

void nuna_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(NUNA_LOG_WARN, format, arguments);
    va_end(arguments);
}

void nuna_info(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(NUNA_LOG_INFO, format, arguments);
    va_end(arguments);
}
