/* Plays a processor with precise events, by stepping through some calls and pairing each instruction with the
 * stack of a later one. Prints how many chains were right, truncated and wrong.
 *
 *   skid late    the other registers are the interrupt's, as on AMD and on Intel before Ice Lake
 *   skid early   they are the precise instruction's
 *   skid plain   as late, but unwound as if the event were not precise */
#include <inttypes.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../recorder/native/unwind/precise.h"

enum { STEPS = 3000, LONGEST_SKID = 12, STACK = 4096, CAPACITY = 64 };

#define FRAME __attribute__((noipa)) static

static volatile long sink;

FRAME long leaf(long x) { return x * 7 + sink; }
FRAME long roomy(long x) { volatile long space[9]; space[x & 7] = x; return space[x & 7] + sink; }
FRAME long left(long x) { long y = leaf(x); while (x-- & 7) sink += y; return y + 1; }
FRAME long right(long x) { long y = roomy(x); for (int i = 0; i < 3; i++) sink += y; return y ^ x; }
FRAME void outer(void) { for (long x = 0;; x++) sink = left(x) + right(x); }

static struct step {
    struct registers registers;
    uint8_t bytes[STACK];
    struct stack_copy stack;
} steps[STEPS];
static struct processes processes;
static struct rule_cache cache;

static void take(pid_t child, struct step *step) {
    struct user_regs_struct r;
    if (ptrace(PTRACE_GETREGS, child, 0, &r)) abort();
    step->registers = (struct registers){{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9,
                                          r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip}, ALL_REGISTERS};
    struct iovec here = {step->bytes, STACK}, there = {(void *)(r.rsp - 256), STACK};
    step->stack = (struct stack_copy){step->bytes, r.rsp - 256, process_vm_readv(child, &here, 1, &there, 1, 0)};
}

FRAME struct process *own_mappings(void) {
    struct process *process = process_of(&processes, 1);
    struct module *modules = NULL;
    char line[5000], access[5], path[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    for (uint64_t a, b, c; fgets(line, sizeof line, maps);)
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %4095s", &a, &b, access, &c, path) == 5 &&
            access[2] == 'x')
            process_map(process, (struct mapping){a, b, c, module_named(&modules, path, (struct build_id){0}, 0)});
    return process;
}

static uint64_t function_of(const struct process *process, uint64_t pc) {
    const struct mapping *mapping = process_mapping(process, pc);
    uint64_t address;
    if (!mapping || !module_address(mapping->module, pc - mapping->start + mapping->offset, &address)) return 0;
    return cfi_extent_at(mapping->module, address).start;
}

int main(int argc, char **argv) {
    pid_t child = fork();
    if (!child) ptrace(PTRACE_TRACEME, 0, 0, 0), raise(SIGSTOP), outer();
    for (int i = -200; i < STEPS; i++) {
        waitpid(child, NULL, 0);
        if (i >= 0) take(child, &steps[i]);
        ptrace(PTRACE_SINGLESTEP, child, 0, 0);
    }
    kill(child, SIGKILL);

    struct process *process = own_mappings();
    struct moment moment = {0};
    long right_ones = 0, truncated = 0, wrong = 0;
    for (int i = 0; i < STEPS - LONGEST_SKID; i++) {
        const struct step *now = &steps[i], *later = now + 1 + rand() % LONGEST_SKID;
        uint64_t truth[CAPACITY], chain[CAPACITY], interrupted = later->registers.values[PROGRAM_COUNTER];
        size_t true_length = unwind(&cache, process, now->registers, &now->stack, truth, CAPACITY);
        if (truth[true_length - 1] == CONTEXT_TRUNCATED) abort();
        struct registers given = strcmp(argv[1], "early") ? later->registers : now->registers;
        given.values[PROGRAM_COUNTER] = now->registers.values[PROGRAM_COUNTER];
        size_t length = strcmp(argv[1], "plain")
            ? unwind_precisely(&cache, &moment, process, given, interrupted, &later->stack, chain, CAPACITY)
            : unwind(&cache, process, given, &later->stack, chain, CAPACITY);
        bool cut = chain[length - 1] == CONTEXT_TRUNCATED;
        bool same = cut ? length <= true_length : length == true_length;
        for (size_t at = 2; same && at < length - cut; at++)
            same = function_of(process, chain[at] - 1) == function_of(process, truth[at] - 1);
        if (!same || chain[1] != truth[1]) wrong++;
        else if (cut) truncated++;
        else right_ones++;
    }
    printf("%ld %ld %ld\n", right_ones, truncated, wrong);
    return argc != 2;
}
