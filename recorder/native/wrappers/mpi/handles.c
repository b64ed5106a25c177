/* A hash table of handles, which locks only where several threads may be inside MPI at once. */
#include <sched.h>
#include <stdlib.h>

#include "mpi_wrappers.h"

enum { FIRST_SIZE = 16 };

/* Not a mutex, which `record --locks` would show as the program's. */
static void lock(struct handles *table) {
    while (abi.threaded && atomic_exchange_explicit(&table->busy, true, memory_order_acquire)) sched_yield();
}

static void unlock(struct handles *table) {
    atomic_store_explicit(&table->busy, false, memory_order_release);
}

static struct entry **bucket(const struct handles *table, word handle) {
    return &table->buckets[(uint64_t)handle * 0x9e3779b97f4a7c15u >> 32 & (table->size - 1)];
}

static void grow(struct handles *table) {
    size_t old_size = table->size, size = old_size ? 2 * old_size : FIRST_SIZE;
    struct entry **old = table->buckets, **buckets = calloc(size, sizeof *buckets);
    if (!buckets) return;
    table->buckets = buckets, table->size = size;
    for (size_t index = 0; index < old_size; index++)
        for (struct entry *entry = old[index], *next; entry; entry = next) {
            struct entry **last = bucket(table, entry->handle);
            while (*last) last = &(*last)->next;
            next = entry->next, entry->next = NULL, *last = entry;
        }
    free(old);
}

void handles_put(struct handles *table, struct entry *entry) {
    lock(table);
    if (table->count >= table->size) grow(table);
    if (table->size) {
        struct entry **first = bucket(table, entry->handle);
        entry->next = *first, *first = entry;
        table->count++;
    } else {
        NOTE(UNFOLLOWED, 0);
    }
    unlock(table);
}

static struct entry *search(struct handles *table, word handle, bool removes) {
    struct entry *found = NULL;
    lock(table);
    if (table->count) {
        struct entry **link = bucket(table, handle);
        while (*link && (*link)->handle != handle) link = &(*link)->next;
        if ((found = *link) && removes) *link = found->next, table->count--;
    }
    unlock(table);
    return found;
}

struct entry *handles_find(struct handles *table, word handle) { return search(table, handle, false); }
struct entry *handles_take(struct handles *table, word handle) { return search(table, handle, true); }
