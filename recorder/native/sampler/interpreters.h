/* Which of the sampled processes run CPython. The sampler's thread keeps this for the readers. */
#pragma once

#include <pthread.h>

#include "../unwind/process.h"

struct interpreter {
    uint32_t pid;
    uint32_t serial;  /* Differs from one process to the next, and after an exec. */
    uint64_t version; /* Py_Version, or 0 before 3.11. */
    uint64_t runtime; /* The address of _PyRuntime. */
    const struct module *module;
    bool patched; /* Calls of its own functions are logged, so it is wanted as a native program. */
};

struct interpreters {
    pthread_mutex_t lock;
    void *by_pid; /* A tree of tsearch. */
    uint32_t serials;
    struct build *builds;
};

/* Looks into a module when it is first seen. */
void interpreters_examine(struct interpreters *all, const struct module *module);

/* Whether that is the code of an interpreter which can be read. */
bool interpreters_map(struct interpreters *all, uint32_t pid, struct mapping mapping);
/* Takes the stubs of any module that --probe has patched. */
void interpreters_patch(struct interpreters *all, uint32_t pid, struct module *stubs);
void interpreters_fork(struct interpreters *all, uint32_t pid, uint32_t parent);
void interpreters_forget(struct interpreters *all, uint32_t pid);
bool interpreters_find(struct interpreters *all, uint32_t pid, struct interpreter *found);
void interpreters_free(struct interpreters *all);
