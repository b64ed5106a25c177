/* DWARF expressions, which describe PLT stubs, signal frames and realigned stacks. */
#pragma once

#include "cfi.h"

struct registers {
    uint64_t values[REGISTER_COUNT];
    uint64_t known; /* One bit for each. */
};

/* The kernel's copy of the top of a thread's stack. */
struct stack_copy {
    const uint8_t *data;
    uint64_t address, size;
    uint64_t *positions; /* If given, `unwind` puts here the stack pointer of each address in its chain. */
};

static inline bool register_read(const struct registers *registers, uint64_t number, uint64_t *value) {
    if (number >= REGISTER_COUNT || !(registers->known >> number & 1)) return false;
    *value = registers->values[number];
    return true;
}

static inline bool stack_read(const struct stack_copy *stack, uint64_t address, uint64_t *value) {
    uint64_t at = address - stack->address;
    if (stack->size < sizeof *value || at > stack->size - sizeof *value) return false;
    memcpy(value, stack->data + at, sizeof *value);
    return true;
}

/* Evaluates the expression at `at` in the module's .eh_frame. `cfa`, where given, is pushed first. */
bool evaluate(const struct module *module, uint32_t at, const struct registers *registers,
              const struct stack_copy *stack, const uint64_t *cfa, uint64_t *result);
