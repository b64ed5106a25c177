/* The cells in which stubs count a thread's throttled calls, as arena.h describes them.
 *
 * A load of calls goes to the path of the call that found the cell empty. Loads differ at random, so each
 * call is as likely as any other to be that one. They grow with the count, which bounds their cost. */
#include <sys/mman.h>

#include "patch.h"

enum { SMALLEST_LOAD = 64, LOAD_SHARE = 8, LARGEST_LOAD = (1 << (32 - NODE_BITS)) - 1 };

static bool prepare(void) {
    if (self.cells || self.lacks_cells) return self.cells;
    struct slot *second = stream_take_free_slot();
    union cell *cells = second ? view_enlarge(second, NULL, 0, CELLS_BYTES, RING_BYTES) : NULL;
    /* The slot's last tree may still be there. */
    self.lacks_cells = !cells || madvise(cells, CELLS_BYTES, MADV_REMOVE) || !frames_prepare();
    if (!self.lacks_cells) {
        self.cells = cells;
        self.slot->cell_slot = (uint32_t)(second - arena->slots) + 1;
        return true;
    }
    if (cells) view_release(cells, CELLS_BYTES);
    if (second) give_back_slot(arena, (uint32_t)(second - arena->slots));
    return false;
}

/* The drain adds what is left in the cells. */
void cells_free(void) {
    if (self.cells) view_release(self.cells, CELLS_BYTES);
    self.cells = NULL;
    self.lacks_cells = false;
    frames_free();
}

static void empty(union cell *cell, struct function *function) {
    union cell before = {atomic_exchange(&cell->word, 0)};
    add_to(&self.nodes[before.node].calls, calls_in(&before));
    function->loaded -= before.loaded - calls_in(&before);
}

/* For the call that has just been counted on top of the shadow stack. A thread that has no space for
 * cells, or for the call's path, comes to the probe for every call. */
void cells_load(const struct patch_site *site) {
    uint32_t node = self.top->node, index = cell_of(site);
    if (!prepare() || self.cells[index].left > 0) return;
    struct function *function = function_of(self.top->code);
    empty(&self.cells[index], function);
    if (node == SPILL_NODE) return;
    uint64_t most = later(SMALLEST_LOAD, function->loaded / LOAD_SHARE);
    most = most < LARGEST_LOAD ? most : LARGEST_LOAD;
    union cell cell = {0};
    cell.loaded =
        (uint32_t)(most - (self.slot->since * 0x9e3779b97f4a7c15u + function->loaded) % (most / 2 | 1));
    cell.left = (int32_t)cell.loaded;
    cell.node = node;
    function->loaded += cell.loaded;
    self.nodes[node].ticks = NODE_HAS_CELL | index;
    self.cells[index].word = cell.word;
}

void cells_review(const struct patch_site *site) {
    if (site->code >> KIND_BITS >= self.function_capacity) return;
    union cell *cell = &self.cells[cell_of(site)];
    struct function *function = function_of(site->code);
    if (function->mode != MODE_COUNT) return;
    functions_review(site->code, function->loaded - cell->loaded + calls_in(cell));
    if (function->mode != MODE_COUNT) empty(cell, function);
}

/* Once nothing is recorded, stubs count in cells that nobody reads. */
void cells_silence(const struct patch_site *site) {
    static union cell *_Atomic unread;
    union cell *cells = unread;
    if (!cells) {
        if (!(cells = allocate(CELLS_BYTES))) return;
        cells->word = UINTPTR_MAX;
        unread = cells;
    }
    if (site->kind == SITE_ENTRY) cells[cell_of(site)].left = INT32_MAX;
    self.stub_cells = cells;
}
