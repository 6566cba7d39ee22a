/* The state that decode.c (statements and calls) shares with operands.c (names and values). */
#ifndef VGPU_PTX_PARSER_H
#define VGPU_PTX_PARSER_H

#include "ptx/image.h"

/* Without recursion each function needs one frame, so its place is fixed. */
struct frame {
    const struct ptx_function *function;
    uint64_t parameters; /* in local memory */
    uint32_t entry, return_register;
    bool decoded;
};

struct linker {
    const struct ptx_image *image;
    struct ptx_program *program;
    ptx_selector *select;
    VECTOR(struct frame) frames;
    VECTOR(struct ptx_variable) shared; /* the module's shared variables that are in use */
};

struct symbol {
    struct ptx_variable variable; /* a register's offset is its number */
    bool is_register;
    uint64_t range;
};

struct label {
    struct ptx_text name;
    uint64_t hash;
    uint32_t at;
};

struct parser {
    struct linker *linker;
    struct ptx_lexer lexer;
    struct frame frame;
    VECTOR(struct instruction) code;
    VECTOR(struct symbol) symbols;
    VECTOR(struct label) labels, jumps;
    VECTOR(struct ptx_lexer) target_lists; /* each stands at its label */
    uint32_t registers;
};

struct instruction ptx_blank_instruction(const struct parser *parser);
int32_t ptx_constant(struct parser *parser, uint64_t value);

/* Chooses the handler and appends the instruction. */
void ptx_emit(struct parser *parser, struct instruction *in, struct ptx_text mnemonic,
              enum ptx_space symbol_space);

/* Gives a shared or local variable its address. */
uint64_t ptx_place(struct ptx_program *program, const struct ptx_variable *variable);
void ptx_parse_declarations(struct parser *parser, struct ptx_text space);

/* Reads a name that the function has declared. */
struct symbol ptx_parse_symbol(struct parser *parser);
void ptx_parse_input(struct parser *parser, struct instruction *in);

/* Reads up to the semicolon, and returns the space of a variable named in an address. */
enum ptx_space ptx_parse_operands(struct parser *parser, struct instruction *in, bool has_output);

#endif
