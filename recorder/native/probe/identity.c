/* Which process this is to the recorder, and the records of its start, its execs and its end.
 * All this may run in a signal handler, or in the child of a vfork. */
#include <string.h>
#include <sys/stat.h>

#include "probe.h"

struct identity {
    uint32_t own_pid, pid, parent;
    bool nested; /* In a pid namespace below the recorder's. */
};

/* In a child, this is its parent's until the fork is noticed. */
static struct identity known;
static bool exec_has_failed;
static _Atomic uint64_t fork_ticks;

static bool proc_is_recorders(void) {
    struct stat status;
    return !syscall(SYS_newfstatat, AT_FDCWD, "/proc", &status, 0) && status.st_dev == arena->proc_device;
}

static uint32_t parent_in_proc(void) {
    char text[128] = {0};
    int file = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);
    const char *fields = strrchr(text, ')');
    return fields ? (uint32_t)strtoul(fields + sizeof ") S", NULL, 10) : 0;
}

/* A process that is `attaching` has just reached the arena through /proc, which is thus the recorder's. */
static struct identity identify(bool attaching) {
    uint32_t own = (uint32_t)getpid(), parent = (uint32_t)getppid();
    uint32_t pid = attaching && arena->proc_device ? pid_in_proc() : 0;
    bool nested = pid ? pid != own : !attaching && (known.nested || !parent);
    if (!nested || !arena->proc_device) return (struct identity){own, own, parent, false};
    if (!pid && proc_is_recorders()) pid = pid_in_proc();
    return (struct identity){own, pid, pid ? parent_in_proc() : 0, true};
}

/* The lowest cells, whose page the process has touched already. */
static struct process_record *take_cells(struct process_log *log, uint64_t cells, size_t rows) {
    for (size_t row = 0; row < rows; row++) {
        if (row == CELL_ROWS / 4) ring_doorbell(arena);
        uint64_t taken = log->taken[row];
        for (int at = 0; at <= __builtin_clzll(cells); at++)
            while (!(taken & cells << at))
                if (atomic_compare_exchange_weak(&log->taken[row], &taken, taken | cells << at))
                    return (struct process_record *)log->cells[row][at];
    }
    return NULL;
}

static void log_record(struct process_record record, char *const arguments[]) {
    if (arena->closed) return;
    struct process_log *log = &arena->process_log;
    for (char *const *word = arguments; word && *word && record.command_size < MOST_COMMAND_BYTES; word++)
        record.command_size += (uint32_t)strlen(*word) + 1;
    if (record.command_size > MOST_COMMAND_BYTES) record.command_size = MOST_COMMAND_BYTES;
    bool of_thread = record.event >= PROCESS_JOINED; /* These must not crowd out the others. */
    struct process_record *copy =
        take_cells(log, cells_for(record.command_size), of_thread ? CELL_ROWS * 3 / 4 : CELL_ROWS);
    if (!copy) {
        count(of_thread ? COUNT_LOST_THREAD_RECORDS : COUNT_LOST_PROCESS_RECORDS, 1);
        return;
    }
    char *out = (char *)(copy + 1), *end = out + record.command_size;
    for (; out && out < end; arguments++) out = memccpy(out, *arguments, 0, (size_t)(end - out));
    record.sequence = ++log->sequence;
    record.ticks = read_ticks(arena->use_tsc);
    *copy = record;
    size_t cell = (size_t)((char *)copy - (char *)log->cells) / CELL_BYTES;
    log->ready[cell / 64] |= UINT64_C(1) << cell % 64;
}

uint32_t identity_own_tid(void) { return self.tid = self.tid ? self.tid : tid_while_running(pthread_self()); }

uint64_t identity_ticks(void) { return arena ? read_ticks(arena->use_tsc) : 0; }

void identity_before_fork(void) {
    identity_own_tid();
    fork_ticks = identity_ticks();
}

/* With `since`, the thread is still as its creator was. */
static void introduce(enum process_event event, struct identity who, uint64_t since) {
    log_record((struct process_record){.event = event, .pid = who.pid, .parent = who.parent,
                                       .own_pid = who.own_pid, .tid = since ? self.tid : 0, .since = since},
               NULL);
}

uint32_t identity_begin(enum process_event event, bool attaching) {
    struct identity found = identify(attaching);
    if (event == PROCESS_FORKED) found.parent = known.pid; /* It may have ended already. */
    if (!found.pid) found.pid = SERIAL_PID | (uint32_t)(++arena->process_log.sequence % SERIAL_PID);
    known = found;
    introduce(event, known, event == PROCESS_FORKED ? fork_ticks : 0);
    self.tid = (uint32_t)syscall(SYS_gettid);
    return known.own_pid;
}

/* This thread's id in the recorder's namespace, if that can be learned. */
static uint32_t outer_tid(uint32_t own) {
    if (!known.nested) return own;
    if (own == known.own_pid) return known.pid;
    char text[48] = {0}, *rest;
    bool found =
        readlink("/proc/thread-self", text, sizeof text - 1) > 0 && strtoul(text, &rest, 10) == known.pid;
    return found ? (uint32_t)strtoul(rest + sizeof "/task", NULL, 10) : own;
}

void identity_of_thread(struct slot *slot) {
    slot->pid = known.pid;
    slot->own_tid = (uint32_t)syscall(SYS_gettid);
    slot->tid = outer_tid(slot->own_tid);
}

uint64_t identity_task(void) {
    int error = errno;
    uint32_t tid = self.slot && self.pid == process->pid ? self.slot->tid : outer_tid(identity_own_tid());
    errno = error;
    return (uint64_t)known.pid << 32 | tid;
}

static bool is_known(void) { return recordings && !switched_off && process->pid; }

/* Only an exec makes a system call here, since a sandbox may allow little but the exit itself. The child of a
 * vfork that exits without trying an exec is taken for its parent, whose next record sets that right. */
void identity_log(enum process_event event, int status, char *const arguments[]) {
    bool executes = event == PROCESS_EXECUTING || event == PROCESS_EXEC_FAILED;
    if (!recordings || switched_off || (!process->pid && !executes)) return;
    int error = errno;
    struct identity who = known;
    struct process_record record = {.event = event, .status = (uint32_t)status, .tid = identity_own_tid()};
    exec_has_failed |= event == PROCESS_EXEC_FAILED;
    if ((executes || (event == PROCESS_EXITING && exec_has_failed)) && (uint32_t)getpid() != process->pid) {
        who = identify(false);
        /* A child that has its parent's memory was vforked. */
        record.since = process->pid && event == PROCESS_EXECUTING ? identity_ticks() : 0;
        record.tid = record.since ? record.tid : 0;
        if (who.pid && event == PROCESS_EXECUTING) introduce(PROCESS_STARTED, who, record.since);
    }
    record.pid = who.pid, record.own_pid = who.own_pid;
    if (who.pid) log_record(record, arguments);
    errno = error;
}

void identity_log_wait(enum process_event event, pid_t other, int status, uint64_t since) {
    if (!is_known()) return;
    int error = errno;
    log_record((struct process_record){.event = event, .pid = known.pid, .own_pid = (uint32_t)other,
                                       .status = (uint32_t)status, .tid = identity_own_tid(), .since = since},
               NULL);
    errno = error;
}

bool identity_follows_threads(void) {
    return is_known() && !(arena->policy & POLICY_SUMMARIZE) && !arena->stop_ticks;
}

static bool kernel_reports(void) { return arena->policy & POLICY_FOLLOWED; }

/* The kernel does not say which id a thread has in a namespace of its own. */
bool identity_thread_began(uint32_t creator, uint64_t since) {
    uint32_t own = identity_own_tid();
    if (!is_known() || (kernel_reports() && !known.nested)) return false;
    int error = errno;
    log_record((struct process_record){.event = PROCESS_THREAD_BEGAN, .pid = known.pid, .own_pid = own,
                                       .parent = outer_tid(own), .tid = creator, .since = since},
               NULL);
    errno = error;
    return !kernel_reports();
}

void identity_thread_ended(void) {
    if (identity_follows_threads() && !kernel_reports()) identity_log_wait(PROCESS_THREAD_ENDED, 0, 0, 0);
}
