/* formats/spool/libraries/queues.py pairs the notes. */
#include "queues.h"

enum { GAP_NS = 50000 };

static uint64_t gap_ticks;

/* Its only conditions are the GIL's, one of which is signalled just as a queue's would be. */
extern char _PyRuntime[] __attribute__((weak, visibility("default")));
static uintptr_t runtime_size;

void queues_start(void) {
    gap_ticks = timeloom_probe_ticks_in(GAP_NS);
    Dl_info found;
    const ElfW(Sym) *symbol = NULL;
    if (_PyRuntime && dladdr1(_PyRuntime, &found, (void **)&symbol, RTLD_DL_SYMENT) && symbol)
        runtime_size = symbol->st_size;
}

static bool is_current(const struct role *role) {
    return role->watch && role->identity == GET(role->watch->identity);
}

/* A consumer's role comes back only with a wait, so it is the last to make room. */
static uint64_t worth(const struct role *role) {
    if (!is_current(role)) return 0;
    return role->mutex ? UINT64_C(1) << 63 | GET(role->watch->waited) : role->noted;
}

static struct role *role_in(struct watch *watch, const void *mutex) {
    struct role *role, *least = own->roles;
    for (role = own->roles; role < own->roles + ROLES; role++)
        if (role->watch == watch && is_current(role)) return role;
    for (role = own->roles + 1; role < own->roles + ROLES; role++)
        if (worth(role) < worth(least)) least = role;
    *least = (struct role){.watch = watch, .identity = GET(watch->identity), .mutex = mutex};
    return least;
}

static bool note_is_due(struct role *role) {
    uint64_t now = timeloom_probe_ticks();
    if (now - role->noted < gap_ticks) return false;
    role->noted = now;
    return true;
}

/* A semaphore that one thread both takes and posts is a lock or a pool, whose turns have no fixed order. */
void queue_signalled(struct watch *watch, bool of_semaphore) {
    if (GET(watch->is_lock) || !has_own()) return;
    struct role *role = role_in(watch, NULL);
    if (role->mutex) {
        role->signals++, role->has_signalled = true;
        if (of_semaphore) PUT(watch->is_lock, true);
        return;
    }
    uint64_t number = atomic_fetch_add_explicit(&watch->signals, 1, memory_order_relaxed) + 1;
    if (note_is_due(role)) NOTE(NOTE_PUT, role->identity, number);
}

/* The posts that are left are taken to be the newest. */
void queue_decremented(struct watch *watch, sem_t *semaphore, bool waited) {
    if (GET(watch->is_lock) || !has_own()) return;
    struct role *role = role_in(watch, semaphore);
    if (!role->mutex) PUT(watch->is_lock, true);
    if (!role->mutex || waited || !note_is_due(role)) return;
    uint64_t posts = watch->signals;
    int left;
    if (!sem_getvalue(semaphore, &left) && posts > (uint64_t)left)
        NOTE(NOTE_GOT, role->identity, posts - (uint64_t)left - 1, 1, 1);
}

void queue_emptied(struct watch *condition, const void *mutex) {
    if ((uintptr_t)mutex - (uintptr_t)_PyRuntime < runtime_size) PUT(condition->is_lock, true);
    if (GET(condition->is_lock) || !has_own()) return;
    struct role *role = role_in(condition, mutex);
    if (!role->mutex) return;
    own->consumes = true;
    role->mutex = mutex, role->takes = role->signals = 0, role->noted_take = 0;
    PUT(condition->used, GET(condition->signals)), PUT(condition->takes, 0);
}

static uint64_t count_take(struct role *role) {
    uint64_t take = GET(role->watch->takes) + 1;
    PUT(role->watch->takes, take);
    role->takes++;
    return take;
}

void queue_woken(struct watch *condition) {
    for (struct role *role = own->roles; condition && role < own->roles + ROLES; role++)
        if (role->watch == condition && role->mutex && is_current(role)) count_take(role);
}

/* A consumer signals the condition hardly ever, or else each time, if it also stands for room. One that does
 * so every other time takes and gives back: the condition is part of a lock. */
static bool acts_as_lock(const struct role *role) {
    uint64_t takes = role->takes, signals = role->signals;
    if (!signals) return role->has_signalled && takes < 2;
    return 4 * signals >= takes && 4 * signals <= 3 * takes;
}

/* Where takes far outnumber signals, a few notes for each signal are enough. */
static void note_take(struct role *role) {
    bool is_lock = acts_as_lock(role);
    uint64_t take = count_take(role), used = GET(role->watch->used), since = GET(role->watch->signals) - used;
    if (is_lock || 4 * (take - role->noted_take) * since < take || !note_is_due(role)) return;
    role->noted_take = take;
    NOTE(NOTE_GOT, role->identity, used, since, take);
}

void queue_locked(const void *mutex) {
    for (struct role *role = own->roles; role < own->roles + ROLES; role++)
        if (role->mutex == mutex && is_current(role)) note_take(role);
}
