/* Unwinds the running thread, and gives each distinct stack an id. */
#include <errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "heap.h"

enum { CACHE_BITS = 15, CACHE_WAYS = 4, ADDRESS_BITS = 48 };
enum { IDS = 1 << ID_BITS, MOST_IDS = IDS / 4 * 3, OFFSET_BITS = 43, REMEMBERED = 96, RECENT_BITS = 14 };
enum { NOT_BEGUN, BEGINNING, BEGUN };

#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)
#define PLACE_KEY (UINT64_C(1) << 63)
#define CODE_KEY (UINT64_C(1) << 62)
#define PYTHON_PLACE_KEY (UINT64_C(1) << 61)

struct site {
    uint64_t tag; /* The address, and above it how many libraries had been unloaded. */
    struct step step;
    uint32_t place, module;
};

struct cached {
    _Atomic uint32_t version; /* Odd while it is written. */
    struct site site;
};

/* The kernel zeroes this in the child of a fork, which so describes its stacks anew. */
static struct tables {
    _Atomic uint32_t state, used;
    struct cached cache[(1 << CACHE_BITS) + CACHE_WAYS];
    _Atomic uint64_t recent[1 << RECENT_BITS];
    _Atomic uint64_t keys[IDS]; /* A hash table, in which a key's position is its id. */
} *tables;

static uint32_t beginnings; /* One more after each fork. */

/* Too large for the thread's stack, out of which libc would also take thread-local data. */
static THREAD_LOCAL struct scratch {
    uintptr_t readable_pages[KNOWN_PAGES];
    uint32_t places[2 * DEEPEST];
    /* The outer part of the thread's last stack. The next mostly shares it. */
    struct last_stack {
        uint32_t beginnings, root, depth;
        struct {
            uint32_t place, stack;
        } frames[REMEMBERED];
    } last;
    struct python_scratch python;
} *scratch;

void stacks_rest(void) {
    if (scratch) munmap(scratch, sizeof *scratch);
    scratch = NULL;
}

bool stacks_prepare(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, sizeof *tables, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED || madvise(memory, sizeof *tables, MADV_WIPEONFORK)) return false;
    madvise(memory, sizeof *tables, MADV_NOHUGEPAGE);
    madvise(memory, sizeof *tables, MADV_DONTDUMP);
    tables = memory;
    steps_prepare();
    return true;
}

void stacks_begin(void) {
    if (__builtin_expect(atomic_load_explicit(&tables->state, memory_order_acquire) == BEGUN, 1)) return;
    uint32_t state = NOT_BEGUN;
    if (atomic_compare_exchange_strong(&tables->state, &state, BEGINNING)) {
        NOTE(NOTE_STARTED, beginnings++ > 0);
        tables->state = BEGUN;
    }
    while (tables->state != BEGUN) sched_yield();
}

static inline uint32_t id_of(uint64_t key, bool *is_new) {
    for (uint32_t id = (uint32_t)(key * GOLDEN >> (64 - ID_BITS));; id = (id + 1) % IDS) {
        uint64_t found = atomic_load_explicit(&tables->keys[id], memory_order_relaxed);
        if (__builtin_expect(found == key, 1)) return id;
        if (found || id < FIRST_ID) continue;
        if (tables->used >= MOST_IDS) return TABLE_FULL;
        if (atomic_compare_exchange_strong(&tables->keys[id], &found, key)) {
            tables->used++;
            *is_new = true;
            return id;
        }
        if (found == key) return id;
    }
}

static inline uint32_t intern(uint64_t key, uint32_t kind, uint64_t first, uint64_t second) {
    bool is_new = false;
    uint32_t id = id_of(key, &is_new);
    if (is_new) NOTE(kind, id, first, second);
    return id;
}

uint32_t code_id(uint64_t hash, bool *is_new) { return id_of(CODE_KEY | hash >> 2, is_new); }

/* Keys are spread over many pages, so stacks in use are also kept close together. An entry's position stands
 * for the low bits of the caller's id, so that the rest fits in one word. */
static inline uint32_t extended(uint32_t caller, uint32_t place) {
    _Atomic uint64_t *entry = &tables->recent[(caller ^ place) % (1 << RECENT_BITS)];
    uint64_t tag = (uint64_t)(caller >> RECENT_BITS) << ID_BITS | place;
    uint64_t found = atomic_load_explicit(entry, memory_order_relaxed);
    if (found >> ID_BITS == tag) return found % IDS;
    uint32_t stack = intern((uint64_t)caller << ID_BITS | place, NOTE_STACK, caller, place);
    atomic_store_explicit(entry, tag << ID_BITS | stack, memory_order_relaxed);
    return stack;
}

static __attribute__((noinline)) struct site learn(uintptr_t address, uint64_t tag, struct cached *ways) {
    uint64_t offset;
    uint64_t module = timeloom_probe_locate((const void *)address, &offset);
    uint64_t key = PLACE_KEY | (module ? module << OFFSET_BITS : PLACE_KEY >> 1) | offset;
    struct site site = {tag, step_at(address), intern(key, NOTE_PLACE, module, offset), (uint32_t)module};

    struct cached *entry = ways;
    while (entry < ways + CACHE_WAYS - 1 && entry->site.tag && !((entry->site.tag ^ tag) >> ADDRESS_BITS))
        entry++;
    uint32_t version = entry->version & ~1u;
    if (atomic_compare_exchange_strong(&entry->version, &version, version + 1)) {
        entry->site = site;
        entry->version = version + 2;
    }
    return site;
}

static inline struct site site_at(uintptr_t address, uint64_t unloads) {
    uint64_t tag = address ^ unloads << ADDRESS_BITS;
    struct cached *ways = &tables->cache[address * GOLDEN >> (64 - CACHE_BITS)];
    for (struct cached *entry = ways; entry < ways + CACHE_WAYS; entry++) {
        uint32_t version = atomic_load_explicit(&entry->version, memory_order_acquire);
        struct site site = entry->site;
        atomic_thread_fence(memory_order_acquire);
        if (site.tag == tag && (version & ~1u) == atomic_load_explicit(&entry->version, memory_order_relaxed))
            return site;
    }
    return learn(address, tag, ways);
}

/* Fills in places, innermost first, and returns the root that they hang from. */
static uint32_t unwind(const uintptr_t *base, uintptr_t caller, uint32_t *places, size_t *depth) {
    uint64_t unloads = timeloom_probe_unloads();
    struct frame frame = {caller - 1, (uintptr_t)(base + 2), base[0]};
    struct site site = {0};
    for (uintptr_t previous = 0; *depth < DEEPEST;) {
        if (frame.pc != previous) site = site_at(frame.pc, unloads);
        previous = frame.pc;
        places[(*depth)++] = site.place;
#ifndef __x86_64__
        break;
#endif
        if (!step_up(&site.step, &frame, scratch->readable_pages)) break;
        if (frame.pc == UINTPTR_MAX) return ROOT;
    }
    return TRUNCATED_ROOT;
}

static uint32_t python_place(const struct cpython_frame *frame) {
    return intern(PYTHON_PLACE_KEY | frame->code << 32 | frame->instruction, NOTE_PYTHON_PLACE, frame->code,
                  frame->instruction);
}

/* As `unwind`, with Python's frames in place of the interpreter's. */
static __attribute__((noinline)) uint32_t unwind_python(const uintptr_t *base, uintptr_t caller,
                                                        uint32_t *places, size_t *depth) {
    bool truncated;
    const struct cpython_frame *next = scratch->python.frames;
    const struct cpython_frame *end = next + python_frames(&scratch->python, beginnings, &truncated);
    if (next == end) return unwind(base, caller, places, depth);
    uint64_t unloads = timeloom_probe_unloads();
    struct frame frame = {caller - 1, (uintptr_t)(base + 2), base[0]};
    bool goes_on = python_is_embedded && !truncated;
    for (size_t native = 0; native < DEEPEST && frame.pc != UINTPTR_MAX;) {
        while (next < end && next->anchor < frame.sp) places[(*depth)++] = python_place(next++);
        if (next == end && !goes_on) break;
        struct site site = site_at(frame.pc, unloads);
        if (site.module != python_module || next == end) places[(*depth)++] = site.place, native++;
#ifndef __x86_64__
        break;
#endif
        if (!step_up(&site.step, &frame, scratch->readable_pages)) break;
    }
    while (next < end) places[(*depth)++] = python_place(next++);
    return truncated || (goes_on && frame.pc != UINTPTR_MAX) ? TRUNCATED_ROOT : ROOT;
}

/* `frame` is a wrapper's, with a frame pointer. This may change errno. */
uint32_t stack_above(const uintptr_t *frame, uintptr_t caller) {
    if (__builtin_expect(!scratch, 0)) {
        void *memory =
            mmap(NULL, sizeof *scratch, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) return TABLE_FULL;
        scratch = memory;
    }
    uint32_t *places = scratch->places;
    struct last_stack *last = &scratch->last;
    size_t depth = 0;
    uint32_t stack =
        python_module ? unwind_python(frame, caller, places, &depth) : unwind(frame, caller, places, &depth);
    if (last->beginnings != beginnings || last->root != stack) last->depth = 0;
    last->beginnings = beginnings, last->root = stack;
    for (uint32_t level = 0; depth-- && stack != TABLE_FULL; level++) {
        uint32_t place = places[depth];
        if (level < last->depth && last->frames[level].place == place) {
            stack = last->frames[level].stack;
            continue;
        }
        stack = extended(stack, place);
        if (level < REMEMBERED) {
            last->frames[level].place = place, last->frames[level].stack = stack;
            last->depth = level + 1;
        }
    }
    return stack;
}
