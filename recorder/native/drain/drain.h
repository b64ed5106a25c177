/* The recorder's thread that empties the rings into the spool. recorder/drain.py is its Python face. */
#pragma once

#include <semaphore.h>

#include "flight.h"
#include "trees.h"

struct view {
    void *memory;
    size_t size;
};

/* The drain's side of a slot. The program can scribble on the arena, so positions are kept here. */
struct reader {
    struct slot *slot;
    struct view ring_view, tree_view; /* Kept for the slot's next user. */
    const uint64_t *ring;
    uint32_t ring_words, namings;
    struct packer packer;
    struct snapshot snapshot;
    struct open_calls calls; /* Only a flight recorder follows them. */
    uint64_t head, tail;
    uint64_t next_calls, next_transfers; /* When each snapshot is due, in ns. */
    bool begun, ended;
    bool unmapped; /* For lack of memory. */
    bool listed; /* Whether there was space to tell the spool of this stream. */
    bool cut;    /* Some of its events did not fit, so the later ones would make no sense. */
};

struct drain {
    struct arena *arena;
    int memory, commands;
    bool use_tsc;
    uint32_t backed_slots, log_shift;
    pthread_t thread, timer_thread;
    sem_t started;
    _Atomic bool stopping;
    bool capped, lacks_definitions;
    uint64_t quiet_since; /* When logging stopped, in ns; 0 while it goes on. */
    uint64_t settled, last_clock;
    uint32_t log_size, filtered_size; /* How much of the log of definitions the spool and the filter have. */
    uint32_t window;
    uint64_t counts[COUNTS];
    uint64_t streams, listed_streams;
    struct reader readers[MAX_SLOTS], *live[MAX_SLOTS];
    union cell *watches[MAX_SLOTS]; /* The timer's own views. */
    struct process_record process_records[CELL_ROWS * 64];
    struct flight *flight; /* Or NULL. */
    struct writer writer;
};

void *timer_run(void *drain);
struct clock_body read_clocks(bool use_tsc);
int by_stream(const void *left, const void *right); /* For pointers to readers. */
void write_beginning(struct drain *drain, const struct reader *reader);
void write_name(struct drain *drain, const struct reader *reader);
void write_stopped(struct drain *drain);
void drain_write_first_clock(struct drain *drain);
void drain_set_window(struct drain *drain, size_t live);
/* Returns the number of live threads. */
size_t drain_once(struct drain *drain, bool last);
/* Gives back the memory of the rings and trees of these slots. */
void drain_discard(const struct drain *drain, uint32_t first, uint32_t count);
