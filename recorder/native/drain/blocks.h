/* The blocks of a spool's `events` file. formats/spool/blocks.py reads them. */
#pragma once

#include <stddef.h>

#include "../arena.h"
#include "../flight/segments.h"

enum block_kind {
    BLOCK_CLOCK = 1,
    BLOCK_DEFINITIONS,
    BLOCK_BEGIN,
    BLOCK_EVENTS,
    BLOCK_END,
    BLOCK_COUNTS,
    BLOCK_CLOSE,
    BLOCK_TREE,
    BLOCK_SPILLED, /* A count of rows, each four varints: definition, calls, 0, ticks. */
    BLOCK_STOPPED, /* The ticks at which logging stopped. */
    /* For a tree that did not fit, a tree_body whose rows are transfers: kind, the keys of the counted and of
     * the logged call, and ticks. */
    BLOCK_TRANSFERS,
    BLOCK_SHORT_PROCESSES, /* As BLOCK_PROCESSES, without `tid` and `since`. No longer written. */
    BLOCK_NAME,
    BLOCK_RESUMED, /* A count of rows, each two varints: definition and resumptions. */
    BLOCK_PAST,    /* Earlier blocks are gone. It has their last counts. */
    BLOCK_PROCESSES, /* process_records, in no order and without their commands. */
};

enum ending { ENDED_IN_ORDER, ENDED_ABRUPTLY, STILL_RUNNING };

enum {
    BLOCK_WORDS = 1 << 16,  /* The most ring words in one block. */
    MOST_EVENT_BYTES = 15,  /* Varints of 32 and of 64 bits. */
    MOST_BODY_BYTES = 1 << 20,
};

struct block_header {
    uint64_t checksum; /* Of all that follows in the block. */
    uint32_t kind;
    uint32_t size; /* Of the body, a multiple of 8. */
};

struct clock_body {
    uint64_t ticks, ns; /* One moment on both clocks, after every event up to the next such block. */
    uint64_t settled;   /* The events before this time, in ns, are all in earlier blocks. */
};

struct begin_body {
    uint64_t stream, ticks;
    uint32_t pid, tid;
    uint64_t first_stream, own_tid; /* Version 1 lacks these. */
};

/* Followed by two varints for each event: its code, and the ticks since the one before. */
struct events_body {
    uint64_t stream, ticks, count;
};

struct end_body {
    uint64_t stream, ticks, ending;
    char name[NAME_BYTES];
};

struct name_body {
    uint64_t stream;
    char name[GIVEN_NAME_BYTES];
};

/* What has changed in a tree between two times. Followed by varints: the parent and key of each new node, and
 * then a node's index, added calls and added ticks for each row. */
struct tree_body {
    uint64_t stream, start, end, since;
    uint32_t current, new_nodes, rows, unused;
};

/* What the packing of one stream carries from block to block. */
struct packer {
    uint64_t stream, epoch, ticks;
};

struct writer {
    int file;
    int error; /* Of the first write that failed. Nothing is written after it. */
    uint64_t limit; /* Of the size of the file. */
    struct segments *segments; /* A flight recorder's, or NULL. */
    bool fixed;                /* Whether the file is the one beside them. */
    uint64_t events, dropped_events;
    uint64_t pending_events;
    size_t pending; /* Bytes of whole blocks in the buffer. */
    uint64_t size;  /* Bytes of whole blocks in the file. */
    uint64_t buffer[2 * MOST_BODY_BYTES / 8];
};

void write_block(struct writer *writer, enum block_kind kind, const void *body, size_t size);
/* Returns how many words it took: none if the file would grow beyond `ceiling`, and fewer than all where the
 * clock steps back, which begins a new block. */
size_t write_events(struct writer *writer, struct packer *packer, const uint64_t *words, size_t length,
                    uint64_t ceiling);
void writer_flush(struct writer *writer);

/* A body can be made in place, and is then finished. */
static inline uint8_t *next_body(struct writer *writer) {
    return (uint8_t *)writer->buffer + writer->pending + sizeof(struct block_header);
}
void finish_block(struct writer *writer, enum block_kind kind, size_t size);

static inline bool writer_fits(const struct writer *writer, size_t body_size, uint64_t ceiling) {
    return writer->size + writer->pending + sizeof(struct block_header) + (body_size + 7) / 8 * 8 <= ceiling;
}

static inline uint8_t *put_varint(uint8_t *out, uint64_t value) {
    for (; __builtin_expect(value >= 0x80, 0); value >>= 7) *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}
