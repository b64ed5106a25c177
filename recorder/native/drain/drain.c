/* Starting and stopping the drain, and what else recorder/drain.py calls. */
#include "drain.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define EXPORT __attribute__((visibility("default")))

/* Also how late the end of a killed thread is seen. A pass looks at every thread, so many make it rarer. */
enum { POLL_MS = 5, THREADS_PER_MS = 256 };

int64_t clock_shift;

struct drain_result {
    uint64_t processes, streams, dropped_events, error, capped, throttled, events, unsent;
    char interpreter[PATH_BYTES];
};

static void *run(void *argument) {
    struct drain *drain = argument;
    pthread_mutex_lock(&drain->arena->draining);
    drain_write_first_clock(drain);
    drain_set_window(drain, 0);
    writer_flush(&drain->writer);
    sem_post(&drain->started);
    for (size_t live = 0; !drain->stopping;) {
        futex_wait(&drain->arena->doorbell, 0, POLL_MS + (long)live / THREADS_PER_MS);
        drain->arena->doorbell = 0;
        live = drain_once(drain, false);
    }
    drain_once(drain, true);
    /* Only now, so that a thread that runs on does not fall silent before its stream has ended. */
    drain->arena->closed = 1;
    write_spilled(&drain->writer, drain->arena);
    write_block(&drain->writer, BLOCK_CLOSE, NULL, 0);
    writer_flush(&drain->writer);
    pthread_mutex_unlock(&drain->arena->draining);
    return NULL;
}

/* The file is sparse, but a limit on the size of files applies to its full length. */
static uint32_t affordable_slots(uint32_t log_shift) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    uint32_t slots = MAX_SLOTS;
    while (slots && ring_offset(log_shift, slots) > limit.rlim_cur) slots--;
    return slots;
}

static void stop_timer(struct drain *drain) {
    drain->stopping = true;
    drain->arena->timer.parked = 0;
    futex_wake(&drain->arena->timer.parked);
    pthread_join(drain->timer_thread, NULL);
}

static int start_threads(struct drain *drain) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* Signals are for the thread that waits for the program. */
    int error = pthread_create(&drain->timer_thread, NULL, timer_run, drain);
    if (!error && (error = pthread_create(&drain->thread, NULL, run, drain))) stop_timer(drain);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (!error && sem_wait(&drain->started)) {}
    return error;
}

/* Makes an arena of the empty memfd `memory`, and drains it to `file`. Returns NULL and sets errno if not.
 * `commands` is the file for send_command, or -1. With `keeping`, it is a flight recorder, and the last two
 * are as flight_start takes them. */
EXPORT struct drain *drain_start(int memory, int file, int commands, bool use_tsc, uint32_t policy,
                                 uint64_t limit, const struct keeping *keeping, int pipe, uint64_t shortest) {
    enum { FEW_SLOTS = 8, SHORT_LOG = 3 };
    uint32_t log_shift = affordable_slots(0) < FEW_SLOTS ? SHORT_LOG : 0, slots = affordable_slots(log_shift);
    if (ftruncate(memory, (off_t)ring_offset(log_shift, slots))) return NULL;
    struct arena *arena = mmap(NULL, sizeof *arena, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (arena == MAP_FAILED) return NULL;
    arena->use_tsc = use_tsc;
    arena->backed_slots = slots;
    arena->log_shift = log_shift;
    arena->progress = 1;
    arena->policy = policy;
    arena->clock_offset = namespace_offset();
    arena->stopped = arena->full = !(policy & POLICY_LOG);
    arena->timer.parked = 1;
    struct stat proc;
    if (pid_in_proc() == (uint32_t)getpid() && !stat("/proc", &proc)) arena->proc_device = proc.st_dev;
    robust_init(&arena->draining);
    robust_init(&arena->defining);
    arena->magic = ARENA_MAGIC;

    int error = ENOMEM;
    struct drain *drain = calloc(1, sizeof *drain);
    if (drain) {
        drain->arena = arena;
        drain->memory = memory;
        drain->commands = commands;
        drain->use_tsc = use_tsc;
        drain->backed_slots = slots;
        drain->log_shift = log_shift;
        drain->writer.file = file;
        drain->writer.limit = limit;
        drain->quiet_since = arena->stopped ? monotonic_ns() : 0;
        sem_init(&drain->started, 0, 0);
        error = keeping ? flight_start(drain, *keeping, pipe, shortest) : 0;
        if (!error && !(error = start_threads(drain))) return drain;
        flight_free(drain->flight);
    }
    free(drain);
    munmap(arena, sizeof *arena);
    errno = error;
    return NULL;
}

/* Copies out the next definition, cut to `space`, and returns its size; or 0 if none comes in time. */
EXPORT uint32_t drain_next_definition(struct drain *drain, char *copy, uint32_t space, int milliseconds) {
    struct arena *arena = drain->arena;
    uint32_t offset = drain->filtered_size;
    if (milliseconds) futex_wait(&arena->log_size, offset, milliseconds);
    if (arena->log_size <= offset || offset > LOG_BYTES - sizeof(struct definition)) return 0;
    uint32_t size = ((const struct definition *)(arena->log + offset))->size;
    if (size < sizeof(struct definition) || size % 8 || size > LOG_BYTES - offset) return 0;
    drain->filtered_size += size;
    if (size > space) size = space;
    memcpy(copy, arena->log + offset, size);
    return size;
}

EXPORT void drain_set_treatment(struct drain *drain, uint32_t id, uint32_t treatment) {
    if (id >= MAX_DEFINITIONS) return;
    drain->arena->functions[id].treatment = treatment;
    futex_wake(&drain->arena->functions[id].treatment);
}

EXPORT void drain_set_threshold(struct drain *drain, uint32_t id, uint64_t ns) {
    if (drain->flight && id < MAX_DEFINITIONS) drain->flight->followed.triggers.thresholds[id] = ns;
}

/* Drains what is left, lets go of the threads that still run, and frees the drain. */
EXPORT void drain_stop(struct drain *drain, struct drain_result *result) {
    stop_timer(drain);
    ring_doorbell(drain->arena);
    pthread_join(drain->thread, NULL);
    const struct writer *writer = &drain->writer;
    *result = (struct drain_result){
        drain->counts[COUNT_PROCESSES], drain->streams, writer->dropped_events, (uint64_t)writer->error,
        drain->capped, drain->counts[COUNT_THROTTLED], writer->events,
        drain->flight ? drain->flight->followed.triggers.unsent : 0, {0},
    };
    memcpy(result->interpreter, drain->arena->interpreter, PATH_BYTES - 1);
    drain_discard(drain, 0, drain->backed_slots); /* The program may live on. */
    for (const struct reader *reader = drain->readers; reader < drain->readers + MAX_SLOTS && reader->slot;
         reader++) {
        if (reader->ring_view.size) munmap(reader->ring_view.memory, reader->ring_view.size);
        if (reader->tree_view.size) munmap(reader->tree_view.memory, reader->tree_view.size);
    }
    munmap(drain->arena, sizeof *drain->arena);
    flight_free(drain->flight);
    free(drain);
}
