/* What a task needed of other threads. One that ends leaves word under a key, and whoever waited for it looks
 * there. The table has a fixed size, and forgets the oldest word first, which is the least likely to bind. */
#include "openmp.h"

enum { ROW_BITS = 10, WAYS = 8, FREE = 0, BEING_WRITTEN = 1, WRITES = 1, OWNER_SHIFT = 40, GROUP_BITS = 8 };

static struct row {
    _Alignas(64) _Atomic uint64_t keys[WAYS];
    _Atomic uint64_t ticks[WAYS];
    _Atomic uint32_t tids[WAYS];
} rows[1 << ROW_BITS];

#define PEEK(word) atomic_load_explicit(&(word), memory_order_relaxed)

static struct row *row_of(uint64_t key) { return &rows[key * GOLDEN >> (64 - ROW_BITS)]; }

/* Of each thread, only the latest counts. */
static void post(uint64_t key, uint32_t tid, uint64_t now) {
    struct row *row = row_of(key);
    for (int attempt = 0; attempt < WAYS; attempt++) {
        uint64_t oldest = UINT64_MAX, held = FREE;
        int chosen = 0;
        for (int way = 0; way < WAYS; way++) {
            uint64_t there = row->keys[way];
            bool own = there == key && PEEK(row->tids[way]) == tid;
            uint64_t age = own ? 0 : there == FREE ? 1 : PEEK(row->ticks[way]);
            if (there != BEING_WRITTEN && age < oldest) oldest = age, chosen = way, held = there;
        }
        if (!atomic_compare_exchange_strong(&row->keys[chosen], &held, BEING_WRITTEN)) continue;
        atomic_store_explicit(&row->ticks[chosen], now, memory_order_relaxed);
        atomic_store_explicit(&row->tids[chosen], tid, memory_order_relaxed);
        atomic_store_explicit(&row->keys[chosen], key, memory_order_release);
        return;
    }
}

static void collect(uint64_t key, bool clears, uint64_t idle) {
    struct row *row = row_of(key);
    for (int way = 0; way < WAYS; way++) {
        uint64_t held = key;
        if (row->keys[way] != key) continue;
        uint64_t ticks = row->ticks[way];
        uint32_t tid = row->tids[way];
        if (clears ? atomic_compare_exchange_strong(&row->keys[way], &held, FREE) : row->keys[way] == key)
            note_need(NEED_END, tid, ticks, idle);
    }
}

/* A task's id is the key for its children. With the number of its open taskgroups, it is the innermost's. */
static uint64_t id_of(struct task *task) {
    if (!task->id)
        task->id = (uint64_t)timeloom_probe_tid() << OWNER_SHIFT | (uint64_t)next_serial() << GROUP_BITS;
    return task->id;
}

static uint64_t group_of(struct task *task) {
    return task->groups ? id_of(task) + task->groups % (1 << GROUP_BITS) : task->outer_group;
}

static struct task *running(void) {
    const struct share *share = share_current();
    return share && share->size > 1 ? share->running : NULL;
}

bool origin_begin(struct origin *origin) {
    struct task *parent = running();
    if (!parent) return false;
    origin->created = timeloom_probe_ticks(), origin->creator = timeloom_probe_tid();
    origin->parent = id_of(parent), origin->group = group_of(parent);
    origin->depend_count = 0;
    return true;
}

/* Only siblings depend on each other. */
void origin_depend(struct origin *origin, const void *address, uintptr_t kind) {
    if (kind < DEPEND_IN || kind > DEPEND_MUTEX || origin->depend_count == MOST_DEPENDS) return;
    uint64_t key = ((uintptr_t)address * GOLDEN ^ origin->parent) * GOLDEN | UINT64_C(1) << 63;
    origin->depends[origin->depend_count++] = (key & ~(uint64_t)WRITES) | (kind != DEPEND_IN);
}

/* No later sibling can have run yet, so all word of an address is from tasks that this one had to follow. */
static void origin_collect(const struct origin *origin, uint64_t idle) {
    for (const uint64_t *key = origin->depends; key < origin->depends + origin->depend_count; key++) {
        collect(*key | WRITES, *key & WRITES, idle);
        if (*key & WRITES) collect(*key ^ WRITES, true, idle);
    }
}

void ordering_begin(struct task *task, uint64_t idle) {
    const struct origin *origin = task->origin;
    task->outer_group = origin ? origin->group : group_of(task->below);
    if (!origin) return;
    note_need(NEED_START, origin->creator, origin->created, idle);
    origin_collect(origin, idle);
}

void ordering_end(const struct origin *origin) {
    uint32_t tid = timeloom_probe_tid();
    bool for_parent = origin->parent >> OWNER_SHIFT != tid;
    bool for_group = origin->group && origin->group >> OWNER_SHIFT != tid;
    if (!for_parent && !for_group && !origin->depend_count) return;
    uint64_t now = timeloom_probe_ticks();
    if (for_parent) post(origin->parent, tid, now);
    if (for_group) post(origin->group, tid, now);
    for (uint32_t index = 0; index < origin->depend_count; index++) post(origin->depends[index], tid, now);
}

void group_begin(void) {
    struct task *task = running();
    if (task) task->groups++;
}

void group_end(void) {
    struct task *task = running();
    if (task && task->groups) task->groups--;
}

void tasks_wait_begin(uint32_t code) {
    struct task *task = running();
    if (task)
        task->idle = timeloom_probe_enter_timed(code);
    else
        timeloom_probe_enter(code);
}

void tasks_wait_end(uint32_t code, enum construct construct, const struct origin *only) {
    struct task *task = running();
    if (task && only)
        origin_collect(only, task->idle);
    else if (task && task->id && (construct == TASKWAIT || task->groups))
        collect(construct == TASKWAIT ? task->id : group_of(task), true, task->idle);
    if (task) task->idle = 0;
    if (code) timeloom_probe_leave(code);
}
