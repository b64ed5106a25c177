#include "waiters.h"

#include "holds.h"
#include "queues.h"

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
    watches_clear();
    if (own->holding.count) own->holding.count = 0;
}

void waiters_start(void) {
    own_start();
    holds_start();
    queues_start();
    pthread_atfork(NULL, NULL, after_fork);
}

static void arrive(const void *address) {
    _Atomic uint64_t *bucket = bucket_of(address);
    uint64_t old = *bucket, bits = address_bits(address), count;
    do count = old & COUNT_MASK;
    while (!atomic_compare_exchange_weak(bucket, &old, (!old || old - count == bits ? bits : 0) + count + 1));
}

static void depart(const void *address) {
    _Atomic uint64_t *bucket = bucket_of(address);
    uint64_t old = *bucket;
    while (!atomic_compare_exchange_weak(bucket, &old, (old & COUNT_MASK) > 1 ? old - 1 : 0)) {}
}

/* The code is 0 when the probe itself is the caller. */
static bool enter(struct wait *wait, struct wrapped *function, const void *address) {
    wait->address = address;
    if (!(wait->code = wrapped_code(function))) return false;
    arrive(address);
    timeloom_probe_enter(wait->code);
    return true;
}

void wait_note(const struct wait *wait, enum sort sort, int holder) {
    NOTE(NOTE_WAIT, (uintptr_t)wait->address, sort, wait->code, (uint32_t)holder);
}

void wait_open(struct wait *wait, struct wrapped *function, const void *address, enum sort sort) {
    if (enter(wait, function, address)) wait_note(wait, sort, 0);
}

void wait_close(struct wait *wait, enum outcome outcome, int holder) {
    if (!wait->code) return;
    depart(wait->address);
    NOTE(NOTE_WAITED, (uintptr_t)wait->address, outcome, (uint32_t)holder);
    timeloom_probe_leave(wait->code);
    wait->code = 0;
}

static void abandon(void *wait) { wait_close(wait, GAVE_UP, 0); }

bool wait_enter(struct wait *wait, struct wrapped *function, const void *address) {
    if (!enter(wait, function, address)) return false;
    _pthread_cleanup_push(&wait->cleanup, abandon, wait);
    return true;
}

void wait_begin(struct wait *wait, struct wrapped *function, const void *address, enum sort sort,
                int holder) {
    if (wait_enter(wait, function, address)) wait_note(wait, sort, holder);
}

void wait_end(struct wait *wait, enum outcome outcome, int holder) {
    if (wait->code) _pthread_cleanup_pop(&wait->cleanup, 0);
    wait_close(wait, outcome, holder);
}
