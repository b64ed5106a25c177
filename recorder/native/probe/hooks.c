/* The two functions that -finstrument-functions calls. */
#include "fast.h"

SLOW void enter_slowly(uintptr_t function, uintptr_t caller, uintptr_t site, uintptr_t sp) {
    if (!process_has_started()) return startup_note_early_call(function);
    if (switched_off || self.muted) return;
    struct call call = {.function = function, .site = site, .caller = caller, .sp = sp};
    if (section_interrupted(sp)) {
        section_defer(&call, false);
        return;
    }
    struct section section;
    struct site *known;
    if (section_open(&section, sp) && (known = sites_learn(site, function))) {
        call.code = known->code;
        call.mode = known->mode;
        call.anchor = find_anchor(sp, caller);
        known->anchor_offset = (uint32_t)(call.anchor - sp);
        calls_enter(call, NOW, call.anchor >= self.top->anchor && on_signal_stack());
        timer_follow(call.mode);
    }
    section_close(&section);
}

SLOW void leave_slowly(uintptr_t function, uintptr_t caller, uintptr_t site, uintptr_t sp) {
    if (!process_has_started() || switched_off || self.muted) return;
    struct call call = {.function = function, .site = site, .caller = caller, .sp = sp};
    if (section_interrupted(sp)) {
        section_defer(&call, true);
        return;
    }
    struct section section;
    if (section_open(&section, sp)) calls_leave(&call, NOW);
    section_close(&section);
}

INLINE bool enter_quickly(uintptr_t function, uintptr_t caller, uintptr_t site, uintptr_t sp) {
    const struct site *known = sites_find(site, function);
    struct call *top = self.top;
    if (UNLIKELY(!known->address || top == self.last)) return false;
    uintptr_t anchor = sp + known->anchor_offset;
    struct call call = {function, site, caller, anchor, sp, known->code, known->mode, NO_NODE, 0, 0};
    /* Open calls lie further up the stack, except those into which this one was inlined. */
    for (const struct call *open = top; open->anchor <= call.anchor; open--)
        if (UNLIKELY(!inlined_into(&call, open))) return false;
    top[1] = call;
    if (!note_enter(top + 1, call.code, call.mode)) return false;
    self.top = top + 1;
    return true;
}

INLINE bool leave_quickly(uintptr_t function, uintptr_t caller, uintptr_t site, uintptr_t sp) {
    struct call *top = self.top;
    if (UNLIKELY(top->function != function)) return false;
    /* It may yet be a deeper, skipped call of the same function. After a jump its own frame is gone. */
    bool live = top->anchor > sp ||
                (jumped_to_hook(site, caller) && (top->anchor == sp || top[-1].anchor > sp));
    if (UNLIKELY(!live) || !note_leave(top, WHOLE_CALL)) return false;
    self.top = top - 1;
    return true;
}

EXPORT void __cyg_profile_func_enter(void *function, void *caller) {
    uintptr_t sp = STACK_POINTER(), site = (uintptr_t)__builtin_return_address(0);
    bool done = false;
    if (LIKELY(!self.busy)) {
        set_busy(busy_mark(sp));
        done = LIKELY(fast_path_open()) && enter_quickly((uintptr_t)function, (uintptr_t)caller, site, sp);
        set_busy(0);
    }
    if (UNLIKELY(!done))
        enter_slowly((uintptr_t)function, (uintptr_t)caller, site, sp);
    else if (UNLIKELY(more_is_due()))
        section_after_hook(sp, self.top->mode);
    NO_TAIL_CALL();
}

EXPORT void __cyg_profile_func_exit(void *function, void *caller) {
    uintptr_t sp = STACK_POINTER(), site = (uintptr_t)__builtin_return_address(0);
    bool done = false;
    if (LIKELY(!self.busy)) {
        set_busy(busy_mark(sp));
        done = LIKELY(fast_path_open()) && leave_quickly((uintptr_t)function, (uintptr_t)caller, site, sp);
        set_busy(0);
    }
    if (UNLIKELY(!done))
        leave_slowly((uintptr_t)function, (uintptr_t)caller, site, sp);
    else if (UNLIKELY(more_is_due()))
        section_after_hook(sp, self.top[1].mode);
    NO_TAIL_CALL();
}
