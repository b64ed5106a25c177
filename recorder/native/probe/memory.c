/* The probe's memory: private tables, and its views of the file that it shares with the recorder. Under a
 * limit on address space, the views keep to a small part of it. */
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "probe.h"

enum {
    SLAB_BLOCKS = 256,
    ARENA_SHARE = 4,     /* The arena may take one part in so many of the address space, */
    VIEW_SHARE = 32,     /* and all rings and trees together one part in this many. */
    HOP_SHARE = 64,
    MOST_VIEWS = 1 << 13, /* An eighth of the mappings that the kernel allows by default. */
};

static _Atomic size_t view_bytes, view_count;

static void *map_private(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* A mapping and a page for each small table would be most of what a new thread costs. */
static void *take_block(void) {
    pthread_mutex_lock(&process->pool);
    if (!process->free_blocks && !process->slab_blocks &&
        (process->slab = map_private(SLAB_BLOCKS * SMALL_BYTES)))
        process->slab_blocks = SLAB_BLOCKS;
    void *block = process->free_blocks;
    if (block)
        process->free_blocks = *(void **)block;
    else if (process->slab_blocks)
        block = process->slab + --process->slab_blocks * SMALL_BYTES;
    pthread_mutex_unlock(&process->pool);
    return block ? memset(block, 0, SMALL_BYTES) : NULL;
}

void *allocate(size_t size) { return size <= SMALL_BYTES ? take_block() : map_private(size); }

void release(void *memory, size_t size) {
    if (memory && size > SMALL_BYTES) {
        munmap(memory, size);
    } else if (memory) {
        pthread_mutex_lock(&process->pool);
        *(void **)memory = process->free_blocks;
        process->free_blocks = memory;
        pthread_mutex_unlock(&process->pool);
    }
}

void *enlarge(void *memory, size_t size, size_t new_size) {
    void *larger = size <= SMALL_BYTES ? allocate(new_size) : mremap(memory, size, new_size, MREMAP_MAYMOVE);
    if (!larger || larger == MAP_FAILED) return NULL;
    if (size <= SMALL_BYTES && memory) {
        memcpy(larger, memory, size);
        release(memory, size);
    }
    return larger;
}

uint64_t address_space(void) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    return limit.rlim_cur;
}

/* This needs no descriptor: mremap of no bytes duplicates a shared mapping, at any length. */
static char *duplicate(void *from, size_t size) {
    munlock(from, 1); /* After mlockall, the kernel would otherwise allocate all of the copy. */
    char *copy = mremap(from, 0, size, MREMAP_MAYMOVE);
    return copy == MAP_FAILED ? NULL : copy;
}

/* The shorter view stays, since other threads may be using it. */
bool view_whole_arena(void) {
    if (whole_arena == arena) return true;
    pthread_mutex_lock(&process->viewing);
    struct arena *whole = NULL;
    if (whole_arena != arena && sizeof *arena <= address_space() / ARENA_SHARE)
        whole = (struct arena *)duplicate(arena, sizeof *arena);
    if (whole) whole_arena = arena = whole;
    pthread_mutex_unlock(&process->viewing);
    return whole_arena == arena;
}

static char *hop_from(char *start, uint64_t distance, size_t size, uint64_t longest) {
    char *from = start;
    do {
        size_t hop = (size_t)(distance < longest ? distance : longest);
        char *copy = duplicate(from, hop + size);
        if (from != start) munmap(from, size);
        if (copy && hop) munmap(copy, hop);
        from = copy ? copy + hop : NULL;
        distance -= hop;
    } while (distance && from);
    return from;
}

/* In one hop, unless that would take much of a limited address space even for a moment. Then pages along the
 * way stay mapped, so that no journey is long. */
static void *view_at(uint64_t offset, size_t size, uint64_t space) {
    enum { BASE_BYTES = 16 * SLOT_BYTES };
    static char *bases[MAX_SLOTS / 16 + 2];
    uint64_t longest = space / HOP_SHARE / RING_BYTES * RING_BYTES;
    size_t base = offset <= longest ? 0 : (size_t)(offset / BASE_BYTES);
    pthread_mutex_lock(&process->viewing);
    if (bases[0] != (char *)arena) *(char **)memset(bases, 0, sizeof bases) = (char *)arena;
    size_t known = base;
    while (!bases[known]) known--;
    while (known < base && (bases[known + 1] = hop_from(bases[known], BASE_BYTES, 1, longest))) known++;
    char *view =
        bases[base] ? hop_from(bases[base], offset - base * (uint64_t)BASE_BYTES, size, longest) : NULL;
    pthread_mutex_unlock(&process->viewing);
    return view;
}

void *view_enlarge(const struct slot *slot, void *view, size_t size, size_t new_size, size_t offset) {
    uint32_t index = (uint32_t)(slot - arena->slots);
    uint64_t space = address_space(), budget = space / VIEW_SHARE;
    if (view) budget -= budget / 4; /* That is kept for the threads that have no view yet. */
    if (index >= arena->backed_slots || view_bytes + new_size - size > budget) return NULL;
    if (!view && (view_count >= MOST_VIEWS || space / HOP_SHARE < RING_BYTES)) return NULL;
    void *larger = view ? mremap(view, size, new_size, MREMAP_MAYMOVE)
                        : view_at(ring_offset(arena->log_shift, index) + offset, new_size, space);
    if (!larger || larger == MAP_FAILED) return NULL;
    view_bytes += new_size - size;
    view_count += !view;
    return larger;
}

void view_release(void *view, size_t size) {
    munmap(view, size);
    view_bytes -= size;
    view_count--;
}
