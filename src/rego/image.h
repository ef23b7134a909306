/* A loaded plan: one block of memory without pointers, so that the default plan is read-only data that needs
 * neither parsing nor relocation. Only the loader makes images, and the evaluator trusts them.
 *
 * The header is followed by constants and lists, and then by the tables that it names. Every offset counts
 * bytes from the header. An operand is 2 * the number of a local, or 1 + the offset of a constant. */
#pragma once

#include "rego/plan.h"
#include "rego/term.h"

struct rego_plan {
    _Alignas(8) uint32_t size;
    uint32_t functions, function_count; /* the rules and functions, and then the entry points */
    uint32_t first_entry;
    uint32_t statements, literal_count;
};

struct function {
    uint32_t name;       /* a string */
    uint32_t path;       /* a list of strings, for OP_CALL_DYNAMIC */
    uint32_t start, end; /* its statements */
    uint16_t parameters; /* its first locals: input, data and the arguments */
    uint16_t locals;
};

struct operands {
    uint32_t count;
    uint32_t items[];
};

/* A statement that turns out undefined leaves its block. */
enum opcode {
    OP_ASSIGN,       /* local = a, which may be undefined */
    OP_ASSIGN_ONCE,  /* the same, and a conflict if the local has another value */
    OP_RESET,        /* local = undefined */
    OP_MAKE,         /* local = a new collection of type `detail`, with room for `number` */
    OP_DOT,          /* local = a[b] */
    OP_LENGTH,       /* local = count(a) */
    OP_EQUAL,        /* (a == b) == detail */
    OP_IS,           /* a has the type `detail` */
    OP_IS_DEFINED,   /* a */
    OP_ADD,          /* a joins the local, an array or a set as `detail` says */
    OP_INSERT,       /* local[b] = a; with `detail`, a conflict if it has another value */
    OP_MERGE,        /* local = a merged over b */
    OP_CALL,         /* local = function `number`, with the operands in `list` */
    OP_CALL_DYNAMIC, /* the same for the rule at the path in the list at offset `number` */
    OP_BUILTIN,      /* the same for built-in `number` */
    OP_RESULT,       /* an entry point yields a */
    OP_RETURN,       /* a */
    OP_BREAK,        /* leaves its block, and `number` more */
    /* These are followed by the statements of a block. */
    OP_BLOCK,
    OP_LITERAL, /* OP_MAKE, and a block that adds only constants; `list` is its number in the plan */
    OP_NOT,
    OP_SCAN, /* for each entry of a, with its key in the local and its value in local `number` */
    OP_WITH, /* while the local has a at the path in `list` */
};

/* An undefined rule makes OP_CALL_DYNAMIC leave its block and this many more, which OPA wraps it in. */
#define DYNAMIC_CALL_BLOCKS 3

struct statement {
    uint8_t opcode, detail;
    uint16_t local;
    uint32_t a, b; /* operands, which name local 0 if they are not used */
    uint32_t number, list;
    uint32_t nested;    /* how many statements follow that are within this one */
    uint32_t file, row; /* a string, or 0 */
};

static inline const void *image_at(const struct rego_plan *plan, uint32_t offset) {
    return (const char *)plan + offset;
}
