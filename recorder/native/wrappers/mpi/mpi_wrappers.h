/* What the files of the MPI wrappers share. No MPI header is used: arguments travel as machine words, and
 * the few facts of an implementation's ABI are chosen at run time. docs/mpi.md explains the design. */
#pragma once

#include <stdbool.h>

#include "../../probe/wrapping.h"

typedef uintptr_t word;
enum { MOST_ARGUMENTS = 13 };

/* formats/spool/libraries/mpi.py reads these. A pair is two 32-bit numbers in one value. `posted` and
 * `waiting` are ticks, and -1 is no wait. */
enum note {
    JOINED = NOTES_OF_MPI, /* job, rank, size */
    SENT,      /* communicator, (peer, tag), bytes, posted, and from version 2 the code of a blocking send */
    POSTED,    /* The same without code, for a receive that has begun. Peer and tag may be any. */
    RECEIVED,  /* The same, then code, and waiting unless it equals posted. */
    COMPLETED, /* The same, for a receive that was POSTED. */
    WITHDRAWN, /* As POSTED: it was cancelled. */
    ABANDONED, /* As POSTED: it takes a message, at a time that is unknown. */
    TOOK_PART, /* communicator, (size, role), bytes, posted, (code, starting code), turn, waiting as above */
    UNKNOWN_MPI,
    UNFOLLOWED,
    OFFERED,   /* As POSTED, for a send that has begun. */
    DELIVERED, /* As COMPLETED, for a send that was OFFERED. With no code, the time is unknown. */
};

/* As Role in formats/combine/matching.py. */
enum role { NEEDS_ALL, MAY_WAIT, GIVES, ROOT };
enum flow { AMONG_ALL, AMONG_SOME, FROM_ROOT, TO_ROOT };

/* How a count argument gives the elements that a rank contributes. */
enum spread { ONCE, FOR_EACH_RANK, SUMMED, SUMMED_WITH_TYPES, OWN_ENTRY };

struct amount {
    uint8_t count, type, spread;
};

struct call;

#define HANDLERS(X)                                                                                  \
    X(initialize) X(finalize) X(exchange) X(post) X(probe) X(collective) X(unfollowed) X(start) X(complete) \
    X(cancel) X(discard) X(derive) X(duplicate) X(bridge) X(dissolve) X(proceed)
#define HANDLER(name) BY_##name,
enum handler { HANDLERS(HANDLER) };

/* A row of the table. Fields with an argument's name hold its position from 1, or 0 for none. It has no
 * pointer, as every recorded process would pay to relocate it. */
struct function {
    char name[36];
    uint8_t handler;
    uint8_t comm, root, status, request, flag, made, tag;
    uint8_t target, source; /* Each is followed by its tag. */
    uint8_t requests, length, index, indices;
    uint8_t flow;
    bool persistent, polls;
    struct amount data, in_place;
    uint16_t wide_arrays; /* A bit for each position that is an array of 64-bit numbers in the _c variant. */
};

struct call {
    const struct function *function;
    void *real;
    const void *caller;
    word *arguments; /* From 1. */
    bool large;      /* Counts have 64 bits. */
    uint32_t code;
    uint64_t entered;
};

#define ARGUMENT(call, field) ((call)->arguments[(call)->function->field])

static inline word proceed(const struct call *call) {
    const word *a = call->arguments;
    word (*real)(word, word, word, word, word, word, word, word, word, word, word, word, word) = call->real;
    return real(a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13]);
}

static inline bool failed(word result) { return (int)result != 0; }

/* abi.c */

union status {
    struct {
        int source, tag, error, cancelled;
        size_t bytes;
    } open_mpi;
    struct {
        unsigned low, high_and_cancelled;
        int source, tag, error;
    } mpich;
};

struct arrival {
    int source, tag;
    uint64_t bytes;
    bool cancelled;
};

extern struct abi {
    _Atomic bool known; /* The rest is set, and MPI is initialized. */
    bool open_mpi, threaded;
    int no_process;
    word world, self, no_comm, no_status, in_place;
    size_t status_size;
    int (*comm_rank)(word, int *), (*comm_size)(word, int *), (*is_inter)(word, int *);
    int (*comm_group)(word, word *), (*remote_group)(word, word *), (*group_size)(word, int *);
    int (*translate)(word, int, const int *, word, int *), (*group_free)(word *);
    int (*type_size)(word, long long *);
} abi;

/* Open MPI's handles are pointers, and MPICH's are ints. */
static inline word handle_of(word argument) { return abi.open_mpi ? argument : (uint32_t)argument; }
static inline word handle_at(word array, size_t index) {
    return abi.open_mpi ? ((const word *)array)[index] : ((const uint32_t *)array)[index];
}

struct arrival read_status(word statuses, size_t index);
uint64_t bytes_of(int64_t count, word type);
word initialize(struct call *), finalize(struct call *);

/* job.c */

uint64_t mix(uint64_t hash, uint64_t value);
uint64_t job_id(int size);

/* handles.c: what is known of live handles. A handle may have several entries; the newest is found first. */

struct entry {
    struct entry *next;
    word handle;
};

struct handles {
    struct entry **buckets;
    size_t size, count;
    _Atomic bool busy;
};

void handles_put(struct handles *, struct entry *);
struct entry *handles_find(struct handles *, word handle);
struct entry *handles_take(struct handles *, word handle);

/* communicators.c */

struct communicator {
    struct entry entry;
    uint64_t id; /* The same in all its members, and different in every other communicator and job. */
    uint64_t noted; /* The id, or 0 for the world: that takes no space in a note. */
    uint64_t members, collectives;
    _Atomic size_t users;
    struct handles children; /* How many were made from it, for each set of members. */
    int rank, size, peers;
    bool inter;
    int world_ranks[]; /* Of its peers: the remote group, where there is one. */
};

bool communicators_begin(uint64_t job);
/* Notes the loss where it gives NULL. */
struct communicator *communicator_of(const struct call *);
void communicator_release(struct communicator *);
word derive(struct call *), duplicate(struct call *), bridge(struct call *), dissolve(struct call *);

/* libc takes this out of every thread's stack, so it has no padding. */
struct mpi_thread {
    /* A receive that follows MPI_Probe does not wait: the probe has done so. */
    struct __attribute__((packed)) {
        uint64_t comm, address, entered;
        uint32_t code;
    } probed;
    uint32_t inside; /* The code of the call that is under way. */
};
extern _Thread_local struct mpi_thread mpi_thread
    __attribute__((tls_model("initial-exec"), visibility("hidden")));

/* operations.c */

struct operation {
    struct entry entry;
    struct communicator *comm;
    enum { SENDING, RECEIVING, COLLECTIVE } kind;
    bool persistent, active;
    int peer, tag;
    uint8_t role;
    uint32_t code;
    uint64_t bytes, posted, turn;
};

void operation_start(struct operation *, const struct call *);
void operation_complete(struct operation *, const struct call *, word statuses, size_t index);
void operation_end(const struct operation *, enum note);
word exchange(struct call *), post(struct call *), probe(struct call *);
word collective(struct call *), unfollowed(struct call *);

/* requests.c */

void request_keep(const struct operation *, const struct call *);
word start(struct call *), complete(struct call *), cancel(struct call *), discard(struct call *);
