/* Time that a logged call holds and that belongs elsewhere: to a counted call, to the probe or to a wait. */
#include "fast.h"

/* The outermost counted call, or one above the top. */
struct call *first_counted_call(void) {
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

void transfers_flush(void) { commit(self.slot->pending_count); }

/* Those that came before all the counted calls that are open can no longer change. */
void transfers_commit_settled(void) {
    const struct call *first = first_counted_call();
    uint64_t settled = first > self.top || arena->full ? UINT64_MAX : first->since;
    uint32_t count = 0;
    while (count < self.slot->pending_count && self.slot->pending[count].time <= settled) count++;
    commit(count);
}

/* Takes ticks from the logged call that holds the time of `call`. With NO_NODE, they fell in `call`. */
void transfers_add(struct call *call, struct transfer moved) {
    struct call *logged = call;
    while (logged->mode & (MODE_COUNT | MODE_SKIP)) logged--;
    if (!moved.ticks || !tree_resolve(call) || !tree_resolve(logged)) return;
    moved.node = moved.node ? moved.node : call->node;
    moved.logged = logged->node;
    struct slot *slot = self.slot;
    if (slot->pending_count >= MOST_PENDING) commit(slot->pending_count = MOST_PENDING);
    slot->pending[slot->pending_count++] = moved;
}

/* The thread has waited for the recorder, in the call that was innermost when the section opened. */
void transfers_add_stall(uint64_t start_ticks, uint64_t start_ns) {
    uint64_t now = read_ticks(self.use_tsc), ticks = now > start_ticks ? now - start_ticks : 0;
    count(COUNT_STALLED_US, (monotonic_ns() - start_ns + 999) / 1000);
    self.accounted += ticks;
    if (!(arena->policy & POLICY_SUMMARIZE)) {
        transfers_add(self.calls + self.section_depth, (struct transfer){now, ticks, TO_STALL, ROOT_NODE, 0});
        if (!(self.calls[self.section_depth].mode & MODE_IN_COUNT)) transfers_flush();
    } else if (tree_prepare()) {
        self.slot->since += ticks;
        tree_transfer(
            &(struct transfer){.ticks = ticks, .kind = TO_STALL, .node = ROOT_NODE, .logged = ROOT_NODE});
    }
}
