/* What each thread keeps for itself. libc takes thread-local variables out of the thread's stack, so it all
 * lies behind one pointer, and is made when it is first needed. */
#pragma once

#include "watches.h"

enum { MOST_HELD = 16, ROLES = 8, PLACES = 8 };

/* Of holds.c. */
struct holding {
    uint32_t count;
    uint32_t untimed;      /* The holds that it may yet leave untimed. */
    uint32_t streak;       /* Short holds in a row, */
    uint64_t streak_start; /* and the ticks before them. */
    struct hold {
        const void *lock;
        uint64_t since;
        uint32_t depth; /* A reader may take a lock again. */
        uint32_t watch;
    } holds[MOST_HELD];
};

/* Of queues.c: a thread's part in a queue. It is a consumer if it waited or took before it signalled. */
struct role {
    struct watch *watch;
    uint64_t identity;
    const void *mutex; /* A consumer's, or its semaphore. NULL for a producer. */
    uint64_t noted, noted_take;
    uint32_t takes, signals; /* A consumer's own, since it last waited. */
    bool has_signalled;
};

/* Of futexes.c. */
struct place {
    const void *caller;
    uint64_t era, module, offset;
};

struct own {
    bool consumes; /* Whether the thread has ever waited for a condition. */
    struct holding holding;
    struct role roles[ROLES];
    struct place places[PLACES];
    unsigned oldest_place;
    struct once *next_once;
};

#pragma GCC visibility push(hidden)

/* Before the thread has its own, and after its end, this points to zeros that must not be written. */
extern _Thread_local struct own *own __attribute__((tls_model("initial-exec")));
extern struct own blanks[2];

void own_start(void);
bool own_make(void);

#pragma GCC visibility pop

/* Whether `own` may be written. */
static inline bool has_own(void) {
    return LIKELY((uintptr_t)own - (uintptr_t)blanks >= sizeof blanks) || own_make();
}
