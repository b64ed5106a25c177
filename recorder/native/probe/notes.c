/* Puts notes among a thread's events. Patched calls come here too, so it keeps the vector registers. */
#include "named.h"

/* Writes a note's words from place `at` of a ring, and gives their number. */
INLINE size_t put_note(uint64_t *ring, size_t mask, uint64_t at, uint32_t time, uint32_t kind,
                       const uint64_t *values, size_t count) {
    const uint64_t blank = (uint64_t)INSTANT << 32 | time;
    size_t length = 1;
    uint32_t sizes = 0;
    for (size_t index = 0; index < count; index++)
        for (uint64_t rest = values[index]; rest; rest >>= NOTE_PIECE_BITS) {
            ring[(at + length++) & mask] = (rest & (NOTE_FLAG - 1)) << (32 + KIND_BITS) | blank;
            sizes += 1u << 2 * index;
        }
    ring[at & mask] = (uint64_t)(NOTE_FLAG | sizes << NOTE_KIND_BITS | kind) << (32 + KIND_BITS) | blank;
    if (length & 1) ring[(at + length++) & mask] = blank;
    return length;
}

INLINE bool note_quickly(uint32_t kind, const uint64_t *values, size_t count) {
    if (!fast_path_open()) return false;
    if (self.stopped) return true;
    struct slot *slot = self.slot;
    uint64_t head = atomic_load_explicit(&slot->head, memory_order_relaxed), time = read_ticks(self.use_tsc);
    uint64_t limit = atomic_load_explicit(&slot->limit, memory_order_relaxed);
    if (head + MOST_NOTE_WORDS > limit || time >> 32 != self.epoch) return false;
    head += put_note(self.ring, self.ring_mask, head, (uint32_t)time, kind, values, count);
    atomic_store_explicit(&slot->head, head, memory_order_release);
    return true;
}

struct note {
    uint32_t kind;
    const uint64_t *values;
    size_t count;
    uintptr_t sp;
    bool done;
    uint64_t early;
};

SLOW void note_slowly(const void *argument) {
    const struct note *note = argument;
    if (note->done) return section_catch_up(note->sp);
    uint64_t words[MOST_NOTE_WORDS];
    uint32_t codes[MOST_NOTE_WORDS];
    size_t length = put_note(words, SIZE_MAX, 0, 0, note->kind, note->values, note->count);
    for (size_t index = 0; index < length; index++) codes[index] = (uint32_t)(words[index] >> 32);
    named_log_slowly(codes, length, note->sp, note->early);
}

void timeloom_probe_note(uint32_t kind, const uint64_t *values, size_t count) {
    uintptr_t sp = STACK_POINTER();
    bool done = false;
    if (LIKELY(!self.busy)) {
        set_busy(busy_mark(sp));
        done = note_quickly(kind, values, count);
        set_busy(0);
    }
    if (UNLIKELY(!done || self.generation == STALE)) {
        struct note note = {kind, values, count, sp, done, NOW};
        if (patching.keeping_vectors)
            patching.keeping_vectors(note_slowly, &note);
        else
            note_slowly(&note);
    }
    NO_TAIL_CALL();
}

void timeloom_probe_note_early(uint32_t kind, const uint64_t *values, size_t count, uint64_t since) {
    note_slowly(&(struct note){kind, values, count, STACK_POINTER(), false, since});
    NO_TAIL_CALL();
}
