/* Splits PTX into words, numbers, strings and single marks. Errors are fatal. */
#ifndef VGPU_PTX_LEXER_H
#define VGPU_PTX_LEXER_H

#include "common/util.h"

struct ptx_text {
    const char *at;
    size_t length;
};

#define TEXT_ARGUMENTS(text) (int)(text).length, (text).at

/* A word keeps its dots, so an opcode arrives with its modifiers. The last token is empty. */
struct ptx_lexer {
    struct ptx_text token;
    const char *statement; /* for messages */
};

/* What follows a state space, as in `.align 8 .b8 name[16]` or `.b32 %r<9>`. */
struct ptx_declaration {
    struct ptx_text name;
    uint64_t alignment, element_bytes, bytes;
    uint64_t range; /* 0 unless it declares numbered registers */
};

struct ptx_lexer ptx_lexer_at(const char *source);
struct ptx_text ptx_next(struct ptx_lexer *lexer);
void ptx_expect(struct ptx_lexer *lexer, const char *token);
void ptx_skip_line(struct ptx_lexer *lexer);
void ptx_skip_past(struct ptx_lexer *lexer, const char *token);

bool ptx_at_number(const struct ptx_lexer *lexer);

/* An integer, or the bits of a float in hexadecimal, with an optional minus sign. */
uint64_t ptx_number(struct ptx_lexer *lexer);

struct ptx_declaration ptx_declaration(struct ptx_lexer *lexer);

/* Reads a further name after a comma. */
void ptx_declarator(struct ptx_lexer *lexer, struct ptx_declaration *declaration);

/* The statement that begins here, on one line. */
void ptx_quote(const char *statement, char *quoted, size_t size);
_Noreturn void ptx_fail(const struct ptx_lexer *lexer, const char *problem, struct ptx_text what);

static inline struct ptx_text ptx_text_of(const char *string)
{
    return (struct ptx_text){string, strlen(string)};
}

static inline bool ptx_same(struct ptx_text a, struct ptx_text b)
{
    return a.length == b.length && (!a.length || a.at[a.length - 1] == b.at[a.length - 1]) &&
           !memcmp(a.at, b.at, a.length);
}

static inline bool ptx_is(struct ptx_text text, const char *word)
{
    return ptx_same(text, ptx_text_of(word));
}

static inline int ptx_among(struct ptx_text text, const char *words)
{
    return vgpu_word_index(words, text.at, text.length);
}

static inline bool ptx_accept(struct ptx_lexer *lexer, const char *token)
{
    if (!ptx_is(lexer->token, token))
        return false;
    ptx_next(lexer);
    return true;
}

#endif
