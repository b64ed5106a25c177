#include "suspended.h"

enum { CHUNK = 1 << 12, MOST_CHUNKS = 1 << 13 };

static struct suspended *chunks[MOST_CHUNKS];
static uint32_t *buckets, bucket_count, stored, used = FIRST_SUSPENDED, first_free;
static uint8_t mutex;

struct suspended *suspended_at(uint32_t id) { return &chunks[id / CHUNK][id % CHUNK]; }

void python_forget_suspended(void) {
    for (uint32_t index = 0; index < bucket_count; index++) buckets[index] = 0;
    stored = 0;
}

uint32_t suspended_take(uint32_t code) {
    python_lock(&mutex);
    uint32_t id = first_free;
    if (id) {
        first_free = suspended_at(id)->next;
    } else if (used < CHUNK * MOST_CHUNKS) {
        struct suspended **chunk = &chunks[used / CHUNK];
        if (*chunk || (*chunk = allocate(CHUNK * sizeof **chunk))) id = used++;
    }
    python_unlock(&mutex);
    if (id) *suspended_at(id) = (struct suspended){.code = code};
    return id;
}

void suspended_free(uint32_t id) {
    python_lock(&mutex);
    *suspended_at(id) = (struct suspended){.next = first_free};
    first_free = id;
    python_unlock(&mutex);
}

static uint32_t *bucket_of(uintptr_t key) {
    return &buckets[(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (bucket_count - 1)];
}

static void link_entry(uint32_t id) {
    uint32_t *bucket = bucket_of(suspended_at(id)->key);
    suspended_at(id)->next = *bucket;
    *bucket = id;
}

static void grow(void) {
    uint32_t size = bucket_count ? 4 * bucket_count : CHUNK, *larger = allocate(size * sizeof *larger);
    if (!larger) return;
    uint32_t *old = buckets, old_size = bucket_count;
    buckets = larger, bucket_count = size;
    for (uint32_t index = 0; index < old_size; index++)
        for (uint32_t id = old[index], next; id; id = next) next = suspended_at(id)->next, link_entry(id);
    if (old) release(old, old_size * sizeof *old);
}

void suspended_put(uintptr_t key, uint32_t id) {
    suspended_at(id)->key = key;
    python_lock(&mutex);
    if (stored++ >= bucket_count) grow();
    if (buckets) link_entry(id);
    python_unlock(&mutex);
}

uint32_t suspended_find(uintptr_t key) {
    uint32_t id = 0;
    python_lock(&mutex);
    if (buckets) {
        uint32_t *place = bucket_of(key);
        while (*place && suspended_at(*place)->key != key) place = &suspended_at(*place)->next;
        if ((id = *place)) *place = suspended_at(id)->next, stored--;
    }
    python_unlock(&mutex);
    return id;
}
