/* Stacks for precise events. The processor names the instruction at which its counter overflowed, but the
 * interrupt, and with it the copy of the stack, comes some instructions later. */
#pragma once

#include "unwind.h"

/* A sample's instruction pointer is always the precise one. Its other registers are the interrupt's on AMD
 * and on Intel before Ice Lake, and on later ones that depends on the kernel. So the samples vote: this
 * counts those that only the interrupt's address unwinds to the root, less those that only the other does. */
struct moment {
    int64_t votes;
};

/* As `unwind`, given also where the interrupt came. The leaf is the precise instruction. Where that has
 * left the stack and its caller is in doubt, the chain is truncated. */
size_t unwind_precisely(struct rule_cache *cache, struct moment *moment, const struct process *process,
                        struct registers registers, uint64_t interrupted, const struct stack_copy *stack,
                        uint64_t *chain, size_t capacity);
