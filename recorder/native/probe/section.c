/* A section is the slow path's hold on its thread: signals are blocked, and the thread's state is up to
 * date. So a handler can interrupt only a fast path, and then it defers its events. */
#include <signal.h>

#include "environment.h"
#include "probe.h"

/* Fewer where address space is limited. */
static uint32_t most_deferred(void) {
    enum { MOST = 1 << 20, FEWEST = 64, SPACE_FOR_EACH = 1 << 20 };
    static _Atomic uint32_t most;
    uint64_t affordable = most ? most : address_space() / SPACE_FOR_EACH + FEWEST;
    uint32_t unset = 0;
    atomic_compare_exchange_strong(&most, &unset, affordable < MOST ? (uint32_t)affordable : MOST);
    return most;
}
#define DEFERRED_BYTES (most_deferred() * sizeof(struct deferred))

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number) - 1))
/* The kernel kills a thread that raises one of these while it is blocked. */
static const uint64_t FAULTS = SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) |
                               SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS);

static uintptr_t busy_sp(void) { return (uintptr_t)(self.busy & ((UINT64_C(1) << ADDRESS_BITS) - 1)); }

/* Whether a hook is under way further up, and not one that a handler has jumped out of. */
bool section_interrupted(uintptr_t sp) {
    if (!self.busy || busy_mark(busy_sp()) != self.busy) return false;
    return sp < busy_sp() || on_signal_stack();
}

static struct deferred *deferred_events(void) {
    if (!self.deferred) {
        int error = errno;
        struct deferred *none = NULL, *events = allocate(DEFERRED_BYTES);
        if (events && !atomic_compare_exchange_strong(&self.deferred, &none, events))
            release(events, DEFERRED_BYTES);
        errno = error;
    }
    return self.deferred;
}

void section_defer(const struct call *call, bool leaves) {
    /* libc, called by the probe, has called an allocator that the program has instrumented. */
    if (self.in_section || !arena) return;
    struct deferred *events = deferred_events();
    uint32_t most = most_deferred(),
             index = events && self.deferred_count < most ? self.deferred_count++ : most;
    if (index >= most) {
        count(COUNT_LOST_IN_HANDLERS, 1);
        return;
    }
    events[index] = (struct deferred){*call, NOW, leaves, call->sp >= busy_sp()};
    if (!leaves && call->site != PATCHED_SITE)
        events[index].call.anchor = find_anchor(call->sp, call->caller);
    atomic_signal_fence(memory_order_seq_cst);
    events[index].time = read_ticks(arena->use_tsc); /* Marks the event as whole. */
    self.generation = STALE;
    self.stub_cells = &no_cells; /* So that its exit comes here too. */
}

static void replay(void) {
    for (uint32_t index = 0; index < self.deferred_count && index < most_deferred(); index++) {
        struct deferred *event = &self.deferred[index];
        const struct site *known;
        if (event->time == NOW) continue;
        if (event->call.site == PATCHED_SITE) {
            patching.replay(event);
        } else if (event->leaves) {
            calls_leave(&event->call, event->time);
        } else if ((known = sites_learn(event->call.site, event->call.function))) {
            event->call.code = known->code;
            event->call.mode = known->mode;
            calls_enter(event->call, event->time, event->on_signal_stack);
        }
        event->time = NOW;
    }
    self.deferred_count = 0;
}

/* A handler may have jumped out of a fast path that had logged its event and not yet moved the top. Each
 * logged event opens or closes one logged call, and an instant has an even number of words. */
static void finish_abandoned_hook(void) {
    uint64_t parity = self.slot->head + self.epoch_words;
    for (const struct call *call = self.calls + 1; call <= self.top; call++) parity += call->mode & MODE_LOG;
    uint32_t last = parity & 1 ? (uint32_t)(self.ring[(self.slot->head - 1) & self.ring_mask] >> 32) : 0;
    if (parity & 1 && self.top->mode & MODE_IN_COUNT)
        timer_mark_logged(
            first_counted_call()); /* Above a counted call, only its own late enter is logged. */
    else if (parity & 1)
        self.top += last % (1 << KIND_BITS) == LEAVE ? -1 : 1;
    functions_recount_open();
}

static bool prepare_thread(bool abandoned) {
    if (self.pid != process->pid || self.recording != recordings) {
        if (self.slot) stream_close();
        self.first_stream = 0;
    }
    if (self.recording != recordings) self.top = self.calls; /* Their codes were another recording's. */
    self.recording = recordings;
    /* A child of vfork borrows its parent's thread, and must not give it a ring under its own id. */
    if (!self.slot && (uint32_t)getpid() != process->pid) return false;
    if (!view_whole_arena() || !calls_prepare() || !sites_prepare()) {
        thread_mute();
    } else if (self.slot) {
        if (abandoned) finish_abandoned_hook();
        if (self.stopped != arena->stopped) {
            self.stopped = true;
            thread_forget_modes();
        }
        waiting_review();
    } else if (stream_open()) {
        process_watch_thread();
        functions_free(); /* A child's tallies and tree would repeat its parent's. */
        tree_free();
        thread_forget_modes();
        timer_begin();
        self.section_depth = 0;
        calls_inherit();
    } else {
        thread_mute();
    }
    return !self.muted;
}

/* The child's inherited calls start now, and not at its first hook. */
static void after_fork(void) {
    process_notice_fork();
    uintptr_t sp = STACK_POINTER();
    if (self.top != self.calls && !section_interrupted(sp)) section_catch_up(sp);
}

static void after_thread(void *watched) {
    if (watched == &self) thread_retire();
    identity_thread_ended();
}

bool section_attach(const char *address, enum process_event event) {
    return process_attach(address, event, after_fork, after_thread);
}

static void attach(void) {
    environment_read();
    section_attach(environment_setting(SET_ARENA), PROCESS_STARTED);
}

bool section_ready(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!process_has_started()) return false;
    pthread_once(&once, attach);
    process_check_fork();
    return !switched_off;
}

/* A section in which nothing can be logged. */
void section_hold(struct section *section, uintptr_t sp) {
    uint64_t blocked = ~FAULTS;
    call_kernel(SYS_rt_sigprocmask, SIG_BLOCK, (long)&blocked, (long)&section->signals, sizeof blocked);
    self.busy = busy_mark(sp);
    self.in_section = true;
    self.stub_cells = &no_cells; /* Our own calls of a patched libc are not the program's. */
    self.generation = STALE;
    section->error = errno;
}

/* `origin` is where the program is, unless that is the caller of the hook. `hook` is as for timer_follow. */
bool section_open_at(struct section *section, uintptr_t sp, const struct frame *origin, uint32_t hook) {
    bool abandoned = self.busy;
    section_hold(section, sp);
    if (self.muted || !section_ready()) return false;
    uint64_t generation = process->generation; /* Read first, so that a change from here on is noticed. */
    if (!prepare_thread(abandoned)) return false;
    if (self.cells) patching.reveal(origin ? *origin : frame_above(sp), false);
    self.section_depth = (uint32_t)(self.top - self.calls);
    if (self.delegated) remote_leave_apply();
    timer_follow(hook);
    replay();
    if (!self.delegated) self.generation = generation;
    return true;
}

/* Returns whether events can be logged. The section must be closed either way. */
bool section_open(struct section *section, uintptr_t sp) { return section_open_at(section, sp, NULL, 0); }

void section_close(const struct section *section) {
    if (!self.slot || self.muted || switched_off) self.generation = STALE;
    if (self.cells && self.pid == process->pid) {
        set_watch();
        if (self.tick_seen != *self.tick) self.cells->word = 0;
        self.stub_cells = self.cells;
    }
    errno = section->error;
    self.in_section = false;
    self.busy = 0;
    call_kernel(SYS_rt_sigprocmask, SIG_SETMASK, (long)&section->signals, 0, sizeof section->signals);
}

/* Logs what is due: the events that a handler deferred, or the calls that a child has inherited. */
void section_catch_up(uintptr_t sp) {
    struct section section;
    section_open(&section, sp);
    section_close(&section);
}

/* The same after the fast path of a hook, for a call of this mode. */
void section_after_hook(uintptr_t sp, uint32_t mode) {
    struct section section;
    section_open_at(&section, sp, NULL, mode);
    section_close(&section);
}

static void flush_and_finish(void) {
    functions_flush();
    transfers_flush();
    stream_finish();
}

/* The thread is about to exit or exec, which ends its open calls in good order. */
void thread_finish(bool closes) {
    if (!self.slot || self.pid != (uint32_t)getpid()) return;
    uintptr_t sp = STACK_POINTER();
    if (section_interrupted(sp)) { /* From a handler, which returns to the hook if an exec fails. */
        stream_finish();
        return;
    }
    struct section section;
    if (section_open(&section, sp)) flush_and_finish();
    if (closes) stream_close();
    section_close(&section);
}

/* If a later destructor of the thread is instrumented, the thread starts afresh and comes here again. */
void thread_retire(void) {
    struct section section;
    if (section_open(&section, STACK_POINTER())) flush_and_finish();
    if (self.slot) stream_close();
    calls_free();
    sites_free();
    functions_free();
    tree_free();
    if (self.deferred) release(self.deferred, DEFERRED_BYTES);
    self.deferred = NULL;
    self.deferred_count = 0;
    self.retired = true;
    section_close(&section);
}
