/* What the probe does as a program starts and ends, or as it begins and ends a recording of itself. */
#include "environment.h"
#include "linking.h"
#include "named.h"

enum { MOST_EARLY_CALLS = 128 };

static size_t early_count;
static uintptr_t early_calls[MOST_EARLY_CALLS];

void startup_note_early_call(uintptr_t function) {
    if (early_count < MOST_EARLY_CALLS) early_calls[early_count] = function;
    early_count++;
}

/* They are counted, but neither timed nor nested. */
static void log_early_calls(void) {
    struct section section;
    uintptr_t sp = STACK_POINTER();
    bool open = section_open(&section, sp);
    for (size_t index = 0; open && index < early_count && index < MOST_EARLY_CALLS; index++) {
        uint32_t code = define_function(early_calls[index]) << KIND_BITS;
        calls_enter_named(code, sp, NOW);
        calls_leave_named(code, WHOLE_CALL, NOW);
    }
    section_close(&section);
    if (early_count > MOST_EARLY_CALLS) count(COUNT_LOST_AT_START, early_count - MOST_EARLY_CALLS);
}

/* For a process that records itself. Returns 0, or EBUSY if it is being recorded already. */
EXPORT int timeloom_probe_attach(const char *address) {
    if (section_ready() && !arena->closed && robust_held(&arena->draining)) return EBUSY;
    return section_attach(address, PROCESS_FOUND) ? 0 : EACCES;
}

EXPORT void timeloom_probe_detach(void) {
    thread_finish(true);
    process_switch_off();
}

static void log_exit(int status, void *unused) {
    (void)unused;
    identity_log(PROCESS_EXITING, (uint8_t)status, NULL);
}

/* Attach before the program can drop its privileges or clear its environment. The constructor of an
 * instrumented library may run earlier still, and then its first hook has done so. */
__attribute__((constructor(101))) static void at_start(int argument_count, char **arguments) {
    process_start();
    int error = errno;
    self.busy = busy_mark(STACK_POINTER());
    self.in_section = true;
    bool ready = section_ready();
    if (patching.free) environment_read(); /* ../patch ran before libc, which has put the first one back. */
    self.in_section = false;
    self.busy = 0;
#ifdef __GLIBC__ /* No other libc gives a constructor the arguments, or a handler the status. */
    if (ready && argument_count) identity_log(PROCESS_COMMAND, 0, arguments);
    if (ready) on_exit(log_exit, NULL);
#endif
    if (ready && early_count) log_early_calls();
    if (ready && linked_symbol(linked_of(_r_debug.r_map), "__cyg_profile_func_enter"))
        named_note_unseen(UNSEEN_OWN_HOOKS, program_invocation_name);
    errno = error;
}

__attribute__((destructor)) static void at_exit(void) {
    if (loading_bound_deeply) loading_note_bypasses();
    thread_finish(false);
}
