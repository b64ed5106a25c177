/* A tool for OMPT, which LLVM's and Intel's runtimes offer. The numbers and types are the
 * OpenMP standard's. */
#include <stdlib.h>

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
enum { MUTEX_CRITICAL = 5 };
enum { STATUS_YIELD = 2, STATUS_DETACH = 4, STATUS_SWITCH = 7 };
enum {
    SYNC_IMPLICIT = 2,
    SYNC_EXPLICIT = 3,
    SYNC_TASKWAIT = 5,
    SYNC_TASKGROUP = 6,
    SYNC_CLOSING = 9,
    SYNC_TEAMS = 10
};

/* An explicit task's data is its region's code, with these. */
static const uint64_t OURS = 1ull << 32, RUNNING = 1ull << 33, STARTED = 1ull << 34;

static struct range runtime;
static LOCAL uint32_t critical;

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
        uint32_t region = region_at(kind == SYNC_TASKWAIT ? TASKWAIT : TASKGROUP, call_site(code, runtime));
        (endpoint == BEGIN ? timeloom_probe_enter : timeloom_probe_leave)(region);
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
    if (flags & EXPLICIT_TASK) task->value = OURS | region_at(TASK, call_site(code, runtime));
}

/* A switch either starts a task above the prior one, or puts an untied task aside and goes back below it. */
static void task_schedule(data *prior, int status, data *next) {
    if (status > STATUS_DETACH && status != STATUS_SWITCH) return;
    bool switches = status == STATUS_SWITCH || status == STATUS_YIELD;
    if (switches && next && (next->value & (OURS | RUNNING)) == OURS) {
        task_begin((uint32_t)next->value, next->value & STARTED);
        next->value |= RUNNING | STARTED;
    } else if (prior && prior->value & RUNNING) {
        prior->value &= ~RUNNING;
        task_end((uint32_t)prior->value);
    }
}

static void mutex_acquire(int kind, unsigned hint, unsigned implementation, uint64_t id, const void *code) {
    (void)hint, (void)implementation, (void)id;
    if (kind == MUTEX_CRITICAL)
        timeloom_probe_enter(critical = region_at(CRITICAL, call_site(code, runtime)));
}

static void mutex_acquired(int kind, uint64_t id, const void *code) {
    (void)id, (void)code;
    if (kind == MUTEX_CRITICAL) timeloom_probe_leave(critical);
}

static int initialize(lookup_function *lookup, int device, data *own) {
    (void)device, (void)own;
    const struct {
        int event;
        void *callback;
    } callbacks[] = {{3, parallel_begin}, {5, task_create}, {6, task_schedule},  {7, implicit_task},
                     {16, wait_region},   {20, work},       {26, mutex_acquire}, {27, mutex_acquired}};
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
