/* Reads the Python stack of a thread of another process, while that thread waits for its CPU. */
#pragma once

#include "../cpython/cpython.h"
#include "interpreters.h"

enum { MOST_PYTHON_FRAMES = 1024 };

struct python_frame {
    uint64_t code; /* A hash of its record. */
    uint64_t anchor;
    uint32_t instruction;
    struct cpython_record *record; /* Unless an earlier stack from the same `remote` had it. */
};

enum python_outcome { PYTHON_READ, PYTHON_UNREAD, PYTHON_FORBIDDEN, PYTHON_UNKNOWN_VERSION };

struct python_stack {
    enum python_outcome outcome;
    bool truncated;
    char *thread_name; /* Now and then, if the thread has one in Python. */
    size_t count;
    struct python_frame frames[]; /* Innermost first, and without the hidden ones. */
};

/* What one reader remembers from stack to stack. It is freed with `free`. */
struct remote *remote_new(void);

/* NULL when memory runs out. `now` is in ns. Whatever the outcome, the records must be used. */
struct python_stack *remote_stack(struct remote *remote, const struct interpreter *interpreter, uint32_t tid,
                                  uint64_t now);

void python_stack_free(struct python_stack *stack);
