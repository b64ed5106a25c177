/* The entry point of timeloom.h. Programs built with any release of that header call it, so it only grows. */
#include "../../include/timeloom.h"
#include "named.h"

EXPORT unsigned timeloom_probe_annotate(int action, const char *name, unsigned code, double value) {
    if (name) code = named_define(DEFINE_MANUAL, name, "", "", 0);
    if (!code || !recording_number()) return 0;
    switch (action) {
    case TIMELOOM_ENTER_:
        named_enter(code);
        break;
    case TIMELOOM_LEAVE_:
        if (named_is_open(code))
            named_leave(code);
        else
            count(COUNT_STRAY_LEAVES, 1);
        break;
    case TIMELOOM_MARK_:
        named_mark(code);
        break;
    case TIMELOOM_COUNTER_:
        named_counter(code, value);
        break;
    }
    return code;
}
