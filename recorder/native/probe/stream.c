/* A thread's ring: taking one, growing it, waiting for space in it, and giving it back. */
#include <string.h>
#include <sys/prctl.h>

#include "probe.h"

enum {
    STRIDES = 4, /* How often a thread looks at the drain while it fills its window. */
    NEW_THREAD_SHARE = 16,
    RESERVE_SHARE = 8, /* Of a ring, for the leaves of open calls if the recorder stops. */
    GROWTH = 32,
};

struct slot *stream_take_free_slot(void) {
    for (uint32_t word = 0; word < MAX_SLOTS / 64; word++)
        for (uint64_t taken = arena->claimed[word]; ~taken;) {
            uint32_t bit = (uint32_t)__builtin_ctzll(~taken), index = word * 64 + bit;
            if (!atomic_compare_exchange_weak(&arena->claimed[word], &taken, taken | UINT64_C(1) << bit))
                continue;
            uint32_t used = arena->slots_used;
            while (used <= index && !atomic_compare_exchange_weak(&arena->slots_used, &used, index + 1)) {}
            return &arena->slots[index];
        }
    return NULL;
}

/* The drain frees the slots of threads that have ended. Threads that find none do not all wait for it. */
static struct slot *claim_slot(void) {
    enum { WAIT_MS = 100, REST_NS = 1000000000 };
    static _Atomic uint64_t hopeless_until;
    struct slot *slot = NULL;
    for (int waited = 0; recorder_lives() && !(slot = stream_take_free_slot()); waited++) {
        if (monotonic_ns() < hopeless_until) break;
        if (waited == WAIT_MS) hopeless_until = monotonic_ns() + REST_NS;
        ring_doorbell(arena);
        futex_wait(&arena->closed, 0, 1);
    }
    return slot;
}

/* Whoever sets `stopped` then zeroes the limits, so one of the two sides sees the other's store. */
static void set_limit(uint64_t limit) {
    self.slot->limit = self.ring_may_grow && limit > self.ring_mask ? self.ring_mask + 1 : limit;
    if (self.stopped != arena->stopped) self.slot->limit = 0;
}

/* The drain has not reckoned with a thread that it has not yet read from, and many may start at once. */
static uint64_t own_window(void) {
    uint64_t words = self.ring_may_grow ? RING_WORDS : self.ring_mask + 1;
    uint64_t window = words - words / RESERVE_SHARE, allowed = arena->window;
    uint64_t share = SMALLEST_WINDOW + arena->budget / NEW_THREAD_SHARE / (arena->slots_used + 1);
    if (!self.slot->tail && share < allowed) allowed = share;
    return allowed < window ? allowed : window;
}

bool stream_open(void) {
    struct slot *slot = claim_slot();
    if (!slot) return false;
    self.slot = slot;
    self.use_tsc = arena->use_tsc;
    self.ring = slot->first_ring;
    slot->ring_words = FIRST_WORDS;
    self.ring_mask = FIRST_WORDS - 1;
    self.ring_may_grow = self.tree_may_grow = true;
    self.nodes = slot->first_nodes;
    slot->node_capacity = self.node_capacity = FIRST_NODES;
    self.stopped = arena->stopped;
    self.unattended = false;
    self.epoch = self.epoch_words = 0;
    self.rate_head = self.rate_time = 0;
    slot->node_count = slot->namings = 0;
    slot->current = ROOT_NODE;
    slot->head = slot->tail = slot->finished = slot->remote_leave = self.delegated = 0;
    self.pid = process->pid;
    identity_of_thread(slot);
    slot->stream = ++arena->streams;
    slot->first_stream = self.first_stream = self.first_stream ? self.first_stream : slot->stream;
    slot->since = slot->started = read_ticks(self.use_tsc);
    prctl(PR_GET_NAME, slot->name);
    robust_init(&slot->alive);
    pthread_mutex_lock(&slot->alive);
    slot->live = true;
    set_limit(own_window() / STRIDES);
    return true;
}

void stream_finish(void) {
    prctl(PR_GET_NAME, self.slot->name);
    self.slot->finished = read_ticks(self.use_tsc);
}

static size_t ring_bytes(void) { return ((size_t)self.ring_mask + 1) * sizeof *self.ring; }

void stream_close(void) {
    if (patching.free) patching.free();
    if (self.ring != self.slot->first_ring) view_release(self.ring, ring_bytes());
    if (self.nodes != self.slot->first_nodes)
        view_release(self.nodes, self.node_capacity * sizeof *self.nodes);
    /* After a fork the slot is still the parent's. */
    if (self.pid == process->pid) pthread_mutex_unlock(&self.slot->alive);
    self.slot = NULL;
}

/* A ring that cannot grow loses nothing, but its thread waits for the drain more often. */
static void grow_ring(void) {
    size_t size = ring_bytes(), new_size = size * GROWTH < RING_BYTES ? size * GROWTH : RING_BYTES;
    bool first = self.ring == self.slot->first_ring;
    uint64_t *larger = view_enlarge(self.slot, first ? NULL : self.ring, first ? 0 : size, new_size, 0);
    self.ring_may_grow = larger && new_size < RING_BYTES;
    if (!larger) return;
    if (first) memcpy(larger, self.ring, size);
    self.ring = larger;
    self.ring_mask = (uint32_t)(new_size / sizeof *larger) - 1;
    self.slot->ring_words = self.ring_mask + 1;
}

/* How far the head may go on now, or 0. */
static uint64_t next_stride(uint64_t head, size_t needed) {
    uint64_t window = own_window(), stride = later(window / STRIDES, needed);
    return head + stride - self.slot->tail <= window ? stride : 0;
}

static uint64_t await_stride(uint64_t head, size_t needed) {
    struct waiting waiting = waiting_begin();
    uint64_t stride;
    for (self.slot->waiting = 1; !(stride = next_stride(head, needed)); self.slot->waiting = 1) {
        ring_doorbell(arena);
        if (!waiting_continue(&waiting, &self.slot->waiting, 1)) break;
    }
    self.slot->waiting = 0;
    waiting_end(&waiting);
    return stride;
}

static bool reserve_words(uint64_t head, size_t needed) {
    if (!recorder_lives()) return false;
    if (self.ring_may_grow && head + needed > self.ring_mask) grow_ring();
    uint64_t stride = self.unattended ? 0 : next_stride(head, needed);
    if (!stride && !self.unattended) stride = await_stride(head, needed);
    if (stride && 2 * (head - self.slot->tail) >= stride) ring_doorbell(arena);
    set_limit(stride ? head + stride : 0);
    if (!stride && head + needed - self.slot->tail > self.ring_mask) thread_mute();
    return !self.muted && !switched_off;
}

/* Returns the time that was logged. */
uint64_t stream_log_words(const uint32_t *codes, size_t length, uint64_t time) {
    uint64_t head = self.slot->head;
    if (switched_off || self.muted) return time;
    if (head + 1 + length > self.slot->limit && !reserve_words(head, 1 + length)) return time;
    if (time == NOW) time = read_ticks(self.use_tsc);
    if (time >> 32 != self.epoch) {
        self.epoch = (uint32_t)(time >> 32);
        self.epoch_words++;
        self.ring[head++ & self.ring_mask] = (uint64_t)CODE_EPOCH << 32 | self.epoch;
    }
    for (size_t index = 0; index < length; index++)
        self.ring[head++ & self.ring_mask] = (uint64_t)codes[index] << 32 | (uint32_t)time;
    atomic_store_explicit(&self.slot->head, head, memory_order_release);
    return time;
}

uint64_t stream_log(uint32_t code, uint64_t time) { return stream_log_words(&code, 1, time); }

uint64_t stream_last_time(uint64_t otherwise) {
    uint64_t head = self.slot->head;
    return head ? (uint64_t)self.epoch << 32 | (uint32_t)self.ring[(head - 1) & self.ring_mask] : otherwise;
}

void stream_log_instant(uint32_t code, bool has_value, uint64_t value) {
    uint64_t pieces[] = {code >> KIND_BITS, value & PIECE_MASK, value >> PIECE_BITS & PIECE_MASK,
                         value >> 2 * PIECE_BITS << 1 | has_value};
    uint32_t codes[INSTANT_WORDS];
    for (size_t index = 0; index < INSTANT_WORDS; index++)
        codes[index] = (uint32_t)pieces[index] << KIND_BITS | INSTANT;
    stream_log_words(codes, INSTANT_WORDS, NOW);
}
