#include "holds.h"

/* A streak that takes less than DENSE_NS for each hold lets the next UNTIMED go. A long hold earns its lock
 * the patience for LEAST_PATIENCE short ones, and more for its length, which keeps their cost a small share.
 */
enum { DENSE_NS = 1000, STREAK = 16, UNTIMED = 512 };
enum { LEAST_PATIENCE = 64, PATIENCE_IN_LONG = 4, MOST_PATIENCE = 1 << 20 };

static uint64_t long_ticks = 1, streak_ticks;

void holds_start(void) {
    long_ticks += timeloom_probe_ticks_in(LONG_HOLD_NS);
    streak_ticks = timeloom_probe_ticks_in(STREAK * DENSE_NS);
}

static struct hold *hold_of(const void *lock) {
    for (uint32_t index = own->holding.count; index--;)
        if (own->holding.holds[index].lock == lock) return &own->holding.holds[index];
    return NULL;
}

bool hold_is_timed(const void *lock) { return hold_of(lock); }

/* A lock that another thread released is still listed here. It goes when it is taken again, or for room. */
void hold_begin(const void *lock, struct watch *watch, bool shared) {
    if (!has_own()) return;
    struct hold *hold = hold_of(lock);
    if (hold && shared) {
        hold->depth++;
        return;
    }
    if (!hold) {
        uint32_t *count = &own->holding.count;
        hold = &own->holding.holds[*count < MOST_HELD ? (*count)++ : hash_of(lock, 8) % MOST_HELD];
    }
    *hold = (struct hold){lock, timeloom_probe_ticks(), 1, (uint32_t)(watch - watches)};
}

static void count_long(struct watch *watch, uint64_t ticks) {
    uint64_t patience = GET(watch->patience) + LEAST_PATIENCE + ticks / long_ticks * PATIENCE_IN_LONG;
    PUT(watch->patience, patience < MOST_PATIENCE ? patience : MOST_PATIENCE);
}

static void count_short(struct watch *watch, uint64_t now) {
    uint64_t patience = GET(watch->patience);
    if (patience) PUT(watch->patience, patience - 1);
    if (++own->holding.streak < STREAK) return;
    own->holding.untimed = now - own->holding.streak_start < streak_ticks ? UNTIMED : 0;
    own->holding.streak = 0, own->holding.streak_start = now;
}

/* The ticks at which the hold began, or 0 if it was short or goes on. */
static uint64_t close_hold(struct hold *hold) {
    if (--hold->depth) return 0;
    struct hold closed = *hold;
    *hold = own->holding.holds[--own->holding.count];
    uint64_t now = timeloom_probe_ticks();
    bool is_long = (int64_t)(now - closed.since) >= (int64_t)long_ticks;
    if (is_long)
        count_long(&watches[closed.watch], now - closed.since);
    else
        count_short(&watches[closed.watch], now);
    return is_long ? closed.since : 0;
}

void hold_end(const void *lock, bool shared, bool waiting) {
    struct hold *hold = hold_of(lock);
    uint64_t since = hold ? close_hold(hold) : 0;
    if (since || waiting) NOTE(NOTE_RELEASE, (uintptr_t)lock, shared, !hold, since);
}
