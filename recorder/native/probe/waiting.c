/* Waiting for the recorder. A thread goes on without one that has died, and counts its calls for as long as
 * one is stopped or stuck. */
#include "probe.h"

/* In naps, not by the clock, so that it does no harm to suspend the program and its recorder together. */
enum { NAP_MS = 50, NAPS_WITHOUT_HEARTBEAT = 10, NAPS_WITHOUT_PROGRESS = 200 };

bool recorder_lives(void) {
    if (self.recording != recordings) return false;
    if (!arena->closed && robust_held(&arena->draining)) return true;
    arena->closed = 1;
    process_switch_off();
    return false;
}

static bool given_up(void) { return arena->given_up_at == arena->progress; }

struct waiting waiting_begin(void) {
    return (struct waiting){.start_ticks = read_ticks(self.use_tsc), .start_ns = monotonic_ns()};
}

/* Counts the naps in a row in which a number has not changed. */
static bool stands_still(struct watch *watch, uint32_t value, uint32_t most_naps) {
    *watch = (struct watch){value, value == watch->value ? watch->naps + 1 : 0};
    return watch->naps >= most_naps;
}

bool waiting_continue(struct waiting *waiting, _Atomic uint32_t *word, uint32_t value) {
    if (!given_up()) futex_wait(word, value, NAP_MS);
    if (!recorder_lives()) return false;
    if (*word != value) return true;
    uint32_t progress = arena->progress;
    if (stands_still(&waiting->heartbeat, arena->heartbeat, NAPS_WITHOUT_HEARTBEAT) ||
        stands_still(&waiting->progress, progress, NAPS_WITHOUT_PROGRESS))
        arena->given_up_at = progress;
    if (!given_up()) return true;
    count(COUNT_UNATTENDED, !self.unattended);
    self.unattended = true;
    thread_forget_modes();
    return false;
}

void waiting_end(const struct waiting *waiting) {
    transfers_add_stall(waiting->start_ticks, waiting->start_ns);
}

/* There were no timer ticks meanwhile, so that time stays with the logged calls. */
void waiting_review(void) {
    if (!self.unattended || given_up()) return;
    self.unattended = false;
    self.accounted = read_ticks(self.use_tsc);
    thread_forget_modes();
}
