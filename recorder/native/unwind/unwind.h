/* Turns a sample's registers and stack copy into a call chain. */
#pragma once

#include "expression.h"
#include "process.h"

/* Ends a chain whose root was not reached. It is in the range that perf keeps for markers. */
enum { TRUNCATED = -4000 };
#define CONTEXT_TRUNCATED ((uint64_t)TRUNCATED)

enum { RULE_CACHE_BITS = 13 };

struct rule_cache {
    struct cached_rules {
        const struct module *module;
        uint64_t address;
        const struct module *tables; /* Where the rules' expressions are. NULL if there are no rules. */
        struct rules rules;
    } slots[1 << RULE_CACHE_BITS];
};

/* Writes a chain as the kernel would, leaf first, and returns its length. An address that follows
 * PERF_CONTEXT_USER is exact; any other is a return address. `capacity` is at least 4. */
size_t unwind(struct rule_cache *cache, const struct process *process, struct registers registers,
              const struct stack_copy *stack, uint64_t *chain, size_t capacity);
