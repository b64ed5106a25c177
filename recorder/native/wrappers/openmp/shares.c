/* What each thread is doing in its teams. */
#include <string.h>
#include <sys/mman.h>

#include "../../arena.h"
#include "../../python/torch.h"
#include "openmp.h"

enum { DEEPEST = 8, MOST_WORKERS = 1023, SITE_BITS = 6, CLOSING_BARRIER = 0 };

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
    struct recent_modules recent;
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
    forks_rest();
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

struct recent_modules *recent_modules(void) { return is_member() ? &member->recent : NULL; }

uint32_t region_at(enum construct construct, const void *place) {
    uint32_t recording = timeloom_probe_recording();
    if (!recording || !is_member()) return 0;
    uint32_t era = recording + objects_unloaded;
    uint64_t key = (uint64_t)(uintptr_t)place << 4 | construct;
    struct site *pair = &member->sites[2 * (key * 0x9e3779b97f4a7c15u >> (64 - SITE_BITS))];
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
    member->teams[depth] = (struct team){.id = next_id(), .place = place, .handles = &member->handles[depth]};
    if ((member->teams[depth].code = torch_construct(names[PARALLEL])))
        member->teams[depth].closing_code = torch_construct(names[IMPLICIT_BARRIER]);
    member->handles[depth].count = 0;
    if (has_workers && openmp_logging() == LOGS_STACKS) member->teams[depth].forker = note_fork(depth);
    return &member->teams[depth];
}

void share_begin(const struct team *team, uint32_t size, bool primary) {
    if (!primary) depth = 0; /* A worker is in no other team, though it never heard its last one end. */
    if (depth++ >= DEEPEST || !is_member()) return;
    struct share *share = &member->shares[depth - 1];
    share->size = 0;
    if (!team) return;
    *share = (struct share){.team = *team, .size = size, .primary = primary};
    if (!primary) note_join(team->forker);
    timeloom_probe_enter(share->code = team->code ? team->code : region_at(PARALLEL, team->place));
}

void share_end(void) {
    struct share *share = share_current();
    barrier_end();
    work_end();
    if (share && !share->delegated) timeloom_probe_leave(share->code);
    depth -= depth > 0;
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
void task_begin(uint32_t code, bool resumed) {
    struct share *share = share_current();
    if (share && !share->tasks++ && share->barrier) {
        if (share->delegated) timeloom_probe_delegate_leave(0);
        note_wait(share, NOTE_PAUSED);
        timeloom_probe_leave(share->barrier);
    }
    timeloom_probe_enter(resumed ? code | INHERIT : code);
}

void task_end(uint32_t code) {
    struct share *share = share_current();
    timeloom_probe_leave(code);
    if (!share || !share->tasks || --share->tasks || !share->barrier) return;
    timeloom_probe_enter(share->barrier | INHERIT);
    share->idle_since = timeloom_probe_ticks();
    if (!share->delegated) return;
    note_wait(share, NOTE_ARRIVED);
    timeloom_probe_delegate_leave(share->code);
}
