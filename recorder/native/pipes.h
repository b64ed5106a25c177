/* What all recorded processes know of each pipe, under `record --io`. wrappers/waits/pipes.c keeps it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { PIPE_ROWS = 128, PIPE_WAYS = 4, PIPE_TURNS = 64, PIPE_CLOSES = 4 };

/* A thread began a call, when so many bytes had passed its end of the pipe. */
struct pipe_turn {
    _Atomic uint64_t task; /* `pid << 32 | tid`, or 0 while the rest is written. */
    _Atomic uint64_t offset, ticks;
};

struct pipe_end {
    _Atomic uint64_t moved;
    _Atomic uint64_t claimed; /* For writers: with the bytes of the calls that are under way. */
    _Atomic uint32_t turn_count, close_count;
    struct {
        _Atomic uint64_t target, source, given;
    } noted; /* The last need at this end. */
    struct pipe_turn turns[PIPE_TURNS], closes[PIPE_CLOSES];
};

/* A pipe, a FIFO, or what one of a pair of sockets receives. */
struct pipe {
    _Atomic uint64_t key, used;
    _Atomic uint64_t peer; /* The key of the other socket, or 0. */
    _Atomic uint32_t capacity;
    struct pipe_end ends[2]; /* As pipe(2) numbers them. */
};

struct pipes {
    struct pipe rows[PIPE_ROWS][PIPE_WAYS];
};
