#include "readers.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "../turns.h"
#include "stream.h"

enum { QUEUE = 4096, THREAD_STACK = 256 << 10 };

/* A thread that loses its CPU at a sample does so within tens of µs. Any other runs on until a tick. */
enum { AT_ONCE_NS = 200000 };
enum { PATIENCE_NS = 30000000, NAP_NS = 100000 }; /* On a busy CPU, others may come before the reader. */

struct reading_of_thread {
    uint64_t position; /* Of its sample in the ring. */
    uint64_t began, ended;
    struct python_stack *stack;
};

struct reader {
    struct reader *next;
    struct stream *stream;
    struct perf_event_mmap_page *ring;
    int cpu, nudge;
    pthread_t thread;
    _Atomic uint32_t tid;
    bool tried, started, on;
    uint64_t since; /* When it was last switched. */
    _Atomic bool ending, real_time;
    _Atomic uint64_t done; /* No sample before this position in the ring will yet be read. */
    struct remote *remote;
    _Atomic uint64_t put, taken;
    struct reading_of_thread *queue;
    size_t count;
    struct {
        struct trigger event;
        int64_t claimed; /* Of the thread's time, in ns. */
    } triggers[];
};

struct reader *reader_new(struct stream *stream, struct perf_event_mmap_page *ring, int cpu,
                          const struct trigger *triggers, size_t count, int nudge) {
    size_t own = 0;
    for (size_t i = 0; i < count; i++) own += triggers[i].cpu == cpu;
    struct reader *reader = calloc(1, sizeof *reader + own * sizeof *reader->triggers);
    if (!reader) return NULL;
    reader->stream = stream, reader->ring = ring, reader->cpu = cpu, reader->nudge = nudge;
    for (size_t i = 0; i < count; i++)
        if (triggers[i].cpu == cpu) reader->triggers[reader->count++].event = triggers[i];
    reader->next = stream->readers;
    return stream->readers = reader;
}

static uint64_t ring_word(const struct reader *reader, uint64_t position, size_t index) {
    const uint8_t *data = (const uint8_t *)reader->ring + reader->ring->data_offset;
    return *(const uint64_t *)(data + ((position + 8 * index) & (reader->ring->data_size - 8)));
}

static struct perf_event_header header_at(const struct reader *reader, uint64_t position) {
    uint64_t word = ring_word(reader, position, 0);
    struct perf_event_header header;
    memcpy(&header, &word, sizeof header);
    return header;
}

static struct task task_at(const struct reader *reader, uint64_t position, size_t index) {
    uint64_t word = ring_word(reader, position, index);
    struct task task;
    memcpy(&task, &word, sizeof task);
    return task;
}

static uint64_t head_of(const struct reader *reader) {
    return __atomic_load_n(&reader->ring->data_head, __ATOMIC_ACQUIRE);
}

static uint64_t tail_of(const struct reader *reader) {
    return __atomic_load_n(&reader->ring->data_tail, __ATOMIC_ACQUIRE);
}

static void read_sample(struct reader *reader, uint64_t position) {
    uint64_t now = kernel_now(reader->stream);
    struct task task = task_at(reader, position, SAMPLE_TID);
    struct interpreter interpreter;
    if (now - ring_word(reader, position, SAMPLE_TIME) > PATIENCE_NS ||
        reader->put - reader->taken == QUEUE ||
        !interpreters_find(&reader->stream->interpreters, task.pid, &interpreter) || interpreter.patched)
        return;
    struct python_stack *stack = remote_stack(reader->remote, &interpreter, task.tid, now);
    if (!stack) return;
    reader->queue[reader->put % QUEUE] =
        (struct reading_of_thread){position, now, kernel_now(reader->stream), stack};
    reader->put++;
}

/* What it finds behind a tail that has moved on may be garbage. No sample then asks for that reading. */
static void look_at_ring(struct reader *reader) {
    uint64_t tail = tail_of(reader), head = head_of(reader);
    bool due = head - tail >= reader->ring->data_size / 4;
    for (uint64_t position = reader->done > tail ? reader->done : tail; position < head;) {
        struct perf_event_header record = header_at(reader, position);
        if (record.size < sizeof record) break;
        if (record.type == PERF_RECORD_SAMPLE) read_sample(reader, position);
        /* A new interpreter can be read only once the sampler's thread has learnt of it. */
        due |= record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_MMAP2;
        position += record.size;
    }
    reader->done = head;
    if (due) eventfd_write(reader->nudge, 1);
}

/* It inherits a mask that blocks every signal. */
static void *run(void *argument) {
    struct reader *reader = argument;
    struct sched_param lowest = {.sched_priority = 1};
    reader->real_time = !pthread_setschedparam(pthread_self(), SCHED_FIFO, &lowest);
    if (!reader->real_time) ask_for_short_turns();
    pthread_setname_np(pthread_self(), "timeloom-python");
    struct f_owner_ex owner = {F_OWNER_TID, (pid_t)syscall(SYS_gettid)};
    reader->tid = (uint32_t)owner.pid;
    for (size_t i = 0; i < reader->count; i++) fcntl((int)reader->triggers[i].event.fd, F_SETOWN_EX, &owner);
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGIO);
    while (!reader->ending)
        if (sigwaitinfo(&wanted, NULL) == SIGIO) look_at_ring(reader);
    return NULL;
}

/* This fails for a CPU outside our cpuset, whose samples then count as unread. */
static bool start(struct reader *reader) {
    size_t size = CPU_ALLOC_SIZE(reader->cpu + 1);
    cpu_set_t *cpus = calloc(1, size);
    reader->remote = remote_new();
    reader->queue = calloc(QUEUE, sizeof *reader->queue);
    pthread_attr_t attributes;
    bool started = cpus && reader->remote && reader->queue && !pthread_attr_init(&attributes);
    if (started) {
        CPU_SET_S(reader->cpu, size, cpus);
        pthread_attr_setstacksize(&attributes, THREAD_STACK);
        started = !pthread_attr_setaffinity_np(&attributes, size, cpus) &&
                  !pthread_create(&reader->thread, &attributes, run, reader);
        pthread_attr_destroy(&attributes);
    }
    free(cpus);
    return started;
}

void reader_switch(struct reader *reader, bool on) {
    if (!reader) return;
    if (on && !reader->tried) reader->tried = true, reader->started = start(reader);
    if (!reader->started || reader->on == on) return;
    reader->on = on;
    for (size_t i = 0; i < reader->count; i++)
        fcntl((int)reader->triggers[i].event.fd, F_SETFL, on ? O_ASYNC : 0);
    reader->since = kernel_now(reader->stream);
}

static bool any_ring_is_half_full(const struct stream *stream) {
    for (const struct reader *each = stream->readers; each; each = each->next)
        if (head_of(each) - tail_of(each) > each->ring->data_size / 2) return true;
    return false;
}

/* Whether a thread lost its CPU at the sample of `time`, and had none again before `until`. Records are taken
 * in time order, so all that came after the sample are still in the rings. With `real_time`, the reader
 * preempts it before it runs any more user code, however long the kernel goes on working for it. */
static bool stood_still(const struct stream *stream, uint32_t tid, uint64_t time, uint64_t until,
                        bool real_time) {
    bool left = false;
    for (const struct reader *each = stream->readers; each; each = each->next)
        for (uint64_t position = tail_of(each), head = head_of(each); position < head;) {
            struct perf_event_header record = header_at(each, position);
            size_t count = record.size / 8;
            if (!count || record.type == PERF_RECORD_LOST) return false;
            if (record.type == PERF_RECORD_SWITCH || record.type == PERF_RECORD_SWITCH_CPU_WIDE) {
                uint64_t when = ring_word(each, position, count - TRAILER_TIME);
                if (when > until) break;
                if (when >= time && task_at(each, position, count - TRAILER).tid == tid) {
                    if (!(record.misc & PERF_RECORD_MISC_SWITCH_OUT)) return false;
                    left |= when - time <= AT_ONCE_NS || (real_time && record.misc & MISC_PREEMPTED);
                }
            }
            position += record.size;
        }
    return left;
}

const struct python_stack *reader_stack(struct reader *reader, uint64_t position, uint32_t tid,
                                        uint64_t time) {
    if (!reader) return NULL;
    while (reader->on && time > reader->since && reader->done <= position &&
           kernel_now(reader->stream) < time + PATIENCE_NS && !any_ring_is_half_full(reader->stream))
        nanosleep(&(struct timespec){0, NAP_NS}, NULL);
    for (; reader->taken < reader->put; reader->taken++) {
        struct reading_of_thread *reading = &reader->queue[reader->taken % QUEUE];
        if (reading->position > position) break;
        python_define(reader->stream, reading->stack);
        if (reading->position == position) {
            bool sure = reading->ended - time <= AT_ONCE_NS || reading->stack->outcome != PYTHON_READ ||
                        stood_still(reader->stream, tid, time, reading->ended, reader->real_time);
            /* Without switches, a reader that began at once is taken to have kept the CPU. */
            sure |= reader->stream->switches_ended && reading->began - time <= AT_ONCE_NS;
            return sure ? reading->stack : NULL;
        }
        python_stack_free(reading->stack);
    }
    return NULL;
}

uint32_t reader_claim(struct reader *reader, uint64_t id) {
    for (size_t i = 0; reader && reader->on && i < reader->count; i++) {
        const struct trigger *event = &reader->triggers[i].event;
        clockid_t clock;
        struct timespec spent;
        if (!event->interval || (uint64_t)event->id != id || pthread_getcpuclockid(reader->thread, &clock) ||
            clock_gettime(clock, &spent) ||
            spent.tv_sec * 1000000000 + spent.tv_nsec - reader->triggers[i].claimed < event->interval)
            continue;
        reader->triggers[i].claimed += event->interval;
        return reader->tid;
    }
    return 0;
}

void reader_free(struct reader *reader) {
    if (!reader) return;
    reader_switch(reader, false);
    if (reader->started) {
        reader->ending = true;
        pthread_kill(reader->thread, SIGIO);
        pthread_join(reader->thread, NULL);
    }
    while (reader->taken < reader->put) python_stack_free(reader->queue[reader->taken++ % QUEUE].stack);
    free(reader->queue);
    free(reader->remote);
    free(reader);
}
