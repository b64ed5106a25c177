/* The locks, conditions and semaphores that have been waited for, and so may be again. */
#pragma once

#include "waits.h"

/* A set's ways fill in order, so an empty first one stands for all. When the set is full, the one that was
 * waited for least recently makes room. Races here can lose a watch or its counts, and do no other harm. */
enum { SET_BITS = 10, WAYS = 4 };

struct watch {
    _Alignas(64) _Atomic uint64_t identity; /* The ticks at which it began. 0 once it has ended. */
    _Atomic uint64_t waited;                /* The ticks of the last wait. */
    _Atomic uint64_t patience;              /* Of holds.c. */
    _Atomic uint64_t signals, used, takes;  /* Of queues.c, as is the next. */
    _Atomic bool is_lock;
};

#pragma GCC visibility push(hidden)

extern _Atomic uintptr_t watched[WAYS << SET_BITS];
extern struct watch watches[WAYS << SET_BITS];

struct watch *watch(const void *address);
void watch_end(const void *address);
void watches_clear(void);

#pragma GCC visibility pop

#define GET(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define PUT(place, value) atomic_store_explicit(&(place), value, memory_order_relaxed)

static inline size_t hash_of(const void *address, unsigned bits) {
    return (size_t)((uint64_t)(uintptr_t)address * 0x9e3779b97f4a7c15u >> (64 - bits));
}

static inline struct watch *watch_of(const void *address) {
    size_t first = WAYS * hash_of(address, SET_BITS);
    if (LIKELY(!GET(watched[first]))) return NULL;
    for (size_t index = first; index < first + WAYS; index++)
        if (GET(watched[index]) == (uintptr_t)address) return &watches[index];
    return NULL;
}
