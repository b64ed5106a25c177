/* Who supplied the bytes that a thread read from a pipe, or made room for those that it wrote. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "../../pipes.h"
#include "waits.h"

enum direction { READS, WRITES };

/* A call that may move bytes through a pipe. */
struct flow {
    enum direction direction;
    int descriptor;
    size_t size; /* The most that it moves, or 1 if that is not known. */
    struct pipe *pipe; /* If NULL, nothing else is set. */
    uint64_t key, since, offset, others_offset;
};

#pragma GCC visibility push(hidden)

/* pipes.c. None changes errno. */
void flow_begin(struct flow *flow, enum direction direction, int descriptor, size_t size, uint64_t since);
void flow_finish(const struct flow *flow, ssize_t result);
void pipe_closes(int descriptor);

static inline void flow_end(const struct flow *flow, ssize_t result) {
    if (flow->pipe) flow_finish(flow, result);
}

/* descriptors.c. What the thread would read from or write to, or NULL. */
struct pipe *pipe_behind(int descriptor, enum direction direction, uint64_t now);
/* The number may mean something else from now on. */
void descriptor_changes(int descriptor);
void descriptor_closes(int descriptor);
void follow_pipes(void);

/* streams.c */
int descriptor_of(FILE *file); /* -1 for NULL. */
void follow_stdio(void);

#pragma GCC visibility pop
