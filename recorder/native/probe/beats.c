/* Times the calls that are only counted, by the recorder's beat, and logs those that turn out to matter.
 *
 * At a new beat, the time since the last goes to the innermost call, or to the hook that it came in.
 * Beats know nothing of the program, so that is an unbiased estimate of wall time.
 *
 * On the shadow stack all logged calls lie below all counted ones. To keep it so, counted calls are logged
 * late, with the kind INHERIT, when they call a logged function. So are those that prove slow. */
#include "fast.h"

void beats_begin(void) {
    self.beat = &arena->beat.latest;
    self.beat_seen = *self.beat;
    self.accounted = self.slot->started;
    self.listens = false;
    self.slot->pending_count = 0;
}

/* The outermost counted call, or one above the top. */
struct call *beats_first_counted(void) {
    struct call *call = self.top;
    while (call->mode & MODE_IN_COUNT) call--;
    return call + 1;
}

static void commit(uint32_t count) {
    struct slot *slot = self.slot;
    for (uint32_t index = 0; index < count; index++) tree_transfer(&slot->pending[index]);
    slot->pending_count -= count;
    for (uint32_t index = 0; index < slot->pending_count; index++)
        slot->pending[index] = slot->pending[index + count];
}

void beats_flush(void) { commit(self.slot->pending_count); }

/* Those that came before all the counted calls that are open can no longer change. */
static void commit_settled(void) {
    const struct call *first = beats_first_counted();
    uint64_t settled = first > self.top || arena->full ? UINT64_MAX : first->since;
    uint32_t count = 0;
    while (count < self.slot->pending_count && self.slot->pending[count].time <= settled) count++;
    commit(count);
}

/* Takes ticks from the logged call that holds the time of `call`. With NO_NODE, they fell in `call`. */
static void transfer(struct call *call, struct transfer moved) {
    struct call *logged = call;
    while (logged->mode & (MODE_COUNT | MODE_SKIP)) logged--;
    if (!moved.ticks || !tree_resolve(call) || !tree_resolve(logged)) return;
    moved.node = moved.node ? moved.node : call->node;
    moved.logged = logged->node;
    struct slot *slot = self.slot;
    if (slot->pending_count >= MOST_PENDING) commit(slot->pending_count = MOST_PENDING);
    slot->pending[slot->pending_count++] = moved;
}

/* Its enter has been logged. The calls above it now lie on other paths of the tree. */
void beats_mark_logged(struct call *call) {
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
    stream_log(call->code | INHERIT, time);
    beats_mark_logged(call);
    for (uint32_t index = 0; index < self.slot->pending_count; index++)
        if (self.slot->pending[index].time > since && tree_resolve(call))
            self.slot->pending[index].logged = call->node;
}

/* Before a logged call that begins at `time`. One that has seen no beat has not been open for long, and is
 * shown from then on. */
void beats_log_counted(uint64_t time) {
    while (self.top->mode & MODE_IN_COUNT) {
        struct call *call = beats_first_counted();
        log_late(call, call->since < self.beat_seen ? call->since : time);
    }
    commit_settled();
}

/* The same for a fast path, which may stop between any two calls. */
bool beats_log_counted_quickly(uint64_t time) {
    for (struct call *call = beats_first_counted(); call <= self.top; call++) {
        if (call->mode != MODE_COUNT) continue;
        if (call->since < self.beat_seen || !log_quickly(call->code | INHERIT, time)) return false;
        beats_mark_logged(call);
    }
    return true;
}

static void log_slow_calls(uint64_t slow_before) {
    struct call *first = beats_first_counted(), *call = first;
    for (; call <= self.top && (call->mode & MODE_SKIP || call->since < slow_before); call++)
        if (call->mode == MODE_COUNT) log_late(call, call->since);
    if (call == first || call > self.top) return;
    for (; call <= self.top; call++) call->node = NO_NODE;
    if (tree_resolve(self.top)) set_current(self.top->node);
}

/* Asks for the next beat, and returns the latest. */
static uint64_t hear(void) {
    struct beat *beat = &arena->beat;
    if (!beat->heard) beat->heard = 1;
    if (beat->parked) {
        beat->latest = read_ticks(self.use_tsc);
        beat->parked = 0;
        futex_wake(&beat->parked);
    }
    return self.beat_seen = beat->latest;
}

void beats_listen(void) {
    if (self.listens) return;
    self.listens = true;
    if (arena->policy & POLICY_SUMMARIZE) return;
    self.accounted = hear();
    self.slot->since = read_ticks(self.use_tsc);
}

/* `hook` is the mode of the call in whose hook a new beat would have come, or 0. What a logged call costs is
 * reckoned from its count, so its hook is as good as none. */
void beats_follow(uint32_t hook) {
    if (same_beat() || self.muted) return;
    self.beat_seen = *self.beat;
    if (!self.listens) return;
    uint64_t start = self.accounted, end = self.accounted = later(start, hear());
    uint64_t slow_before = arena->beat.slow_before, now = read_ticks(self.use_tsc);
    struct transfer moved = {now, 0, TO_COUNTED, NO_NODE, NO_NODE};
    if (hook & (MODE_COUNT | MODE_SKIP)) moved.kind = TO_PROBE;
    if (hook & MODE_COUNT) moved.node = ROOT_NODE;
    const struct call *innermost = self.top;
    while (innermost->mode & MODE_SKIP) innermost--;
    bool counted = innermost->mode == MODE_COUNT, may_be_logged = counted && !arena->full && !self.unattended;
    if (may_be_logged && innermost->since < slow_before)
        end = later(start, moved.time = innermost->since); /* From there on it is about to be logged. */
    else if (moved.kind == TO_PROBE && start < slow_before)
        moved.kind = TO_STALL; /* No hook runs for three beats, so its thread was off the CPU. */
    moved.ticks = end - start;
    if (counted || moved.kind != TO_COUNTED) transfer(self.top, moved);
    if (may_be_logged) log_slow_calls(slow_before);
    self.slot->since = now;
    commit_settled();
}

/* The thread has waited for the recorder, in the call that was innermost when the section opened. */
void beats_stalled(uint64_t start_ticks, uint64_t start_ns) {
    uint64_t now = read_ticks(self.use_tsc), ticks = now > start_ticks ? now - start_ticks : 0;
    count(COUNT_STALLED_US, (monotonic_ns() - start_ns + 999) / 1000);
    self.accounted += ticks;
    if (!(arena->policy & POLICY_SUMMARIZE)) {
        transfer(self.calls + self.section_depth, (struct transfer){now, ticks, TO_STALL, ROOT_NODE, 0});
        if (!(self.calls[self.section_depth].mode & MODE_IN_COUNT)) beats_flush();
    } else if (tree_prepare()) {
        self.slot->since += ticks;
        tree_transfer(
            &(struct transfer){.ticks = ticks, .kind = TO_STALL, .node = ROOT_NODE, .logged = ROOT_NODE});
    }
}
