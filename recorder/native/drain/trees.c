#include "trees.h"

#include <stdlib.h>
#include <string.h>

enum { BLOCK_NODES = 1 << 14, MOST_NODE_BYTES = 2 * 5 + 3 * 10 };

_Static_assert(sizeof(struct tree_body) + BLOCK_NODES * MOST_NODE_BYTES <= MOST_BODY_BYTES, "");

/* A thread empties a cell before it adds the calls to the node. So with the cell read last, a race can only
 * leave calls out, which the next snapshot finds. */
static struct figures read_figures(const struct snapshot *snapshot, uint32_t index, struct figures told) {
    struct figures now = {snapshot->nodes[index].calls, snapshot->nodes[index].ticks};
    if (!(now.ticks & NODE_HAS_CELL)) return now;
    union cell cell = {snapshot->cells ? snapshot->cells[now.ticks % MAX_CELLS].word : 0};
    return (struct figures){later(told.calls, now.calls + (cell.node == index ? calls_in(&cell) : 0)), 0};
}

static enum part part_of(const struct node *node) {
    return node->key & KEY_TRANSFER ? PART_TRANSFERS : PART_CALLS;
}

static uint8_t *put_node(uint8_t *out, const struct node *node) {
    return put_varint(put_varint(out, node->parent), node->key);
}

static bool write_piece(struct snapshot *snapshot, enum part part, bool tells_current, struct writer *writer,
                        const struct slot *slot, struct tree_body body, uint32_t first, uint32_t end,
                        uint64_t ceiling) {
    struct told *read = malloc((end - first) * sizeof *read);
    if (!read) return false;
    uint8_t *start = next_body(writer), *out = start + sizeof body;
    for (uint32_t index = snapshot->told_count; index < end; index++, body.new_nodes++) {
        out = put_node(out, &snapshot->nodes[index]);
        snapshot->told[index] = (struct told){{0, 0}, part_of(&snapshot->nodes[index])};
    }
    for (uint32_t index = first; index < end; index++) {
        struct figures told = (read[index - first] = snapshot->told[index]).figures;
        if (snapshot->told[index].part != part) continue;
        struct figures now = read[index - first].figures = read_figures(snapshot, index, told);
        if (now.calls == told.calls && now.ticks == told.ticks) continue;
        out = put_varint(put_varint(put_varint(out, index), now.calls - told.calls), now.ticks - told.ticks);
        body.rows++;
    }
    /* After the nodes, so that no time is both in a node and still to be added to one. */
    body.current = slot->current;
    body.since = slot->since;
    size_t size = (size_t)(out - start);
    bool needed = size > sizeof body || (!first && tells_current);
    bool fits = writer_fits(writer, size, ceiling);
    if (needed && fits) {
        memcpy(start, &body, sizeof body);
        finish_block(writer, BLOCK_TREE, size);
        memcpy(snapshot->told + first, read, (end - first) * sizeof *read);
        snapshot->told_count += body.new_nodes;
    }
    free(read);
    return fits || !needed;
}

bool snapshot_write(struct snapshot *snapshot, enum part part, bool tells_current, struct writer *writer,
                    const struct slot *slot, uint64_t now, uint64_t ceiling) {
    uint32_t size = snapshot->node_count;
    if (size > snapshot->told_count) {
        struct told *larger = realloc(snapshot->told, size * sizeof *larger);
        if (!larger) return false;
        snapshot->told = larger;
    }
    struct tree_body body = {.stream = snapshot->stream, .start = snapshot->ticks[part], .end = now};
    for (uint32_t first = 0; first < size; first += BLOCK_NODES) {
        uint32_t end = size - first < BLOCK_NODES ? size : first + BLOCK_NODES;
        if (!write_piece(snapshot, part, tells_current, writer, slot, body, first, end, ceiling))
            return false;
    }
    snapshot->ticks[part] = now;
    return true;
}

void snapshot_retell(const struct snapshot *snapshot, struct writer *writer) {
    uint64_t ticks = snapshot->ticks[PART_CALLS];
    for (uint32_t index = 0; index < snapshot->told_count;) {
        struct tree_body body = {snapshot->stream, ticks, ticks, .current = ROOT_NODE};
        uint8_t *start = next_body(writer), *out = start + sizeof body;
        for (; index < snapshot->told_count && body.new_nodes < BLOCK_NODES; index++, body.new_nodes++)
            out = put_node(out, &snapshot->nodes[index]);
        memcpy(start, &body, sizeof body);
        finish_block(writer, BLOCK_TREE, (size_t)(out - start));
    }
}

static struct figures untold(const struct snapshot *snapshot, uint32_t index) {
    struct figures told =
        index < snapshot->told_count ? snapshot->told[index].figures : (struct figures){0, 0};
    struct figures now = read_figures(snapshot, index, told);
    return (struct figures){now.calls - told.calls, now.ticks - told.ticks};
}

void snapshot_write_transfers(const struct snapshot *snapshot, struct writer *writer, uint64_t now,
                              uint64_t ceiling) {
    struct tree_body body = {
        .stream = snapshot->stream, .start = snapshot->ticks[PART_TRANSFERS], .end = now};
    uint8_t *start = next_body(writer), *out = start + sizeof body;
    for (uint32_t index = SPILL_NODE; index < snapshot->node_count && body.rows < BLOCK_NODES; index++) {
        const struct node *node = &snapshot->nodes[index];
        uint64_t ticks = untold(snapshot, index).ticks;
        if (part_of(node) != PART_TRANSFERS || !ticks) continue;
        if (!writer_fits(writer, (size_t)(out - start) + MOST_NODE_BYTES, ceiling)) break;
        out = put_varint(out, node->key % (1 << TRANSFER_BITS));
        out = put_varint(out, snapshot->nodes[node->parent % TREE_NODES].key);
        out = put_varint(put_varint(out, snapshot->nodes[(node->key >> TRANSFER_BITS) % TREE_NODES].key),
                         ticks);
        body.rows++;
    }
    memcpy(start, &body, sizeof body);
    if (body.rows) finish_block(writer, BLOCK_TRANSFERS, (size_t)(out - start));
}

void snapshot_spill(const struct snapshot *snapshot, struct arena *arena) {
    for (uint32_t index = SPILL_NODE; index < snapshot->node_count; index++) {
        uint32_t key = snapshot->nodes[index].key;
        if (part_of(&snapshot->nodes[index]) != PART_CALLS) continue;
        struct shared_function *function = &arena->functions[key < MORE_KEY ? key >> 1 : UNDEFINED];
        struct figures rest = untold(snapshot, index);
        function->spilled_calls += rest.calls;
        function->spilled_ticks += rest.ticks;
    }
}

static void write_totals(struct writer *writer, const struct arena *arena, enum block_kind kind) {
    uint32_t size = arena->definitions < MAX_DEFINITIONS ? arena->definitions + 1 : MAX_DEFINITIONS;
    for (uint32_t id = 0; id < size;) {
        uint8_t *start = next_body(writer), *out = start + sizeof(uint64_t);
        uint64_t rows = 0;
        for (; id < size && rows < BLOCK_NODES; id++) {
            const struct shared_function *function = &arena->functions[id];
            uint64_t count = kind == BLOCK_SPILLED ? function->spilled_calls : function->resumptions;
            uint64_t ticks = kind == BLOCK_SPILLED ? function->spilled_ticks : 0;
            if (!(count | ticks)) continue;
            out = put_varint(put_varint(out, id), count);
            if (kind == BLOCK_SPILLED) out = put_varint(put_varint(out, 0), ticks);
            rows++;
        }
        memcpy(start, &rows, sizeof rows);
        if (rows) finish_block(writer, kind, (size_t)(out - start));
    }
}

void write_spilled(struct writer *writer, const struct arena *arena) {
    write_totals(writer, arena, BLOCK_SPILLED);
    write_totals(writer, arena, BLOCK_RESUMED);
}
