/* A thread's tree of call paths. Its nodes are shared with the drain, and the table of edges is private.
 *
 * Past the limits, calls go to a flat part: under a node of MORE_KEY, one node for each pair of a function
 * and its nearest logged caller. The fuller the tree, the nearer to the root those parts hang. */
#include <string.h>

#include "fast.h"

enum {
    FIRST_EDGES = SMALL_BYTES / sizeof(uint64_t),
    NODE_GROWTH = 32,
    MOST_EDGES = 8 * TREE_NODES, /* Edges into the flat parts can outnumber the nodes. */
    MOST_DEPTH = 1024,
    EXACT_NODES = TREE_NODES / 4 * 3,
    CROWDED_NODES = TREE_NODES / 8 * 7,
    FULL_DEPTH = 8, /* Where flat parts hang once the exact nodes are used up. */
    CROWDED_DEPTH = 1,
    FLAT = UINT32_MAX, /* The depth of a node in a flat part. */
};

static size_t table_bytes(void) { return ((size_t)self.edge_mask + 1) * sizeof *self.edges; }

void tree_free(void) {
    release(self.edges, table_bytes());
    self.edges = NULL;
}

static bool grow(void) {
    uint64_t *old = self.edges;
    size_t size = old ? self.edge_mask + 1 : 0, new_size = old ? 2 * size : FIRST_EDGES;
    uint64_t *larger = allocate(new_size * sizeof *larger);
    if (!larger) return false;
    self.edges = larger;
    self.edge_mask = (uint32_t)new_size - 1;
    for (size_t index = 0; index < size; index++)
        if (old[index]) *edge_entry(old[index] >> NODE_BITS) = old[index];
    release(old, size * sizeof *old);
    return true;
}

static bool add_edge(uint32_t parent, uint32_t key, uint32_t child) {
    if (4 * self.edge_count > self.edge_mask && self.edge_mask < 2 * MOST_EDGES && !grow()) return false;
    *edge_entry(edge_of(parent, key)) = edge_of(parent, key) << NODE_BITS | child;
    self.edge_count++;
    return true;
}

static bool grow_nodes(void) {
    if (!self.tree_may_grow) return false;
    size_t capacity =
        self.node_capacity * NODE_GROWTH < TREE_NODES ? self.node_capacity * NODE_GROWTH : TREE_NODES;
    size_t each = sizeof *self.nodes, size = self.node_capacity * each;
    bool first = self.nodes == self.slot->first_nodes;
    struct node *larger =
        view_enlarge(self.slot, first ? NULL : self.nodes, first ? 0 : size, capacity * each, RING_BYTES);
    self.tree_may_grow = larger && capacity < TREE_NODES;
    if (!larger) return false;
    if (first) memcpy(larger, self.nodes, size);
    self.nodes = larger;
    self.slot->node_capacity = self.node_capacity = (uint32_t)capacity;
    return true;
}

/* SPILL_NODE if there is no space. */
static uint32_t child_at(uint32_t parent, uint32_t key, uint32_t depth) {
    uint32_t child = tree_find(parent, key);
    if (child) return child;
    child = self.slot->node_count;
    if ((child == self.node_capacity && !grow_nodes()) || !add_edge(parent, key, child)) return SPILL_NODE;
    uint32_t caller = key & KEY_LOGGED ? key : self.nodes[parent].caller;
    self.nodes[child] = (struct node){.parent = parent, .key = key, .caller = caller, .depth = depth};
    self.slot->node_count = child + 1;
    return child;
}

bool tree_prepare(void) {
    if (self.edges) return true;
    self.edge_count = 0;
    if (!grow()) return false;
    self.nodes[NO_NODE] = self.nodes[ROOT_NODE] = (struct node){0};
    self.slot->node_count = SPILL_NODE;
    child_at(ROOT_NODE, MORE_KEY, FLAT);
    return true;
}

static uint32_t flat_child(uint32_t parent, uint32_t key) {
    uint32_t used = self.slot->node_count, caller = self.nodes[parent].caller, base = parent;
    uint32_t deepest = used < EXACT_NODES ? MOST_DEPTH : used < CROWDED_NODES ? FULL_DEPTH : CROWDED_DEPTH;
    while (self.nodes[base].depth > deepest) base = self.nodes[base].parent;
    base = child_at(base, MORE_KEY, FLAT);
    if (!(key & KEY_LOGGED) && caller != self.nodes[base].caller) base = child_at(base, caller, FLAT);
    return child_at(base, key, FLAT);
}

static uint32_t child_of(uint32_t parent, uint32_t key) {
    uint32_t child = tree_find(parent, key), depth = self.nodes[parent].depth;
    if (child) return child;
    if (depth < MOST_DEPTH && self.slot->node_count < EXACT_NODES) return child_at(parent, key, depth + 1);
    child = flat_child(parent, key);
    if (child != SPILL_NODE && self.edge_count < MOST_EDGES && !tree_find(parent, key))
        add_edge(parent, key, child);
    return child;
}

/* Gives a call and its callers their nodes. A fast path may only use those that exist. */
INLINE bool resolve(struct call *call, bool creates) {
    struct call *known = call;
    while (!known->node) known--;
    for (; known < call; known++) {
        uint32_t node = known->node, key = key_of(known[1].code, known[1].mode);
        if (!(known[1].mode & MODE_SKIP)) node = creates ? child_of(node, key) : tree_find(node, key);
        if (!(known[1].node = node)) return false;
    }
    return true;
}

bool tree_resolve(struct call *call) { return tree_prepare() && resolve(call, true); }

/* Once the tree is crowded, a new transfer keeps its two functions and gives up their paths. */
void tree_transfer(const struct transfer *transfer) {
    uint32_t node = transfer->node, logged = transfer->logged;
    uint32_t found = tree_find(node, KEY_TRANSFER | logged << TRANSFER_BITS | transfer->kind);
    if (!found && self.slot->node_count >= CROWDED_NODES) {
        if (node > SPILL_NODE) node = flat_child(ROOT_NODE, self.nodes[node].key);
        if (logged > SPILL_NODE) logged = flat_child(ROOT_NODE, self.nodes[logged].key);
    }
    if (!found) found = child_at(node, KEY_TRANSFER | logged << TRANSFER_BITS | transfer->kind, FLAT);
    if (found != SPILL_NODE) add_to(&self.nodes[found].ticks, transfer->ticks);
}

/* The fast path for all that is rarer than a plain logged or counted call. */
bool enter_generally(struct call *call, uint32_t code) {
    uint32_t mode = call->mode;
    if (mode == MODE_SKIP) {
        call->node = call[-1].node;
        call->mode = skipped_above(call - 1);
        return self.listens;
    }
    if (!(mode & MODE_COUNT) || !resolve(call, false) || call->node == SPILL_NODE) return false;
    if (mode & MODE_TIME) {
        switch_node(call->node, read_ticks(self.use_tsc));
        add_to(&self.nodes[call->node].calls, !(code & INHERIT));
    } else {
        count_call(call, code);
    }
    return true;
}

void leave_timed(const struct call *call) { switch_node(call[-1].node, read_ticks(self.use_tsc)); }
