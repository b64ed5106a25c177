/* What every fast path is made of. One makes no system call, takes no lock, and logs or counts its
 * event before it moves the top of the shadow stack. One that returns false has changed nothing. */
#pragma once

#include "probe.h"

#define INLINE static inline __attribute__((always_inline))
#define SLOW static __attribute__((noinline, cold))

/* Keeps a hook's frame, which `sp` points into, in place during a call that ends the hook. */
#define NO_TAIL_CALL() __asm__ volatile("")

INLINE void set_busy(uintptr_t mark) {
    atomic_signal_fence(memory_order_seq_cst);
    self.busy = mark;
    atomic_signal_fence(memory_order_seq_cst);
}

INLINE bool same_tick(void) {
    return self.tick_seen == atomic_load_explicit(self.tick, memory_order_relaxed);
}

/* One comparison covers a new thread, a fork, an unloaded library and deferred events. It comes first since
 * it also covers a call from the loader, for which `self` is all zeros. */
INLINE bool fast_path_open(void) {
    return self.generation == atomic_load_explicit(&process->generation, memory_order_relaxed) && same_tick();
}

/* A hook looks at the tick as it begins and as it ends. One that came in between fell in the probe's own
 * time. */
INLINE bool more_is_due(void) { return !same_tick() || self.generation == STALE; }

INLINE bool log_quickly(uint32_t code, uint64_t time) {
    struct slot *slot = self.slot;
    uint64_t head = atomic_load_explicit(&slot->head, memory_order_relaxed);
    uint64_t limit = atomic_load_explicit(&slot->limit, memory_order_relaxed);
    if (UNLIKELY(head >= limit || time >> 32 != self.epoch)) return false;
    self.ring[head & self.ring_mask] = (uint64_t)code << 32 | (uint32_t)time;
    /* Publish the head last, so the drain never sees half an event. */
    atomic_store_explicit(&slot->head, head + 1, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    return true;
}

/* A step of a generator costs as much to log as a call, and so is tallied like one. */
INLINE void tally_enter(struct function *function, uint64_t time) {
    function->calls_left--;
    function->since = function->open++ ? function->since : time;
}

INLINE void tally_leave(struct function *function, uint64_t time) {
    function->ticks += --function->open ? 0 : (int64_t)(time - function->since);
}

INLINE uint32_t key_of(uint32_t code, uint32_t mode) {
    return code >> KIND_BITS << 1 | (mode & MODE_LOG ? KEY_LOGGED : 0);
}

INLINE uint32_t skipped_above(const struct call *parent) {
    return MODE_SKIP | (parent->mode & MODE_IN_COUNT ? MODE_OVER_COUNT : 0);
}

INLINE uint64_t edge_of(uint32_t parent, uint32_t key) { return (uint64_t)key << NODE_BITS | parent; }

/* The entry of an edge, or the empty one that it would take. */
INLINE uint64_t *edge_entry(uint64_t edge) {
    for (uint32_t index = (uint32_t)(edge * 0x9e3779b97f4a7c15u >> 40);; index++) {
        uint64_t *entry = &self.edges[index & self.edge_mask];
        if (LIKELY(*entry >> NODE_BITS == edge) || !*entry) return entry;
    }
}

/* NO_NODE if there is none, as under a parent that is NO_NODE itself. */
INLINE uint32_t tree_find(uint32_t parent, uint32_t key) {
    return *edge_entry(edge_of(parent, key)) % TREE_NODES;
}

/* With one writer, a sum needs no locked instruction. */
INLINE void add_to(_Atomic uint64_t *sum, uint64_t amount) {
    uint64_t before = atomic_load_explicit(sum, memory_order_relaxed);
    atomic_store_explicit(sum, before + amount, memory_order_relaxed);
}

INLINE void set_current(uint32_t node) {
    atomic_store_explicit(&self.slot->current, node, memory_order_relaxed);
}

/* Should the call prove slow, the last reading of the clock stands for its start. Every tick brings one, and
 * where calls are dense, every 256th call brings a nearer one. */
INLINE void count_call(struct call *call, uint32_t code) {
    _Atomic uint64_t *sum = &self.nodes[call->node].calls, *since = &self.slot->since;
    uint64_t calls = atomic_load_explicit(sum, memory_order_relaxed) + !(code & INHERIT);
    atomic_store_explicit(sum, calls, memory_order_relaxed);
    if (UNLIKELY(!(uint8_t)calls))
        atomic_store_explicit(since, read_ticks(self.use_tsc), memory_order_relaxed);
    call->since = atomic_load_explicit(since, memory_order_relaxed);
    set_current(call->node);
}

/* From here on, time goes to `node`. A deferred event can be older than the one before it. */
INLINE void switch_node(uint32_t node, uint64_t time) {
    struct slot *slot = self.slot;
    uint64_t since = atomic_load_explicit(&slot->since, memory_order_relaxed);
    if (LIKELY(time > since)) {
        atomic_store_explicit(&slot->since, time, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        add_to(&self.nodes[atomic_load_explicit(&slot->current, memory_order_relaxed)].ticks, time - since);
    } else if (since - time > STEP_BACK_TICKS) {
        atomic_store_explicit(&slot->since, time, memory_order_relaxed);
    }
    set_current(node);
}

/* Logs or counts the call that has been written just above the top. */
INLINE bool note_enter(struct call *call, uint32_t code, uint32_t mode) {
    if (mode == MODE_COUNT) {
        uint32_t node = tree_find(call[-1].node, key_of(code, MODE_COUNT));
        if (UNLIKELY(!node)) return enter_generally(call, code);
        call->node = node;
        count_call(call, code);
        return true;
    }
    if (UNLIKELY(!(mode & MODE_LOG))) return enter_generally(call, code);
    uint64_t time = call->since = read_ticks(self.use_tsc);
    if (UNLIKELY(call[-1].mode & MODE_IN_COUNT) && !timer_log_counted_quickly(time)) return false;
    if (mode == MODE_LOG) return log_quickly(code, time);
    struct function *function = function_of(code);
    if (UNLIKELY(!function->calls_left || !log_quickly(code, time))) return false;
    tally_enter(function, time);
    return true;
}

INLINE bool note_leave(const struct call *call, enum step_kind step) {
    uint32_t mode = call->mode;
    if (!(mode & MODE_LOG)) {
        if (UNLIKELY(mode & MODE_TIME))
            leave_timed(call);
        else if (LIKELY(mode == MODE_COUNT))
            set_current(call[-1].node);
        return true;
    }
    uint64_t time = read_ticks(self.use_tsc);
    if (UNLIKELY(!log_quickly(step << KIND_BITS | LEAVE, time))) return false;
    if (mode & MODE_TALLY) tally_leave(function_of(call->code), time);
    return true;
}
