#include "watches.h"

enum { ENDED = 1, FIRST_PATIENCE = 4096 };

_Atomic uintptr_t watched[WAYS << SET_BITS];
struct watch watches[WAYS << SET_BITS];
static _Atomic bool any;

static struct watch *begin(const void *address, uint64_t now) {
    size_t first = WAYS * hash_of(address, SET_BITS), oldest = first;
    for (size_t index = first + 1; index < first + WAYS; index++)
        if (GET(watches[index].waited) < GET(watches[oldest].waited)) oldest = index;
    struct watch *new = &watches[oldest];
    PUT(new->signals, 0), PUT(new->used, 0), PUT(new->takes, 0), PUT(new->is_lock, false);
    PUT(new->patience, FIRST_PATIENCE), PUT(new->identity, now), PUT(any, true);
    watched[oldest] = (uintptr_t)address;
    return new;
}

struct watch *watch(const void *address) {
    uint64_t now = timeloom_probe_ticks();
    struct watch *found = watch_of(address);
    if (!found) found = begin(address, now);
    PUT(found->waited, now);
    return found;
}

void watch_end(const void *address) {
    struct watch *found = watch_of(address);
    if (!found) return;
    PUT(watched[found - watches], ENDED);
    PUT(found->identity, 0), PUT(found->waited, 0);
}

void watches_clear(void) {
    for (size_t index = 0; any && index < WAYS << SET_BITS; index++)
        if (GET(watched[index])) watched[index] = watches[index].identity = watches[index].waited = 0;
    any = false;
}
