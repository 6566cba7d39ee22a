/* Files arrive as editors saved them and as people pasted them. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "topology/import/readers.h"

static bool starts_with(const char *at, const char *end, const char *prefix)
{
    size_t length = strlen(prefix);
    return (size_t)(end - at) >= length && memcmp(at, prefix, length) == 0;
}

/* The length of a terminal code or an invisible character here, or 0. */
static size_t measure_invisible(const char *at, const char *end)
{
    /* A byte-order mark, a zero-width space, and underlining that lost its escape character. */
    static const char *const marks[] = {"\xef\xbb\xbf", "\xe2\x80\x8b", "[4m",
                                        "[0m",          "^[[4m",        "^[[0m"};
    if (*at != '\033' && *at != '[' && *at != '^' && isascii(*at))
        return 0;
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (starts_with(at, end, marks[i]))
            return strlen(marks[i]);
    if (!starts_with(at, end, "\033["))
        return 0;
    const char *last = at + 2;
    while (last < end && *last >= ' ' && *last < '@')
        last++;
    return (size_t)(last - at) + (last < end && isalpha((unsigned char)*last));
}

/* PowerShell redirects to UTF-16. Only ASCII matters to any reader. */
static size_t narrow_utf16(const unsigned char *bytes, size_t size, char *text)
{
    int low = bytes[0] == 0xfe;
    size_t length = 0;
    for (size_t i = 2; i + 1 < size; i += 2) {
        unsigned unit = bytes[i + low] | bytes[i + !low] << 8;
        text[length++] = (char)(unit < 0x80 ? unit : unit == 0xa0 ? ' ' : '?');
    }
    return length;
}

static void simplify(char *text, size_t size)
{
    const char *end = text + size;
    char *out = text;
    for (const char *at = text; at < end;) {
        size_t invisible = measure_invisible(at, end);
        if (invisible) {
            at += invisible;
        } else if (*at == '\r') {
            at += at + 1 < end && at[1] == '\n' ? 2 : 1;
            *out++ = '\n';
        } else if (starts_with(at, end, "\xc2\xa0")) {
            at += 2;
            *out++ = ' ';
        } else {
            char letter = *at++;
            *out++ =
                (letter >= ' ' && letter <= '~') || letter == '\n' || letter == '\t' ? letter : '?';
        }
    }
    *out = 0;
}

const char *nuna_next_line(const char *at)
{
    at = strchrnul(at, '\n');
    return at + (*at == '\n');
}

static void blank_comment_lines(char *text)
{
    for (char *line = text; *line; line = (char *)nuna_next_line(line)) {
        line += strspn(line, " \t");
        size_t length = (size_t)(strchrnul(line, '\n') - line);
        /* Such a line may also be the end of an XML comment. */
        if ((*line == '#' || strncmp(line, "//", 2) == 0) && !memmem(line, length, "-->", 3))
            memset(line, ' ', length);
    }
}

nunacoll_result_t nuna_clean_text(const char *bytes, size_t size, char **text)
{
    *text = NULL;
    const char *end = bytes + size;
    if (starts_with(bytes, end, "\x1f\x8b"))
        return nuna_refuse("compressed with gzip; unpack it first");
    char *copy = malloc(size + 1);
    if (!copy)
        return nuna_fail(NUNACOLL_SYSTEM_ERROR, "out of memory for %zu bytes", size);
    if (starts_with(bytes, end, "\xff\xfe") || starts_with(bytes, end, "\xfe\xff"))
        size = narrow_utf16((const unsigned char *)bytes, size, copy);
    else
        memcpy(copy, bytes, size);
    if (memchr(copy, 0, size)) {
        free(copy);
        return nuna_refuse("binary data, not text");
    }
    simplify(copy, size);
    blank_comment_lines(copy);
    *text = copy;
    return NUNACOLL_SUCCESS;
}
