#include "probe_memory.h"

#include <stddef.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../arena.h"

static uint64_t whole_pages(uint64_t bytes, uint64_t most) {
    uint64_t page = (uint64_t)getpagesize();
    return bytes < most ? (bytes + page - 1) / page * page : most;
}

int64_t probe_memory_of(struct probe_memory *memory, uint32_t pid) {
    struct stat file;
    if (!memory->arena && memory->file && !fstat(memory->file, &file) && file.st_size) {
        void *mapped = mmap(NULL, sizeof *memory->arena, PROT_READ, MAP_SHARED, memory->file, 0);
        memory->arena = mapped == MAP_FAILED ? NULL : mapped;
    }
    const struct arena *arena = memory->arena;
    uint32_t slots = arena ? arena->slots_used : 0;
    uint64_t bytes = 0;
    for (uint32_t index = 0; index < slots && index < MAX_SLOTS; index++) {
        const struct slot *slot = &arena->slots[index];
        if (!slot->live || slot->pid != pid) continue;
        bytes += sizeof *slot;
        if (slot->ring_words > FIRST_WORDS) bytes += whole_pages(8 * slot->head, 8 * slot->ring_words);
        if (slot->node_capacity > FIRST_NODES)
            bytes += whole_pages(sizeof(struct node) * slot->node_count, SLOT_BYTES - RING_BYTES);
    }
    if (!bytes) return 0;
    bytes +=
        whole_pages(offsetof(struct arena, log_index), LOG_BYTES) + whole_pages(arena->log_size, LOG_BYTES);
    bytes += whole_pages(arena->definitions * sizeof *arena->functions, sizeof arena->functions);
    bytes += whole_pages(arena->definitions * (uint64_t)getpagesize(), sizeof arena->log_index);
    return (int64_t)whole_pages(bytes, UINT64_MAX);
}

void probe_memory_free(struct probe_memory *memory) {
    if (memory->arena) munmap((void *)memory->arena, sizeof *memory->arena);
    if (memory->file) close(memory->file);
}
