#include "unwind.h"

#include <linux/perf_event.h>

#include "aarch64.h"
#include "go.h"

/* The loader's entry code has no unwind entry to say that it is the root. It is about this long. */
enum { ENTRY_CODE_SIZE = 64 };

static const struct module *find_rules(const struct module *module, uint64_t address, struct rules *rules) {
    if (implied_rules(module, address, rules) || cfi_rules(module, address, rules) ||
        go_rules(module->go, address, rules))
        return module;
    return module->debug_frame && cfi_rules(module->debug_frame, address, rules) ? module->debug_frame : NULL;
}

static const struct cached_rules *rules_at(struct rule_cache *cache, const struct module *module,
                                           uint64_t address) {
    uint64_t hash = (address ^ (uintptr_t)module << 16) * UINT64_C(0x9e3779b97f4a7c15);
    struct cached_rules *slot = &cache->slots[hash >> (64 - RULE_CACHE_BITS)];
    if (slot->module != module || slot->address != address) {
        slot->module = module;
        slot->address = address;
        slot->tables = find_rules(module, address, &slot->rules);
    }
    return slot->tables ? slot : NULL;
}

static bool recover(const struct module *module, struct rule rule, unsigned number, uint64_t cfa,
                    const struct registers *callee, const struct stack_copy *stack, uint64_t *value) {
    uint64_t address = cfa + (uint64_t)(int64_t)rule.value;
    switch (rule.kind) {
    case SAME: return number != PROGRAM_COUNTER && register_read(callee, number, value);
    case IN_REGISTER: return register_read(callee, (uint32_t)rule.value, value);
    case IS_OFFSET: *value = address; return true;
    case IS_EXPRESSION: return evaluate(module, (uint32_t)rule.value, callee, stack, &cfa, value);
    case AT_EXPRESSION:
        if (!evaluate(module, (uint32_t)rule.value, callee, stack, &cfa, &address)) return false;
        break;
    case AT_OFFSET: break;
    default: return false;
    }
    /* Compilers do not describe an epilogue's pops. A slot below the stack pointer has been popped. */
    if (address < callee->values[STACK_POINTER] && number != PROGRAM_COUNTER)
        return register_read(callee, number, value);
    return stack_read(stack, address, value);
}

static bool step_by_rules(const struct module *module, const struct rules *rules,
                          const struct stack_copy *stack, struct registers *registers) {
    uint64_t cfa;
    if (rules->cfa.kind == IN_REGISTER && register_read(registers, (uint32_t)rules->cfa.value, &cfa))
        cfa += (uint64_t)rules->cfa_offset;
    else if (rules->cfa.kind != IS_EXPRESSION ||
             !evaluate(module, (uint32_t)rules->cfa.value, registers, stack, NULL, &cfa))
        return false;
    struct registers caller = {0};
    for (unsigned i = 0; i < REGISTER_COUNT; i++)
        if (recover(module, rules->registers[i], i, cfa, registers, stack, &caller.values[i]))
            caller.known |= REGISTER_BIT(i);
    if (rules->registers[STACK_POINTER].kind == SAME) caller.values[STACK_POINTER] = cfa;
    *registers = caller;
    return (caller.known >> PROGRAM_COUNTER & 1) && (caller.known >> STACK_POINTER & 1);
}

/* For code with no tables: generated code, some assembly. */
static bool step_by_frame_pointer(const struct stack_copy *stack, struct registers *registers) {
    uint64_t frame;
    if (!register_read(registers, FRAME_POINTER, &frame) || frame < registers->values[STACK_POINTER])
        return false;
    registers->known =
        REGISTER_BIT(FRAME_POINTER) | REGISTER_BIT(STACK_POINTER) | REGISTER_BIT(PROGRAM_COUNTER);
    registers->values[STACK_POINTER] = frame + 16;
    return stack_read(stack, frame, &registers->values[FRAME_POINTER]) &&
           stack_read(stack, frame + 8, &registers->values[PROGRAM_COUNTER]);
}

/* Makes the registers those of the instruction that a stub stands for. */
static const struct stub_row *leave_stub(const struct process *process, const struct mapping *stubs,
                                         uint64_t inside, struct registers *registers) {
    const struct plan *plan = stubs->module->plan;
    const struct stub_row *row = plan_row(plan, inside - stubs->start + stubs->offset);
    for (const struct mapping *own = process->mappings; row && own < process->mappings + process->count;
         own++) {
        if (!own->module || strncmp(own->module->path, plan->path, strlen(plan->path))) continue;
        uint64_t pc = own->start - own->offset - plan->code_shift + row->address;
        if (pc - own->start >= own->end - own->start || pc - inside + INT32_MAX > UINT32_MAX) continue;
        registers->values[PROGRAM_COUNTER] = pc;
        registers->values[STACK_POINTER] += row->depth;
        return row;
    }
    return NULL;
}

size_t unwind(struct rule_cache *cache, const struct process *process, struct registers registers,
              const struct stack_copy *stack, uint64_t *chain, size_t capacity) {
    size_t length = 0;
    bool exact = true, chained = false;
    while (length + 3 <= capacity) {
        uint64_t pc = registers.values[PROGRAM_COUNTER], sp = registers.values[STACK_POINTER], address = 0;
        uint64_t inside = pc - !exact; /* A call can be its function's last instruction. */
        const struct mapping *mapping = process_mapping(process, inside);
        if (!mapping && length) break;
        struct module *module = mapping ? mapping->module : NULL;
        if (module && !module_address(module, inside - mapping->start + mapping->offset, &address))
            module = NULL;
        const struct stub_row *row;
        if (mapping && mapping->module && mapping->module->plan &&
            (row = leave_stub(process, mapping, inside, &registers))) {
            if (row->ours && exact) chain[length++] = PERF_CONTEXT_USER;
            if (row->ours) chain[length++] = pc;
            exact = true;
            continue;
        }
        const struct cached_rules *found = module ? rules_at(cache, module, address) : NULL;
        const struct rules *rules = found ? &found->rules : NULL;

        /* A handler returns to the first instruction of the signal trampoline, which nothing called. */
        if (exact || (rules && rules->signal_frame)) chain[length++] = PERF_CONTEXT_USER;
        if (stack->positions) stack->positions[length] = sp;
        chain[length++] = pc;

        if (rules) {
            if (rules->registers[PROGRAM_COUNTER].kind == UNDEFINED) return length;
            if (chained && !find_stack_pointer(rules, &registers)) break;
            if (!step_by_rules(found->tables, rules, stack, &registers)) break;
        } else {
            if (module && module->entry_point && address - module->entry_point < ENTRY_CODE_SIZE)
                return length;
            if (!module && mapping && mapping->module && mapping->module->ends_stacks) break;
            if (chained && !registers.values[FRAME_POINTER]) return length;
            if (!step_by_frame_pointer(stack, &registers)) break;
        }
        registers.values[PROGRAM_COUNTER] = unsigned_address(registers.values[PROGRAM_COUNTER]);
        chained = !rules;
        exact = rules && rules->signal_frame;
        if (rules && !registers.values[PROGRAM_COUNTER]) return length;
        /* Callers lie higher, except beyond a handler that has a stack of its own. vfork and longjmp
         * hold their return address in a register, so a leaf may have no frame at all. */
        uint64_t caller_sp = registers.values[STACK_POINTER];
        if (!exact && (caller_sp < sp || (caller_sp == sp && registers.values[PROGRAM_COUNTER] == pc))) break;
    }
    chain[length++] = CONTEXT_TRUNCATED;
    return length;
}
