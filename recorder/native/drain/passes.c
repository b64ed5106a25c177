/* One pass of the drain over all threads, and the sharing out of the space in the spool. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "drain.h"

enum {
    IDLE_CLOCK_NS = 100000000, /* How often an idle program's reader hears that time has passed. */
    PUBLISH_NS = 1000000,      /* Allowed between the timing of an event and its publication. */
    RATE_NS = 50000,           /* Long enough to tell the rate of the TSC to a part in a thousand. */
    RESIDENT_WORDS = 1 << 13,  /* A ring that was used beyond this gives its memory back. */
    RESIDENT_NODES = 1 << 11,
    SNAPSHOT_NS = 20000000,    /* Between two snapshots of a tree, and more for each of its nodes. */
    SNAPSHOT_NODE_NS = 200000,
    FLIGHT_SNAPSHOT_NS = 80000000, /* At the most, as a flight recorder's trace may end at any time. */
    FLIGHT_RINGS_SHARE = 4,    /* Of its space, for what all rings hold. */
    QUIET_SHARE = 4,           /* With no logging, an interval is this part of the time gone by. */
    MOST_WORD_BYTES = 9,       /* Packed, as a longer gap than 32 bits hold takes a second word. */
    CLOSING_BYTES = 512,
    ENDING_BYTES = 2 * sizeof(struct block_header) + sizeof(struct clock_body) + sizeof(struct end_body),
};

/* How many sixteenths of the spool's limit may be filled when each of these is written. */
enum share { NEW_CALLS = 11, RINGS = 12, SNAPSHOTS = 13, ENDINGS = 14, EVENTS = 15, DEFINITIONS = 16 };

/* Space is always kept to end the streams that have begun, and for each function's total. */
static uint64_t ceiling(const struct drain *drain, enum share share) {
    /* Nothing may refer to a definition that did not fit. */
    if (drain->lacks_definitions) return 0;
    uint64_t kept = CLOSING_BYTES + drain->listed_streams * ENDING_BYTES +
                    (uint64_t)drain->arena->definitions * MOST_SPILLED_BYTES;
    return drain->writer.limit > kept ? (drain->writer.limit - kept) / 16 * share : 0;
}

/* Of a few tries, the one least disturbed by an interrupt. */
struct clock_body read_clocks(bool use_tsc) {
    struct clock_body best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < 4; attempt++) {
        uint64_t before = read_ticks(use_tsc), ns = monotonic_ns(), width = read_ticks(use_tsc) - before;
        if (width >= narrowest) continue;
        narrowest = width;
        best = (struct clock_body){use_tsc ? before + width / 2 : ns, ns, 0};
    }
    return best;
}

static void write_clock(struct drain *drain, struct clock_body clock) {
    clock.settled = drain->settled;
    write_block(&drain->writer, BLOCK_CLOCK, &clock, sizeof clock);
}

void drain_write_first_clock(struct drain *drain) {
    struct clock_body before = read_clocks(drain->use_tsc), clock = before;
    while (clock.ns - before.ns < RATE_NS) clock = read_clocks(drain->use_tsc);
    drain->arena->ticks_per_ns = (double)(clock.ticks - before.ticks) / (double)(clock.ns - before.ns);
    drain->last_clock = clock.ns;
    if (drain->flight) { /* A reader needs two before the definitions. */
        drain->flight->followed.triggers.ticks_per_ns = drain->arena->ticks_per_ns;
        write_block(&drain->flight->definitions, BLOCK_CLOCK, &before, sizeof before);
        write_block(&drain->flight->definitions, BLOCK_CLOCK, &clock, sizeof clock);
        writer_flush(&drain->flight->definitions);
    } else {
        write_clock(drain, clock);
    }
}

/* Near the limit rings may hold less, so that all that they hold is sure to fit. */
void drain_set_window(struct drain *drain, size_t live) {
    uint64_t used = drain->writer.size + drain->writer.pending, most = ceiling(drain, RINGS);
    if (drain->flight) used = 0, most = drain->flight->segments.keeping.bytes / FLIGHT_RINGS_SHARE;
    uint64_t budget = most > used ? (most - used) / MOST_WORD_BYTES : 0, words = budget / (live + 1);
    drain->arena->budget = budget;
    uint32_t window = RING_WORDS;
    while (window > SMALLEST_WINDOW && window > words) window /= 2;
    if (window == drain->window) return;
    drain->arena->window = window;
    if (window < drain->window) force_slow_paths(drain->arena);
    drain->window = window;
}

void write_stopped(struct drain *drain) {
    uint64_t since = drain->arena->stop_ticks;
    write_block(&drain->writer, BLOCK_STOPPED, &since, sizeof since);
}

static void begin_counting_only(struct drain *drain) {
    stop_all_logging(drain->arena);
    struct clock_body clock = read_clocks(drain->use_tsc);
    drain->capped = true;
    drain->quiet_since = clock.ns;
    write_clock(drain, clock);
    write_stopped(drain);
}

static void write_definitions(struct drain *drain) {
    uint32_t size = drain->arena->log_size;
    struct writer *apart = drain->flight ? &drain->flight->definitions : NULL;
    while (drain->log_size < size && size <= LOG_BYTES) {
        uint32_t piece = size - drain->log_size < MOST_BODY_BYTES ? size - drain->log_size : MOST_BODY_BYTES;
        drain->lacks_definitions = !writer_fits(&drain->writer, piece, ceiling(drain, DEFINITIONS));
        if (drain->lacks_definitions) return;
        if (apart) apart->error = 0; /* A full disk may have space again. */
        write_block(apart ? apart : &drain->writer, BLOCK_DEFINITIONS, drain->arena->log + drain->log_size,
                    piece);
        if (apart) writer_flush(apart);
        if (apart && apart->error) {
            drain->writer.error = apart->error;
            return;
        }
        drain->log_size += piece;
    }
}

static int by_sequence(const void *left, const void *right) {
    const struct process_record *one = left, *other = right;
    return (one->sequence > other->sequence) - (one->sequence < other->sequence);
}

/* Only those up to `sequence`, so that none comes in a later block than one that it led to. */
static void write_process_records(struct drain *drain, uint64_t sequence) {
    struct process_log *log = &drain->arena->process_log;
    struct process_record *records = drain->process_records, *next = records;
    for (size_t row = 0; row < CELL_ROWS; row++)
        for (uint64_t ready = log->ready[row]; ready; ready &= ready - 1) {
            size_t at = (size_t)__builtin_ctzll(ready);
            const struct process_record *record = (const void *)log->cells[row][at];
            *next = *record;
            if (next->sequence > sequence || next->command_size > MOST_COMMAND_BYTES) continue;
            struct command_header command = {next->sequence, .pid = next->pid, .size = next->command_size};
            if (command.size) send_command(drain->commands, command, record + 1);
            log->ready[row] &= ~(UINT64_C(1) << at);
            log->taken[row] &= ~(cells_for(next++->command_size) << at);
        }
    size_t count = (size_t)(next - records), size = count * sizeof *records;
    if (drain->flight) qsort(records, count, sizeof *records, by_sequence);
    for (size_t index = 0; drain->flight && index < count; index++)
        flight_follow_process(drain->flight, &records[index]);
    if (count && writer_fits(&drain->writer, size, ceiling(drain, SNAPSHOTS)))
        write_block(&drain->writer, BLOCK_PROCESSES, records, size);
    else
        drain->arena->counts[COUNT_LOST_PROCESS_RECORDS] += count;
}

static void write_counts(struct drain *drain, bool last) {
    uint64_t counts[COUNTS];
    if (!last && !writer_fits(&drain->writer, sizeof counts, ceiling(drain, SNAPSHOTS))) return;
    for (int index = 0; index < COUNTS; index++) counts[index] = drain->arena->counts[index];
    if (!memcmp(counts, drain->counts, sizeof counts)) return;
    memcpy(drain->counts, counts, sizeof counts);
    write_block(&drain->writer, BLOCK_COUNTS, counts, sizeof counts);
}

static uint32_t index_of(const struct drain *drain, const struct reader *reader) {
    return (uint32_t)(reader - drain->readers);
}

void drain_discard(const struct drain *drain, uint32_t first, uint32_t count) {
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (count)
        fallocate(drain->memory, mode, (off_t)ring_offset(drain->log_shift, first),
                  (off_t)count * SLOT_BYTES);
}

static const void *viewed(const struct drain *drain, struct view *view, uint64_t offset, size_t size) {
    if (size <= view->size) return view->memory;
    void *memory = view->size ? mremap(view->memory, view->size, size, MREMAP_MAYMOVE)
                              : mmap(NULL, size, PROT_READ, MAP_SHARED, drain->memory, (off_t)offset);
    if (memory == MAP_FAILED) return NULL;
    *view = (struct view){memory, size};
    return memory;
}

/* Finds the ring and the tree where the thread has them now. */
static void look_at(struct drain *drain, struct reader *reader) {
    const struct slot *slot = reader->slot;
    reader->head = slot->head;
    uint32_t nodes = slot->node_count, capacity = slot->node_capacity, words = slot->ring_words;
    uint64_t offset = ring_offset(drain->log_shift, index_of(drain, reader));
    bool backed = index_of(drain, reader) < drain->backed_slots && !reader->unmapped;
    const uint64_t *ring = words == FIRST_WORDS ? slot->first_ring : NULL;
    const struct node *tree = capacity == FIRST_NODES ? slot->first_nodes : NULL;
    if (backed && words > FIRST_WORDS && words <= RING_WORDS)
        ring = viewed(drain, &reader->ring_view, offset, words * sizeof *ring);
    if (backed && capacity > FIRST_NODES && capacity <= TREE_NODES)
        tree = viewed(drain, &reader->tree_view, offset + RING_BYTES, capacity * sizeof *tree);
    uint32_t cell_slot = slot->cell_slot - 1;
    bool has_cells = backed && cell_slot < drain->backed_slots;
    if (has_cells)
        reader->snapshot.cells = viewed(drain, &drain->readers[cell_slot].tree_view,
                                        ring_offset(drain->log_shift, cell_slot) + RING_BYTES, CELLS_BYTES);
    if (!reader->unmapped && (!ring || !tree || (has_cells && !reader->snapshot.cells) ||
                              reader->snapshot.node_count > capacity)) {
        reader->unmapped = true;
        drain->arena->counts[COUNT_LOST_THREADS]++;
    }
    if (reader->unmapped) return;
    reader->ring = ring;
    reader->ring_words = words;
    reader->snapshot.nodes = tree;
    if (nodes > reader->snapshot.node_count && nodes <= capacity) reader->snapshot.node_count = nodes;
}

void write_beginning(struct drain *drain, const struct reader *reader) {
    const struct slot *slot = reader->slot;
    struct begin_body body = {reader->packer.stream, slot->started, slot->pid, slot->tid,
                              slot->first_stream, slot->own_tid};
    write_block(&drain->writer, BLOCK_BEGIN, &body, sizeof body);
}

static void begin_stream(struct drain *drain, struct reader *reader) {
    const struct slot *slot = reader->slot;
    reader->begun = true;
    reader->packer = (struct packer){slot->stream, 0, slot->started};
    drain->streams++;
    reader->snapshot.stream = slot->stream;
    reader->snapshot.ticks[PART_CALLS] = reader->snapshot.ticks[PART_TRANSFERS] = slot->started;
    reader->listed =
        writer_fits(&drain->writer, sizeof(struct begin_body) + ENDING_BYTES, ceiling(drain, ENDINGS));
    drain->listed_streams += reader->listed;
    if (reader->listed) write_beginning(drain, reader);
}

void write_name(struct drain *drain, const struct reader *reader) {
    struct name_body body = {reader->packer.stream, {0}};
    memcpy(body.name, reader->slot->given_name, sizeof body.name);
    if (reader->listed && writer_fits(&drain->writer, sizeof body, ceiling(drain, SNAPSHOTS)))
        write_block(&drain->writer, BLOCK_NAME, &body, sizeof body);
}

static void empty_ring(struct drain *drain, struct reader *reader) {
    if (reader->unmapped) reader->slot->tail = reader->tail = reader->head;
    if (reader->head - reader->tail > reader->ring_words) {
        drain->arena->counts[COUNT_OVERWRITTEN]++;
        reader->slot->tail = reader->tail = reader->head;
    }
    while (reader->tail < reader->head) {
        uint64_t start = reader->tail % reader->ring_words, length = reader->head - reader->tail;
        if (length > reader->ring_words - start) length = reader->ring_words - start;
        if (length > BLOCK_WORDS) length = BLOCK_WORDS;
        size_t taken = reader->listed && !reader->cut
                           ? write_events(&drain->writer, &reader->packer, reader->ring + start, length,
                                          ceiling(drain, EVENTS))
                           : 0;
        reader->cut = !taken;
        length = taken ? taken : length;
        struct origin origin = {reader->packer.stream, reader->slot->pid, index_of(drain, reader)};
        if (drain->flight && taken)
            reader->cut =
                !follow_words(&drain->flight->followed, &reader->calls, origin, reader->ring + start, length);
        if (reader->cut) drain->arena->counts[COUNT_OVER_LIMIT] += length;
        reader->slot->tail = reader->tail += length;
        drain->arena->progress += 2;
    }
    if (atomic_exchange(&reader->slot->waiting, 0)) futex_wake(&reader->slot->waiting);
}

static void write_tree(struct drain *drain, struct reader *reader, struct clock_body clock, bool ending) {
    if (reader->unmapped || (!ending && clock.ns < reader->next_transfers)) return;
    struct snapshot *snapshot = &reader->snapshot;
    struct writer *writer = &drain->writer;
    const struct slot *slot = reader->slot;
    uint64_t finished = finish_time_of(slot), end = ending && finished ? finished : clock.ticks;
    uint64_t space = ceiling(drain, ending ? ENDINGS : SNAPSHOTS);
    uint64_t quiet = drain->quiet_since ? (clock.ns - drain->quiet_since) / QUIET_SHARE : 0;
    reader->next_transfers = clock.ns + later(SNAPSHOT_NS, quiet);
    if (reader->listed && !snapshot_write(snapshot, PART_TRANSFERS, false, writer, slot, end, space) &&
        ending)
        snapshot_write_transfers(snapshot, writer, end, ceiling(drain, EVENTS));
    if (!ending && clock.ns < reader->next_calls) return;
    uint64_t pause = later(SNAPSHOT_NS + (uint64_t)snapshot->node_count * SNAPSHOT_NODE_NS, quiet);
    if (drain->flight && pause > FLIGHT_SNAPSHOT_NS) pause = FLIGHT_SNAPSHOT_NS;
    reader->next_calls = clock.ns + pause;
    bool open = slot->current > ROOT_NODE && (ending || drain->arena->policy & POLICY_SUMMARIZE);
    bool written = reader->listed && snapshot_write(snapshot, PART_CALLS, open, writer, slot, end, space);
    if (!written && ending) snapshot_spill(snapshot, drain->arena);
}

/* `younger` are the streams that began after this one. */
static void end_stream(struct drain *drain, struct reader *reader, uint64_t now, struct reader **younger,
                       size_t younger_count) {
    struct slot *slot = reader->slot;
    struct end_body body = {reader->packer.stream, finish_time_of(slot), ENDED_IN_ORDER, {0}};
    if (!body.ticks) {
        body.ticks = now;
        body.ending = reader->ended ? ENDED_ABRUPTLY : STILL_RUNNING;
        /* An exec may have reused the id of a process's first thread. */
        for (size_t index = 0; slot->tid == slot->pid && index < younger_count; index++) {
            const struct slot *next = younger[index]->slot;
            if (next->tid == slot->tid && next->started < body.ticks) body.ticks = next->started;
        }
    }
    memcpy(body.name, slot->name, NAME_BYTES);
    if (reader->listed) write_block(&drain->writer, BLOCK_END, &body, sizeof body);
    drain->listed_streams -= reader->listed;
    free(reader->snapshot.told);
    open_calls_free(&reader->calls);
    if (!reader->ended) return;
    uint32_t index = index_of(drain, reader);
    if (reader->tail > RESIDENT_WORDS || reader->snapshot.node_count > RESIDENT_NODES)
        drain_discard(drain, index, 1);
    *reader = (struct reader){.slot = slot, .ring_view = reader->ring_view, .tree_view = reader->tree_view};
    uint32_t cell_slot = atomic_exchange(&slot->cell_slot, 0) - 1;
    if (cell_slot < drain->backed_slots) {
        drain_discard(drain, cell_slot, 1);
        give_back_slot(drain->arena, cell_slot);
    }
    slot->live = false;
    give_back_slot(drain->arena, index);
}

int by_stream(const void *left, const void *right) {
    uint64_t a = (*(struct reader *const *)left)->slot->stream;
    uint64_t b = (*(struct reader *const *)right)->slot->stream;
    return (a > b) - (a < b);
}

/* The order of the steps gives the spool its guarantees: a stream ends before the next one of the same
 * thread begins, a stream follows the record of its process's start, and an event follows both its
 * definition and a clock reading that is later than it. */
size_t drain_once(struct drain *drain, bool last) {
    uint64_t start = monotonic_ns();
    size_t live = 0, active = 0;
    for (uint32_t index = 0; index < drain->arena->slots_used && index < MAX_SLOTS; index++) {
        drain->readers[index].slot = &drain->arena->slots[index];
        if (drain->arena->slots[index].live) drain->live[live++] = &drain->readers[index];
    }
    bool quiet = drain->quiet_since, endings = last, unread = false;
    uint64_t quiet_ns = quiet ? (start - drain->quiet_since) / QUIET_SHARE : 0;
    bool news = start - drain->last_clock > (quiet_ns > IDLE_CLOCK_NS ? quiet_ns : IDLE_CLOCK_NS);
    uint64_t sequence = drain->arena->process_log.sequence;
    for (size_t row = 0; row < CELL_ROWS; row++) news |= drain->arena->process_log.ready[row] != 0;
    for (size_t index = 0; index < live; index++) {
        struct reader *reader = drain->live[index];
        reader->ended = !robust_held(&reader->slot->alive);
        look_at(drain, reader);
        uint32_t nodes = reader->snapshot.node_count;
        endings |= reader->ended && reader->listed; /* Space has been kept for their clock. */
        unread |= !reader->begun || reader->head != reader->tail;
        news |= reader->ended || reader->slot->waiting;
        news |= !quiet && (reader->head != reader->tail || (nodes && start >= reader->next_transfers));
        news |= reader->head - reader->tail >= drain->window / 8; /* Slow calls, once logging has stopped. */
        if (last || nodes || reader->ended || !reader->begun || reader->head != reader->tail ||
            reader->slot->waiting)
            drain->live[active++] = reader;
    }
    if (news || last) {
        struct clock_body clock = read_clocks(drain->use_tsc);
        drain->last_clock = clock.ns;
        if (endings || writer_fits(&drain->writer, sizeof clock, ceiling(drain, ENDINGS)))
            write_clock(drain, clock);
        if (drain->flight) flight_set_clock(drain->flight, clock);
        write_definitions(drain);
        write_process_records(drain, sequence);
        drain_set_window(drain, live); /* Before any new thread is let go on. */
        qsort(drain->live, active, sizeof *drain->live, by_stream);
        for (size_t index = 0; index < active; index++) {
            struct reader *reader = drain->live[index];
            if (!reader->begun) begin_stream(drain, reader);
            uint32_t namings = reader->slot->namings;
            if (namings != reader->namings) write_name(drain, reader);
            reader->namings = namings;
            empty_ring(drain, reader);
            write_tree(drain, reader, clock, reader->ended || last);
            if (reader->ended || last)
                end_stream(drain, reader, clock.ticks, drain->live + index + 1, active - index - 1);
        }
        write_counts(drain, last);
    }
    bool full = !last && !writer_fits(&drain->writer, 0, ceiling(drain, NEW_CALLS));
    if (!quiet && (full || drain->arena->stopped)) begin_counting_only(drain);
    if (quiet && !writer_fits(&drain->writer, 0, ceiling(drain, RINGS))) drain->arena->full = true;
    drain_set_window(drain, live);
    writer_flush(&drain->writer);
    if (drain->flight && !last) flight_turn(drain);
    if (news || !unread) drain->settled = start - PUBLISH_NS;
    drain->arena->progress += 2;
    return live;
}
