/* How long a thread holds the watched locks. */
#pragma once

#include "own.h"

#pragma GCC visibility push(hidden)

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
    struct holding *holding = &own->holding;
    if (!holding->untimed || GET(watch->patience) || (holding->count && hold_is_timed(lock))) return false;
    holding->untimed--;
    return true;
}
