/* Keeps only the newest part of one of the spool's files, for `record --last`. docs/probe.md describes the
 * segments, and formats/spool/parts.py reads them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What to keep, and where. */
struct keeping {
    int64_t folder; /* A descriptor. */
    uint64_t ns, bytes;
    const _Atomic int32_t *pinned; /* While it is set, none goes for its age. */
};

/* A segment begins with `past` bytes that stand for all the segments before it. */
struct segment {
    uint64_t number, start, past, size;
};

enum { MOST_SEGMENTS = 64 };

struct segments {
    struct keeping keeping;
    const char *name;
    int file;            /* The newest, or the one whose past is being written. */
    bool unnamed;        /* Whether it is the latter. */
    uint64_t fixed, all; /* The bytes in the file `name`, which always stays, and in all segments. */
    uint64_t began;      /* When the newest did. */
    struct segment newest, older[MOST_SEGMENTS];
    size_t older_count;
};

#pragma GCC visibility push(hidden)

/* Begins the first segment, which has no past. Returns an errno, or 0. */
int segments_start(struct segments *segments, struct keeping keeping, const char *name);

/* Removes those that are too old, and says whether it is time for a new one. */
bool segments_due(struct segments *segments, uint64_t now);

/* Makes `file` a new one, for the past. If that fails, all stays as it was. */
bool segments_open(struct segments *segments);

/* Lets readers see it. From `start` on, it lacks nothing. Without `follows`, a gap lies before it. */
bool segments_name(struct segments *segments, uint64_t start, bool follows);

/* Before a write to `file`, or with `fixed` to the file that stays. The oldest go to make room for it. */
bool segments_reserve(struct segments *segments, size_t size, bool fixed);

void segments_close(struct segments *segments);

#pragma GCC visibility pop
