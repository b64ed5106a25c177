/* The memory that the recorder shares with every recorded process. docs/probe.md explains it.
 * Python reads the enumerators of this and other headers, with formats/base/c_enums.py. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "pipes.h"
#include "processes.h"

#define ARENA_MAGIC 0x0b616e6572616c74u /* "tlarena", then the version of this layout. */
#define ARENA_VARIABLE "TIMELOOM_ARENA" /* Its value is "PATH MEMFD-NAME". */

enum {
    MAX_SLOTS = 1 << 14,
    FIRST_WORDS = 64, /* A thread's ring and tree begin in its slot, and most never outgrow that. */
    FIRST_NODES = 16,
    RING_WORDS = 1 << 19,
    RING_BYTES = RING_WORDS * 8,
    SMALLEST_WINDOW = FIRST_WORDS,
    NODE_BITS = 17,
    TREE_NODES = 1 << NODE_BITS,
    SLOT_BYTES = RING_BYTES + TREE_NODES * 32, /* A thread's ring, and then the nodes of its tree. */
    MAX_DEFINITIONS = 1 << 20,
    PATH_BYTES = 4096,
    LOG_BYTES = 44 << 20,
    LOG_INDEX_SIZE = 2 * MAX_DEFINITIONS,
    NAME_BYTES = 16,
    GIVEN_NAME_BYTES = 64,
    MAX_CELLS = 1 << 19,
    CELLS_BYTES = MAX_CELLS * 8,
};

/* A ring word is `code << 32 | low half of the time`, and a code is `definition << KIND_BITS | kind`,
 * as in formats/model.py. A word with CODE_EPOCH holds the high half of the times that follow it. */
enum { KIND_BITS = 2, ENTER = 0, LEAVE = 1, INHERIT = 2, INSTANT = 3 };
#define CODE_EPOCH UINT32_MAX

/* In place of a definition, a leave says whether it ends only one step of a call. See Step there. */
enum step_kind { WHOLE_CALL, STEP_OF_TASK, STEP_OF_GENERATOR };

/* A mark or a counter's value is four words of the kind INSTANT. In place of a definition, the last three
 * carry the bits of a double from the lowest up, with a bit before the last piece that is 0 for a mark. */
enum { INSTANT_WORDS = 4, PIECE_BITS = 22, PIECE_MASK = (1 << PIECE_BITS) - 1 };

/* A wrapper's note is words of that kind too. The first carries `NOTE_FLAG | sizes << NOTE_KIND_BITS | kind`,
 * with two bits of `sizes` for each value: how many pieces it needs. One more word makes their number even.
 */
enum { NOTE_FLAG = 1 << 28, NOTE_KIND_BITS = 8, NOTE_PIECES = 3, NOTE_PIECE_BITS = 28 };

enum definition_kind {
    DEFINE_MODULE = 1,
    DEFINE_FUNCTION,
    DEFINE_PYTHON,
    DEFINE_MANUAL,
    DEFINE_LIBRARY,
    DEFINE_UNSEEN, /* A program or library whose calls cannot be logged. Its address is the reason. */
};
enum { UNDEFINED = 0 }; /* The id of a function that did not fit in the log. */

enum unseen { UNSEEN_FOREIGN, UNSEEN_NO_ACCESS, UNSEEN_OWN_HOOKS, UNSEEN_APART, UNSEEN_LATE_PYTHON,
              UNSEEN_UNPATCHED, UNSEEN_ALTERED, UNSEEN_RUNNING };

/* Each has a share of the log, so that names made at run time cannot crowd out the program's code. */
enum quota { QUOTA_NATIVE, QUOTA_PYTHON, QUOTA_MADE, QUOTA_PATTERNS, QUOTA_LAST_RESORT, QUOTAS };

/* Followed by text, padded with zeros to 8 bytes. A module's is "PATH\0BUILD-ID\0", and that of
 * a Python function or a manual region is "NAME\0MODULE\0FILE\0". A library's region has "NAME\0LIBRARY\0",
 * and may have the module and address of the code that it stands for. */
struct definition {
    uint32_t id;
    uint32_t size; /* With the text. Definitions are equal if all from here on is equal. */
    uint32_t kind;
    uint32_t module;
    uint64_t address; /* As in the module's symbol table; for those with a name, the line. */
};

enum count {
    COUNT_PROCESSES,
    COUNT_STALLED_US,
    COUNT_CLOSED_LATE,
    COUNT_UNMATCHED,
    COUNT_LOST_THREADS,
    COUNT_LOST_IN_HANDLERS,
    COUNT_UNDEFINED,
    COUNT_OVERWRITTEN,
    COUNT_UNFOLLOWED,
    COUNT_CUT_REGIONS,
    COUNT_STRAY_LEAVES,
    COUNT_THROTTLED,
    COUNT_DISPLACED,
    COUNT_UNSUPPORTED_PYTHONS,
    COUNT_UNLOGGED_PYTHONS,
    COUNT_OVER_LIMIT,
    COUNT_UNATTENDED,
    COUNT_FOLDED_NAMES,
    COUNT_LOST_AT_START,
    COUNT_LOST_PROCESS_RECORDS,
    COUNT_LOST_THREAD_RECORDS,
    COUNTS,
};

enum policy {
    POLICY_THROTTLE = 1,
    POLICY_LOG = 2,
    POLICY_SUMMARIZE = 4,
    POLICY_FILTER = 8,
    POLICY_PATCH = 16,
    POLICY_FOLLOWED = 32, /* The kernel reports the starts and ends of threads. */
};
/* That of a module with a plan is TREATMENT_PATCH plus the recorder's descriptor of the plan. */
enum treatment {
    TREATMENT_AWAITED,
    TREATMENT_DEFAULT,
    TREATMENT_EXCLUDE,
    TREATMENT_KEEP,
    TREATMENT_ARGUMENTS, /* Kept, and --args names it. */
    TREATMENT_PATCH,
};
enum throttling { NEVER_THROTTLED, THROTTLED, THROTTLED_BEFORE };

/* What all threads know of one definition. */
struct shared_function {
    _Atomic uint32_t treatment; /* A futex. */
    _Atomic uint8_t throttling;
    bool manual;
    _Atomic uint64_t tally, resumptions;
    _Atomic uint64_t spilled_calls, spilled_ticks; /* What found no space in a tree or in the spool. */
};

/* A call path. Its key is `definition << 1`, with KEY_LOGGED if its calls are in the ring instead. */
struct node {
    _Atomic uint64_t calls, ticks; /* Only the tree's thread writes these. A summary's ticks are exclusive. */
    uint32_t parent, key;
    uint32_t caller; /* The key of the nearest logged node from here up, or 0. */
    uint32_t depth;
};
_Static_assert(RING_BYTES + TREE_NODES * sizeof(struct node) == SLOT_BYTES, "");
enum { KEY_LOGGED = 1, MORE_KEY = (MAX_DEFINITIONS - 1) << 1 };
enum { NO_NODE, ROOT_NODE, SPILL_NODE };

/* A stub counts a patched function's calls down in its thread's cell for it, until the probe loads the cell
 * again. Meanwhile the calls belong to `node`, whose `ticks` are NODE_HAS_CELL plus the cell's index.
 *
 * Cell 0 is the watch: a stub calls the probe if the stack pointer is not below it. A thread's cells take the
 * place of the tree in a second slot, so that a late store of 0 to the watch can only hit NO_NODE. */
union cell {
    _Atomic uint64_t word;
    struct {
        int32_t left;
        uint32_t loaded : 32 - NODE_BITS, node : NODE_BITS;
    };
};
#define NODE_HAS_CELL (UINT64_C(1) << 63)
_Static_assert(RING_BYTES + CELLS_BYTES == SLOT_BYTES, "");

/* A call that takes a cell below 0 is counted by the probe. */
static inline uint32_t calls_in(const union cell *cell) {
    return cell->loaded - (cell->left > 0 ? (uint32_t)cell->left : 0);
}

/* A logged call's time holds that of the counted calls below it, and the probe's. A transfer is a node whose
 * ticks say how much. Its key is `KEY_TRANSFER | logged call's node << TRANSFER_BITS | kind`, and its parent
 * is the counted call, or the caller of an excluded one. The kinds are those of TransferKind in
 * formats/model.py. */
enum { KEY_TRANSFER = 1 << 22, TRANSFER_BITS = 2 };
enum transfer_kind { TO_COUNTED, TO_PROBE, TO_STALL };

/* A transfer waits for as long as a call that was open at its `time` may yet prove slow, and be logged. */
struct transfer {
    uint64_t time, ticks;
    uint32_t kind, node, logged;
};
enum { MOST_PENDING = 6 };

/* The controls of one thread's ring. Each side writes its position to a cache line of its own. */
struct slot {
    _Alignas(64) _Atomic uint64_t head;
    _Atomic uint64_t limit; /* The head may advance to here. The drain zeroes it to force the slow path. */
    /* The innermost counted call, and the thread's last reading of the clock. In a summary, that call is
     * owed the time from then on. */
    _Atomic uint64_t since;
    _Atomic uint32_t current;
    _Atomic uint32_t node_count;
    /* The drain reads these after `head` and `node_count`. A ring grows only before it first wraps. */
    _Atomic uint32_t ring_words, node_capacity;
    _Atomic uint32_t cell_slot; /* One more than the index of the slot that has its cells, or 0. */
    _Alignas(64) _Atomic uint64_t tail;
    _Atomic uint32_t waiting; /* A futex: 1 while the thread waits for space. */
    _Alignas(64) _Atomic uint32_t live;
    uint32_t pid, tid; /* In the recorder's pid namespace. */
    uint32_t own_tid;
    uint64_t stream;       /* Tells apart the successive users of slots, in order. */
    uint64_t first_stream; /* Of this thread, which tells it from others that have had its id. */
    uint64_t started;
    _Atomic uint64_t finished; /* When the thread began to exit or exec in good order; else 0. */
    /* See probe/remote_leaves.c. `stream << 1 | 1` while it is awaited, then `end << 1`. */
    _Atomic uint64_t remote_leave;
    char name[NAME_BYTES];
    char given_name[GIVEN_NAME_BYTES]; /* By a runtime that does not tell the kernel. */
    _Atomic uint32_t namings;          /* Advances after each change of that. */
    pthread_mutex_t alive; /* Held by the thread; the kernel gives it up if the thread dies. */
    uint32_t pending_count;
    struct transfer pending[MOST_PENDING];
    _Alignas(64) uint64_t first_ring[FIRST_WORDS];
    struct node first_nodes[FIRST_NODES];
};

/* When a thread that logs no more ended its open calls in good order; else 0. */
static inline uint64_t finish_time_of(const struct slot *slot) {
    uint64_t handle = slot->remote_leave, finished = slot->finished;
    return finished || handle & 1 ? finished : handle >> 1;
}

/* The recorder's timer, by which counted calls are timed. Threads read its first line at every call. */
struct timer {
    _Alignas(64) _Atomic uint64_t latest; /* In ticks of the clock, as is the next. */
    _Atomic uint64_t slow_before;         /* A call that began before this has been open for three periods. */
    _Alignas(64) _Atomic uint32_t heard;  /* Whether a thread has noticed a tick since the last look. */
    _Atomic uint32_t parked;              /* A futex: 1 while there are no timer ticks, as nobody listens. */
};

struct arena {
    uint64_t magic;
    uint32_t use_tsc;
    uint32_t backed_slots; /* Those whose ring and tree the file is long enough to hold. */
    uint32_t log_shift;   /* Under a low limit on files, the log has only `LOG_BYTES >> log_shift`. */
    uint32_t policy;
    double ticks_per_ns;              /* Roughly. */
    int64_t clock_offset;             /* Of the recorder's time namespace. */
    _Atomic uint32_t window;          /* The words that a ring may hold. */
    _Atomic uint64_t budget;          /* The words that all rings together may hold. */
    _Atomic bool stopped;             /* Whether new calls are counted in place of being logged. */
    _Atomic uint64_t stop_ticks;      /* Since when, unless nothing was ever logged. */
    _Atomic bool full;                /* Whether not even slow calls are logged. */
    _Atomic uint64_t tiny_calls;      /* Of all functions that were logged although they proved tiny. */
    struct timer timer;
    _Atomic uint32_t heartbeat;       /* Advances for as long as the recorder's process runs. */
    _Atomic uint32_t progress;    /* Advances as the drain works. It is odd. */
    _Atomic uint32_t given_up_at; /* The progress at which a thread tired of waiting. */
    _Atomic uint32_t closed;
    _Atomic uint32_t doorbell; /* A futex: 1 when the drain has been asked to run. */
    _Atomic uint32_t slots_used;
    _Atomic uint64_t streams;
    uint64_t proc_device; /* Of /proc, or 0 if that is of another pid namespace than the recorder. */
    _Atomic uint64_t counts[COUNTS];
    pthread_mutex_t draining; /* Held by the drain for as long as it lives. */
    struct process_log process_log;
    struct pipes pipes;

    /* A process maps the rest only once it has something to log. */
    _Atomic bool has_interpreter;
    char interpreter[PATH_BYTES];
    _Atomic uint64_t claimed[MAX_SLOTS / 64]; /* A bit for each slot. */
    pthread_mutex_t defining;
    uint32_t definitions;
    struct {
        uint32_t count, bytes;
        _Atomic bool full;
    } quotas[QUOTAS];
    _Atomic uint32_t log_size;
    _Atomic uint32_t log_index[LOG_INDEX_SIZE]; /* A hash table of offsets into the log, plus one. */
    struct shared_function functions[MAX_DEFINITIONS];
    struct slot slots[MAX_SLOTS];
    _Alignas(8) char log[LOG_BYTES];
};

enum { ARENA_HEAD_BYTES = offsetof(struct arena, has_interpreter) };

/* The rings follow the arena in the same file. */
static inline uint64_t ring_offset(uint32_t log_shift, uint32_t slot) {
    uint64_t end = offsetof(struct arena, log) + (LOG_BYTES >> log_shift);
    return (end / RING_BYTES + 1) * RING_BYTES + slot * (uint64_t)SLOT_BYTES;
}

static inline uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* What this process's time namespace adds to CLOCK_MONOTONIC. */
static inline int64_t namespace_offset(void) {
    char text[64] = {0}, *rest;
    int file = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);
    int64_t seconds = strtoll(text + sizeof "monotonic", &rest, 10);
    return seconds * 1000000000 + strtoll(rest, NULL, 10);
}

/* From this process's CLOCK_MONOTONIC to the recorder's. */
extern int64_t clock_shift __attribute__((visibility("hidden")));

/* Time that goes back by more than this is a step of the clock, as after a suspend, and no late event. */
#define STEP_BACK_TICKS (UINT64_C(1) << 28)

static inline uint64_t read_ticks(bool use_tsc) {
#ifdef __x86_64__
    if (__builtin_expect(use_tsc, 1)) return __builtin_ia32_rdtsc();
#endif
    (void)use_tsc;
    return monotonic_ns() + (uint64_t)clock_shift;
}

static inline uint64_t later(uint64_t one, uint64_t other) { return one > other ? one : other; }

static inline void futex_wait(_Atomic uint32_t *word, uint32_t expected, long milliseconds) {
    struct timespec timeout = {0, milliseconds * 1000000};
    syscall(SYS_futex, word, FUTEX_WAIT, expected, &timeout, NULL, 0);
}

static inline void futex_wake(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

static inline void ring_doorbell(struct arena *shared) {
    if (!atomic_exchange(&shared->doorbell, 1)) futex_wake(&shared->doorbell);
}

static inline void give_back_slot(struct arena *shared, uint32_t index) {
    shared->claimed[index / 64] &= ~(UINT64_C(1) << index % 64);
}

/* Sends every thread to the slow path at its next logged event. */
static inline void force_slow_paths(struct arena *shared) {
    for (uint32_t index = 0; index < shared->slots_used && index < MAX_SLOTS; index++)
        shared->slots[index].limit = 0;
}

/* From now on, calls are only counted. */
static inline void stop_all_logging(struct arena *shared) {
    uint64_t none = 0;
    atomic_compare_exchange_strong(&shared->stop_ticks, &none, read_ticks(shared->use_tsc));
    shared->stopped = true;
    force_slow_paths(shared);
}

static inline void robust_init(pthread_mutex_t *mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
}

/* Whether a living thread holds the mutex. */
static inline bool robust_held(pthread_mutex_t *mutex) {
    int result = pthread_mutex_trylock(mutex);
    if (result == EOWNERDEAD) pthread_mutex_consistent(mutex);
    if (result == 0 || result == EOWNERDEAD) pthread_mutex_unlock(mutex);
    return result == EBUSY;
}
