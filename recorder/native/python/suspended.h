/* The calls that are suspended, and those that have been and are not over. */
#pragma once

#include "python.h"
#include "task_notes.h"

struct suspended {
    uintptr_t key;   /* If it is the outermost of those that were suspended together. */
    uint32_t next;   /* In its bucket, or among the free ones. */
    uint32_t inner;  /* The next of those that were suspended together. */
    uint32_t code;
    uint32_t caller; /* On its lane, or 0. */
    uint32_t pid, recording; /* In which its beginning was noted, or 0. */
    bool running, yields;    /* The latter for a generator's. */
};

#pragma GCC visibility push(hidden)

/* 0 if memory runs out. An entry never moves, and only the thread that runs its call uses it. */
uint32_t suspended_take(uint32_t code);
void suspended_free(uint32_t id);
struct suspended *suspended_at(uint32_t id);
void suspended_put(uintptr_t key, uint32_t id);
/* Takes it out of the table. 0 if it is not there. */
uint32_t suspended_find(uintptr_t key);

#pragma GCC visibility pop
