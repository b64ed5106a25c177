/* Unwinds the samples of a perf.data file, for formats/perf/unwinding.py. */
#include <linux/perf_event.h>
#include <stdlib.h>

#include "precise.h"

#define EXPORT __attribute__((visibility("default")))

struct unwinder {
    struct module *modules;
    struct module absent; /* Stands for every file that is not here as it ran. */
    struct process process;
    struct rule_cache cache;
    struct moment moment;
};

/* All but the first two and the sizes are positions in the file. */
struct saved_sample {
    uint64_t ip, in_kernel, chain, chain_length;
    uint64_t registers; /* Their ABI, and then one for each bit of the event's mask. */
    uint64_t stack, stack_size;
    uint64_t room; /* In words, for its chain. At least `chain_length` and 8. */
};

EXPORT struct unwinder *unwinder_open(void) {
    struct unwinder *unwinder = SAMPLED_REGISTERS ? calloc(1, sizeof *unwinder) : NULL;
    if (unwinder) unwinder->absent = (struct module){.path = "", .loaded = true, .ends_stacks = true};
    return unwinder;
}

EXPORT void unwinder_close(struct unwinder *unwinder) {
    modules_free(unwinder->modules);
    free(unwinder->process.mappings);
    free(unwinder);
}

/* `path` is NULL if the file is known to be absent. Without a build id, the file is taken as it is. */
EXPORT struct module *unwinder_module(struct unwinder *unwinder, const char *path, const uint8_t *build_id,
                                      size_t size) {
    struct module *module = path ? module_named(&unwinder->modules, path, (struct build_id){0}, 0) : NULL;
    uint8_t padded[BUILD_ID_SIZE] = {0}; /* An old perf does not say how long the id is. */
    memcpy(padded, build_id, size < sizeof padded ? size : sizeof padded);
    if (!module || (size && memcmp(padded, module->build_id.bytes, sizeof padded))) return &unwinder->absent;
    module->ends_stacks = true;
    return module;
}

/* Replaces the address space. Each row has a start, an end, an offset and a module or 0. */
EXPORT void unwinder_map(struct unwinder *unwinder, const uint64_t (*rows)[4], size_t count) {
    unwinder->process.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct mapping mapping = {.start = rows[i][0], .end = rows[i][1], .offset = rows[i][2]};
        mapping.module = (struct module *)(uintptr_t)rows[i][3];
        process_map(&unwinder->process, mapping);
    }
}

static uint64_t word_at(const uint8_t *data, uint64_t at) {
    uint64_t word;
    return memcpy(&word, data + at, sizeof word), word;
}

static size_t user_chain(struct unwinder *unwinder, const uint8_t *data, uint64_t mask,
                         const struct saved_sample *sample, uint64_t *chain, size_t capacity) {
    uint64_t abi = word_at(data, sample->registers), at = sample->registers + 8;
    struct registers registers = {0};
    for (; abi != PERF_SAMPLE_REGS_ABI_NONE && mask; mask &= mask - 1, at += 8) {
        uint64_t bit = mask & -mask;
        if (!(bit & SAMPLED_REGISTERS)) continue;
        unsigned number = sampled_register((unsigned)__builtin_popcountll(SAMPLED_REGISTERS & (bit - 1)));
        registers.values[number] = word_at(data, at);
        registers.known |= REGISTER_BIT(number);
    }
    uint64_t pc, sp;
    if (!register_read(&registers, PROGRAM_COUNTER, &pc) || !register_read(&registers, STACK_POINTER, &sp))
        return 0;
    /* Inside exec, the registers still belong to the program that has gone. */
    if (sample->in_kernel && !process_mapping(&unwinder->process, pc)) return 0;
    struct stack_copy stack = {.data = data + sample->stack, .address = sp};
    if (abi == PERF_SAMPLE_REGS_ABI_64) stack.size = sample->stack_size;
    if (sample->in_kernel || !sample->ip || sample->ip == pc)
        return unwind(&unwinder->cache, &unwinder->process, registers, &stack, chain, capacity);
    registers.values[PROGRAM_COUNTER] = sample->ip;
    return unwind_precisely(&unwinder->cache, &unwinder->moment, &unwinder->process, registers, pc, &stack,
                            chain, capacity);
}

static bool ends_in_absent_module(const struct unwinder *unwinder, const uint64_t *chain, size_t length) {
    if (length < 2 || chain[length - 1] != CONTEXT_TRUNCATED) return false;
    const struct mapping *last = process_mapping(&unwinder->process, chain[length - 2]);
    return last && last->module && !last->module->segments;
}

/* Writes each sample's chain into its room, one room after another: the kernel's frames, then the user's.
 * Returns how many end early for want of a module. */
EXPORT size_t unwinder_run(struct unwinder *unwinder, const uint8_t *data, uint64_t mask,
                           const struct saved_sample *samples, size_t count, uint64_t *chain,
                           uint64_t *lengths) {
    size_t stopped = 0;
    for (const struct saved_sample *sample = samples; sample < samples + count; chain += sample++->room) {
        size_t length = 0;
        for (; sample->in_kernel && length < sample->chain_length; length++)
            if ((chain[length] = word_at(data, sample->chain + 8 * length)) == PERF_CONTEXT_USER) break;
        length += user_chain(unwinder, data, mask, sample, chain + length, sample->room - length);
        stopped += ends_in_absent_module(unwinder, chain, length);
        *lengths++ = length;
    }
    return stopped;
}
