/* The shadow stack. longjmp skips leave hooks, and so do exceptions under clang; the stack addresses of
 * later events show which calls are gone. Stacks grow downwards. */
#include "fast.h"

enum { FIRST_CAPACITY = SMALL_BYTES / sizeof(struct call), GROWTH = 4, LARGEST_FRAME_WORDS = 1 << 17 };

/* A stale copy of the return address may lie below the true one. Any place inside the frame serves to
 * order it against other frames, so that does no harm. */
uintptr_t find_anchor(uintptr_t sp, uintptr_t caller) {
    const uintptr_t *frame = (const uintptr_t *)sp + 1;
#ifdef __x86_64__ /* Elsewhere the address may be signed or in a register, and a search would overrun. */
    for (size_t index = 0; index < LARGEST_FRAME_WORDS; index++)
        if (frame[index] == caller) return (uintptr_t)&frame[index];
#endif
    (void)caller;
    return (uintptr_t)frame;
}

static size_t capacity(void) { return (size_t)(self.last - self.calls) + 1; }

bool calls_prepare(void) {
    if (self.calls) return true;
    if (!(self.calls = allocate(FIRST_CAPACITY * sizeof(struct call)))) return false;
    self.top = self.calls;
    self.last = self.calls + FIRST_CAPACITY - 1;
    self.top->anchor = UINTPTR_MAX;
    self.top->node = ROOT_NODE;
    return true;
}

void calls_free(void) {
    if (self.calls) release(self.calls, capacity() * sizeof(struct call));
    self.calls = self.top = self.last = NULL;
}

bool calls_grow(void) {
    size_t full = capacity(), depth = (size_t)(self.top - self.calls);
    struct call *calls = enlarge(self.calls, full * sizeof *calls, GROWTH * full * sizeof *calls);
    if (!calls) return false;
    self.calls = calls;
    self.top = calls + depth;
    self.last = calls + GROWTH * full - 1;
    return true;
}

static uint64_t time_event(uint32_t code, uint32_t mode, uint64_t time) {
    if (mode & MODE_LOG) time = stream_log(code, time);
    return time == NOW && mode & (MODE_TALLY | MODE_TIME) ? read_ticks(self.use_tsc) : time;
}

static void pop_step(enum step_kind step, uint64_t time) {
    const struct call *call = self.top--;
    if (self.muted) return;
    time = time_event(step << KIND_BITS | LEAVE, call->mode, time);
    if (call->mode & MODE_TALLY) tally_leave(function_of(call->code), time);
    if (call->mode & MODE_TIME) switch_node(self.top->node, time);
    if (call->mode == MODE_COUNT) set_current(self.top->node);
}

static void pop(uint64_t time) { pop_step(WHOLE_CALL, time); }

static void close_skipped(const struct call *survivor, uint64_t time) {
    while (self.top > survivor) {
        if (self.top->mode & (MODE_LOG | MODE_TIME))
            count(self.top->site == NAMED_SITE ? COUNT_CUT_REGIONS : COUNT_CLOSED_LATE, 1);
        pop(time);
    }
}

static void begin(struct call *call, uint32_t code, uint64_t time) {
    uint32_t mode = call->mode;
    call->node = mode & MODE_SKIP ? call[-1].node : NO_NODE;
    if (mode & MODE_SKIP) call->mode = skipped_above(call - 1);
    if (mode & MODE_COUNT && !tree_resolve(call)) thread_mute();
    if (self.muted) return;
    time = time_event(code, mode, time);
    if (mode & MODE_LOG) call->since = time;
    if (mode & MODE_TALLY) tally_enter(function_of(code), time);
    if (mode & MODE_TIME) switch_node(call->node, time);
    if (mode == MODE_COUNT || mode & MODE_SKIP) timer_listen();
    if (!(mode & MODE_COUNT)) return;
    bool spills = call->node == SPILL_NODE;
    if (spills && !(code & INHERIT)) arena->functions[code >> KIND_BITS].spilled_calls++;
    if (mode & MODE_TIME)
        add_to(&self.nodes[call->node].calls, !spills && !(code & INHERIT));
    else
        count_call(call, spills ? INHERIT : code);
}

static void push(struct call call, uint32_t code, uint64_t time) {
    if (self.top == self.last && !calls_grow()) {
        thread_mute();
        return;
    }
    if (call.mode & MODE_LOG && self.top->mode & MODE_IN_COUNT) timer_log_counted(time);
    *++self.top = call;
    begin(self.top, code, time);
}

/* Enters the open calls anew in a new stream, without counting them again. */
void calls_inherit(void) {
    for (struct call *call = self.calls + 1; call <= self.top; call++) {
        call->mode &= ~(uint32_t)MODE_TALLY;
        if (self.stopped && call->mode & MODE_LOG) call->mode = MODE_COUNT;
        begin(call, call->code | INHERIT, NOW);
    }
}

/* The innermost open call that can be the parent of a new one. */
static const struct call *find_parent(const struct call *call) {
    const struct call *parent = self.top;
    for (const struct call *open = parent; open->anchor <= call->anchor; open--)
        if (!inlined_into(call, open)) parent = open - 1;
    return parent;
}

void calls_enter(struct call call, uint64_t time, bool off_stack) {
    if (off_stack)
        call.anchor = OFF_STACK;
    else
        close_skipped(find_parent(&call), time);
    push(call, call.code, time);
}

void calls_enter_named(uint32_t code, uintptr_t sp, uint64_t time) {
    const struct call *parent = self.top;
    if (parent->anchor < sp && !on_signal_stack())
        while (parent->anchor < sp) parent--;
    close_skipped(parent, time);
    push(named_call(parent, code, functions_mode(code)), code, time);
}

void calls_leave_named(uint32_t code, enum step_kind step, uint64_t time) {
    const struct call *leaving = self.top;
    while (leaving > self.calls && leaving->function != named_function(code)) leaving--;
    while (leaving > self.calls && self.top >= leaving) {
        if (self.top->site != NAMED_SITE && self.top->mode & (MODE_LOG | MODE_TIME))
            count(COUNT_CLOSED_LATE, 1);
        pop_step(self.top == leaving ? step : WHOLE_CALL, time);
    }
}

/* The open call that a leave belongs to, if any. Under recursion the function alone does not say. */
static const struct call *find_leaving(const struct call *call) {
    const struct call *open = self.top, *below = NULL;
    if (open->anchor == OFF_STACK && open->function == call->function && open->caller == call->caller)
        return open;
    bool jumped = jumped_to_hook(call->site, call->caller);
    uintptr_t level = call->sp + !jumped; /* The lowest true anchor that the leaving call can have. */
    for (; open->anchor < level; open--)
        if (open->function == call->function && open->caller == call->caller) below = open;
    while (open > self.calls && open->function != call->function) open--;
    if (open == self.calls) return below;
    /* After a jump to the hook the true anchor is known, and a stale one lies below it. */
    return below && jumped && open->anchor != level ? below : open;
}

void calls_leave(const struct call *call, uint64_t time) {
    const struct call *leaving = find_leaving(call);
    if (!leaving) {
        count(COUNT_UNMATCHED, 1);
        return;
    }
    close_skipped(leaving, time);
    pop(time);
}

/* For a patched call, whose anchor is exact. One that was only counted is mostly not on the shadow stack.
 * Where an exception or a longjmp `lands`, the calls that it skipped end on time. */
void calls_leave_at(uintptr_t anchor, uint64_t time, bool off_stack, bool lands) {
    const struct call *open = self.top;
    while ((off_stack ? open->anchor == OFF_STACK && open->sp < anchor : open->anchor < anchor)) open--;
    const struct call *leaving = NULL;
    for (const struct call *call = open; call > self.calls && call->sp == anchor; call--) leaving = call;
    const struct call *survivor = leaving ? leaving : open;
    while (lands && self.top > survivor && self.top->site != NAMED_SITE) pop(time);
    close_skipped(survivor, time);
    if (leaving) pop(time);
}
