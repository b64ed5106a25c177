/* Calls that are known by a name and not by an address: Python's functions, manual regions and libraries'.
 * A code of 0, which named_define gives when nothing records, is ignored everywhere. */
#pragma once

#include "fast.h"

#pragma GCC visibility push(hidden)

/* Hashes its texts each time, so callers that are in a hurry keep the result. Long texts are cut. */
uint32_t named_define(enum definition_kind kind, const char *name, const char *module, const char *file,
                      uint32_t line);
/* For a library's region. `place` is an address in the program's code, or 0. */
uint32_t named_define_at(const char *name, const char *library, uintptr_t place);

/* The innermost open call of a code, or NULL. It is good until the thread's next event. */
struct call *named_innermost(uint32_t code);

/* Names the thread of this process that has this id in its own namespace, if it logs. */
void named_name_thread(uint32_t tid, const char *name);

void named_mark(uint32_t code);
void named_counter(uint32_t code, double value);

void named_note_unseen(enum unseen reason, const char *name);

bool named_is_excluded(uint32_t code);
bool named_is_captured(uint32_t code); /* By --args. */
bool named_is_open(uint32_t code);
void named_enter_since(uint32_t code, uintptr_t sp, uint64_t time);
void named_log_slowly(const uint32_t *codes, size_t length, uintptr_t sp, uint64_t early);
void named_enter_slowly(uint32_t code, uintptr_t sp);
void named_leave_slowly(uint32_t code, enum step_kind step, uintptr_t sp);

#pragma GCC visibility pop

/* 0 when nothing records. When it changes, earlier codes are stale. */
INLINE uint32_t recording_number(void) {
    if (UNLIKELY(!recordings) && !switched_off)
        section_ready(); /* From a constructor that runs before ours. */
    return switched_off ? 0 : recordings;
}

/* With `| INHERIT` the call is not counted again. */
INLINE void named_enter(uint32_t code) {
    uintptr_t sp = STACK_POINTER();
    bool done = false;
    if (LIKELY(!self.busy && code >> KIND_BITS)) {
        set_busy(busy_mark(sp));
        bool open = fast_path_open() && (LIKELY(!self.cells) || patching.reveal(frame_above(sp), true));
        struct call *top = self.top;
        if (LIKELY(open && top != self.last && top->anchor >= sp &&
                   code >> KIND_BITS < self.function_capacity)) {
            uint32_t mode = function_of(code)->mode;
            top[1] = named_call(top, code, mode);
            if (LIKELY(done = note_enter(top + 1, code, mode))) self.top = top + 1;
        }
        set_busy(0);
    }
    if (UNLIKELY(!done))
        named_enter_slowly(code, sp);
    else if (UNLIKELY(self.generation == STALE))
        section_catch_up(sp);
    NO_TAIL_CALL();
}

/* Also closes what is open above the call. If the call is not open, nothing happens. */
INLINE void named_leave_step(uint32_t code, enum step_kind step) {
    uintptr_t sp = STACK_POINTER();
    bool done = false;
    if (LIKELY(!self.busy)) {
        set_busy(busy_mark(sp));
        if (LIKELY(fast_path_open() && self.top->function == named_function(code)))
            if (LIKELY(done = note_leave(self.top, step))) self.top--;
        set_busy(0);
    }
    if (UNLIKELY(!done))
        named_leave_slowly(code, step, sp);
    else if (UNLIKELY(self.generation == STALE))
        section_catch_up(sp);
    NO_TAIL_CALL();
}

INLINE void named_leave(uint32_t code) { named_leave_step(code, WHOLE_CALL); }
