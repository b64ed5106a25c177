/* Python's frames are on the heap, and so must be read at the moment of the sample. Each CPU has a thread for
 * that, which the kernel wakes at each sample. It takes the CPU from the sampled thread, which so stands
 * still without being stopped or signalled. */
#pragma once

#include <linux/perf_event.h>

#include "remote.h"

struct stream;

/* An event that triggers samples. */
struct trigger {
    int32_t fd, cpu;
};

/* `nudge` is an eventfd, by which a reader asks for the rings to be drained. NULL when memory runs out. */
struct reader *reader_new(struct stream *stream, struct perf_event_mmap_page *ring, int cpu,
                          const struct trigger *triggers, size_t count, int nudge);

/* Starts or ends the waking. The thread starts when it is first needed. */
void reader_switch(struct reader *reader, bool on);

/* For the sample at a position in the ring, or NULL if its thread may have moved on before it was read.
 * Positions must rise. The stack lasts until the next call, and the stream has its code's records. */
const struct python_stack *reader_stack(struct reader *reader, uint64_t position, uint32_t tid,
                                        uint64_t time);

void reader_free(struct reader *reader);
