/* Reads each process's memory, page faults and I/O from /proc. */
#pragma once

#include "stream.h"

/* Whether /proc numbers processes as perf events do. It may belong to another pid namespace. */
bool readings_possible(void);

/* Reads processes for a bounded time, from where the last call stopped. So the more processes there are,
 * the more rarely each is read, and the rings never wait long. */
void readings_take(struct stream *stream);

/* Writes the reading that was held back because nothing had changed. */
void readings_release(struct stream *stream, struct process *process);
void readings_release_all(struct stream *stream);
