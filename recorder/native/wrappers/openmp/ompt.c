/* A tool for OMPT, which LLVM's and Intel's runtimes offer. The numbers and types are the
 * OpenMP standard's. */
#include <stdlib.h>
#include <sys/mman.h>

#include "../../probe/linking.h"
#include "openmp.h"

typedef union {
    uint64_t value;
    void *pointer;
} data;
typedef void *lookup_function(const char *name);
struct tool {
    int (*initialize)(lookup_function *lookup, int device, data *own);
    void (*finalize)(data *own);
    data own;
};

enum { BEGIN = 1 };
enum { INITIAL_TASK = 1, EXPLICIT_TASK = 4 };
/* Since OpenMP 5.2 a loop has a kind for each schedule. */
enum { WORK_LOOP = 1, WORK_SECTIONS = 2, WORK_STATIC_LOOP = 10, WORK_OTHER_LOOP = 13 };
enum { MUTEX_LOCK = 1, MUTEX_NEST_LOCK = 3, MUTEX_CRITICAL = 5 };
enum { STATUS_YIELD = 2, STATUS_DETACH = 4, STATUS_SWITCH = 7 };
enum {
    SYNC_IMPLICIT = 2,
    SYNC_EXPLICIT = 3,
    SYNC_TASKWAIT = 5,
    SYNC_TASKGROUP = 6,
    SYNC_CLOSING = 9,
    SYNC_TEAMS = 10
};

struct dependence {
    data variable;
    int kind;
};

static struct range runtime;

/* An explicit task's data points to one of these. */
struct record {
    struct task task;
    struct origin origin;
    struct record *next_free;
    uint32_t maker; /* A tid. */
    bool running;
};

/* One thread may create all tasks and others end them, so records go back to their maker. A list is only ever
 * emptied whole, which needs no lock. */
enum { RETURN_LISTS = 64, RECORDS_AT_ONCE = 64 };
static struct {
    _Alignas(64) struct record *_Atomic first;
} returned[RETURN_LISTS];

static void record_return(struct record *record) {
    struct record *_Atomic *first = &returned[record->maker % RETURN_LISTS].first;
    record->next_free = *first;
    while (!atomic_compare_exchange_weak(first, &record->next_free, record)) continue;
}

void records_rest(struct belongings *own) {
    for (struct record *record; (record = own->free_records); record_return(record))
        own->free_records = record->next_free;
}

static struct record *new_records(void) {
    int error = errno;
    struct record *records = mmap(NULL, RECORDS_AT_ONCE * sizeof *records, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    errno = error;
    if (records == MAP_FAILED) return NULL;
    for (int index = 1; index < RECORDS_AT_ONCE; index++) records[index - 1].next_free = &records[index];
    return records;
}

static struct record *record_take(void) {
    struct belongings *own = belongings();
    uint32_t tid = timeloom_probe_tid();
    struct record *record = own ? own->free_records : NULL;
    if (own && !record) record = atomic_exchange(&returned[tid % RETURN_LISTS].first, NULL);
    if (!own || (!record && !(record = new_records()))) return NULL;
    own->free_records = record->next_free;
    record->maker = tid, record->running = false;
    return record;
}

static void record_free(struct record *record) {
    struct belongings *own = record->maker == timeloom_probe_tid() ? belongings() : NULL;
    if (own)
        record->next_free = own->free_records, own->free_records = record;
    else
        record_return(record);
}

static void thread_end(data *thread) { (void)thread, member_end(); }

static void parallel_begin(data *task, const void *frame, data *parallel, unsigned size, int flags,
                           const void *code) {
    (void)task, (void)frame, (void)flags;
    notice_unloads();
    struct team *team = parallel->pointer = team_open(call_site(code, runtime), size != 1);
    if (team) team->data = (void *)code;
}

static void implicit_task(int endpoint, data *parallel, data *task, unsigned size, unsigned index,
                          int flags) {
    (void)task;
    if (flags & INITIAL_TASK) return;
    if (endpoint == BEGIN)
        share_begin(parallel ? parallel->pointer : NULL, size, !index);
    else
        share_end();
}

/* Before OpenMP 5.1 the closing barrier had no kind of its own. It has the region's address, or on a worker
 * none. */
static bool closes(const struct share *share, int kind, const void *code) {
    return kind == SYNC_CLOSING || (kind == SYNC_IMPLICIT && (!code || code == share->team.data));
}

static void wait_region(int kind, int endpoint, data *parallel, data *task, const void *code) {
    (void)parallel, (void)task;
    const struct share *share = share_current();
    if (kind == SYNC_TASKWAIT || kind == SYNC_TASKGROUP) {
        enum construct construct = kind == SYNC_TASKWAIT ? TASKWAIT : TASKGROUP;
        uint32_t region = region_at(construct, call_site(code, runtime));
        endpoint == BEGIN ? tasks_wait_begin(region) : tasks_wait_end(region, construct, NULL);
    } else if (!share || kind == SYNC_TEAMS) {
        return;
    } else if (endpoint != BEGIN) {
        barrier_end();
    } else if (!closes(share, kind, code)) {
        barrier_begin(kind == SYNC_EXPLICIT ? BARRIER : IMPLICIT_BARRIER, call_site(code, runtime));
    } else {
        barrier_begin_closing();
    }
}

static void sync_region(int kind, int endpoint, data *parallel, data *task, const void *code) {
    (void)parallel, (void)task, (void)code;
    if (kind == SYNC_TASKGROUP) endpoint == BEGIN ? group_begin() : group_end();
}

static void work(int kind, int endpoint, data *parallel, data *task, uint64_t count, const void *code) {
    (void)parallel, (void)task, (void)count;
    if (kind >= WORK_STATIC_LOOP && kind <= WORK_OTHER_LOOP) kind = WORK_LOOP;
    if (kind != WORK_LOOP && kind != WORK_SECTIONS) return;
    if (endpoint == BEGIN)
        work_begin(kind == WORK_LOOP ? FOR : SECTIONS, call_site(code, runtime));
    else
        work_end();
}

static void task_create(data *parent, const void *frame, data *task, int flags, int depends,
                        const void *code) {
    (void)parent, (void)frame, (void)depends;
    struct record *record = flags & EXPLICIT_TASK ? task->pointer = record_take() : NULL;
    if (!record) return;
    record->task = (struct task){.origin = origin_begin(&record->origin) ? &record->origin : NULL,
                                 .code = region_at(TASK, call_site(code, runtime))};
}

static void dependences(data *task, const struct dependence *each, int count) {
    struct record *record = task ? task->pointer : NULL;
    for (int index = 0; record && record->task.origin && !record->task.started && index < count; index++)
        origin_depend(&record->origin, each[index].variable.pointer, (uintptr_t)each[index].kind);
}

/* A switch either starts a task above the prior one, or puts an untied task aside and goes back below it. */
static void task_schedule(data *prior, int status, data *next) {
    if (status > STATUS_DETACH && status != STATUS_SWITCH) return;
    bool switches = status == STATUS_SWITCH || status == STATUS_YIELD;
    struct record *record = switches && next ? next->pointer : NULL;
    if (record && !record->running) {
        record->running = true;
        task_begin(&record->task);
    } else if (prior && (record = prior->pointer)) {
        bool ran = record->running;
        record->running = false;
        if (ran) task_end(&record->task, !switches);
        if (!switches) prior->pointer = NULL, record_free(record);
    }
}

static bool excludes(int kind) {
    return kind == MUTEX_CRITICAL || kind == MUTEX_LOCK || kind == MUTEX_NEST_LOCK;
}

static void mutex_acquire(int kind, unsigned hint, unsigned implementation, uint64_t id, const void *code) {
    (void)hint, (void)implementation, (void)id;
    struct belongings *own = excludes(kind) ? belongings() : NULL;
    if (own && kind == MUTEX_CRITICAL)
        own->asked =
            timeloom_probe_enter_timed(own->critical = region_at(CRITICAL, call_site(code, runtime)));
    else if (own)
        own->asked = timeloom_probe_ticks();
}

static void mutex_acquired(int kind, uint64_t id, const void *code) {
    (void)code;
    const struct belongings *own = excludes(kind) ? belongings() : NULL;
    if (own) exclusion_taken(id, own->asked);
    if (own && kind == MUTEX_CRITICAL) timeloom_probe_leave(own->critical);
}

static void mutex_released(int kind, uint64_t id, const void *code) {
    (void)code;
    if (excludes(kind)) exclusion_released(id);
}

static int initialize(lookup_function *lookup, int device, data *own) {
    (void)device, (void)own;
    const struct {
        int event;
        void *callback;
    } callbacks[] = {{2, thread_end},    {3, parallel_begin}, {5, task_create},     {6, task_schedule},
                     {7, implicit_task}, {16, wait_region},   {17, mutex_released}, {18, dependences},
                     {20, work},         {23, sync_region},   {26, mutex_acquire},  {27, mutex_acquired}};
    int (*set)(int, void *) = lookup("ompt_set_callback");
    if (!set) return 0;
    runtime = range_of((const void *)lookup);
    for (size_t index = 0; index < sizeof callbacks / sizeof *callbacks; index++)
        set(callbacks[index].event, callbacks[index].callback);
    return 1;
}

static void finalize(data *own) { (void)own; }

/* A runtime takes one tool, and the user's comes first. Under ThreadSanitizer that is Archer, unasked. */
static struct tool *start_tool(unsigned version, const char *description) {
    static struct tool ours = {initialize, finalize, {0}};
    struct tool *(*next)(unsigned, const char *) = dlsym(RTLD_NEXT, "ompt_start_tool");
    struct tool *theirs = next ? next(version, description) : NULL;
    const char *listed = getenv("OMP_TOOL_LIBRARIES");
    bool gives_way = theirs || (listed && *listed) || dlsym(RTLD_DEFAULT, "__tsan_init");
    dlerror();
    if (!timeloom_probe_recording() || openmp_logging() == LOGS_NOTHING) return theirs;
    if (gives_way) NOTE(NOTE_OTHER_TOOL, 0);
    return gives_way ? theirs : &ours;
}
EXPORT __typeof__(start_tool) ompt_start_tool __attribute__((alias("start_tool")));

/* A tool in the executable itself is found before ours, which is then never asked. */
__attribute__((constructor)) static void notice_tool_in_program(void) {
    if (linked_symbol(linked_of(_r_debug.r_map), "ompt_start_tool") && timeloom_probe_recording() &&
        openmp_logging() != LOGS_NOTHING)
        NOTE(NOTE_OTHER_TOOL, 0);
}
