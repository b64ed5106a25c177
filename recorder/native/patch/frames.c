/* Finds the counted calls that are open. A stub only counts them, so they reach the shadow stack when
 * somebody needs the path: at a timer tick, at the load of a cell, or for a logged call. From then on they
 * are like the counted calls of any other source, and their exits come to the probe. */
#include <string.h>

#include "../probe/linking.h"
#include "patch.h"

enum { PLACE_BITS = 13, LONGEST_GAP = 64 /* Frames in a row that are not patched. */ };

struct place {
    _Alignas(32) uintptr_t pc; /* 0 in an empty entry. */
    const struct patch_site *function;
    struct step step;
};

/* What a thread knows about addresses in code, in a hash table that is at most half full. */
struct places {
    uint64_t unloads, count;
    uintptr_t readable[KNOWN_PAGES];
    struct place table[1 << PLACE_BITS];
};

extern const char _PyEval_EvalFrameDefault[] __attribute__((weak, visibility("default")));

bool frames_prepare(void) { return (self.places = allocate(sizeof *self.places)); }

void frames_free(void) {
    release(self.places, sizeof *self.places);
    self.places = NULL;
}

/* Beyond the evaluator lie calls that began before the Python call on top of the shadow stack. */
static bool in_evaluator(uintptr_t pc) {
    static _Atomic size_t size;
    if (!_PyEval_EvalFrameDefault || patching.interpreter) return false;
    for (const struct link_map *map = _r_debug.r_map; map && !size; map = map->l_next) {
        const elf_symbol *symbol = linked_symbol(linked_of(map), "_PyEval_EvalFrameDefault");
        if (symbol) size = symbol->st_size;
    }
    return pc - (uintptr_t)_PyEval_EvalFrameDefault < size;
}

INLINE struct place *place_of(uintptr_t pc) {
    for (uint64_t index = pc * 0x9e3779b97f4a7c15u >> (64 - PLACE_BITS);; index++) {
        struct place *place = &self.places->table[index % (1 << PLACE_BITS)];
        if (LIKELY(place->pc == pc) || !place->pc) return place;
    }
}

static void forget(void) {
    if (self.places->count) memset(self.places, 0, sizeof *self.places);
    self.places->unloads = unloads;
}

static __attribute__((noinline)) struct place *learn(uintptr_t pc) {
    if (self.places->count >= 1 << (PLACE_BITS - 1)) forget();
    self.places->count++;
    struct place *place = place_of(pc);
    *place = (struct place){pc, modules_function_at(pc), step_at(pc)};
    if (place->step.signal_frame || in_evaluator(pc)) place->step.pc_base = BASE_NONE;
    return place;
}

/* Writes the calls above the top of the shadow stack, innermost first. Returns how many, or if it must be
 * quick and cannot, -1. */
INLINE ptrdiff_t find(struct frame frame, bool quickly) {
    ptrdiff_t found = 0;
    for (unsigned gap = 0; gap < LONGEST_GAP && frame.pc; gap++) {
        const struct place *place = place_of(frame.pc);
        if (UNLIKELY(!place->pc) && quickly) return -1;
        if (UNLIKELY(!place->pc)) place = learn(frame.pc);
        if (!place->step.pc_base || !step_up(&place->step, &frame, self.places->readable)) break;
        uintptr_t anchor = frame.sp - sizeof anchor;
        if (anchor >= self.top->anchor) break;
        uint32_t code = place->function ? place->function->code : 0;
        if (!code) continue;
        if (UNLIKELY(self.top + found == self.last) && (quickly || !calls_grow())) return quickly ? -1 : 0;
        self.top[++found] = patched_call(place->function, anchor, code, MODE_COUNT);
        gap = 0;
    }
    return found;
}

/* False if it has to be quick and cannot be. */
bool frames_reveal(struct frame frame, bool quickly) {
    if (!quickly && self.places->unloads != unloads) forget();
    ptrdiff_t found = quickly ? find(frame, true) : find(frame, false);
    if (found <= 0) return !found;
    struct call *first = self.top + 1, *last = self.top + found;
    for (struct call *low = first, *high = last; low < high; low++, high--) {
        struct call outer = *high;
        *high = *low;
        *low = outer;
    }
    /* Had one been open at the last tick, it would have been found then. */
    for (struct call *call = first; call <= last; call++) call->since = self.slot->since;
    self.top = last;
    set_watch();
    if (quickly || same_tick()) return true;
    for (const struct call *call = first; call <= last; call++) cells_review((const void *)call->function);
    if (tree_resolve(last)) set_current(last->node);
    return true;
}
