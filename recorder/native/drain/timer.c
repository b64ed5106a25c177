/* The thread that makes the timer tick, by which probe/timer.c times the calls that are only counted. */
#include <sched.h>
#include <sys/mman.h>

#include "../turns.h"
#include "drain.h"

enum {
    PERIOD_NS = 950000, /* The kernel adds some slack, which keeps it out of step with a program's timers. */
    UNHEARD_TICKS = 16,
    PARKED_MS = 100,
};

/* Stubs do not read the timer. With a watch of 0, each thread's next stub calls the probe. */
static void clear_watches(struct drain *drain) {
    for (uint32_t index = 0; index < drain->arena->slots_used && index < MAX_SLOTS; index++) {
        uint32_t cell_slot = drain->arena->slots[index].cell_slot - 1;
        if (cell_slot >= drain->backed_slots) continue;
        union cell **watch = &drain->watches[cell_slot];
        if (!*watch || *watch == MAP_FAILED)
            *watch = mmap(NULL, sizeof **watch, PROT_READ | PROT_WRITE, MAP_SHARED, drain->memory,
                          (off_t)(ring_offset(drain->log_shift, cell_slot) + RING_BYTES));
        if (*watch != MAP_FAILED && (*watch)->word) (*watch)->word = 0;
    }
}

void *timer_run(void *argument) {
    struct drain *drain = argument;
    struct timer *timer = &drain->arena->timer;
    uint64_t previous = 0;
    ask_for_short_turns();
    for (int unheard = 0; !drain->stopping;) {
        drain->arena->heartbeat++;
        if (timer->parked) {
            futex_wait(&timer->parked, 1, PARKED_MS);
            unheard = 0;
            continue;
        }
        nanosleep(&(struct timespec){0, PERIOD_NS}, NULL);
        unheard = atomic_exchange(&timer->heard, 0) ? 0 : unheard + 1;
        /* A last tick follows, so that every thread finds out at its next call. */
        if (unheard >= UNHEARD_TICKS) timer->parked = 1;
        timer->slow_before = previous;
        previous = timer->latest;
        timer->latest = read_ticks(drain->use_tsc);
        if (drain->arena->policy & POLICY_PATCH) clear_watches(drain);
    }
    for (union cell **watch = drain->watches; watch < drain->watches + MAX_SLOTS; watch++)
        if (*watch && *watch != MAP_FAILED) munmap(*watch, sizeof **watch);
    return NULL;
}
