/* Call frame information: how to get from a frame's registers to its caller's. */
#pragma once

#include "module.h"
#include "processor.h"

enum rule_kind { SAME, UNDEFINED, AT_OFFSET, IS_OFFSET, IN_REGISTER, AT_EXPRESSION, IS_EXPRESSION };

struct rule {
    int32_t kind;
    int32_t value; /* An offset from the CFA, a register, or where an expression is in .eh_frame. */
};

struct rules {
    struct rule cfa; /* IN_REGISTER, plus cfa_offset; or IS_EXPRESSION. */
    int64_t cfa_offset;
    struct rule registers[REGISTER_COUNT]; /* The program counter's is that of the return address. */
    bool signal_frame;
};

/* False where no entry covers the address, or the entry is damaged. */
bool cfi_rules(const struct module *module, uint64_t address, struct rules *rules);

/* The code that a row of the search table describes, and its table of exception handlers or 0. */
struct extent {
    uint64_t start, end, handlers;
};
struct extent cfi_extent(const struct module *module, size_t row);
struct extent cfi_extent_at(const struct module *module, uint64_t address); /* Empty if no row has it. */

/* Builds the search table from `frames` itself. */
void cfi_index(struct module *module);
