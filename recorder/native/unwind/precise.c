#include "precise.h"

#include <linux/perf_event.h>
#include <stdlib.h>

enum { NEAR_FRAMES = 3 }; /* How many of the innermost frames may have come since the precise instruction. */
enum { CALL = 0xe8, CALL_SIZE = 5, LONGEST_FUNCTION = 1 << 20 };

/* Its bounds are the process's addresses, and are equal where no table describes it. */
struct function {
    const struct mapping *mapping;
    uint64_t start, end;
};

static struct function function_at(const struct process *process, uint64_t pc) {
    const struct mapping *mapping = process_mapping(process, pc);
    uint64_t address;
    if (!mapping || !mapping->module ||
        !module_address(mapping->module, pc - mapping->start + mapping->offset, &address))
        return (struct function){0};
    struct extent extent = cfi_extent_at(mapping->module, address);
    return (struct function){mapping, extent.start + pc - address, extent.end + pc - address};
}

/* The return address of a direct call from one function to the other, or 0: that of the last call before
 * `near`, or else of the last of all. Only x86 has precise events. */
static uint64_t call_site(struct function caller, struct function callee, uint64_t near) {
    uint64_t size = caller.end - caller.start, found = 0;
    if (MACHINE != EM_X86_64 || !size || size > LONGEST_FUNCTION || callee.start == callee.end) return 0;
    const struct mapping *mapping = caller.mapping;
    uint8_t *code = module_bytes(mapping->module, caller.start - mapping->start + mapping->offset, size);
    for (uint64_t at = 0; code && at + CALL_SIZE <= size; at++) {
        int32_t distance;
        memcpy(&distance, code + at + 1, sizeof distance);
        uint64_t next = caller.start + at + CALL_SIZE;
        if (code[at] != CALL || next + (uint64_t)(int64_t)distance != callee.start) continue;
        if (next > near && found && found <= near) break;
        found = next;
    }
    free(code);
    return found;
}

/* Turns the interrupt's chain into that of the precise instruction. There is space for one more word. */
static size_t graft(const struct process *process, uint64_t precise, uint64_t *chain, size_t length) {
    struct function leaf = function_at(process, precise);
    size_t near = 1; /* Frames end at the first marker. */
    while (near < length && near <= NEAR_FRAMES && chain[near] < (uint64_t)PERF_CONTEXT_MAX) near++;
    /* Its function has not returned, and may have called further. */
    for (size_t frame = 1; frame < near; frame++) {
        if (chain[frame] - (frame > 1) - leaf.start >= leaf.end - leaf.start) continue;
        memmove(chain + 1, chain + frame, (length - frame) * sizeof *chain);
        chain[1] = precise;
        return length - frame + 1;
    }
    /* It has returned, to a function that is still on the stack. Only one of them may have a call of it. */
    size_t caller = 0, callers = 0;
    uint64_t site = 0;
    for (size_t frame = 1; frame < near; frame++) {
        uint64_t found = call_site(function_at(process, chain[frame] - (frame > 1)), leaf, chain[frame]);
        if (found) caller = frame, site = found, callers++;
    }
    if (callers == 1) memmove(chain + 2, chain + caller, (length - caller) * sizeof *chain);
    chain[1] = precise;
    chain[2] = callers == 1 ? site : CONTEXT_TRUNCATED;
    return callers == 1 ? length - caller + 2 : 3;
}

/* For a chain from the precise registers. If its leaf has since returned, a later call may have put its own
 * return address in the leaf's place, so that must be in a function which calls the leaf. */
static size_t confirm(const struct process *process, uint64_t interrupted, uint64_t *chain, size_t length) {
    struct function leaf = function_at(process, chain[1]);
    if (length < 3 || chain[2] >= (uint64_t)PERF_CONTEXT_MAX ||
        interrupted - leaf.start < leaf.end - leaf.start)
        return length;
    if ((chain[2] = call_site(function_at(process, chain[2] - 1), leaf, chain[2]))) return length;
    chain[2] = CONTEXT_TRUNCATED;
    return 3;
}

size_t unwind_precisely(struct rule_cache *cache, struct moment *moment, const struct process *process,
                        struct registers registers, uint64_t interrupted, const struct stack_copy *stack,
                        uint64_t *chain, size_t capacity) {
    uint64_t precise = registers.values[PROGRAM_COUNTER];
    size_t length = unwind(cache, process, registers, stack, chain, capacity);
    if (interrupted == precise) return length;
    moment->votes -= chain[length - 1] != CONTEXT_TRUNCATED;
    struct registers later = registers;
    later.values[PROGRAM_COUNTER] = interrupted;
    length = unwind(cache, process, later, stack, chain, capacity - 1);
    moment->votes += chain[length - 1] != CONTEXT_TRUNCATED;
    if (moment->votes >= 0) return graft(process, precise, chain, length);
    return confirm(process, interrupted, chain, unwind(cache, process, registers, stack, chain, capacity));
}
