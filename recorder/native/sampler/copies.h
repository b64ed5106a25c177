/* A thread that starts while the recorder attaches may inherit its parent's events and also get its own.
 * It and all its descendants would then report everything twice. Of such copies the first to speak is heard.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An opened event. Those of one slot count the same thing on the same CPU. */
struct source {
    uint64_t id, slot;
};

enum { LISTENER_BUCKETS = 4096 };

struct copies {
    struct source *sources; /* Sorted by id. With none, no record is a copy. */
    size_t source_count, slot_count;
    struct listener *buckets[LISTENER_BUCKETS];
};

bool copies_init(struct copies *copies, const struct source *sources, size_t count);

/* Records must come in time order. */
bool is_copy(struct copies *copies, const struct perf_event_header *record);

void copies_free(struct copies *copies);
