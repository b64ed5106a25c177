/* What each thread is doing in its teams. */
#include <string.h>
#include <sys/mman.h>

#include "../../arena.h"
#include "../../python/torch.h"
#include "openmp.h"

enum { DEEPEST = 8, MOST_WORKERS = 1023, SITE_BITS = 6, CLOSING_BARRIER = 0, HEARD = 64 };
enum { SHORTEST_SERIAL_NS = 2000 }; /* Less between two regions is the runtime's own time. */

static const char names[][24] = {
    [PARALLEL] = "!$omp parallel",
    [BARRIER] = "!$omp barrier",
    [IMPLICIT_BARRIER] = "!$omp implicit barrier",
    [FOR] = "!$omp for",
    [SECTIONS] = "!$omp sections",
    [TASK] = "!$omp task",
    [TASKWAIT] = "!$omp taskwait",
    [TASKGROUP] = "!$omp taskgroup wait",
    [CRITICAL] = "!$omp critical",
};

struct site {
    uint64_t key;
    uint32_t era, code;
};

struct handles {
    _Atomic uint64_t count;
    uint64_t each[MOST_WORKERS];
};

/* libc takes thread-local data out of every thread's stack, so this is mapped when a thread first needs it.
 */
static LOCAL struct member {
    struct share shares[DEEPEST];
    struct team teams[DEEPEST]; /* Those that this thread has started. */
    struct site sites[2 << SITE_BITS];
    struct belongings belongings;
    uint32_t serial;
    struct heard {
        uint32_t tid;
        uint64_t given;
    } heard[HEARD]; /* The latest that this thread is known to follow, of some others. */
    struct handles handles[DEEPEST];
} *member;
static LOCAL unsigned depth;

static pthread_key_t member_key;

enum logging openmp_logging(void) {
    static _Atomic enum logging known;
    if (__builtin_expect(!known, 0)) {
        const char *setting = timeloom_probe_setting("TIMELOOM_OPENMP");
        known = !strcmp(setting, "off")       ? LOGS_NOTHING
                : !strcmp(setting, "regions") ? LOGS_REGIONS
                                              : LOGS_STACKS;
    }
    return known;
}

static void after_thread(void *memory) {
    forks_rest(&member->belongings);
    records_rest(&member->belongings);
    munmap(memory, sizeof *member);
    member = NULL;
}

static void make_key(void) { pthread_key_create(&member_key, after_thread); }

static bool is_member(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (__builtin_expect(!!member, 1)) return true;
    int error = errno;
    void *memory = mmap(NULL, sizeof *member, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_once(&once, make_key);
    if (memory != MAP_FAILED) pthread_setspecific(member_key, member = memory);
    errno = error;
    return member;
}

struct belongings *belongings(void) { return is_member() ? &member->belongings : NULL; }

uint32_t next_serial(void) { return ++member->serial; }

void note_need(enum need need, uint32_t tid, uint64_t given, uint64_t idle) {
    if (tid == timeloom_probe_tid() || !is_member()) return;
    struct heard *heard = &member->heard[tid % HEARD];
    bool is_new = heard->tid != tid || given >= heard->given + timeloom_probe_ticks_in(NEED_SLACK_NS);
    if (!is_new && !is_wait(idle, given)) return;
    *heard = (struct heard){tid, given};
    NOTE(need, tid, given, idle);
}

uint32_t region_at(enum construct construct, const void *place) {
    uint32_t recording = timeloom_probe_recording();
    if (!recording || !is_member()) return 0;
    uint32_t era = recording + objects_unloaded;
    uint64_t key = (uint64_t)(uintptr_t)place << 4 | construct;
    struct site *pair = &member->sites[2 * (key * GOLDEN >> (64 - SITE_BITS))];
    for (int way = 0; way < 2; way++)
        if (pair[way].key == key && pair[way].era == era) return pair[way].code;
    uint32_t code = timeloom_probe_define("OpenMP", names[construct], place);
    if (code) pair[1] = pair[0], pair[0] = (struct site){key, era, code};
    return code;
}

struct share *share_current(void) {
    return depth - 1 < DEEPEST && member && member->shares[depth - 1].size ? &member->shares[depth - 1]
                                                                           : NULL;
}

/* A body that ends in a tail call leaves the address of the body's own caller. The team's place stands in. */
const void *call_site(const void *return_address, struct range runtime) {
    if (return_address && !holds(runtime, return_address)) return (const char *)return_address - 1;
    const struct share *share = share_current();
    return share ? share->team.place : NULL;
}

/* Ids follow the clock, so that they stay unique across an exec. */
static uint64_t next_id(void) {
    static _Atomic uint64_t last;
    uint64_t now = timeloom_probe_ticks(), seen = last, id;
    do id = now > seen ? now : seen + 1;
    while (!atomic_compare_exchange_weak(&last, &seen, id));
    return id;
}

struct team *team_open(const void *place, bool has_workers) {
    if (depth >= DEEPEST || !is_member()) {
        NOTE(NOTE_UNLOGGED, 0);
        return NULL;
    }
    member->teams[depth] = (struct team){
        .id = next_id(), .primary = timeloom_probe_tid(), .place = place, .handles = &member->handles[depth]};
    if ((member->teams[depth].code = torch_construct(names[PARALLEL])))
        member->teams[depth].closing_code = torch_construct(names[IMPLICIT_BARRIER]);
    member->handles[depth].count = 0;
    if (has_workers && openmp_logging() == LOGS_STACKS) member->teams[depth].forker = note_fork(depth);
    return &member->teams[depth];
}

static uint32_t code_of(const struct team *team) {
    return team->code ? team->code : region_at(PARALLEL, team->place);
}

/* A worker has been idle since its last team was done, or if nobody said when, since its own share was. */
static void worker_begin(struct share *share, uint64_t last_arrival) {
    const struct team *team = &share->team;
    uint64_t released = timeloom_probe_delegated_end();
    note_join(team->forker);
    uint64_t now = timeloom_probe_enter_timed(share->code = code_of(team));
    bool at_once = released && team->id < released + timeloom_probe_ticks_in(SHORTEST_SERIAL_NS);
    if (!at_once || is_wait(released, now))
        NOTE(NEED_START, team->primary, team->id, released ? released : last_arrival);
}

void share_begin(const struct team *team, uint32_t size, bool primary) {
    if (!primary) depth = 0; /* A worker is in no other team, though it never heard its last one end. */
    if (depth++ >= DEEPEST || !is_member()) return;
    struct share *share = &member->shares[depth - 1];
    uint64_t last_arrival = share->idle_since;
    share->size = 0;
    if (!team) return;
    *share = (struct share){.team = *team, .running = &share->implicit, .size = size, .primary = primary};
    if (primary)
        timeloom_probe_enter(share->code = code_of(team));
    else
        worker_begin(share, last_arrival);
}

void share_end(void) {
    struct share *share = share_current();
    barrier_end();
    work_end();
    if (share && !share->delegated) timeloom_probe_leave(share->code);
    depth -= depth > 0;
}

/* A runtime that shuts down wakes its workers and joins them. They have been idle until then. */
void member_end(void) {
    static _Atomic uint64_t dismissed;
    static _Atomic uint32_t dismisser;
    uint64_t released = timeloom_probe_delegated_end();
    if (released && dismissed > released) NOTE(NEED_START, dismisser, dismissed, released);
    if (released || !member || !member->teams[0].id) return;
    dismisser = timeloom_probe_tid();
    dismissed = timeloom_probe_ticks();
}

static void note_wait(const struct share *share, uint32_t kind) {
    if (share->size > 1)
        NOTE(kind, share->team.id, share->closing ? CLOSING_BARRIER : share->barriers, share->size,
             share->barrier, share->idle_since);
}

void work_begin(enum construct construct, const void *place) {
    struct share *share = share_current();
    work_end();
    if (share) timeloom_probe_enter(share->work = region_at(construct, place));
}

void work_end(void) {
    struct share *share = share_current();
    if (!share || !share->work) return;
    timeloom_probe_leave(share->work);
    share->work = 0;
}

void barrier_begin(enum construct construct, const void *place) {
    struct share *share = share_current();
    if (!share || share->barrier || share->tasks) return;
    share->barriers++;
    uint32_t own = share->closing ? share->team.closing_code : 0;
    share->idle_since = timeloom_probe_enter_timed(share->barrier = own ? own : region_at(construct, place));
}

void barrier_begin_closing(void) {
    struct share *share = share_current();
    if (!share || share->size < 2) return;
    work_end();
    share->closing = true;
    barrier_begin(IMPLICIT_BARRIER, share->team.place);
    if (share->primary || share->delegated) return;
    share->delegated = true;
    note_wait(share, NOTE_ARRIVED);
    uint64_t index = share->team.handles->count++;
    if (index < MOST_WORKERS) {
        share->team.handles->each[index] = timeloom_probe_delegate_leave(share->code);
    } else {
        timeloom_probe_leave(share->code);
        NOTE(NOTE_UNLOGGED, 0);
    }
}

void barrier_end(void) {
    struct share *share = share_current();
    if (!share || !share->barrier || share->delegated || share->tasks) return;
    const struct handles *handles = share->team.handles;
    uint64_t now = share->closing ? timeloom_probe_ticks() : 0;
    for (size_t index = 0; now && index < handles->count && index < MOST_WORKERS; index++)
        timeloom_probe_leave_remotely(handles->each[index], now);
    note_wait(share, NOTE_LEFT);
    timeloom_probe_leave(share->barrier);
    share->barrier = 0;
}

/* A task that a barrier runs is work. So the barrier's region is left for it, and holds nothing
 * but waiting. */
void task_begin(struct task *task) {
    struct share *share = share_current();
    bool pauses = share && !share->tasks++ && share->barrier;
    if (pauses) {
        if (share->delegated) timeloom_probe_delegate_leave(0);
        note_wait(share, NOTE_PAUSED);
        timeloom_probe_leave(share->barrier);
    }
    if (share) task->below = share->running, share->running = task;
    if (share && !task->started) ordering_begin(task, pauses ? share->idle_since : task->below->idle);
    timeloom_probe_enter(task->started ? task->code | INHERIT : task->code);
    task->started = true;
}

void task_end(struct task *task, bool finished) {
    struct share *share = share_current();
    timeloom_probe_leave(task->code);
    if (finished && task->origin) ordering_end(task->origin);
    if (share && share->running == task) {
        share->running = task->below;
        if (task->below->idle) task->below->idle = timeloom_probe_ticks();
    }
    if (!share || !share->tasks || --share->tasks || !share->barrier) return;
    timeloom_probe_enter(share->barrier | INHERIT);
    share->idle_since = timeloom_probe_ticks();
    if (!share->delegated) return;
    note_wait(share, NOTE_ARRIVED);
    timeloom_probe_delegate_leave(share->code);
}
