#include "ptx/lexer.h"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_space(char c)
{
    return c && (unsigned char)c <= ' ';
}

static bool in_word(char c)
{
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || is_digit(c) || c == '_' || c == '$' ||
           c == '%' || c == '.';
}

static const char *skip_blanks(const char *at)
{
    for (;;) {
        if (is_space(*at)) {
            at++;
        } else if (at[0] == '/' && at[1] == '/') {
            at = strchrnul(at, '\n');
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at;
        }
    }
}

static struct ptx_text scan(const char *at)
{
    const char *end = at = skip_blanks(at);
    if (*at == '"') {
        end = strchrnul(at + 1, '"');
        end += *end != 0;
    } else if (in_word(*at)) {
        /* Directives may touch, as in `.reg.b32`. */
        end++;
        while ((in_word(*end) && !(*at == '.' && *end == '.')) || (end[0] == ':' && end[1] == ':'))
            end += *end == ':' ? 2 : 1;
    } else if (*at) {
        end++;
    }
    return (struct ptx_text){at, end - at};
}

struct ptx_lexer ptx_lexer_at(const char *source)
{
    struct ptx_text first = scan(source);
    return (struct ptx_lexer){first, first.at};
}

struct ptx_text ptx_next(struct ptx_lexer *lexer)
{
    struct ptx_text token = lexer->token;
    if (!token.length)
        ptx_fail(lexer, "the text ends early", token);
    lexer->token = scan(token.at + token.length);
    return token;
}

void ptx_expect(struct ptx_lexer *lexer, const char *token)
{
    if (!ptx_accept(lexer, token))
        ptx_fail(lexer, "unexpected", lexer->token);
}

void ptx_skip_line(struct ptx_lexer *lexer)
{
    lexer->token = scan(strchrnul(lexer->token.at, '\n'));
}

void ptx_skip_past(struct ptx_lexer *lexer, const char *token)
{
    while (!ptx_accept(lexer, token))
        ptx_next(lexer);
}

bool ptx_at_number(const struct ptx_lexer *lexer)
{
    return is_digit(*lexer->token.at) || *lexer->token.at == '-';
}

uint64_t ptx_number(struct ptx_lexer *lexer)
{
    bool negative = ptx_accept(lexer, "-");
    struct ptx_text text = ptx_next(lexer);
    int prefix = text.at[0] == '0' && text.length > 2 ? text.at[1] | 32 : 0;
    bool is_float = prefix == 'f' || prefix == 'd';
    char *end;
    uint64_t value = is_float        ? strtoull(text.at + 2, &end, 16)
                     : prefix == 'b' ? strtoull(text.at + 2, &end, 2)
                                     : strtoull(text.at, &end, 0);
    if (end + (*end == 'U') != text.at + text.length)
        ptx_fail(lexer, "unknown form of number", text);
    if (negative && is_float)
        return value ^ UINT64_C(1) << (prefix == 'f' ? 31 : 63);
    return negative ? -value : value;
}

static uint64_t bytes_of_type(struct ptx_text type)
{
    static const char *const by_size[] = {".b8 .u8 .s8 .pred", ".b16 .u16 .s16 .f16 .bf16",
                                          ".b32 .u32 .s32 .f32 .f16x2 .bf16x2",
                                          ".b64 .u64 .s64 .f64", ".b128"};
    for (size_t i = 0; i < COUNT_OF(by_size); i++)
        if (ptx_among(type, by_size[i]) >= 0)
            return UINT64_C(1) << i;
    return 0;
}

struct ptx_declaration ptx_declaration(struct ptx_lexer *lexer)
{
    struct ptx_declaration declaration = {0};
    bool pointer = false; /* what follows .ptr describes the target */
    while (*lexer->token.at == '.') {
        struct ptx_text word = ptx_next(lexer);
        if (ptx_is(word, ".align")) {
            uint64_t alignment = ptx_number(lexer);
            declaration.alignment = pointer ? declaration.alignment : alignment;
        } else if (ptx_among(word, ".ptr .global .shared .const .local") >= 0) {
            pointer = true;
        } else if (!(declaration.element_bytes = bytes_of_type(word))) {
            ptx_fail(lexer, "unknown type", word);
        }
    }
    if (!declaration.element_bytes)
        ptx_fail(lexer, "no type before", lexer->token);
    declaration.alignment = MAX(declaration.alignment, declaration.element_bytes);
    ptx_declarator(lexer, &declaration);
    return declaration;
}

void ptx_declarator(struct ptx_lexer *lexer, struct ptx_declaration *declaration)
{
    declaration->name = ptx_next(lexer);
    declaration->bytes = declaration->element_bytes;
    declaration->range = 0;
    if (ptx_accept(lexer, "<")) {
        declaration->range = ptx_number(lexer);
        ptx_expect(lexer, ">");
    }
    while (ptx_accept(lexer, "[")) {
        declaration->bytes *= ptx_at_number(lexer) ? ptx_number(lexer) : 0;
        ptx_expect(lexer, "]");
    }
}

void ptx_quote(const char *statement, char *quoted, size_t size)
{
    size_t length = 0;
    for (const char *at = statement; *at && *at != ';' && length + 1 < size; at++) {
        if (!is_space(*at))
            quoted[length++] = *at;
        else if (!is_space(at[1]))
            quoted[length++] = ' ';
    }
    quoted[length] = 0;
}

void ptx_fail(const struct ptx_lexer *lexer, const char *problem, struct ptx_text what)
{
    char quoted[200];
    ptx_quote(lexer->statement, quoted, sizeof quoted);
    vgpu_fatal("%s '%.*s' in PTX: %s", problem, TEXT_ARGUMENTS(what), quoted);
}
