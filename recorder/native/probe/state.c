/* The variables that every layer shares, and the few changes to them that every layer may make. */
#include <signal.h>

#include "probe.h"

static const _Atomic uint64_t no_tick;
_Thread_local struct thread self __attribute__((tls_model("initial-exec"))) = {
    .generation = STALE, .tick = &no_tick, .stub_cells = &no_cells};
const union cell no_cells;
struct patching patching;

struct process unattached = {.generation = STALE - 1};
static _Atomic uint64_t generations;

struct arena *arena, *whole_arena;
struct process *process = &unattached;
_Atomic bool switched_off;
_Atomic uint32_t recordings;
_Atomic uint64_t unloads;
int64_t clock_shift;

void process_close_fast_paths(void) { process->generation = ++generations; }

void process_switch_off(void) {
    switched_off = true;
    process_close_fast_paths();
}

void thread_mute(void) {
    if (!self.muted && !switched_off) count(COUNT_LOST_THREADS, 1);
    self.muted = true;
}

void thread_forget_modes(void) {
    for (uint32_t id = 0; id < self.function_capacity; id++)
        if (self.functions[id].mode) self.functions[id].mode = 0;
    for (uint32_t index = 0; index <= self.site_mask; index++) self.sites[index].mode = 0;
}

bool on_signal_stack(void) {
    stack_t stack = {0};
    return !call_kernel(SYS_sigaltstack, 0, (long)&stack, 0, 0) && stack.ss_flags & SS_ONSTACK;
}
