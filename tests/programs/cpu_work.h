/* Work that takes a fixed amount of CPU time, and half of it in the function that argv[1] names. */
#pragma once
#include <string.h>

#include "spin.h"

static const char *halved = "";

HIDDEN uint64_t cpu_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return (uint64_t)t.tv_sec * 1000000000u + (uint64_t)t.tv_nsec;
}

HIDDEN void work_as(const char *name, uint64_t us) {
    uint64_t end = cpu_ns() + (strcmp(name, halved) ? us : us / 2) * 1000;
    while (cpu_ns() < end)
        for (int i = 0; i < 20000; i++) __asm__ volatile("");
}
#define WORK(us) work_as(__func__, us)
