/* The thread that empties the kernel's rings, one for each CPU. recorder/sampling/native.py is its face. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../turns.h"
#include "copies.h"
#include "flight.h"
#include "readings.h"

#define EXPORT __attribute__((visibility("default")))

enum { MILLISECOND = 1000000, POLL_MS = 20, ROUND_NS = 100 * MILLISECOND };

/* The kernel stamps a record shortly before it publishes it. */
enum { PUBLISH_DELAY_NS = 20 * MILLISECOND };

/* With less space than this in a ring, the kernel may have dropped a switch, a fork or an exit. */
enum { SMALL_RECORD = 256, GAP_NS = 10 * MILLISECOND };

enum { READING_NS = 15 * MILLISECOND }; /* At the least. Below POLL_MS, so that every timeout takes one. */

/* Readers wake at every sample, so they rest after so many samples and so long without one of Python. */
enum { PYTHON_IDLE_SAMPLES = 100, PYTHON_IDLE_NS = 1000 * MILLISECOND };

/* A program that starts may prove to be an interpreter, whose samples go unread until that is noticed. */
enum { START_NS = 50 * MILLISECOND, START_POLL_MS = 2 };

enum { NUDGED_POLL_MS = 10 }; /* Switches can fill a ring with no sample that would wake its reader. */

struct ring {
    int cpu;
    struct reader *reader;
    struct perf_event_mmap_page *page;
    uint8_t *data;
    uint64_t size, head, tail;
    uint64_t next_time; /* Of the record at `tail`; UINT64_MAX if there is none. */
    uint64_t largest;   /* Record seen so far. */
    bool overflowed;    /* It was full, and the kernel has written nothing since to say how much it lost. */
};

/* A descriptor whose times tell whether an event had to share its hardware counter. Each flag says whether
 * one of them adds to the time for which the event should have counted, or to that for which it did. */
struct watch {
    int32_t fd, event;
    int32_t enabled_is_due, running_is_due, running_is_counted;
};

struct wanted_ring {
    int32_t fd, size, cpu;
};

struct sampler {
    pthread_t thread;
    bool started, reads_python;
    int nudge;
    uint64_t gap_end;
    struct copies copies;
    struct ring *rings;
    struct pollfd *polled; /* The rings, the eventfd that stops the thread, and that which readers nudge. */
    size_t ring_count;
    struct watch *watches;
    size_t watch_count;
    uint64_t unwrapped[RECORD_LIMIT / 8];
    struct stream stream;
};

static const struct perf_event_header *record_at_tail(struct sampler *sampler, const struct ring *ring) {
    uint64_t at = ring->tail & (ring->size - 1), before_end = ring->size - at;
    const struct perf_event_header *record = (const void *)(ring->data + at);
    if (record->size <= before_end) return record;
    memcpy(sampler->unwrapped, record, before_end);
    memcpy((uint8_t *)sampler->unwrapped + before_end, ring->data, record->size - before_end);
    return (const void *)sampler->unwrapped;
}

static void peek(struct sampler *sampler, struct ring *ring) {
    ring->next_time = ring->tail < ring->head ? record_time(record_at_tail(sampler, ring)) : UINT64_MAX;
}

/* Gives the kernel the space up to the tail. Its own report of a loss comes only with the ring's next record,
 * too late to take back the states of threads. So a ring that may have been full opens a gap in them. */
static void free_space(struct sampler *sampler, struct ring *ring) {
    uint64_t before = __atomic_exchange_n(&ring->page->data_tail, ring->tail, __ATOMIC_SEQ_CST);
    uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_SEQ_CST);
    if (head - before + SMALL_RECORD < ring->size) return;
    uint64_t time = kernel_now(&sampler->stream);
    if (time < sampler->gap_end || sampler->stream.switches_ended) return;
    uint64_t *words = stream_append(&sampler->stream, RECORD_GAP, 2);
    words[0] = ring->next_time;
    words[1] = sampler->gap_end = time + GAP_NS;
}

/* Handles the records stamped before `limit`, in time order across CPUs. The limit is read before the heads
 * are, so whatever a handled record depends on, such as an mmap on another CPU, has been published too. */
static void drain(struct sampler *sampler, uint64_t limit) {
    struct ring *rings = sampler->rings, *end = rings + sampler->ring_count;
    for (struct ring *ring = rings; ring < end; ring++) {
        uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
        if (head != ring->head) ring->overflowed = false;
        ring->head = head;
        peek(sampler, ring);
    }
    for (;;) {
        struct ring *first = rings;
        for (struct ring *ring = rings; ring < end; ring++)
            if (ring->next_time < first->next_time) first = ring;
        if (first->next_time >= limit) break;
        const struct perf_event_header *record = record_at_tail(sampler, first);
        if (record->size > first->largest) first->largest = record->size;
        if (first->head - first->tail + first->largest >= first->size) first->overflowed = true;
        if (record->size < sizeof *record) {
            first->tail = first->head;
            first->overflowed = true;
        } else {
            if (record->type == PERF_RECORD_LOST) first->overflowed = false;
            bool is_sample = record->type == PERF_RECORD_SAMPLE, heard = !is_copy(&sampler->copies, record);
            if (heard && is_sample) stream_sample(&sampler->stream, record, first->reader, first->tail);
            else if (heard) stream_record(&sampler->stream, record);
            first->tail += record->size;
        }
        free_space(sampler, first);
        peek(sampler, first);
    }
}

/* Promises that every sample before `time` is in the file, and says for how long each event has counted. */
static void end_round(struct sampler *sampler, uint64_t time) {
    uint64_t times[EVENT_LIMIT][2] = {0}, values[3 + 2 * EVENT_LIMIT];
    size_t events = 0;
    for (size_t i = 0; i < sampler->watch_count; i++) {
        struct watch watch = sampler->watches[i];
        size_t event = (size_t)watch.event;
        if (event >= EVENT_LIMIT || read(watch.fd, values, sizeof values) < 24) continue;
        if (watch.enabled_is_due) times[event][0] += values[1];
        if (watch.running_is_due) times[event][0] += values[2];
        if (watch.running_is_counted) times[event][1] += values[2];
        if (event >= events) events = event + 1;
    }
    uint64_t *words = stream_append(&sampler->stream, RECORD_ROUND, 1 + 2 * events);
    words[0] = time;
    memcpy(words + 1, times, events * sizeof *times);
    stream_flush(&sampler->stream);
}

static void switch_readers(struct sampler *sampler) {
    const struct stream *stream = &sampler->stream;
    bool idle = stream->other_samples >= PYTHON_IDLE_SAMPLES &&
                kernel_now(stream) > stream->python_seen + PYTHON_IDLE_NS;
    sampler->reads_python = stream->python_seen && !idle;
    for (size_t i = 0; i < sampler->ring_count; i++)
        reader_switch(sampler->rings[i].reader, sampler->reads_python);
}

/* While the kernel wakes the readers, it would wake whoever polls a ring at every sample too. */
static void wait_for_records(struct sampler *sampler, int timeout) {
    struct pollfd *stop = &sampler->polled[sampler->ring_count];
    eventfd_t nudges;
    if (sampler->reads_python) poll(stop, 2, timeout < NUDGED_POLL_MS ? timeout : NUDGED_POLL_MS);
    else poll(sampler->polled, sampler->ring_count + 2, timeout);
    if (stop[1].revents) eventfd_read(sampler->nudge, &nudges);
    for (struct pollfd *ring = sampler->polled; ring < stop; ring++)
        if (ring->revents & ~POLLIN) ring->fd = -1; /* The program has ended, and poll would spin. */
}

static void *run(void *argument) {
    struct sampler *sampler = argument;
    setpriority(PRIO_PROCESS, 0, PRIO_MIN); /* Of this thread alone, and only with the privilege. */
    ask_for_short_turns();
    struct pollfd *stop = &sampler->polled[sampler->ring_count];
    uint64_t next_round = kernel_now(&sampler->stream) + ROUND_NS;
    uint64_t next_reading = readings_possible() ? 0 : UINT64_MAX;
    uint64_t starting = sampler->stream.wants_python ? kernel_now(&sampler->stream) + START_NS : 0;
    int timeout = 0;
    while (!stop->revents) {
        switch_readers(sampler);
        wait_for_records(sampler, timeout);
        uint64_t limit = kernel_now(&sampler->stream);
        timeout = limit < starting && !sampler->reads_python ? START_POLL_MS : POLL_MS;
        drain(sampler, limit);
        if (limit >= next_reading || (stop->revents && next_reading != UINT64_MAX)) {
            readings_take(&sampler->stream);
            next_reading = limit + READING_NS;
        }
        if (limit >= next_round) {
            /* Reading an event visits its copy in every thread. Keep that to a small share of the time. */
            uint64_t start = kernel_now(&sampler->stream);
            end_round(sampler, limit - PUBLISH_DELAY_NS);
            uint64_t pause = sampler->watch_count ? 20 * (kernel_now(&sampler->stream) - start) : 0;
            next_round = limit + (pause > ROUND_NS ? pause : ROUND_NS);
            flight_turn(&sampler->stream);
        }
    }
    uint64_t end = kernel_now(&sampler->stream);
    drain(sampler, end);
    readings_release_all(&sampler->stream);
    end_round(sampler, end);
    uint64_t *overflows = stream_append(&sampler->stream, RECORD_END, 1);
    for (size_t i = 0; i < sampler->ring_count; i++) *overflows += sampler->rings[i].overflowed;
    stream_flush(&sampler->stream);
    return NULL;
}

static void release(struct sampler *sampler) {
    for (size_t i = 0; i < sampler->ring_count; i++) reader_free(sampler->rings[i].reader);
    if (sampler->nudge > 0) close(sampler->nudge);
    interpreters_free(&sampler->stream.interpreters);
    tdestroy(sampler->stream.python_codes, free);
    probe_memory_free(&sampler->stream.probe_memory);
    for (size_t i = 0; i < sampler->ring_count; i++)
        munmap(sampler->rings[i].page, sampler->rings[i].size + (size_t)getpagesize());
    processes_free(&sampler->stream.processes);
    modules_free(sampler->stream.modules);
    flight_free(sampler->stream.flight);
    copies_free(&sampler->copies);
    free(sampler->rings);
    free(sampler->polled);
    free(sampler->watches);
    free(sampler);
}

static int map_rings(struct sampler *sampler, const struct wanted_ring *wanted, size_t count) {
    size_t page = (size_t)getpagesize();
    for (size_t i = 0; i < count; i++) {
        size_t size = (size_t)wanted[i].size;
        uint8_t *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, wanted[i].fd, 0);
        if (memory == MAP_FAILED) return errno;
        sampler->rings[sampler->ring_count++] =
            (struct ring){.cpu = wanted[i].cpu, .page = (void *)memory, .data = memory + page, .size = size};
        sampler->polled[i] = (struct pollfd){.fd = wanted[i].fd, .events = POLLIN};
    }
    return 0;
}

/* The thread takes no signals: they belong to the recorder's main thread. */
static int start_thread(struct sampler *sampler) {
    int stop = eventfd(0, EFD_CLOEXEC);
    if (stop < 0) return errno;
    sampler->polled[sampler->ring_count] = (struct pollfd){.fd = stop, .events = POLLIN};
    sampler->polled[sampler->ring_count + 1] =
        (struct pollfd){.fd = sampler->stream.wants_python ? sampler->nudge : -1, .events = POLLIN};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&sampler->thread, NULL, run, sampler);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) close(stop);
    sampler->started = !error;
    return error;
}

EXPORT int timeloom_open_event(struct perf_event_attr *attributes, int pid, int cpu, int leader, int flags) {
    return (int)syscall(SYS_perf_event_open, attributes, pid, cpu, leader,
                        PERF_FLAG_FD_CLOEXEC | (unsigned)flags);
}

/* For `sample_regs_user`, or 0 where stacks are not unwound. */
EXPORT uint64_t timeloom_sampler_registers(void) { return SAMPLED_REGISTERS; }

/* Maps the rings. The caller keeps every descriptor open until it has stopped the sampler.
 * On failure, returns NULL and sets errno. */
EXPORT struct sampler *timeloom_sampler_map(int output, uint64_t sample_type, const struct wanted_ring *rings,
                                            size_t ring_count, int arena_file, int commands) {
    struct sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler) return NULL;
    sampler->stream.fd = output;
    sampler->stream.commands = commands;
    sampler->stream.sample_type = sample_type;
    if (arena_file >= 0 && (arena_file = fcntl(arena_file, F_DUPFD_CLOEXEC, 1)) > 0)
        sampler->stream.probe_memory.file = arena_file;
    sampler->rings = calloc(ring_count, sizeof *sampler->rings);
    sampler->polled = calloc(ring_count + 2, sizeof *sampler->polled);
    pthread_mutex_init(&sampler->stream.interpreters.lock, NULL);
    int error = sampler->rings && sampler->polled ? 0 : ENOMEM;
    if (!error) error = ring_count ? map_rings(sampler, rings, ring_count) : EINVAL;
    if (!error) return sampler;
    release(sampler);
    errno = error;
    return NULL;
}

/* Before the start: gives interpreters' samples their Python frames. Returns an errno, or 0. */
EXPORT int timeloom_sampler_read_python(struct sampler *sampler, const struct trigger *triggers,
                                        size_t count) {
    if ((sampler->nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) return errno;
    sampler->stream.wants_python = true;
    for (struct ring *ring = sampler->rings; ring < sampler->rings + sampler->ring_count; ring++)
        ring->reader = reader_new(&sampler->stream, ring->page, ring->cpu, triggers, count, sampler->nudge);
    return 0;
}

/* Starts to append to the output, first the snapshot. With `keeping`, it is a flight recorder. Returns an
 * errno, or 0. */
EXPORT int timeloom_sampler_start(struct sampler *sampler, const struct watch *watches, size_t watch_count,
                                  const struct source *sources, size_t source_count, const uint8_t *snapshot,
                                  size_t snapshot_size, uint64_t space, uint64_t switch_space,
                                  int64_t clock_offset, const struct keeping *keeping) {
    int error = keeping ? flight_start(&sampler->stream, *keeping) : 0;
    if (error) return error;
    sampler->stream.space = space;
    sampler->stream.switch_space = switch_space;
    sampler->stream.clock_offset = clock_offset;
    if (!switch_space) stream_end_switches(&sampler->stream, 0);
    sampler->watches = calloc(watch_count + 1, sizeof *watches);
    if (!sampler->watches || !copies_init(&sampler->copies, sources, source_count)) return ENOMEM;
    for (; sampler->watch_count < watch_count; sampler->watch_count++)
        sampler->watches[sampler->watch_count] = watches[sampler->watch_count];
    stream_snapshot(&sampler->stream, snapshot, snapshot_size);
    return start_thread(sampler);
}

/* Drains the rest and frees the sampler. */
EXPORT void timeloom_sampler_stop(struct sampler *sampler, struct unwritten *unwritten) {
    if (sampler->started) {
        int stop = sampler->polled[sampler->ring_count].fd;
        eventfd_write(stop, 1);
        pthread_join(sampler->thread, NULL);
        close(stop);
    }
    *unwritten = sampler->stream.unwritten;
    release(sampler);
}
