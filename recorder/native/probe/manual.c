/* The entry points of timeloom.h. Programs built with any release of it call them, so they only grow. */
#include <string.h>

#include "../../include/timeloom.h"
#include "arguments.h"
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

_Static_assert((int)TIMELOOM_BOOL_ == ARGUMENT_BOOL && (int)TIMELOOM_TEXT_ == ARGUMENT_TEXT, "");

static void log_list(enum argument_note kind, uint32_t owner, const struct timeloom_argument *list) {
    for (; list->name_; list++) {
        struct argument argument = {list->name_, list->type_, list->number_, list->text_};
        bool is_text = argument.type == ARGUMENT_TEXT;
        /* A later header may have more types. */
        if (argument.type > ARGUMENT_FLOAT || (is_text && !argument.text && argument.number))
            argument.type = ARGUMENT_NONE;
        else if (is_text && argument.number == UINT64_MAX)
            argument.number = strnlen(argument.text, LONGEST_ARGUMENT_TEXT + 1);
        arguments_log(kind, owner, &argument);
    }
}

EXPORT unsigned timeloom_probe_annotate_with(int action, const char *name,
                                             const struct timeloom_argument *list) {
    uint32_t code = name ? named_define(DEFINE_MANUAL, name, "", "", 0) : 0;
    if (code && action == TIMELOOM_MARK_) {
        log_list(NOTE_OF_MARK, code, list);
        named_mark(code);
    } else if (code && action == TIMELOOM_ENTER_) {
        named_enter(code);
        if (arguments_wanted(code)) log_list(NOTE_ARGUMENT, 0, list);
    }
    return code;
}
