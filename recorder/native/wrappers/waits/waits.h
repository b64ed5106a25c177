/* Wrappers for `record --locks` and `record --io`. docs/locks.md explains the design. */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "../../probe/wrapping.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Defines a function of libc under another C name, out of reach of the headers' redirects and attributes. */
#define WRAPPER(type, name, parameters)                  \
    EXPORT type wrap_##name parameters __asm__(#name); \
    type wrap_##name parameters

/* formats/spool/libraries/waits.py reads these. In place of a holder, a futex has its bits and a barrier its
 * size. */
enum note {
    NOTE_WAIT = NOTES_OF_WAITS, /* address, sort, code, holder's tid; of a futex also its caller's place */
    NOTE_WAITED,                /* address, outcome, holder's tid */
    NOTE_RELEASE,               /* address, whether a reader's, whether untimed, first ticks if long */
    NOTE_SIGNAL,                /* address, whether to all */
    NOTE_BLOCKED,               /* code, ticks at entry, bytes, descriptor */
    NOTE_TAKEN,                 /* address */
    NOTE_WAKE,                  /* futex, most to wake, bits */
    NOTE_REQUEUE,               /* futex, most to wake, most to move, futex to move them to */
    NOTE_WOKE_NOBODY,           /* futex: takes back the thread's last wake */
    NOTE_MOVED_NOBODY,          /* both futexes: takes back its last requeue */
    NOTE_PUT,                   /* watch, number of the signal */
    NOTE_GOT,                   /* watch, signals used up before this run of takes, signals since, take */
};
/* The holder of a shared mutex may be in another process. The reader tells which futexes are locks. */
enum sort {
    FOR_LOCK,
    FOR_SHARED_MUTEX,
    FOR_READING,
    FOR_SIGNAL,
    FOR_THREAD,
    FOR_BARRIER,
    FOR_FUTEX,
    FOR_FUTEX_LOCK,
};
enum outcome { SUCCEEDED, GAVE_UP, REFUSED, TIMED_OUT };
enum { LONG_HOLD_NS = 5000 };

#pragma GCC visibility push(hidden)

/* Whether TIMELOOM_WAITS names this part, and something records. */
bool wanted(const char *part);
/* Sets `real`, and returns it. */
void *resolve(struct wrapped *function);

#pragma GCC visibility pop

/* Constructors resolve every row, since dlsym is not safe in a signal handler. An allocator, or another
 * library's constructor, can call a wrapper earlier still. */
static inline void *real_of(struct wrapped *function) {
    void *real = atomic_load_explicit(&function->real, memory_order_relaxed);
    return LIKELY(real) ? real : resolve(function);
}
