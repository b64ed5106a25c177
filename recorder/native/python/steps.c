/* Calls that run in several steps: those of generators, coroutines and greenlets, and regions that they hold.
 *
 * The thread's own events have each step. Only the first counts as a call, and each one's leave says that it
 * is a step. A call whose task stops under it is also noted for that task's lane, from start to finish. */
#include "suspended.h"

enum { MOST_ABOVE = 256 };

/* An await passes one value out through all its callers. So a coroutine that yields the same one next, with
 * no step begun in between, is the caller of `self.awaited`, which was suspended for the first time. */
static _Thread_local const void *callees_value __attribute__((tls_model("initial-exec")));

struct reopened {
    uint32_t code, resumed;
};

/* A forked child has its parent's entries, and a later recording an earlier one's. */
bool python_on_lane(uint32_t id) {
    const struct suspended *entry = id >= FIRST_SUSPENDED ? suspended_at(id) : NULL;
    return entry && entry->pid == process->pid && entry->recording == recordings;
}

static bool leads(const struct suspended *entry) {
    return !entry->caller || !suspended_at(entry->caller)->running;
}

/* The innermost named call, if it is at this depth or above. */
static struct call *top_from(size_t depth) {
    if (self.muted || switched_off || self.recording != recordings) return NULL;
    for (struct call *call = self.top; call && (size_t)(call - self.calls) >= depth && call != self.calls;
         call--)
        if (call->site == NAMED_SITE) return call;
    return NULL;
}

/* False if the thread logs nothing any more. */
static bool pop(const struct call *call, enum step_kind step) {
    ptrdiff_t depth = call - self.calls;
    named_leave_step(call->code, step);
    return self.top - self.calls < depth;
}

static bool is_generators(uint32_t resumed) {
    return resumed == RESUMED_GENERATOR || (resumed >= FIRST_SUSPENDED && suspended_at(resumed)->yields);
}

/* Ends a call for good; or with `yields`, one step of a generator. */
static bool finish(const struct call *call, bool yields) {
    uint32_t id = call->resumed;
    enum step_kind step = yields || is_generators(id) ? STEP_OF_GENERATOR : WHOLE_CALL;
    bool noted = python_on_lane(id), popped = pop(call, noted ? STEP_OF_TASK : step);
    if (noted) NOTE(NOTE_ENDED, id, step);
    if (id >= FIRST_SUSPENDED) suspended_free(id);
    return popped;
}

/* Puts a call on a lane. One that is only counted and has seen no tick has not been open for long. */
static uint32_t begin(const struct call *call, uint32_t kind, uint32_t callee_id) {
    uint32_t id = call->resumed >= FIRST_SUSPENDED ? call->resumed : suspended_take(call->code);
    if (!id || call->mode & MODE_SKIP) return id;
    struct suspended *entry = suspended_at(id);
    *entry = (struct suspended){.code = call->code, .pid = process->pid, .recording = recordings,
                                .running = true, .yields = is_generators(call->resumed)};
    bool timed = call->mode & MODE_LOG || call->since < self.tick_seen;
    NOTE(kind, id, call->code | (call->resumed ? INHERIT : ENTER),
         timed ? call->since : timeloom_probe_ticks(), callee_id);
    python_capture_for_task(call, id);
    return id;
}

/* Suspends the innermost call with its task, and returns its entry. */
static uint32_t await(const struct call *call, const void *value) {
    uint32_t id = call->resumed, callee_id = callees_value == value ? self.awaited : 0;
    bool known = python_on_lane(id);
    if (!known) id = begin(call, NOTE_BEGAN, callee_id);
    pop(call, id ? STEP_OF_TASK : WHOLE_CALL);
    if (!python_on_lane(id)) return id;
    if (callee_id) suspended_at(callee_id)->caller = id;
    if (known && callee_id) NOTE(NOTE_ADOPTED, id, callee_id);
    if (known && leads(suspended_at(id))) NOTE(NOTE_SUSPENDED, id);
    suspended_at(id)->running = false;
    self.awaited = known ? 0 : id, callees_value = value;
    return id;
}

/* Those of a generator or a greenlet that was thrown away with no event. */
static void drop(uint32_t id) {
    for (uint32_t inner; id; id = inner) {
        inner = suspended_at(id)->inner;
        if (python_on_lane(id)) NOTE(NOTE_DROPPED, id);
        suspended_free(id);
    }
}

static void keep(uintptr_t key, uint32_t outermost) {
    drop(suspended_find(key));
    if (outermost) suspended_put(key, outermost);
}

static void reenter(uint32_t id) {
    for (; id; id = suspended_at(id)->inner) {
        struct suspended *entry = suspended_at(id);
        if (python_on_lane(id) && leads(entry)) NOTE(NOTE_RESUMED, id);
        entry->running = true;
        python_push(entry->code, id);
    }
}

/* Takes the calls above a depth off the stack, innermost first, to be opened again under another caller. That
 * cuts a region in two, so it gets a lane on which it is whole. */
static size_t lift(size_t depth, bool functions, struct reopened lifted[MOST_ABOVE]) {
    size_t length = 0;
    for (const struct call *call; length < MOST_ABOVE && (call = top_from(depth + 1));) {
        bool function = python_defined(call->code);
        if (function && !functions) { /* It is that of a greenlet whose switch we missed. */
            count(COUNT_UNMATCHED, 1);
            if (!finish(call, false)) break;
            continue;
        }
        bool stays = function || python_on_lane(call->resumed);
        uint32_t resumed = stays ? call->resumed : begin(call, NOTE_MOVED, 0);
        lifted[length++] = (struct reopened){call->code, resumed};
        if (!pop(call, python_on_lane(resumed) ? STEP_OF_TASK : is_generators(resumed) * STEP_OF_GENERATOR))
            break;
    }
    return length;
}

static __attribute__((noinline)) void end_under_others(uint32_t code, bool yields, bool functions) {
    struct reopened lifted[MOST_ABOVE];
    const struct call *call = named_innermost(code);
    if (!call) return;
    size_t depth = (size_t)(call - self.calls), length = lift(depth, functions, lifted);
    finish(self.calls + depth, yields);
    while (length--) python_push(lifted[length].code, lifted[length].resumed);
}

static void end(uint32_t code, bool yields, bool functions) {
    if (self.top && self.top->code == code && self.recording == recordings)
        finish(self.top, yields);
    else
        end_under_others(code, yields, functions);
}

void python_end(uint32_t code) {
    self.awaited = 0;
    end(code, false, false);
}

void python_end_region(uint32_t code) { end(code, false, true); }

void python_end_all(void) {
    for (const struct call *call; (call = top_from(1)) && call == self.top && finish(call, false);) continue;
}

/* Ends a step of the innermost call at a `yield`, and returns a new entry for it. */
static uint32_t yield(const struct call *call) {
    uint32_t id = suspended_take(call->code);
    finish(call, true);
    if (id) suspended_at(id)->yields = true;
    return id;
}

/* Suspends the calls from a depth on, and returns the outermost one's entry. */
static uint32_t suspend_from(size_t depth, enum pause how, const void *value) {
    uint32_t inner = 0;
    bool under_coroutine = false;
    for (const struct call *call; (call = top_from(depth));) {
        size_t own_depth = (size_t)(call - self.calls);
        bool function = python_defined(call->code), coroutine = python_awaits(call->code);
        /* At a greenlet's switch, a coroutine's caller is the event loop, which it outlasts. */
        if ((under_coroutine && function && !coroutine) || (how == PAUSE_AWAITS_APART && inner && function))
            self.awaited = 0;
        under_coroutine = function ? coroutine : under_coroutine;
        uint32_t id = how == PAUSE_YIELDS ? yield(call) : await(call, value);
        if (id) suspended_at(id)->inner = inner, inner = id;
        if ((size_t)(self.top - self.calls) >= own_depth) break;
    }
    return inner;
}

bool python_suspend(uintptr_t key, uint32_t code, enum pause how, const object *value, bool hands_on) {
    if (hands_on || !key) {
        end(code, true, false);
        return false;
    }
    const struct call *call = named_innermost(code);
    if (call) keep(key, suspend_from((size_t)(call - self.calls), how, value));
    return call;
}

void python_resume(uintptr_t key, uint32_t code, enum pause how) {
    uint32_t id = key ? suspended_find(key) : 0;
    self.awaited = 0;
    if (id && suspended_at(id)->code == code) return reenter(id);
    drop(id);
    python_push(code, how == PAUSE_YIELDS ? RESUMED_GENERATOR : RESUMED_UNKNOWN);
}

/* What lies below the outermost of Python's calls belongs to the program that embeds it, and stays. */
void python_switch(uintptr_t from, uintptr_t to) {
    size_t depth = 1;
    self.awaited = 0;
    while (top_from(depth) &&
           !(self.calls[depth].site == NAMED_SITE && python_defined(self.calls[depth].code)))
        depth++;
    keep(from, suspend_from(depth, PAUSE_AWAITS, (const void *)from));
    self.awaited = 0;
    reenter(suspended_find(to));
}
