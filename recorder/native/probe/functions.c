/* Decides what is done with each function's calls: by the policy, the recorder's filter and throttling. */
#include "probe.h"

enum {
    FIRST_CAPACITY = SMALL_BYTES / sizeof(struct function),
    STRETCH_CALLS = 1000,    /* A function is checked after each stretch of so many. */
    TINY_NS = 1000,
    TINY_ALLOWANCE = 100000, /* A run logs so many calls of tiny functions before it throttles any. */
    /* Patched calls are throttled as well while a thread logs more than an event in so many ns, if a stretch
     * of them takes less than FREQUENT_NS. A rate is measured over RATE_WORDS events or over RATE_NS. */
    EVENT_BUDGET_NS = 1000,
    FREQUENT_NS = 100000000,
    RATE_WORDS = 4096,
    RATE_NS = 10000000,
    /* They are logged again once timer ticks show that they take this long, on average. */
    WORTH_LOGGING_NS = 10000,
    REVIEW_TICKS = 8,
    TICK_NS = 1000000,
    TALLY_CALL_BITS = 20,    /* A shared tally is one word, with its ticks above its calls. */
};
#define MOST_TALLY_TICKS (UINT64_MAX >> TALLY_CALL_BITS)

void functions_free(void) {
    release(self.functions, self.function_capacity * sizeof(struct function));
    self.functions = NULL;
    self.function_capacity = 0;
}

static bool cover(uint32_t id) {
    if (id < self.function_capacity) return true;
    size_t capacity = FIRST_CAPACITY, each = sizeof(struct function);
    while (capacity <= id) capacity *= 2;
    struct function *larger = enlarge(self.functions, self.function_capacity * each, capacity * each);
    if (!larger) return false;
    self.functions = larger;
    self.function_capacity = (uint32_t)capacity;
    return true;
}

static bool within(uint64_t ticks, uint64_t ns) { return (double)ticks < (double)ns * arena->ticks_per_ns; }

static bool over_budget(uint64_t now) {
    uint64_t words = self.slot->head - self.rate_head,
             ticks = now - later(self.rate_time, self.slot->started);
    if (words >= RATE_WORDS || !within(ticks, RATE_NS)) {
        self.over_budget = within(ticks, words * EVENT_BUDGET_NS);
        self.rate_head = self.slot->head;
        self.rate_time = now;
    }
    return self.over_budget;
}

static void flush(uint32_t id) {
    struct function *own = &self.functions[id];
    struct shared_function *shared = &arena->functions[id];
    uint64_t now = read_ticks(self.use_tsc);
    bool costly =
        own->patched && over_budget(now) && !own->calls_left && within(now - own->stretch_start, FREQUENT_NS);
    if (own->open) {
        own->ticks += (int64_t)(now - own->since);
        own->since = now;
    }
    uint64_t before = shared->tally, after, calls, ticks;
    do {
        calls = (before & ((1 << TALLY_CALL_BITS) - 1)) + STRETCH_CALLS - own->calls_left;
        ticks = (before >> TALLY_CALL_BITS) + (own->ticks > 0 ? (uint64_t)own->ticks : 0);
        if (ticks > MOST_TALLY_TICKS) ticks = MOST_TALLY_TICKS;
        after = calls < STRETCH_CALLS ? ticks << TALLY_CALL_BITS | calls : 0;
    } while (!atomic_compare_exchange_weak(&shared->tally, &before, after));
    if (calls >= STRETCH_CALLS && (costly || within(ticks, calls * TINY_NS)) &&
        atomic_fetch_add(&arena->tiny_calls, calls) + calls >= TINY_ALLOWANCE &&
        atomic_exchange(&shared->throttling, THROTTLED) == NEVER_THROTTLED)
        count(COUNT_THROTTLED, 1);
    own->ticks = 0;
    own->calls_left = STRETCH_CALLS;
}

/* A timer tick has found a new call of a patched function open, which has had `calls` in its cell so far. */
void functions_review(uint32_t code, uint64_t calls) {
    struct function *own = function_of(code);
    if (++own->timer_ticks < REVIEW_TICKS) return;
    bool slow = (calls - own->reviewed) * WORTH_LOGGING_NS < REVIEW_TICKS * TICK_NS;
    own->timer_ticks = 0;
    own->reviewed = calls;
    uint8_t throttled = THROTTLED;
    if (!slow || over_budget(read_ticks(self.use_tsc))) return;
    atomic_compare_exchange_strong(&arena->functions[code >> KIND_BITS].throttling, &throttled,
                                   THROTTLED_BEFORE);
    own->mode = 0;
}

void functions_flush_resumptions(uint32_t id) {
    arena->functions[id].resumptions += self.functions[id].resumptions;
    self.functions[id].resumptions = 0;
}

void functions_flush(void) {
    for (uint32_t id = 0; id < self.function_capacity; id++) {
        if (self.functions[id].mode & MODE_TALLY && self.functions[id].calls_left < STRETCH_CALLS) flush(id);
        if (self.functions[id].resumptions) functions_flush_resumptions(id);
    }
}

static enum treatment await_treatment(uint32_t id) {
    _Atomic uint32_t *treatment = &arena->functions[id].treatment;
    if (!(arena->policy & POLICY_FILTER) || id == UNDEFINED) return TREATMENT_DEFAULT;
    if (*treatment == TREATMENT_AWAITED) {
        struct waiting waiting = waiting_begin();
        futex_wake(&arena->log_size);
        while (*treatment == TREATMENT_AWAITED && waiting_continue(&waiting, treatment, TREATMENT_AWAITED))
            continue;
        waiting_end(&waiting);
    }
    return *treatment;
}

static uint32_t choose_mode(uint32_t id) {
    enum treatment treatment = await_treatment(id);
    if (treatment == TREATMENT_EXCLUDE) return MODE_SKIP;
    const struct shared_function *shared = &arena->functions[id];
    if (arena->policy & POLICY_SUMMARIZE) return MODE_COUNT | MODE_TIME;
    if (self.stopped || self.unattended || shared->throttling == THROTTLED) return MODE_COUNT;
    bool watched = arena->policy & POLICY_THROTTLE && treatment < TREATMENT_KEEP && !shared->manual;
    return MODE_LOG | (watched ? MODE_TALLY : 0);
}

/* The mode of the next call, or 0 if the thread has run out of memory. */
uint32_t functions_mode(uint32_t code) {
    uint32_t id = code >> KIND_BITS;
    if (!cover(id)) {
        thread_mute();
        return 0;
    }
    struct function *own = &self.functions[id];
    if (own->mode && (own->calls_left || !(own->mode & MODE_TALLY))) return own->mode;
    if (own->mode) flush(id);
    own->mode = choose_mode(id);
    own->stretch_start = read_ticks(self.use_tsc);
    if (own->mode & MODE_COUNT && !tree_prepare()) thread_mute();
    /* With none left, the sites that still have the old mode come here too. */
    own->calls_left = own->mode & MODE_TALLY ? STRETCH_CALLS : 0;
    return self.muted ? 0 : own->mode;
}

/* After a hook that was cut short. Its call is at most one above the top. */
void functions_recount_open(void) {
    for (const struct call *call = self.calls + 1; call <= self.top + 1 && call <= self.last; call++)
        if (call->code >> KIND_BITS < self.function_capacity) function_of(call->code)->open = 0;
    for (const struct call *call = self.calls + 1; call <= self.top; call++)
        if (call->mode & MODE_TALLY) function_of(call->code)->open++;
}
