/* Both ends of a pipe count their bytes, and say before each call who makes it. A call that has returned
 * looks up the one at the other end that it needed. If some are unseen, it finds an earlier one or none. */
#include "pipes.h"

#include <fcntl.h>

#include "../../probe/needs.h"

enum { BLOCKED_NS = 50000 };

struct turn {
    uint64_t task, offset, ticks;
};

static struct turn copy_of(const struct pipe_turn *shared) {
    struct turn turn = {.task = shared->task};
    turn.offset = shared->offset, turn.ticks = shared->ticks;
    return turn.task == shared->task ? turn : (struct turn){0};
}

static void put(struct pipe_turn *shared, uint64_t offset, uint64_t ticks) {
    shared->task = 0;
    atomic_store_explicit(&shared->offset, offset, memory_order_relaxed);
    atomic_store_explicit(&shared->ticks, ticks, memory_order_relaxed);
    atomic_store_explicit(&shared->task, timeloom_probe_task(), memory_order_release);
}

/* The latest call that began before an offset. */
static struct turn turn_before(const struct pipe_end *end, uint64_t offset) {
    uint32_t count = end->turn_count;
    for (uint32_t back = 1; back <= PIPE_TURNS; back++) {
        struct turn turn = copy_of(&end->turns[(count - back) % PIPE_TURNS]);
        if (turn.task && turn.offset < offset) return turn;
    }
    return (struct turn){0};
}

static bool continues_turn(const struct pipe_end *end, uint64_t now) {
    struct turn last = copy_of(&end->turns[(end->turn_count - 1) % PIPE_TURNS]);
    return last.task == timeloom_probe_task() && now < last.ticks + timeloom_probe_ticks_in(NEED_SLACK_NS);
}

void flow_begin(struct flow *flow, enum direction direction, int descriptor, size_t size, uint64_t since) {
    struct pipe *pipe = flow->pipe = size ? pipe_behind(descriptor, direction, since) : NULL;
    if (!pipe) return;
    struct pipe_end *own = &pipe->ends[direction];
    flow->direction = direction, flow->descriptor = descriptor, flow->size = size;
    flow->key = pipe->key, flow->since = since, flow->others_offset = pipe->ends[!flow->direction].moved;
    flow->offset = flow->direction == WRITES ? atomic_fetch_add(&own->claimed, flow->size) : own->moved;
    /* A write to an empty pipe may end a wait. Any other is left out before it displaces an unread one. */
    if (flow->direction == WRITES && flow->offset > flow->others_offset) {
        struct turn next_oldest = copy_of(&own->turns[(own->turn_count + 1) % PIPE_TURNS]);
        if (next_oldest.offset > flow->others_offset || continues_turn(own, since)) return;
    }
    if (flow->direction == READS && continues_turn(own, since)) return;
    put(&own->turns[own->turn_count++ % PIPE_TURNS], flow->offset, since);
}

static bool is_worth_noting(const struct flow *flow, struct turn source) {
    const struct pipe_end *own = &flow->pipe->ends[flow->direction];
    uint64_t task = timeloom_probe_task();
    if (!source.task || source.task == task) return false;
    return source.ticks >= flow->since + timeloom_probe_ticks_in(SHORTEST_NEED_NS) ||
           own->noted.target != task || own->noted.source != source.task ||
           source.ticks >= own->noted.given + timeloom_probe_ticks_in(NEED_SLACK_NS);
}

static void note(const struct flow *flow, struct turn source, uint64_t now) {
    struct pipe_end *own = &flow->pipe->ends[flow->direction];
    own->noted.target = timeloom_probe_task();
    own->noted.source = source.task;
    own->noted.given = source.ticks;
    const uint64_t values[] = {(uint32_t)source.task, source.ticks, flow->since, source.task >> 32, now};
    timeloom_probe_note_early(NEED_DATA, values, sizeof values / sizeof *values, flow->since);
}

/* A pipe is over only once every holder of its other end has let go. */
static void note_closes(const struct flow *flow, uint64_t now) {
    const struct pipe_end *own = &flow->pipe->ends[flow->direction];
    const struct pipe_end *other = &flow->pipe->ends[!flow->direction];
    uint64_t known = own->noted.target == timeloom_probe_task() ? own->noted.given : 0;
    for (uint32_t index = 0, oldest = other->close_count; index < PIPE_CLOSES; index++) {
        struct turn close = copy_of(&other->closes[(oldest + index) % PIPE_CLOSES]);
        if (close.ticks > known && close.task && close.task != timeloom_probe_task()) note(flow, close, now);
    }
}

/* The counts are set right where they show that a reader or a writer was not seen. */
static struct turn supplier(const struct flow *flow, size_t size) {
    struct pipe_end *reading = &flow->pipe->ends[READS], *writing = &flow->pipe->ends[WRITES];
    uint64_t end = atomic_fetch_add(&reading->moved, size) + size;
    bool emptied = size < flow->size && !flow->pipe->peer;
    if (emptied && end < flow->others_offset) {
        reading->moved += flow->others_offset - end;
        end = flow->others_offset;
    }
    uint64_t written = writing->moved;
    if (end <= written || writing->claimed != written) return turn_before(writing, end);
    writing->claimed += end - written;
    writing->moved += end - written;
    return (struct turn){0};
}

/* The kernel frees room by the page, and a page need not be full. So a write that took long is put down to a
 * read during it, if the pipe was at least half full. */
static struct turn maker_of_room(const struct flow *flow, size_t size, uint64_t now) {
    struct pipe *pipe = flow->pipe;
    const struct pipe_end *reading = &pipe->ends[READS];
    uint64_t end = flow->offset + size, capacity = pipe->capacity;
    struct turn turn = {0};
    bool is_long = now >= flow->since + timeloom_probe_ticks_in(BLOCKED_NS);
    if (is_long && end > flow->others_offset + capacity / 2) turn = turn_before(reading, end - capacity / 2);
    if (turn.ticks <= flow->since)
        turn = end > capacity && !pipe->peer ? turn_before(reading, end - capacity) : (struct turn){0};
    if (pipe->peer || !(is_long || is_worth_noting(flow, turn))) return turn;
    int actual = fcntl(flow->descriptor, F_GETPIPE_SZ);
    if (actual <= 0 || (uint64_t)actual == capacity) return turn;
    pipe->capacity = (uint32_t)actual;
    return maker_of_room(flow, size, now);
}

void flow_finish(const struct flow *flow, ssize_t result) {
    if (flow->pipe->key != flow->key) return;
    int error = errno;
    uint64_t now = timeloom_probe_ticks();
    size_t size = result > 0 ? (size_t)result : 0;
    if (flow->direction == WRITES) {
        struct pipe_end *own = &flow->pipe->ends[WRITES];
        own->claimed += size - flow->size;
        own->moved += size;
    }
    if (size) {
        struct turn source =
            flow->direction == WRITES ? maker_of_room(flow, size, now) : supplier(flow, size);
        if (is_worth_noting(flow, source)) note(flow, source, now);
    } else if (flow->direction == READS ? !result : error == EPIPE) {
        note_closes(flow, now);
    }
    errno = error;
}

static void close_end(int descriptor, enum direction direction, uint64_t now) {
    struct pipe *pipe = pipe_behind(descriptor, direction, now);
    if (!pipe) return;
    int error = errno, mode = fcntl(descriptor, F_GETFL) & O_ACCMODE;
    errno = error;
    if (mode == (direction == READS ? O_WRONLY : O_RDONLY)) return;
    struct pipe_end *end = &pipe->ends[direction];
    put(&end->closes[end->close_count++ % PIPE_CLOSES], 0, now);
}

void pipe_closes(int descriptor) {
    uint64_t now = timeloom_probe_ticks();
    close_end(descriptor, READS, now);
    close_end(descriptor, WRITES, now);
}
