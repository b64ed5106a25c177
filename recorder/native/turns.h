/* For the recorder's threads, which among hundreds of busy ones would otherwise wait long for a CPU. */
#pragma once

#include <sched.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORTEST_SLICE_NS = 100000 };

/* From Linux 6.12 on, a thread that asks for short turns runs as soon as it wakes, even on a busy CPU. */
static inline void ask_for_short_turns(void) {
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
