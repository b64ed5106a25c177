#include "waiters.h"

/* What glibc's own waits use. Unlike pthread_cleanup_push these need no libgcc_s, and longjmp runs them too.
 */
void _pthread_cleanup_push(struct _pthread_cleanup_buffer *buffer, void (*routine)(void *), void *argument);
void _pthread_cleanup_pop(struct _pthread_cleanup_buffer *buffer, int execute);

enum { COUNT_MASK = (1 << COUNT_BITS) - 1 };

_Atomic uint64_t buckets[1 << BUCKET_BITS];

/* The threads that waited are not in the child. */
static void after_fork(void) {
    for (size_t index = 0; index < sizeof buckets / sizeof *buckets; index++)
        if (buckets[index]) buckets[index] = 0;
}

void waiters_start(void) { pthread_atfork(NULL, NULL, after_fork); }

static void arrive(const void *address) {
    _Atomic uint64_t *bucket = bucket_of(address);
    uint64_t old = *bucket, own = address_bits(address), count;
    do count = old & COUNT_MASK;
    while (!atomic_compare_exchange_weak(bucket, &old, (!old || old - count == own ? own : 0) + count + 1));
}

static void depart(const void *address) {
    _Atomic uint64_t *bucket = bucket_of(address);
    uint64_t old = *bucket;
    while (!atomic_compare_exchange_weak(bucket, &old, (old & COUNT_MASK) > 1 ? old - 1 : 0)) {}
}

static void close_call(const struct wait *wait, enum outcome outcome, int holder) {
    depart(wait->address);
    NOTE(NOTE_WAITED, (uintptr_t)wait->address, outcome, (uint32_t)holder);
    timeloom_probe_leave(wait->code);
}

static void abandon(void *wait) { close_call(wait, GAVE_UP, 0); }

/* The code is 0 when the probe itself is the caller. */
void wait_begin(struct wait *wait, struct wrapped *function, const void *address, enum sort sort,
                int holder) {
    wait->address = address;
    if (!(wait->code = wrapped_code(function))) return;
    arrive(address);
    timeloom_probe_enter(wait->code);
    NOTE(NOTE_WAIT, (uintptr_t)address, sort, wait->code, (uint32_t)holder);
    _pthread_cleanup_push(&wait->cleanup, abandon, wait);
}

void wait_end(struct wait *wait, enum outcome outcome, int holder) {
    if (!wait->code) return;
    _pthread_cleanup_pop(&wait->cleanup, 0);
    close_call(wait, outcome, holder);
}
