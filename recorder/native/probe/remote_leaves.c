/* Calls that another thread ends. A thread may wait where it runs none of our code until long after the wait
 * is over. It lets another thread give the time at which its calls end, and logs their leaves before its next
 * event. */
#include "probe.h"

enum { LONG_NS = 1000000 };

/* Not while a signal handler has calls open above them. */
void remote_leave_apply(void) {
    uint64_t handle = self.slot->remote_leave, end = handle >> 1;
    if (!self.delegated || handle & 1 || self.top != self.calls + self.delegated_depth) return;
    if (*self.tick <= end) timer_follow(0);
    bool counted = self.top->mode == MODE_COUNT && !arena->full && !self.unattended;
    if (counted && end > self.top->since + (uint64_t)(LONG_NS * arena->ticks_per_ns))
        timer_log_counted(self.top->since);
    calls_leave_named(self.delegated, WHOLE_CALL, end);
    self.section_depth = (uint32_t)(self.top - self.calls);
    self.slot->remote_leave = self.delegated = 0;
}
