#include "copies.h"

#include <stdlib.h>

#include "stream.h"

enum { KEPT_AFTER_EXIT_NS = 1000000000 }; /* The copies of its exit record are still to come. */

struct listener {
    struct listener *next;
    uint32_t tid;
    uint64_t exited;
    uint64_t heard[]; /* For each slot an event's id, or 0. */
};

static int by_id(const void *one, const void *other) {
    uint64_t a = ((const struct source *)one)->id, b = ((const struct source *)other)->id;
    return (a > b) - (a < b);
}

bool copies_init(struct copies *copies, const struct source *sources, size_t count) {
    if (!count) return true;
    if (!(copies->sources = malloc(count * sizeof *sources))) return false;
    qsort(memcpy(copies->sources, sources, count * sizeof *sources), count, sizeof *sources, by_id);
    copies->source_count = count;
    for (size_t i = 0; i < count; i++)
        if (sources[i].slot >= copies->slot_count) copies->slot_count = sources[i].slot + 1;
    return true;
}

static void drop(struct listener **place) {
    struct listener *listener = *place;
    *place = listener->next;
    free(listener);
}

static struct listener **place_of(struct copies *copies, uint32_t tid, uint64_t time) {
    struct listener **place = &copies->buckets[tid % LISTENER_BUCKETS];
    while (*place && (*place)->tid != tid) {
        if ((*place)->exited && (*place)->exited + KEPT_AFTER_EXIT_NS < time) drop(place);
        else place = &(*place)->next;
    }
    return place;
}

bool is_copy(struct copies *copies, const struct perf_event_header *record) {
    if (!copies->source_count || record->type == PERF_RECORD_LOST) return false;
    struct source wanted = {.id = record_id(record)};
    const struct source *source =
        bsearch(&wanted, copies->sources, copies->source_count, sizeof wanted, by_id);
    if (!source) return false;
    uint32_t tid = record_task(record).tid;
    uint64_t time = record_time(record);
    struct listener **place = place_of(copies, tid, time);
    if (!*place && !(*place = calloc(1, sizeof **place + copies->slot_count * sizeof(uint64_t))))
        return false;
    struct listener *listener = *place;
    listener->tid = tid;
    /* A thread that execs takes the number of the main thread, which has exited by then. */
    if (listener->exited && record->type != PERF_RECORD_EXIT) {
        listener->exited = 0;
        memset(listener->heard, 0, copies->slot_count * sizeof(uint64_t));
    }
    if (!listener->heard[source->slot]) listener->heard[source->slot] = source->id;
    if (listener->heard[source->slot] != source->id) return true;

    const struct task_record *task = (const void *)record;
    if (record->type == PERF_RECORD_EXIT) listener->exited = time;
    if (record->type == PERF_RECORD_FORK && *(place = place_of(copies, task->tid, time))) drop(place);
    return false;
}

void copies_free(struct copies *copies) {
    for (size_t i = 0; i < LISTENER_BUCKETS; i++)
        while (copies->buckets[i]) drop(&copies->buckets[i]);
    free(copies->sources);
}
