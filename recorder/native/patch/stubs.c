/* What stubs call: at every entry and exit of a logged call, and rarely for one that is counted. */
#include "patch.h"

/* A stub comes here with its site in r11, and with the program's r11 pushed, which it takes back itself. */
#define SAVED(step) \
    step(rax, 24) step(rcx, 32) step(rdx, 40) step(rsi, 48) step(rdi, 56) step(r8, 64) step(r9, 72) \
    step(r10, 80)
#define PUSH(name, offset) "push %" #name "; .cfi_offset %" #name ", -" #offset "\n"
#define LOAD(name, offset) "mov 16-" #offset "(%rbp), %" #name "\n"
#define TRAMPOLINE(name, hook)                                                                               \
    __asm__(".pushsection .text; .p2align 4; .globl " name "; .hidden " name "\n"                            \
            ".type " name ", %function; " name ": .cfi_startproc; endbr64\n"                                 \
            "push %rbp; .cfi_adjust_cfa_offset 8; .cfi_offset %rbp, -16\n"                                   \
            "mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"                                                   \
            SAVED(PUSH) "and $-16, %rsp; mov %r11, %rdi; lea 24(%rbp), %rsi; mov (%rbp), %rdx\n"             \
            "call " hook "\n"                                                                                \
            SAVED(LOAD) "leave; .cfi_def_cfa %rsp, 8; ret $8\n"                                              \
            ".cfi_endproc; .size " name ", . - " name "; .popsection")
TRAMPOLINE("stubs_trampoline", "stubs_hook");
TRAMPOLINE("stubs_values_trampoline", "values_hook");

/* Where the program is. At an entry or an exit, `sp` points at the return address. */
struct visit {
    struct patch_site *site;
    uintptr_t sp, bp;
};

INLINE struct frame caller_of(struct visit visit) {
    return (struct frame){*(const uintptr_t *)visit.sp - 1, visit.sp + sizeof visit.sp, visit.bp};
}

static uint32_t code_of(struct patch_site *site) {
    if (site->code) return site->code;
    struct description function = {
        {.kind = DEFINE_FUNCTION, .module = plan_of(site)->module, .address = site->address}, {NULL}};
    uint32_t id = define(&function, QUOTA_NATIVE);
    count(COUNT_UNDEFINED, id == UNDEFINED);
    /* The plan has applied the filter. */
    arena->functions[id].treatment = site->kept ? TREATMENT_KEEP : TREATMENT_DEFAULT;
    site->code = id << KIND_BITS;
    return id << KIND_BITS;
}

static void enter(struct patch_site *site, uintptr_t anchor, uint64_t time, bool off_stack) {
    uint32_t code = code_of(site);
    /* The recorder's own answer may have come since, and it knows no pattern that names a library. */
    if (site->kept && code) arena->functions[code >> KIND_BITS].treatment = TREATMENT_KEEP;
    uint32_t mode = functions_mode(code);
    if (!mode) return;
    function_of(code)->patched = true;
    calls_enter(patched_call(site, anchor, code, mode), time, off_stack);
    if (mode == MODE_COUNT && !self.muted) cells_load(site);
}

/* A landing lies just above its stack pointer, which a hook of the function that catches has had too. */
static void leave(const struct patch_site *site, uintptr_t sp, uint64_t time, bool off_stack) {
    bool lands = site->kind == SITE_LANDING;
    calls_leave_at(sp + (lands && !off_stack), time, off_stack, lands);
}

void stubs_replay(struct deferred *event) {
    struct patch_site *site = (struct patch_site *)event->call.function;
    if (event->leaves)
        leave(site, event->call.sp, event->time, event->on_signal_stack);
    else
        enter(site, event->call.sp, event->time, event->on_signal_stack);
}

static void visit_slowly(struct visit visit, uintptr_t sp) {
    struct patch_site *site = visit.site;
    bool enters = site->kind == SITE_ENTRY;
    if (site->kind == SITE_LOADER) return modules_update(sp, false);
    if (switched_off || self.muted) return cells_silence(site);
    /* libc ends a thread after its last destructor, when nothing could free a new stream. */
    if (self.retired && !self.slot && plan_of(site)->traits & PLAN_OF_LIBC) return;
    if (section_interrupted(sp)) {
        struct call call = patched_call(site, visit.sp, 0, 0);
        return section_defer(&call, !enters);
    }
    if (!enters && !self.calls) return;
    struct frame here = {plan_of(site)->bias + site->address, visit.sp, visit.bp};
    struct frame origin = enters ? caller_of(visit) : site->kind == SITE_EXIT ? here : (struct frame){0};
    struct section section;
    if (section_open_at(&section, sp, &origin, 0)) {
        bool off_stack = visit.sp + enters > self.top->anchor && on_signal_stack();
        if (enters)
            enter(site, visit.sp, NOW, off_stack);
        else
            leave(site, visit.sp, NOW, off_stack);
    }
    section_close(&section);
}

struct errand {
    struct visit visit;
    uintptr_t sp;
    bool done; /* Whether the fast path has logged the event. */
};

static void run_errand(const void *argument) {
    const struct errand *errand = argument;
    struct visit visit = errand->visit;
    if (!errand->done) return visit_slowly(visit, errand->sp);
    struct frame origin = visit.site->kind == SITE_LANDING ? (struct frame){0} : caller_of(visit);
    struct section section;
    section_open_at(&section, errand->sp, &origin, 0);
    section_close(&section);
}

SLOW void hook_slowly(struct visit visit, uintptr_t sp, bool done) {
    vectors_keep(run_errand, &(struct errand){visit, sp, done});
}

INLINE bool enter_quickly(struct visit visit) {
    uint32_t code = atomic_load_explicit(&visit.site->code, memory_order_relaxed);
    if (UNLIKELY(!code || code >> KIND_BITS >= self.function_capacity || self.top->anchor <= visit.sp))
        return false;
    uint32_t mode = function_of(code)->mode;
    if (self.cells) {
        union cell *cell = &self.cells[cell_of(visit.site)];
        if (UNLIKELY(mode == MODE_COUNT && cell->left <= 0) || !frames_reveal(caller_of(visit), true))
            return false;
        if (cell->left < 0) cell->left = 0; /* Else it would wrap round. */
    } else if (UNLIKELY(mode == MODE_COUNT && !self.lacks_cells)) {
        return false;
    }
    struct call *top = self.top;
    if (UNLIKELY(top == self.last)) return false;
    top[1] = patched_call(visit.site, visit.sp, code, mode);
    if (!note_enter(top + 1, code, mode)) return false;
    self.top = top + 1;
    set_watch();
    return true;
}

INLINE bool leave_quickly(struct visit visit) {
    struct call *top = self.top;
    if (LIKELY(top->anchor == visit.sp && top->site == PATCHED_SITE)) {
        if (!note_leave(top, WHOLE_CALL)) return false;
        self.top = top - 1;
    } else if (top->anchor <= visit.sp) {
        return false;
    }
    set_watch();
    return true;
}

__attribute__((used)) void stubs_hook(struct patch_site *site, uintptr_t program_sp, uintptr_t bp) {
    struct visit visit = {site, program_sp, bp};
    uintptr_t sp = STACK_POINTER();
    bool done = false;
    if (LIKELY(!self.busy)) {
        set_busy(busy_mark(sp));
        if (LIKELY(fast_path_open()))
            done = site->kind == SITE_ENTRY ? enter_quickly(visit)
                                            : site->kind != SITE_LOADER && leave_quickly(visit);
        set_busy(0);
    }
    if (UNLIKELY(!done || more_is_due()) && !self.in_section) hook_slowly(visit, sp, done);
    NO_TAIL_CALL();
}
