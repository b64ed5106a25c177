/* The probe runs inside other people's programs, perhaps in a signal handler. So it allocates with mmap
 * alone, keeps no descriptor, reaches no cancellation point and leaves errno as it found it.
 *
 * Any source of events logs them in the same way: between section_open and section_close, it gets an
 * id from define and passes calls to calls_enter and calls_leave. hooks.c and named.h add fast paths.
 * layers.txt says which file may use which. */
#pragma once

#include <stddef.h>

#include "../arena.h"
#include "../unwind/steps.h"
#include "wrapping.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* What is done with a call. 0 is not yet known. An open call's mode changes only from counted to logged. */
enum mode {
    MODE_LOG = 1,
    MODE_TALLY = 2, /* With MODE_LOG: its function may yet be throttled. */
    MODE_COUNT = 4,
    MODE_TIME = 8,  /* With MODE_COUNT, in a summary. */
    MODE_SKIP = 16, /* Excluded. It is on the shadow stack only so that its leave is known. */
    MODE_OVER_COUNT = 32, /* With MODE_SKIP: the nearest call below that is not skipped is counted. */
    MODE_IN_COUNT = MODE_COUNT | MODE_OVER_COUNT,
};

/* What a thread knows of one definition. */
struct function {
    _Alignas(32) uint32_t mode;
    uint32_t calls_left; /* Until the tally is flushed. */
    uint32_t open;
    uint32_t resumptions; /* That the arena has not heard of. */
    uint64_t since; /* The start of the outermost open call. */
    int64_t ticks;

    bool patched;
    uint32_t timer_ticks;  /* Those that found a new call of it open, since its last review. */
    uint64_t stretch_start;
    uint64_t loaded, reviewed; /* All that its cell was given, and its calls as of that review. */
};

/* An open call. Its stack addresses tell whether longjmp or an exception has skipped its leave. */
struct call {
    uintptr_t function;
    uintptr_t site;   /* Where the hook was called from. An inlined function has many. */
    uintptr_t caller; /* The return address of the machine frame, which inlined calls share. */
    uintptr_t anchor; /* Where on the stack `caller` is kept, or OFF_STACK. */
    uintptr_t sp;     /* Where on the stack `site` is kept. */
    uint32_t code;
    uint32_t mode;
    uint32_t node; /* In the tree. NO_NODE until a counted call needs it. */
    uint32_t resumed; /* Of a named call: 0 in its first step, and later what its source knows it by. */
    uint64_t since;   /* Its start. For a counted call, the thread's last reading of the clock before it. */
};
enum { OFF_STACK = 0 }; /* On a signal stack, whose addresses say nothing about those of the thread's. */

/* A named call (Python's, or a manual region) has no frame of its own. It takes its parent's place on the
 * stack, as an inlined call does, and its code stands in for its function. */
enum { NAMED_SITE = 1 };
/* A patched call has its patch_site as its function, and its anchor is exact. */
enum { PATCHED_SITE = 2 };
static inline uintptr_t named_function(uint32_t code) { return ~(uintptr_t)(code >> KIND_BITS); }
static inline struct call named_call(const struct call *parent, uint32_t code, uint32_t mode) {
    return (struct call){named_function(code), NAMED_SITE, parent->caller, parent->anchor, parent->sp,
                         code & ~(uint32_t)INHERIT, mode, NO_NODE, 0, 0};
}

/* What a thread remembers about a place that calls the enter hook. */
struct site {
    _Alignas(32) uintptr_t address; /* 0 in an empty entry. */
    uintptr_t function;
    uint32_t code;
    uint32_t mode;
    uint32_t anchor_offset; /* From the hook's `sp`. Only a hint, because frames can vary in size. */
};

/* An event of a signal handler that interrupted a hook. */
struct deferred {
    struct call call;
    uint64_t time;
    bool leaves, on_signal_stack;
};

#define STALE UINT64_MAX

/* libc takes this out of every thread's stack, so all that is large lies behind a pointer. */
struct thread {
    uintptr_t busy;      /* See busy_mark. 0 outside the probe. */
    uint64_t generation; /* The fast path is open while this equals the process's. */
    const _Atomic uint64_t *tick; /* And while this equals the last that the thread has seen. */
    uint64_t tick_seen;
    struct slot *slot;
    uint64_t *ring;
    uint32_t ring_mask;
    uint32_t epoch; /* The high half of the last time logged. */
    struct call *top, *last, *calls; /* calls[0] stands for the caller of all. */
    struct site *sites;
    uint32_t site_mask, site_count;
    struct function *functions;
    uint32_t function_capacity, node_capacity;
    uint32_t edge_mask, edge_count;
    uint64_t *edges; /* A hash table of `edge_of(parent, key) << NODE_BITS | child`. */
    struct node *nodes;
    struct deferred *_Atomic deferred;
    _Atomic uint32_t deferred_count;
    bool use_tsc, ring_may_grow, tree_may_grow;

    union cell *cells;
    const union cell *stub_cells; /* `cells`, or no_cells, whose watch sends every stub to the probe. */
    struct places *places;
    uint64_t rate_head, rate_time; /* Since when the thread's rate of events is being measured. */
    bool over_budget, lacks_cells, retired;

    uint32_t pid; /* The process to which `slot` belongs. */
    uint32_t tid; /* In its own namespace, or 0. See threads.c. */
    uint32_t recording;
    uint32_t awaited; /* See python/steps.c. */
    uint32_t unloads; /* The low half of their number. */
    uint64_t accounted;     /* The time before this has been given to a call. */
    uint32_t section_depth; /* Of the shadow stack, when the section opened. */
    uint32_t delegated;     /* The code of a call that another thread will end, or 0. */
    uint32_t delegated_depth;
    unsigned epoch_words;   /* In the ring so far. */
    bool listens;           /* Whether the thread has counted or skipped a call, and so needs timer ticks. */
    bool stopped;           /* The arena's, as of the modes that this thread knows. */
    bool unattended;        /* Whether it counts its calls because the recorder does not answer. */
    bool in_section, muted;
    bool greenlets_watched, greenlets_switched;
    uint64_t first_stream; /* In this process and recording, or 0. */
};

/* The kernel zeroes this in the child of any kind of fork. */
struct process {
    _Atomic uint64_t generation;
    _Atomic uint32_t pid;
    pthread_mutex_t viewing, pool; /* Of memory.c, as is the rest. */
    void *free_blocks;
    char *slab;
    size_t slab_blocks;
};

/* What the layers below ../patch need of it. */
struct patching {
    /* Puts the counted calls that are open at a frame on the shadow stack. See patch/frames.c. */
    bool (*reveal)(struct frame frame, bool quickly);
    void (*replay)(struct deferred *event);
    void (*free)(void);
    void (*keeping_vectors)(void (*work)(const void *), const void *argument);
    bool interpreter; /* Whether Python's interpreter is patched, so that its calls are not Python's. */
};

#pragma GCC visibility push(hidden)

/* state.c */
extern struct patching patching;
extern const union cell no_cells;
extern _Thread_local struct thread self __attribute__((tls_model("initial-exec")));
extern struct arena *arena, *whole_arena; /* They differ while only the head is mapped. */
extern struct process *process, unattached;
extern _Atomic bool switched_off;
extern _Atomic uint32_t recordings; /* The arenas that this process has had. */
extern _Atomic uint64_t unloads;
void process_close_fast_paths(void);
void process_switch_off(void);
void thread_mute(void);
void thread_forget_modes(void);
bool on_signal_stack(void);

/* memory.c. Memory comes zeroed. Small blocks are only for a thread in a section. */
enum { SMALL_BYTES = 1024 };
void *allocate(size_t size);
void *enlarge(void *memory, size_t size, size_t new_size);
void release(void *memory, size_t size);
/* The bytes that the process may map. */
uint64_t address_space(void);
bool view_whole_arena(void);
/* A longer view of a slot's part of the shared file, from `offset`. NULL if none can be afforded. */
void *view_enlarge(const struct slot *slot, void *view, size_t size, size_t new_size, size_t offset);
void view_release(void *view, size_t size);

/* identity.c. The first gives the process's id in its own namespace. */
uint32_t identity_begin(enum process_event event, bool attaching);
void identity_of_thread(struct slot *slot);
uint32_t identity_own_tid(void);
uint64_t identity_task(void);
uint64_t identity_ticks(void);
void identity_before_fork(void);
void identity_log(enum process_event event, int status, char *const arguments[]);
/* A call that began at `since` has dealt with a child or a thread. */
void identity_log_wait(enum process_event event, pid_t other, int status, uint64_t since);
bool identity_follows_threads(void);
/* Whether the recorder also needs to hear of this thread's end. */
bool identity_thread_began(uint32_t creator, uint64_t since);
void identity_thread_ended(void);

/* process.c */
void process_start(void);
bool process_has_started(void);
/* The two functions are run in the child of a fork, and as a thread that is watched ends. */
bool process_attach(const char *address, enum process_event event, void (*after_fork)(void),
                    void (*after_thread)(void *));
void process_notice_fork(void);
/* For the forks that run no handlers. */
void process_check_fork(void);
void process_watch_thread(void);
/* The function for its end is then not given `&self`. */
void process_watch_silent_thread(void);
/* Whether a new program could still open the arena and load the probe. */
bool process_can_pass_on(void);

/* definitions.c */
enum { MOST_TEXTS = 3 };
/* A definition whose texts are still where their owner has them. They end at the first NULL. */
struct description {
    struct definition head;
    const char *texts[MOST_TEXTS];
};
uint32_t defined(struct description *description);
/* UNDEFINED if its quota is used up. */
uint32_t define(struct description *description, enum quota quota);
void define_place(struct definition *definition, uintptr_t address);
uint32_t define_function(uintptr_t function);

/* tree.c */
bool tree_prepare(void);
bool tree_resolve(struct call *call);
void tree_transfer(const struct transfer *transfer);
bool enter_generally(struct call *call, uint32_t code);
void leave_timed(const struct call *call);
void tree_free(void);

/* transfers.c */
struct call *first_counted_call(void);
void transfers_add(struct call *call, struct transfer moved);
void transfers_add_stall(uint64_t start_ticks, uint64_t start_ns);
void transfers_commit_settled(void);
void transfers_flush(void);

/* waiting.c */
struct watch {
    uint32_t value, naps;
};
struct waiting {
    uint64_t start_ticks, start_ns;
    struct watch heartbeat, progress;
};
bool recorder_lives(void);
struct waiting waiting_begin(void);
/* Naps while a futex has a value. False once it is no use to wait. */
bool waiting_continue(struct waiting *waiting, _Atomic uint32_t *word, uint32_t value);
void waiting_end(const struct waiting *waiting);
void waiting_review(void);

/* stream.c */
enum { NOW = 0 };
struct slot *stream_take_free_slot(void);
bool stream_open(void);
uint64_t stream_log_words(const uint32_t *codes, size_t length, uint64_t time);
uint64_t stream_log(uint32_t code, uint64_t time);
/* That of its last event, if it has one. */
uint64_t stream_last_time(uint64_t otherwise);
void stream_log_instant(uint32_t code, bool has_value, uint64_t value);
void stream_finish(void);
void stream_close(void);

/* functions.c */
uint32_t functions_mode(uint32_t code);
void functions_review(uint32_t code, uint64_t calls);
void functions_flush_resumptions(uint32_t id);
void functions_flush(void);
void functions_recount_open(void);
void functions_free(void);

/* sites.c */
bool sites_prepare(void);
struct site *sites_learn(uintptr_t address, uintptr_t function);
void sites_free(void);

/* timer.c */
void timer_begin(void);
void timer_listen(void);
void timer_follow(uint32_t hook);
void timer_log_counted(uint64_t time);
bool timer_log_counted_quickly(uint64_t time);
void timer_mark_logged(struct call *call);

/* calls.c */
uintptr_t find_anchor(uintptr_t sp, uintptr_t caller);
bool calls_prepare(void);
void calls_enter(struct call call, uint64_t time, bool off_stack);
void calls_leave(const struct call *call, uint64_t time);
void calls_enter_named(uint32_t code, uintptr_t sp, uint64_t time);
void calls_leave_named(uint32_t code, enum step_kind step, uint64_t time);
void calls_leave_at(uintptr_t anchor, uint64_t time, bool off_stack, bool lands);
bool calls_grow(void);
void calls_inherit(void);
void calls_free(void);

/* remote_leaves.c */
void remote_leave_apply(void);

/* section.c */
struct section {
    uint64_t signals;
    int error;
};
bool section_attach(const char *address, enum process_event event);
/* Attaches on the first call. Whether this process is being recorded. */
bool section_ready(void);
void section_hold(struct section *section, uintptr_t sp);
bool section_open(struct section *section, uintptr_t sp);
bool section_open_at(struct section *section, uintptr_t sp, const struct frame *origin, uint32_t hook);
void section_close(const struct section *section);
void section_catch_up(uintptr_t sp);
void section_after_hook(uintptr_t sp, uint32_t mode);
bool section_interrupted(uintptr_t sp);
void section_defer(const struct call *call, bool leaves);
void thread_finish(bool closes);
void thread_retire(void);

/* loading.c */
extern _Atomic bool loading_bound_deeply;
void loading_note_bypasses(void);
/* Changes a word of a loaded object, even in a page that is read-only. */
bool loading_overwrite(uintptr_t *word, uintptr_t value);

/* exits.c. `status` is as `wait` gives it. */
void exits_log_reaped(enum process_event event, pid_t child, int status, uint64_t since);

/* startup.c */
void startup_note_early_call(uintptr_t function);

#pragma GCC visibility pop

static inline void count(enum count which, uint64_t amount) {
    atomic_fetch_add_explicit(&arena->counts[which], amount, memory_order_relaxed);
}

static inline struct function *function_of(uint32_t code) { return &self.functions[code >> KIND_BITS]; }

/* Where the running function keeps its return address. */
#define STACK_POINTER() ((uintptr_t)__builtin_frame_address(0) + sizeof(uintptr_t))

/* The frame that called the function whose STACK_POINTER this is. */
static inline struct frame frame_above(uintptr_t sp) {
    const uintptr_t *words = (const uintptr_t *)sp;
    return (struct frame){words[0] - 1, sp + sizeof sp, words[-1]};
}

/* Stubs leave the probe alone until the innermost call on the shadow stack returns, or the timer ticks. */
static inline void set_watch(void) {
    if (self.cells) atomic_store_explicit(&self.cells->word, self.top->anchor, memory_order_relaxed);
}

/* A hook's place on the stack and a part of what is stored there, in one word, so that no signal can
 * come between the two. If that place changes, a handler has jumped out of the hook. */
enum { ADDRESS_BITS = 48 };
static inline uintptr_t busy_mark(uintptr_t sp) {
#if UINTPTR_MAX > UINT32_MAX
    return sp | *(const uintptr_t *)sp << ADDRESS_BITS;
#else
    return sp;
#endif
}

/* The entry of a site, or the empty one that it would take. */
static inline struct site *sites_find(uintptr_t address, uintptr_t function) {
    for (uint32_t index = (uint32_t)(address * 0x9e3779b97f4a7c15u >> 40);; index++) {
        struct site *site = &self.sites[index & self.site_mask];
        if (LIKELY(site->address == address && site->function == function) || !site->address) return site;
    }
}

/* For an open call that lies no further up the stack than a new one, and so has either been skipped or
 * shares its frame. In one frame a site is entered once at a time. */
static inline bool inlined_into(const struct call *call, const struct call *open) {
    return open->caller == call->caller && open->site != call->site && open->anchor != OFF_STACK &&
           (open->anchor == call->anchor || open->sp >= call->sp);
}

/* A compiler may jump to the leave hook after it has taken the frame down. The hook then returns straight
 * to the caller, and its `sp` is the call's true anchor. */
static inline bool jumped_to_hook(uintptr_t site, uintptr_t caller) { return site == caller; }
