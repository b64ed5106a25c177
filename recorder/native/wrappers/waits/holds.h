/* How long a thread holds the watched locks. */
#pragma once

#include "watches.h"

enum { MOST_HELD = 8 };

struct holding {
    uint32_t count;
    uint32_t untimed; /* The holds that it may yet leave untimed. */
    uint32_t streak;  /* Short holds in a row, */
    uint64_t streak_start; /* and the ticks before them. */
    struct hold {
        const void *lock;
        uint64_t since;
        uint32_t depth; /* A reader may take a lock again. */
        uint32_t watch;
    } holds[MOST_HELD];
};

#pragma GCC visibility push(hidden)

extern PER_THREAD struct holding holding;

void holds_start(void);
void hold_begin(const void *lock, struct watch *watch, bool shared);
/* Whether this thread's hold of the lock is being timed. */
bool hold_is_timed(const void *lock);
/* Notes the release if the hold was long, or if somebody is `waiting`. */
void hold_end(const void *lock, bool shared, bool waiting);

#pragma GCC visibility pop

/* Two readings of the clock cost more than a short hold does. So a thread that makes little else times only
 * some, but it times all those of a lock that has patience left from its last long hold. */
static inline bool hold_goes_untimed(const void *lock, struct watch *watch) {
    if (!holding.untimed || GET(watch->patience) || (holding.count && hold_is_timed(lock))) return false;
    holding.untimed--;
    return true;
}
