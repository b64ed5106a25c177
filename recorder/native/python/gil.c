/* Logs the waits for the GIL. The interpreter's own imports of three functions are pointed here, so nothing
 * else in the process is affected, and a thread that finds the GIL free pays for one test.
 *
 * A thread waits in slices of pthread_cond_timedwait until it has the GIL, and then signals that it has. One
 * that was made to give it up waits for that signal. All this runs without the GIL.
 *
 * A wait's one note has the tid of the thread whose signal ended it, the ticks of that, and its own start. */
#include <string.h>

#include "../probe/linking.h"
#include "python.h"

static struct wrapped waiting = {.library = "Python", .name = "waiting for the GIL"};
static _Thread_local uint64_t waiting_since __attribute__((tls_model("initial-exec"))); /* Or 0. */
static uintptr_t runtime, runtime_size; /* _PyRuntime, whose only conditions are the GIL's. */

/* The latest signal while any thread waited: a tid above the low bits of its ticks. Two mutexes guard the
 * signals, so both are in one word. */
enum { TICK_BITS = 42 };
#define TICK_MASK ((UINT64_C(1) << TICK_BITS) - 1)
static _Atomic uint64_t latest_signal;
static _Atomic uint32_t waiters;

static __typeof__(pthread_cond_timedwait) *plain_timedwait;
static __typeof__(pthread_cond_wait) *plain_wait;
static __typeof__(pthread_cond_signal) *plain_signal;

static bool is_of_gil(const void *condition) { return (uintptr_t)condition - runtime < runtime_size; }

static void begin(const pthread_cond_t *condition) {
    if (waiting_since || !python_logging || !is_of_gil(condition)) return;
    uint32_t code = wrapped_code(&waiting);
    if (!code) return;
    waiting_since = timeloom_probe_enter_timed(code);
    waiters++;
}

static void end(void) {
    uint64_t since = waiting_since;
    if (LIKELY(!since)) return;
    waiting_since = 0;
    waiters--;
    uint64_t signal = latest_signal, now = timeloom_probe_ticks(), age = (now - signal) & TICK_MASK;
    if (signal && age <= now - since) NOTE(NOTES_OF_GIL, signal >> TICK_BITS, now - age, since);
    uint32_t code = wrapped_code(&waiting);
    if (code) timeloom_probe_leave(code);
}

static int on_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *until) {
    begin(condition);
    return plain_timedwait(condition, mutex, until);
}

static int on_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    begin(condition);
    int result = plain_wait(condition, mutex);
    end();
    return result;
}

static int on_signal(pthread_cond_t *condition) {
    end();
    if (UNLIKELY(waiters) && is_of_gil(condition))
        latest_signal = (uint64_t)syscall(SYS_gettid) << TICK_BITS | (timeloom_probe_ticks() & TICK_MASK);
    return plain_signal(condition);
}

static bool redirect(struct linked interpreter, const char *name, void *ours, void *plain) {
    struct import import;
    bool found = false;
    if (!(*(void **)plain = dlsym(RTLD_DEFAULT, name))) return false;
    for (size_t position = 0; linked_import(interpreter, &position, &import);)
        if (!strcmp(import.name, name)) found = loading_overwrite((uintptr_t *)import.slot, (uintptr_t)ours);
    return found;
}

void python_gil_watch(void) {
    const struct link_map *map = _r_debug.r_map;
    const elf_symbol *symbol = NULL;
    while (map && !runtime && !(symbol = linked_symbol(linked_of(map), "_PyRuntime"))) map = map->l_next;
    if (!symbol) return;
    runtime = map->l_addr + symbol->st_value, runtime_size = symbol->st_size;
    /* No wait may begin unless its end will be heard of. */
    if (!redirect(linked_of(map), "pthread_cond_signal", on_signal, &plain_signal)) return;
    redirect(linked_of(map), "pthread_cond_timedwait", on_timedwait, &plain_timedwait);
    redirect(linked_of(map), "pthread_cond_wait", on_wait, &plain_wait);
}
