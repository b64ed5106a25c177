/* Logging Python's calls; docs/python.md explains how. Unlike the rest of the probe this runs only where
 * Python's API may be used, and it may allocate through Python. */
#pragma once

#include "../cpython/cpython.h"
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
    CODE_EXCLUDED = 4, /* By a filter. Unlike under hidden code, the C functions that it calls show. */
    CODE_YIELDS = 8,   /* A generator, plain or asynchronous. */
    CODE_AWAITS = 16,  /* A coroutine, or an asynchronous generator. */
    CODE_HOLDS = 32,   /* A generator that has yielded with regions open. */
    CODE_HANDS_ON = 64, /* Regions that it opens may outlast it, as in a context manager. */
    CODE_STARTS_TASK = 128, /* It is where a thread or a process of multiprocessing begins. */
    CODE_RENAMES = 256,     /* It sets the name of one. */
    CODE_CAPTURED = 512,    /* --args names it. */
    CODE_FIRST_ROLE = 1024, /* These bits number the functions that asyncio.c observes. */
    CODE_ROLE = 31 * CODE_FIRST_ROLE,
    CODE_UNSEEN = CODE_HIDDEN | CODE_EXCLUDED,
};

enum entering { STARTS, RESUMES, WAS_RUNNING };
enum leaving { RETURNS, YIELDS, RAISES };

/* What an open call's `resumed` is if it has no id from suspended.h. */
enum { RESUMED_GENERATOR = 1, RESUMED_UNKNOWN, FIRST_SUSPENDED };

#define CALLBACK(name)                                                                                     \
    static object *name(__attribute__((unused)) object *callback, object *const *arguments,                \
                        __attribute__((unused)) size_t given, __attribute__((unused)) object *keywords)

#pragma GCC visibility push(hidden)

/* python.c */
extern bool python_logging, python_logs_builtins;

/* code.c. A frame of NULL is the running one. */
extern intptr_t python_extra_index;
extern bool python_has_excluded;
extern size_t python_extras_offset; /* Of co_extra, or 0 while that is unknown. */
extern struct cpython python_layout; /* Its `minor` is 0 for a version that is unknown. */
/* The innermost frame, if it runs this code. Cython and numba report calls that have none. */
uint64_t python_running(object *code);
code_facts python_facts_slowly(object *code, object *frame);
void python_enter_slowly(object *code, object *frame, code_facts facts, enum entering how);
void python_leave_slowly(object *code, object *frame, code_facts facts, object *value, enum leaving how);
uint32_t python_define(const char *name, const char *module, const char *file, uint32_t line);
bool python_defined(uint32_t code);
bool python_awaits(uint32_t code);
void python_forget_definitions(void);

/* capture.c. `defined` is the code of the call, which has just been entered or is about to be left. */
void python_capture_parameters(object *code, uint32_t defined);
void python_capture_result(object *code, uint32_t defined, object *result, bool raises);
/* Those of a region that has just been entered, or of a mark that comes next. */
void python_capture_keywords(uint32_t code, object *keywords, bool of_mark);
/* Logs an open call's arguments again, for the lane on which it has just been given this id. */
void python_capture_for_task(const struct call *call, uint32_t id);

/* modules.c */
void python_module_of(const char *file, char module[TEXT_BYTES]);

/* steps.c. A `key` stands for what is suspended, such as a frame. */
enum pause {
    PAUSE_YIELDS,       /* It gives a value to its caller, which goes on. */
    PAUSE_AWAITS,       /* Its whole task stops. */
    PAUSE_AWAITS_APART, /* The same, where the regions above it are to be a task of their own. */
};
/* Takes an open call's `resumed`. */
bool python_on_lane(uint32_t id);
/* Ends a call. Regions that it leaves open go on in its caller. */
void python_end(uint32_t code);
/* Ends a region. What is open above it goes on. */
void python_end_region(uint32_t code);
void python_end_all(void);
/* Returns whether regions were open above the call. With `hands_on`, those go on in its caller. */
bool python_suspend(uintptr_t key, uint32_t code, enum pause how, const object *value, bool hands_on);
/* A key of 0 says that nothing was kept of it. */
void python_resume(uintptr_t key, uint32_t code, enum pause how);
void python_switch(uintptr_t from, uintptr_t to);

/* suspended.c. Their codes were an earlier recording's. */
void python_forget_suspended(void);

/* asyncio.c. A role is for a code's flags. `result` is NULL unless the call returns. */
uint16_t python_asyncio_role(const char *name, const char *module);
void python_asyncio_observe(object *code, code_facts facts, bool starts, object *result);
/* For when the end of the thread's step will not be heard of. */
void python_asyncio_end_callback(void);

/* greenlets.c */
void python_greenlets_watch(bool fresh);

/* collections.c */
void python_collections_start(void);
void python_collections_stop(void);

/* gil.c */
void python_gil_watch(void);

/* threads.c */
void python_threads_name(object *frame, bool renames);

/* torch.c */
void python_torch_watch(void);

/* builtins.c. 0 for a callable that is not written in C. */
uint32_t python_builtin_code(object *callable);

/* regions.c */
bool python_regions_start(void);
void python_regions_stop(void);

/* monitoring.c */
bool python_monitoring_start(void);
void python_monitoring_stop(void);

/* profile.c */
void python_profile_start(bool whole_run);
void python_profile_stop(void);
void python_profile_audit(const char *event);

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

/* Opens a later step of a call. */
INLINE void python_push(uint32_t code, uint32_t resumed) {
    named_enter(code | INHERIT);
    if (UNLIKELY(self.muted || !self.top || self.top->code != code ||
                 code >> KIND_BITS >= self.function_capacity))
        return;
    self.top->resumed = resumed;
    if (UNLIKELY(!(++function_of(code)->resumptions % 1024))) functions_flush_resumptions(code >> KIND_BITS);
}

/* Both return whether the code is one that shows. */
INLINE bool python_enter(object *code, object *frame, enum entering how) {
    code_facts facts = python_facts(code, frame);
    if (LIKELY(!facts.flags))
        named_enter(facts.code | (how == WAS_RUNNING ? INHERIT : ENTER));
    else if (facts.flags == CODE_YIELDS && how == RESUMES)
        self.awaited = 0, python_push(facts.code, RESUMED_GENERATOR);
    else if (facts.flags & CODE_UNSEEN)
        return false;
    else
        python_enter_slowly(code, frame, facts, how);
    return true;
}

/* `value` is what it returns, yields or raises, or NULL if that is unknown. */
INLINE bool python_leave(object *code, object *frame, object *value, enum leaving how) {
    code_facts facts = python_facts(code, frame);
    uint32_t resumed = LIKELY(self.top && self.top->code == facts.code) ? self.top->resumed : UINT32_MAX;
    if (LIKELY(!facts.flags && !resumed))
        named_leave(facts.code);
    else if (facts.flags == CODE_YIELDS && how == YIELDS && resumed <= RESUMED_GENERATOR)
        named_leave_step(facts.code, STEP_OF_GENERATOR);
    else if (facts.flags & CODE_UNSEEN)
        return false;
    else
        python_leave_slowly(code, frame, facts, value, how);
    return true;
}

/* Whether the C functions that this code calls are logged. */
INLINE bool python_shows_builtins(object *code) {
    return !(python_facts(code, NULL).flags & (CODE_HIDDEN | CODE_IMPORTS));
}
