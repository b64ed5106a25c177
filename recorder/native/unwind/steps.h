/* Unwinding the running thread, from inside its process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../kernel.h"

enum base { BASE_NONE, BASE_SP, BASE_BP, BASE_CFA };

/* How to get from a frame to its caller. A return address with no base marks the outermost frame, and a CFA
 * with none a frame that cannot be unwound. */
struct step {
    int32_t cfa_offset, bp_offset, pc_offset;
    uint8_t cfa_base, bp_base, pc_base;
    bool cfa_is_stored, signal_frame, loses_bp;
};

void steps_prepare(void);
struct step step_at(uintptr_t address);

/* `pc` lies within the frame's instruction, so for a caller it is one less than the return address. */
struct frame {
    uintptr_t pc, sp, bp;
};

enum { PAGE_BITS = 12, KNOWN_PAGES = 64 };

/* Of a word that is not at 0. The kernel reads a signal mask before it rejects the request. */
static inline bool is_readable(uintptr_t address) {
    return call_kernel(SYS_rt_sigprocmask, -1, (long)address, 0, sizeof(uint64_t)) == -EINVAL;
}

/* Wrong tables, or the base of a coroutine's stack, can lead anywhere. */
static inline bool load(uintptr_t readable[KNOWN_PAGES], uintptr_t address, uintptr_t *value) {
    uintptr_t page = address >> PAGE_BITS, *known = &readable[page % KNOWN_PAGES];
    if (!page || address % sizeof *value) return false;
    if (__builtin_expect(*known != page, 0)) {
        if (!is_readable(address)) return false;
        *known = page;
    }
    *value = *(const uintptr_t *)address;
    return true;
}

static inline uintptr_t located(enum base base, int32_t offset, const struct frame *frame, uintptr_t cfa) {
    uintptr_t start = __builtin_expect(base == BASE_CFA, 1) ? cfa : base == BASE_SP ? frame->sp : frame->bp;
    return start + (uintptr_t)offset;
}

/* Makes a frame its caller's, unless that cannot be found. Past the outermost, `pc` is UINTPTR_MAX. */
static inline bool step_up(const struct step *step, struct frame *frame, uintptr_t readable[KNOWN_PAGES]) {
    uintptr_t cfa = (step->cfa_base == BASE_SP ? frame->sp : frame->bp) + (uintptr_t)step->cfa_offset, pc = 0;
    if (step->pc_base) {
        if (!step->cfa_base || (step->cfa_is_stored && !load(readable, cfa, &cfa))) return false;
        if (cfa <= frame->sp && !step->signal_frame)
            return false; /* A handler may have a stack of its own. */
        if (!load(readable, located(step->pc_base, step->pc_offset, frame, cfa), &pc)) return false;
    }
    uintptr_t saved_bp = located(step->bp_base, step->bp_offset, frame, cfa);
    if (step->loses_bp || (step->bp_base && !load(readable, saved_bp, &frame->bp))) frame->bp = 0;
    frame->sp = cfa;
    frame->pc = pc - (!pc || !step->signal_frame);
    return true;
}
