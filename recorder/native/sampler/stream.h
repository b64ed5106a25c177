/* Writes the kernel's records to the sample file, with call chains in place of stack copies.
 * docs/probe.md describes the file. */
#pragma once

#include <linux/perf_event.h>
#include <time.h>

#include "probe_memory.h"
#include "python_chains.h"
#include "readers.h"
#include "../unwind/precise.h"

enum {
    RECORD_UNWRITTEN = 0x7400,
    RECORD_ROUND,
    RECORD_END,
    RECORD_TOTALS,
    RECORD_SWITCHES,
    RECORD_GAP,
    RECORD_READING,
    RECORD_IDS,
    RECORD_BOOT,
    RECORD_CHECKSUM,
    RECORD_PYTHON_CODE,
};
enum { STATE_BITS = 2, ENDLESS_BITS = 62 }; /* A gap that ends at `1 << ENDLESS_BITS` never does. */
enum { EVENT_LIMIT = 64, RECORD_LIMIT = 1 << 16, STREAM_BUFFER = 4 * RECORD_LIMIT };
enum { CHAIN_LIMIT = 4096, WOVEN_LIMIT = CHAIN_LIMIT + MOST_PYTHON_FRAMES + 2 };

/* Every event is opened with IDENTIFIER, IP, TID, TIME and STREAM_ID. So a sample begins with these words,
 * and any other record ends with TID, TIME, STREAM_ID and IDENTIFIER. */
enum { SAMPLE_IP = 2, SAMPLE_TID = 3, SAMPLE_TIME = 4, SAMPLE_FIXED = 6, TRAILER = 4, TRAILER_TIME = 3 };
enum { MISC_PREEMPTED = 1 << 14 }; /* Of a switch. */

struct task {
    uint32_t pid, tid;
};

struct task_record {
    struct perf_event_header header;
    uint32_t pid, parent, tid, parent_tid;
};

/* It begins each write, and covers the rest of it. See formats/perf/checksums.py. */
struct checksum {
    struct perf_event_header header;
    uint32_t size, crc;
};

/* What a failed write took with it, or what came after it. */
struct unwritten {
    uint64_t samples, switches;
};

struct stream {
    int fd, commands; /* The latter is the file for send_command, or -1. */
    struct flight *flight; /* Or NULL. */
    uint64_t sample_type;
    uint64_t space;      /* The bytes that may yet be written. */
    uint64_t switch_space; /* Of those, the most for switches, which would else crowd out the samples. */
    bool switches_ended;
    int64_t clock_offset; /* Of our time namespace. The kernel stamps its records outside any. */
    bool broken;        /* A write failed. Nothing follows it, so the file is merely cut short. */
    bool records_lost;  /* Thread counts are unreliable from then on. */
    struct unwritten unwritten;
    size_t used;
    struct perf_event_header *switches; /* The latest record of them, while it is in the buffer. */
    size_t next_bucket;                 /* Of the processes, to take readings of. */
    struct probe_memory probe_memory;
    uint64_t buffer[STREAM_BUFFER / sizeof(uint64_t)];
    struct module *modules;
    struct processes processes;
    struct rule_cache cache;
    struct moment moment;

    bool wants_python;
    bool in_snapshot;
    struct interpreters interpreters;
    struct reader *readers; /* A list of all. */
    uint64_t python_seen;   /* When an interpreter last began or was sampled, or 0. */
    uint64_t other_samples; /* Since then. */
    void *python_codes;     /* A tree of tsearch. */
    uint32_t python_code_count;
    uint64_t positions[CHAIN_LIMIT], woven[WOVEN_LIMIT];
};

/* Records must come in time order. */
void stream_record(struct stream *stream, const struct perf_event_header *record);

/* As stream_record, for a sample at `position` in the ring of `reader`, which may be NULL. */
void stream_sample(struct stream *stream, const struct perf_event_header *record, struct reader *reader,
                   uint64_t position);

/* Takes records that describe processes which were already running. */
void stream_snapshot(struct stream *stream, const uint8_t *records, size_t size);

/* No switch from this time on is written. */
void stream_end_switches(struct stream *stream, uint64_t time);

/* Adds a record of `count` words, and returns them to be filled in. */
uint64_t *stream_append(struct stream *stream, uint32_t type, size_t count);

uint64_t record_time(const struct perf_event_header *record);
uint64_t record_id(const struct perf_event_header *record);
struct task record_task(const struct perf_event_header *record);
/* How many words of a sample come before its stack. */
size_t fixed_words(const struct stream *stream, const struct perf_event_header *record);
/* For records that are to be the next in a file. */
struct checksum checksum_for(int file, const void *records, size_t size);
void stream_flush(struct stream *stream);

static inline uint64_t kernel_now(const struct stream *stream) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec - (uint64_t)stream->clock_offset;
}
