/* Logging Python's calls; docs/python.md explains how. Unlike the rest of the probe this runs only with
 * the GIL held, which guards its state, and it may allocate through Python. */
#pragma once

#include "../probe/named.h"
#include "api.h"

/* What is known of a code object. It is kept in the object's co_extra, so it goes when the object does. */
typedef union {
    struct {
        uint32_t code;
        uint16_t flags;
        uint16_t recording;
    };
    void *extra;
} code_facts;

enum {
    CODE_HIDDEN = 1,   /* Its time goes to its caller. */
    CODE_IMPORTS = 2,  /* Each call has a name of its own: that of the module it imports. */
    CODE_SUSPENDS = 4, /* It has yielded with regions open. */
    CODE_EXCLUDED = 8, /* By a filter. Unlike under hidden code, the C functions that it calls show. */
    CODE_UNSEEN = CODE_HIDDEN | CODE_EXCLUDED,
};

enum entering { STARTS, RESUMES, WAS_RUNNING };
enum leaving { RETURNS, YIELDS, RETURNS_OR_YIELDS };

#pragma GCC visibility push(hidden)

/* python.c */
extern bool python_logs_builtins;

/* code.c. A frame of NULL is the running one. */
extern intptr_t python_extra_index;
extern bool python_has_excluded;
extern size_t python_extras_offset; /* Of co_extra, or 0 while that is unknown. */
code_facts python_facts_slowly(object *code, object *frame);
void python_enter_slowly(object *frame, code_facts facts, enum entering how);
void python_leave_slowly(object *code, code_facts facts, enum leaving how);
uint32_t python_define(const char *name, const char *module, const char *file, uint32_t line);
bool python_defined(uint32_t code);
void python_forget_definitions(void);

/* builtins.c. 0 for a callable that is not written in C. */
uint32_t python_builtin_code(object *callable);

/* regions.c */
bool python_regions_start(void);
void python_regions_stop(void);
bool python_close(uint32_t code, enum leaving how);
void python_regions_resume(enum entering how);

/* monitoring.c */
bool python_monitoring_start(void);
void python_monitoring_stop(void);

/* profile.c */
void python_profile_start(bool whole_run);
void python_profile_stop(void);
void python_profile_audit(const char *event);
bool python_profile_yields(void);

#pragma GCC visibility pop

INLINE code_facts python_facts(object *code, object *frame) {
    if (LIKELY(python_extras_offset)) {
        const struct extras *extras = *(struct extras **)((char *)code + python_extras_offset);
        if (LIKELY(extras && extras->size > python_extra_index)) {
            code_facts facts = {.extra = extras->items[python_extra_index]};
            if (LIKELY(facts.recording == (uint16_t)recordings && facts.extra)) return facts;
        }
    }
    return python_facts_slowly(code, frame);
}

INLINE bool python_innermost(uint32_t code) { return self.top && self.top->code == code; }

/* Both return whether the code is one that shows. */
INLINE bool python_enter(object *code, object *frame, enum entering how) {
    code_facts facts = python_facts(code, frame);
    if (LIKELY(!facts.flags))
        named_enter(facts.code | (how == WAS_RUNNING ? INHERIT : ENTER));
    else if (facts.flags & CODE_UNSEEN)
        return false;
    else
        python_enter_slowly(frame, facts, how);
    return true;
}

INLINE bool python_leave(object *code, enum leaving how) {
    code_facts facts = python_facts(code, NULL);
    if (UNLIKELY(facts.flags & CODE_UNSEEN)) return false;
    if (LIKELY(python_innermost(facts.code)))
        named_leave(facts.code);
    else
        python_leave_slowly(code, facts, how);
    return true;
}

/* Whether the C functions that this code calls are logged. */
INLINE bool python_shows_builtins(object *code) {
    return !(python_facts(code, NULL).flags & (CODE_HIDDEN | CODE_IMPORTS));
}
