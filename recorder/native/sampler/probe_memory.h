/* The probe's rings and tables fill as a program runs. They are resident in it, but are not its memory. */
#pragma once

#include <stdint.h>

struct probe_memory {
    int file; /* That of the arena, or 0. It is empty until the drain starts. */
    const struct arena *arena;
};

/* The most bytes of a process that they can be. */
int64_t probe_memory_of(struct probe_memory *memory, uint32_t pid);

void probe_memory_free(struct probe_memory *memory);
