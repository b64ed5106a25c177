/* Who had a critical section or a lock while a thread waited for it. */
#include "openmp.h"

enum { LOCK_BITS = 12 };

/* Only a lock's holder writes to its place, unless two locks share one. That may lose a dependency. */
static struct last_hold {
    _Atomic uint64_t holder; /* The low half of the lock's address, and then a tid. */
    _Atomic uint64_t released; /* 0 until that is known. */
} holds_by_lock[1 << LOCK_BITS];

static struct last_hold *hold_of(uintptr_t lock) { return &holds_by_lock[lock * GOLDEN >> (64 - LOCK_BITS)]; }
static uint64_t as_holder(uintptr_t lock) { return (uint64_t)lock << 32 | timeloom_probe_tid(); }

/* The order in which threads get a lock is chance, so only a wait makes a dependency. */
void exclusion_taken(uintptr_t lock, uint64_t since) {
    struct last_hold *hold = hold_of(lock);
    uint64_t own = as_holder(lock), last = atomic_load_explicit(&hold->holder, memory_order_relaxed);
    uint64_t released = atomic_load_explicit(&hold->released, memory_order_relaxed);
    atomic_store_explicit(&hold->holder, own, memory_order_relaxed);
    atomic_store_explicit(&hold->released, 0, memory_order_relaxed);
    if (last == own || last >> 32 != own >> 32) return;
    /* LLVM's runtime reports a release only afterwards. */
    if (!released) released = timeloom_probe_ticks();
    if (is_wait(since, released)) note_need(NEED_SIGNAL, (uint32_t)last, released, since);
}

void exclusion_released(uintptr_t lock) {
    struct last_hold *hold = hold_of(lock);
    if (atomic_load_explicit(&hold->holder, memory_order_relaxed) == as_holder(lock))
        atomic_store_explicit(&hold->released, timeloom_probe_ticks(), memory_order_relaxed);
}
