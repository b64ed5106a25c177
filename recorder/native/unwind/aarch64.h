/* What AArch64's unwind tables leave unsaid. Other processors' say it all. */
#pragma once

#include "expression.h"

#if defined(__aarch64__) && !defined(__ILP32__)

#include <signal.h>
#include <stddef.h>
#include <stdlib.h>

enum { INSTRUCTION = 4, PLT_HEAD = 32 };

/* The vDSO's `nop; mov x8, SYS_rt_sigreturn; svc 0`. A handler returns to the second of these. */
static inline bool returns_from_signal(const struct module *module, uint64_t address) {
    static const uint32_t code[] = {0xd2801168, 0xd4000001};
    if (strcmp(module->path, "[vdso]") || address < 2 * INSTRUCTION) return false;
    uint64_t first = (address & -(uint64_t)INSTRUCTION) - 2 * INSTRUCTION;
    for (uint64_t at = first; at <= first + 3 * INSTRUCTION; at += INSTRUCTION) {
        void *found = module_bytes(module, at, sizeof code);
        bool same = found && !memcmp(found, code, sizeof code);
        free(found);
        if (same) return true;
    }
    return false;
}

/* For the PLT, which has no frame, and for the kernel's signal frame, which holds every register. */
static inline bool implied_rules(const struct module *module, uint64_t address, struct rules *rules) {
    *rules = (struct rules){.cfa = {IN_REGISTER, STACK_POINTER}};
    rules->registers[PROGRAM_COUNTER] = (struct rule){IN_REGISTER, LINK_REGISTER};
    if (address >= module->plt_start + PLT_HEAD && address < module->plt_end) return true;
    if (!returns_from_signal(module, address)) return false;
    /* After the fault's address come x0 to x30, sp and pc. */
    size_t saved = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext) + sizeof(uint64_t);
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        rules->registers[i] = (struct rule){AT_OFFSET, (int32_t)(saved + i * sizeof(uint64_t))};
    return rules->signal_frame = true;
}

/* A frame pointer may point anywhere in its frame, so a step by it leaves the caller's stack pointer too low.
 * The caller's own frame pointer gives it, if its rules say where that points. */
static inline bool find_stack_pointer(const struct rules *rules, struct registers *registers) {
    struct rule frame = rules->registers[FRAME_POINTER], link = rules->registers[PROGRAM_COUNTER];
    uint64_t record = registers->values[FRAME_POINTER], least = registers->values[STACK_POINTER];
    if (rules->signal_frame) return false;
    if (rules->cfa.kind != IN_REGISTER || rules->cfa.value != STACK_POINTER) return true;
    if (frame.kind != AT_OFFSET || link.kind != AT_OFFSET || link.value != frame.value + 8) return false;
    registers->values[STACK_POINTER] = record - (uint64_t)(frame.value + rules->cfa_offset);
    return registers->values[STACK_POINTER] >= least;
}

#else

#define implied_rules(module, address, rules) false
#define find_stack_pointer(rules, registers) true

#endif
