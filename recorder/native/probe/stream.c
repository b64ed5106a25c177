/* A thread's ring: taking one, waiting for room in it, and giving it back. */
#include <sys/mman.h>
#include <sys/prctl.h>

#include "probe.h"

enum {
    STRIDES = 4, /* How often a thread looks at the drain while it fills its window. */
    NEWCOMER_SHARE = 16,
    CLAIM_ATTEMPTS = 100,
    LONGEST_HOP = 16 * RING_BYTES,
};

bool recorder_lives(void) {
    if (self.recording != recordings) return false;
    if (!arena->closed && robust_held(&arena->draining)) return true;
    arena->closed = 1;
    process_switch_off();
    return false;
}

/* Maps a ring without a descriptor: mremap of no bytes duplicates a shared mapping, at any length.
 * It goes in hops, to stay within a limit on address space. */
static uint64_t *map_ring(uint32_t index) {
    char *from = (char *)arena;
    for (uint64_t distance = ring_offset(index); distance;) {
        size_t hop = distance < LONGEST_HOP ? (size_t)distance : LONGEST_HOP;
        char *copy = mremap(from, 0, hop + SLOT_BYTES, MREMAP_MAYMOVE);
        if (from != (char *)arena) munmap(from, SLOT_BYTES);
        if (copy == MAP_FAILED) return NULL;
        munmap(copy, hop);
        from = copy + hop;
        distance -= hop;
    }
    return (uint64_t *)from;
}

static struct slot *claim_slot(void) {
    for (int attempt = 0; attempt < CLAIM_ATTEMPTS && recorder_lives(); attempt++) {
        for (uint32_t index = 0; index < arena->slot_limit; index++) {
            struct slot *slot = &arena->slots[index];
            uint32_t state = SLOT_FREE;
            if (slot->state != state || !atomic_compare_exchange_strong(&slot->state, &state, SLOT_CLAIMED))
                continue;
            uint32_t used = arena->slots_used;
            while (used <= index && !atomic_compare_exchange_weak(&arena->slots_used, &used, index + 1)) {}
            return slot;
        }
        ring_doorbell(arena); /* The drain frees the slots of threads that have ended. */
        futex_wait(&arena->closed, 0, 1);
    }
    return NULL;
}

/* The drain sets `stopped` and then zeroes the limits, so one of the two sides sees the other's store. */
static void set_limit(uint64_t limit) {
    self.slot->limit = limit;
    if (self.stopped != arena->stopped) self.slot->limit = 0;
}

/* The drain has not reckoned with a thread that it has not yet read from, and many may start at once. */
static uint32_t own_window(void) {
    uint32_t window = arena->window;
    if (self.slot->tail) return window;
    uint64_t share = SMALLEST_WINDOW + arena->budget / NEWCOMER_SHARE / (arena->slots_used + 1);
    return share < window ? (uint32_t)share : window;
}

bool stream_open(void) {
    struct slot *slot = claim_slot();
    if (!slot) return false;
    if (!(self.ring = map_ring((uint32_t)(slot - arena->slots)))) {
        slot->state = SLOT_FREE;
        return false;
    }
    self.slot = slot;
    self.use_tsc = arena->use_tsc;
    self.nodes = (struct node *)(self.ring + RING_WORDS);
    self.stopped = arena->stopped;
    self.epoch = self.epoch_words = 0;
    slot->node_count = 0;
    slot->current = ROOT_NODE;
    slot->head = slot->tail = slot->farewell = 0;
    slot->pid = self.pid = process->pid;
    slot->tid = (uint32_t)syscall(SYS_gettid);
    slot->stream = ++arena->streams;
    slot->since = slot->started = read_ticks(self.use_tsc);
    prctl(PR_GET_NAME, slot->name);
    robust_init(&slot->alive);
    pthread_mutex_lock(&slot->alive);
    slot->state = SLOT_LIVE;
    set_limit(own_window() / STRIDES);
    return true;
}

void stream_farewell(void) {
    prctl(PR_GET_NAME, self.slot->name);
    self.slot->farewell = read_ticks(self.use_tsc);
}

void stream_close(void) {
    munmap(self.ring, SLOT_BYTES);
    /* After a fork the slot is still the parent's. */
    if (self.pid == process->pid) pthread_mutex_unlock(&self.slot->alive);
    self.slot = NULL;
}

static bool has_room(uint64_t head, uint32_t *window) {
    *window = own_window();
    return head + *window / STRIDES - self.slot->tail <= *window;
}

static bool make_room(uint64_t head) {
    if (!recorder_lives()) return false;
    ring_doorbell(arena);
    uint32_t window;
    if (!has_room(head, &window)) {
        uint64_t start = monotonic_ns(), start_ticks = read_ticks(self.use_tsc);
        for (self.slot->waiting = 1; !has_room(head, &window); self.slot->waiting = 1) {
            futex_wait(&self.slot->waiting, 1, PATIENCE_MS);
            if (!recorder_lives()) return false;
        }
        self.slot->waiting = 0;
        beats_stalled(start_ticks, start);
    }
    set_limit(head + window / STRIDES);
    return true;
}

/* Returns the time that was logged. */
uint64_t stream_log_words(const uint32_t *codes, size_t length, uint64_t time) {
    uint64_t head = self.slot->head;
    if (switched_off || self.muted || (head + 1 + length > self.slot->limit && !make_room(head))) return time;
    if (time == NOW) time = read_ticks(self.use_tsc);
    if (time >> 32 != self.epoch) {
        self.epoch = (uint32_t)(time >> 32);
        self.epoch_words++;
        self.ring[head++ % RING_WORDS] = (uint64_t)CODE_EPOCH << 32 | self.epoch;
    }
    for (size_t index = 0; index < length; index++)
        self.ring[head++ % RING_WORDS] = (uint64_t)codes[index] << 32 | (uint32_t)time;
    atomic_store_explicit(&self.slot->head, head, memory_order_release);
    return time;
}

uint64_t stream_log(uint32_t code, uint64_t time) { return stream_log_words(&code, 1, time); }

void stream_log_instant(uint32_t code, bool has_value, uint64_t value) {
    uint64_t pieces[] = {code >> KIND_BITS, value & PIECE_MASK, value >> PIECE_BITS & PIECE_MASK,
                         value >> 2 * PIECE_BITS << 1 | has_value};
    uint32_t codes[INSTANT_WORDS];
    for (size_t index = 0; index < INSTANT_WORDS; index++)
        codes[index] = (uint32_t)pieces[index] << KIND_BITS | INSTANT;
    stream_log_words(codes, INSTANT_WORDS, NOW);
}
