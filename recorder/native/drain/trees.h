/* Snapshots of the threads' trees of call paths. */
#pragma once

#include "blocks.h"

struct figures {
    uint64_t calls, ticks;
};

/* Transfers change in few nodes and are wanted promptly, so they have snapshots of their own. */
enum part { PART_CALLS, PART_TRANSFERS, PARTS };

struct told {
    struct figures figures;
    enum part part;
};

/* How much of one thread's tree the spool has been told. */
struct snapshot {
    const struct node *nodes;
    const union cell *cells;
    struct told *told;
    uint32_t told_count, node_count;
    uint64_t stream, ticks[PARTS];
};

/* Writes what has changed, as far as it fits below `ceiling`. Returns whether all did. With `tells_current`,
 * it is news too that a call is still open. */
bool snapshot_write(struct snapshot *snapshot, enum part part, bool tells_current, struct writer *writer,
                    const struct slot *slot, uint64_t now, uint64_t ceiling);

/* Writes the nodes that have been told once more, with no figures. */
void snapshot_retell(const struct snapshot *snapshot, struct writer *writer);

/* Writes the transfers that were never written, without their paths. */
void snapshot_write_transfers(const struct snapshot *snapshot, struct writer *writer, uint64_t now,
                              uint64_t ceiling);

/* Adds the calls that were never written to the functions' totals. */
void snapshot_spill(const struct snapshot *snapshot, struct arena *arena);

void write_spilled(struct writer *writer, const struct arena *arena);

enum { MOST_SPILLED_BYTES = 24 }; /* For one function, in practice. */
