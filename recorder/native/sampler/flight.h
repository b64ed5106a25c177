/* The sampler as a flight recorder. The file `samples` then has only its header and Python's code objects.
 * All records go to segments, and each begins with the threads, mappings and states of that time. */
#pragma once

#include "stream.h"
#include "../flight/lasting.h"
#include "../flight/segments.h"

struct flight {
    struct segments segments;
    struct lasting lasting;
    int fixed;                /* The descriptor of `samples`, or -1 once a write to it has failed. */
    uint64_t latest, gap_end; /* Times in the records so far. */
    uint64_t retry_at;
    bool retelling;
};

/* Once the stream's file has its header. Returns an errno, or 0. */
int flight_start(struct stream *stream, struct keeping keeping);

/* For the records in the stream's buffer, before they are written. */
void flight_follow(struct stream *stream, const uint8_t *records, size_t size);

/* With an empty buffer: begins a new segment if one is due, or if the last could not be written. */
void flight_turn(struct stream *stream);

void flight_free(struct flight *flight);
