/* Puts Python's frames in a call chain, in place of the interpreter's, for formats/perf/python_code.py. */
#pragma once

#include "remote.h"

/* A frame is a word with PYTHON_BIT, its code's id, its instruction, and a lowest bit of 1. So it is the same
 * frame with 1 taken off, as is done to a return address. */
enum { PYTHON_BIT = 62, CODE_SHIFT = 30 };

/* A chain of an interpreter's that has no Python frames ends with this, less its python_outcome. */
enum { PYTHON_MARKERS = -4000 };

struct stream;

/* Writes the records that the stack brings, unless the file has them. */
void python_define(struct stream *stream, struct python_stack *stack);

/* `chain` is of user code, and has space for MOST_PYTHON_FRAMES + 2 more words. `positions` has the stack
 * pointers of its addresses, or is NULL. Returns its new length. */
size_t python_weave(struct stream *stream, const struct process *process,
                    const struct interpreter *interpreter, const struct python_stack *stack, uint64_t *chain,
                    size_t length, const uint64_t *positions);
