/* Which addresses are being waited for, so that only a release or a signal that matters is logged. */
#pragma once

#include <pthread.h>

#include "watches.h"

/* A bucket has an address in its high bits and a count of waiters in the low ones; it is 0 without any.
 * While two addresses share it, the address is 0 and stands for all. */
enum { BUCKET_BITS = 12, COUNT_BITS = 16 };

struct wait {
    const void *address;
    uint32_t code;
    struct _pthread_cleanup_buffer cleanup;
};

#pragma GCC visibility push(hidden)

extern _Atomic uint64_t buckets[1 << BUCKET_BITS];

void waiters_start(void);
/* Opens the call. It is closed by wait_end, or when cancellation or longjmp leaves the frame of `wait`. */
void wait_begin(struct wait *wait, struct wrapped *function, const void *address, enum sort sort, int holder);
void wait_end(struct wait *wait, enum outcome outcome, int holder);
/* wait_begin in two steps. Whatever is slow about a thread's first event is over after the first. */
bool wait_enter(struct wait *wait, struct wrapped *function, const void *address);
void wait_note(const struct wait *wait, enum sort sort, int holder);
/* For a call that an exception may leave, which would not take the cleanup off glibc's list. */
void wait_open(struct wait *wait, struct wrapped *function, const void *address, enum sort sort);
void wait_close(struct wait *wait, enum outcome outcome, int holder);

#pragma GCC visibility pop

static inline enum outcome posix_outcome(int result) {
    if (!result || result == EOWNERDEAD) return SUCCEEDED;
    return result == ETIMEDOUT ? TIMED_OUT : result == EINTR ? GAVE_UP : REFUSED;
}

static inline _Atomic uint64_t *bucket_of(const void *address) {
    return &buckets[hash_of(address, BUCKET_BITS)];
}

static inline uint64_t address_bits(const void *address) {
    return (uint64_t)(uintptr_t)address << COUNT_BITS;
}

static inline bool awaited(const void *address) {
    uint64_t bucket = atomic_load_explicit(bucket_of(address), memory_order_relaxed);
    if (LIKELY(!bucket)) return false;
    return !(bucket >> COUNT_BITS) || !((bucket ^ address_bits(address)) >> COUNT_BITS);
}
