/* The thread that advances the beat, by which probe/beats.c times the calls that are only counted. */
#include <sched.h>

#include "drain.h"

enum {
    BEAT_NS =
        950000, /* The kernel adds some slack, and that keeps beats out of step with a program's timers. */
    UNHEARD_BEATS = 16,
    PARKED_MS = 100,
    SHORTEST_SLICE_NS = 100000,
};

/* From Linux 6.12 on, a thread that asks for short turns runs as soon as it wakes, even on a busy CPU. */
static void ask_for_short_turns(void) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes;
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) || attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = SHORTEST_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void *beat_run(void *argument) {
    struct drain *drain = argument;
    struct beat *beat = &drain->arena->beat;
    uint64_t previous = 0;
    ask_for_short_turns();
    for (int unheard = 0; !drain->stopping;) {
        drain->arena->pulse++;
        if (beat->parked) {
            futex_wait(&beat->parked, 1, PARKED_MS);
            unheard = 0;
            continue;
        }
        nanosleep(&(struct timespec){0, BEAT_NS}, NULL);
        unheard = atomic_exchange(&beat->heard, 0) ? 0 : unheard + 1;
        /* A last beat follows, so that every thread finds out at its next call. */
        if (unheard >= UNHEARD_BEATS) beat->parked = 1;
        beat->slow_before = previous;
        previous = beat->latest;
        beat->latest = read_ticks(drain->use_tsc);
    }
    return NULL;
}
