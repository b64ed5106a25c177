/* Calls that another thread ends. A thread may wait where it runs none of our code until long after the wait
 * is over. It lends its calls out, and logs their leaves, at the time that it is given, before its next
 * event. */
#include "named.h"

enum { LONG_NS = 1000000 };

static uint64_t open_loan(uint64_t stream) { return stream << 1 | 1; }

uint64_t timeloom_probe_lend(uint32_t code) {
    if (self.busy || !self.slot || self.pid != process->pid) return 0;
    self.lent = named_is_open(code) ? code : 0;
    self.lent_depth = (uint32_t)(self.top - self.calls);
    self.slot->loan = self.lent ? open_loan(self.slot->stream) : 0;
    if (!self.lent) return 0;
    self.top->since = self.top->mode == MODE_COUNT ? read_ticks(self.use_tsc) : self.top->since;
    self.generation = STALE;
    return self.slot->stream * MAX_SLOTS + (uint64_t)(self.slot - arena->slots);
}

void timeloom_probe_end_loan(uint64_t loan, uint64_t ticks) {
    uint64_t open = open_loan(loan / MAX_SLOTS);
    if (loan && whole_arena == arena)
        atomic_compare_exchange_strong(&arena->slots[loan % MAX_SLOTS].loan, &open, ticks << 1);
}

/* Not while a signal handler has calls open above them. */
void loans_settle(void) {
    uint64_t loan = self.slot->loan, end = loan >> 1;
    if (!self.lent || loan & 1 || self.top != self.calls + self.lent_depth) return;
    if (*self.beat <= end) beats_follow(0);
    bool counted = self.top->mode == MODE_COUNT && !arena->full && !self.unattended;
    if (counted && end > self.top->since + timeloom_probe_ticks_in(LONG_NS))
        beats_log_counted(self.top->since);
    calls_leave_named(self.lent, end);
    self.section_depth = (uint32_t)(self.top - self.calls);
    self.slot->loan = self.lent = 0;
}
