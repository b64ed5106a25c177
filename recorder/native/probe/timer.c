/* Times the calls that are only counted, by the recorder's timer, and logs those that turn out to matter.
 *
 * At a new tick, the time since the last goes to the innermost call, or to the hook that it came in.
 * Timer ticks know nothing of the program, so that is an unbiased estimate of wall time.
 *
 * On the shadow stack all logged calls lie below all counted ones. To keep it so, counted calls are logged
 * late, with the kind INHERIT, when they call a logged function. So are those that prove slow. */
#include "fast.h"

void timer_begin(void) {
    self.tick = &arena->timer.latest;
    self.tick_seen = *self.tick;
    self.accounted = self.slot->started;
    self.listens = false;
    self.slot->pending_count = 0;
}

/* Its enter has been logged. The calls above it now lie on other paths of the tree. */
void timer_mark_logged(struct call *call) {
    call->mode = MODE_LOG;
    call->node = NO_NODE;
    for (call++; call <= self.top && call->mode & MODE_SKIP; call++) {
        call->mode = MODE_SKIP;
        call->node = NO_NODE;
    }
    if (call > self.top) set_current(NO_NODE);
}

static void log_late(struct call *call, uint64_t time) {
    uint64_t since = call->since;
    call->since = stream_log(call->code | INHERIT, time);
    timer_mark_logged(call);
    for (uint32_t index = 0; index < self.slot->pending_count; index++)
        if (self.slot->pending[index].time > since && tree_resolve(call))
            self.slot->pending[index].logged = call->node;
}

/* Before a logged call that begins at `time`. One that has seen no tick has not been open for long, and is
 * shown from then on. */
void timer_log_counted(uint64_t time) {
    while (self.top->mode & MODE_IN_COUNT) {
        struct call *call = first_counted_call();
        log_late(call, call->since < self.tick_seen ? call->since : time);
    }
    transfers_commit_settled();
}

/* The same for a fast path, which may stop between any two calls. */
bool timer_log_counted_quickly(uint64_t time) {
    for (struct call *call = first_counted_call(); call <= self.top; call++) {
        if (call->mode != MODE_COUNT) continue;
        if (call->since < self.tick_seen || !log_quickly(call->code | INHERIT, time)) return false;
        call->since = time;
        timer_mark_logged(call);
    }
    return true;
}

static void log_slow_calls(uint64_t slow_before) {
    struct call *first = first_counted_call(), *call = first;
    for (; call <= self.top && (call->mode & MODE_SKIP || call->since < slow_before); call++)
        if (call->mode == MODE_COUNT) log_late(call, call->since);
    if (call == first || call > self.top) return;
    for (; call <= self.top; call++) call->node = NO_NODE;
    if (tree_resolve(self.top)) set_current(self.top->node);
}

/* Asks for the next tick, and returns the latest. */
static uint64_t hear(void) {
    struct timer *timer = &arena->timer;
    if (!timer->heard) timer->heard = 1;
    if (timer->parked) {
        timer->latest = read_ticks(self.use_tsc);
        timer->parked = 0;
        futex_wake(&timer->parked);
    }
    return self.tick_seen = timer->latest;
}

void timer_listen(void) {
    if (self.listens) return;
    self.listens = true;
    if (arena->policy & POLICY_SUMMARIZE) return;
    self.accounted = hear();
    self.slot->since = read_ticks(self.use_tsc);
}

/* `hook` is the mode of the call in whose hook a new tick would have come, or 0. What a logged call costs is
 * reckoned from its count, so its hook is as good as none. */
void timer_follow(uint32_t hook) {
    if (same_tick() || self.muted) return;
    self.tick_seen = *self.tick;
    if (!self.listens) return;
    uint64_t start = self.accounted, end = self.accounted = later(start, hear());
    uint64_t slow_before = arena->timer.slow_before, now = read_ticks(self.use_tsc);
    struct transfer moved = {now, 0, TO_COUNTED, NO_NODE, NO_NODE};
    if (hook & (MODE_COUNT | MODE_SKIP)) moved.kind = TO_PROBE;
    if (hook & MODE_COUNT) moved.node = ROOT_NODE;
    const struct call *innermost = self.top;
    while (innermost->mode & MODE_SKIP) innermost--;
    bool counted = innermost->mode == MODE_COUNT, may_be_logged = counted && !arena->full && !self.unattended;
    if (may_be_logged && innermost->since < slow_before)
        end = later(start, moved.time = innermost->since); /* From there on it is about to be logged. */
    else if (moved.kind == TO_PROBE && start < slow_before)
        moved.kind = TO_STALL; /* No hook runs for three periods, so its thread was off the CPU. */
    moved.ticks = end - start;
    if (counted || moved.kind != TO_COUNTED) transfers_add(self.top, moved);
    if (may_be_logged) log_slow_calls(slow_before);
    self.slot->since = now;
    transfers_commit_settled();
}
