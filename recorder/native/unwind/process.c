#include "process.h"

#include <stdlib.h>

static struct process **place_of(struct processes *all, uint32_t pid) {
    struct process **place = &all->buckets[pid % PROCESS_BUCKETS];
    while (*place && (*place)->pid != pid) place = &(*place)->next;
    return place;
}

struct process *process_of(struct processes *all, uint32_t pid) {
    struct process **place = place_of(all, pid);
    if (!*place && (*place = malloc(sizeof **place))) **place = (struct process){.pid = pid, .threads = 1};
    return *place;
}

static size_t first_ending_after(const struct process *process, uint64_t address) {
    size_t low = 0, high = process->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (process->mappings[middle].end <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

const struct mapping *process_mapping(const struct process *process, uint64_t address) {
    if (!process) return NULL;
    size_t index = first_ending_after(process, address);
    if (index == process->count || process->mappings[index].start > address) return NULL;
    return &process->mappings[index];
}

void process_map(struct process *process, struct mapping mapping) {
    if (!process || mapping.start >= mapping.end) return;
    struct mapping *all = realloc(process->mappings, (process->count + 2) * sizeof *all), pieces[3];
    if (!all) return;
    process->mappings = all;
    size_t first = first_ending_after(process, mapping.start), last = first, count = 0;
    while (last < process->count && all[last].start < mapping.end) last++;
    if (first < last && all[first].start < mapping.start) {
        pieces[count] = all[first];
        pieces[count++].end = mapping.start;
    }
    pieces[count++] = mapping;
    if (first < last && all[last - 1].end > mapping.end) {
        pieces[count] = all[last - 1];
        pieces[count].offset += mapping.end - pieces[count].start;
        pieces[count++].start = mapping.end;
    }
    memmove(all + first + count, all + last, (process->count - last) * sizeof *all);
    memcpy(all + first, pieces, count * sizeof *all);
    process->count += count - (last - first);
}

void process_reset(struct process *process, const struct process *parent) {
    if (!process) return;
    process->count = 0;
    process->threads = 1;
    process->command_known = parent && parent->command_known;
    for (size_t i = 0; parent && i < parent->count; i++) process_map(process, parent->mappings[i]);
}

void process_forget(struct processes *all, uint32_t pid) {
    struct process **place = place_of(all, pid), *process = *place;
    if (!process) return;
    *place = process->next;
    free(process->mappings);
    free(process);
}

void processes_free(struct processes *all) {
    for (size_t i = 0; i < PROCESS_BUCKETS; i++)
        while (all->buckets[i]) process_forget(all, all->buckets[i]->pid);
}
