#include "segments.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A segment goes as a whole, so up to one part in this many is kept beyond the need, or dropped early. */
enum { SHARES = 8, NAME_SIZE = 96 };

static void name_of(const struct segments *segments, const struct segment *segment, char name[NAME_SIZE]) {
    if (segment)
        snprintf(name, NAME_SIZE, "%s.%" PRIu64 ".%" PRIu64 ".%" PRIu64, segments->name, segment->number,
                 segment->start, segment->past);
    else
        snprintf(name, NAME_SIZE, "%s.next", segments->name);
}

static void drop_oldest(struct segments *segments) {
    char name[NAME_SIZE];
    name_of(segments, segments->older, name);
    unlinkat((int)segments->keeping.folder, name, 0);
    segments->all -= segments->older->size;
    memmove(segments->older, segments->older + 1, --segments->older_count * sizeof *segments->older);
}

int segments_start(struct segments *segments, struct keeping keeping, const char *name) {
    *segments = (struct segments){.keeping = keeping, .name = name, .file = -1};
    return segments_open(segments) && segments_name(segments, 0, true) ? 0 : errno;
}

bool segments_due(struct segments *segments, uint64_t now) {
    const struct segment *newest = &segments->newest;
    while (segments->older_count && !segments->unnamed && !*segments->keeping.pinned &&
           (segments->older_count > 1 ? segments->older[1] : *newest).start + segments->keeping.ns <= now)
        drop_oldest(segments);
    if (!segments->began) segments->began = now;
    return now >= segments->began + segments->keeping.ns / SHARES ||
           newest->size - newest->past >= (segments->keeping.bytes - segments->fixed) / SHARES;
}

bool segments_open(struct segments *segments) {
    char name[NAME_SIZE];
    name_of(segments, NULL, name);
    int file = openat((int)segments->keeping.folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0) return false;
    if (segments->unnamed) {
        segments->all -= segments->newest.size;
    } else if (segments->file >= 0) {
        if (segments->older_count == MOST_SEGMENTS) drop_oldest(segments);
        segments->older[segments->older_count++] = segments->newest;
        segments->newest.number++;
    }
    segments_close(segments);
    segments->file = file;
    segments->unnamed = true;
    segments->newest.size = segments->newest.past = 0;
    return true;
}

bool segments_name(struct segments *segments, uint64_t start, bool follows) {
    char before[NAME_SIZE], name[NAME_SIZE];
    struct segment *newest = &segments->newest;
    newest->start = segments->began = start;
    newest->past = newest->size;
    newest->number += !follows; /* A reader goes back only as far as the numbers follow one another. */
    name_of(segments, NULL, before);
    name_of(segments, newest, name);
    int folder = (int)segments->keeping.folder;
    if (renameat(folder, before, folder, name)) return false;
    segments->unnamed = false;
    while (!follows && segments->older_count) drop_oldest(segments);
    return true;
}

bool segments_reserve(struct segments *segments, size_t size, bool fixed) {
    uint64_t most = segments->keeping.bytes;
    if (fixed ? segments->fixed + size > most / 2 : segments->fixed + segments->newest.size + size > most)
        return false;
    while (segments->older_count && segments->fixed + segments->all + size > most) drop_oldest(segments);
    if (segments->fixed + segments->all + size > most) return false;
    if (fixed) {
        segments->fixed += size;
    } else {
        segments->all += size;
        segments->newest.size += size;
    }
    return true;
}

void segments_close(struct segments *segments) {
    if (segments->file >= 0) close(segments->file);
    segments->file = -1;
}
