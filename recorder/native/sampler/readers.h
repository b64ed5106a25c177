/* Python's frames are on the heap, and so must be read at the moment of the sample. Each CPU has a thread for
 * that, which the kernel wakes at each sample. It takes the CPU from the sampled thread, which so stands
 * still without being stopped or signalled. */
#pragma once

#include <linux/perf_event.h>

#include "remote.h"

struct stream;

/* An event that triggers samples. */
struct trigger {
    int64_t fd, cpu, id;
    int64_t interval; /* In ns between samples, if it measures time and counts the reader's too. Else 0. */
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

/* A reader runs just after each sample, so none would ever fall on it, and an event that counts a whole CPU
 * would charge its time to the programs. Gives its thread id whenever a sample of that event is due to it. */
uint32_t reader_claim(struct reader *reader, uint64_t id);

void reader_free(struct reader *reader);
