#include "common/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

uint64_t vgpu_schedule_state;

static void print_line(const char *format, va_list arguments)
{
    char line[1024];
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "vgpu: %s\n", line);
}

void vgpu_report(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

void vgpu_fatal(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    abort();
}

static void *checked(void *memory)
{
    if (!memory)
        vgpu_fatal("out of host memory");
    return memory;
}

void *vgpu_zeroed(size_t bytes)
{
    return checked(calloc(1, bytes ? bytes : 1));
}

void *vgpu_resize(void *memory, size_t bytes)
{
    return checked(realloc(memory, bytes ? bytes : 1));
}

void *vgpu_duplicate(const void *memory, size_t bytes)
{
    void *copy = vgpu_resize(NULL, bytes);
    return bytes ? memcpy(copy, memory, bytes) : copy;
}

int vgpu_word_index(const char *list, const char *word, size_t length)
{
    for (int index = 0; *list; index++) {
        size_t same = 0;
        while (same < length && list[same] == word[same])
            same++;
        const char *end = list + same;
        while (*end > ' ' && *end != '|')
            end++;
        if (same == length && end == list + same)
            return index;
        list = *end ? end + 1 : end;
    }
    return -1;
}

uint64_t vgpu_real_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
