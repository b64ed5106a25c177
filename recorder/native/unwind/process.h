/* The code that each sampled process has mapped, as of the record being handled. */
#pragma once

#include "module.h"

struct mapping {
    uint64_t start, end, offset;
    struct module *module; /* NULL for code that has no file. */
};

enum { READING_RESIDENT, READING_FAULTS, READING_READ, READING_WRITTEN, READING_COUNT };

struct reading {
    uint64_t time;
    int64_t values[READING_COUNT];
};

struct process {
    struct process *next;
    uint32_t pid, threads;
    struct mapping *mappings; /* Sorted, and none overlap. */
    size_t count;
    bool met;               /* Its mappings are known, from its start or from /proc. */
    bool watched;           /* It was seen to start or to exec, and /proc still has it. */
    bool ours;              /* The recorder started it after the program, as a helper. */
    bool command_known;     /* It has been sent, or it is the parent's. */
    bool reading_held;      /* `reading` has not been written. */
    struct reading reading; /* The latest. */
};

enum { PROCESS_BUCKETS = 1024 };

struct processes {
    struct process *buckets[PROCESS_BUCKETS];
};

/* Adds the process if it is new. NULL when memory runs out, which the functions below accept. */
struct process *process_of(struct processes *all, uint32_t pid);

/* Replaces whatever was in the range. The kernel reports no unmapping, so this is also how dlclose shows. */
void process_map(struct process *process, struct mapping mapping);

/* Starts the process afresh with a copy of its parent's mappings, or with none after an exec. */
void process_reset(struct process *process, const struct process *parent);

const struct mapping *process_mapping(const struct process *process, uint64_t address);
void process_forget(struct processes *all, uint32_t pid);
void processes_free(struct processes *all);
