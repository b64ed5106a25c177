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
static struct process_record *take_cells(struct process_log *log, uint64_t cells) {
    for (size_t row = 0; row < CELL_ROWS; row++) {
        if (row == CELL_ROWS / 2) ring_doorbell(arena);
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
    struct process_record *copy = take_cells(log, cells_for(record.command_size));
    if (!copy) {
        count(COUNT_LOST_PROCESS_RECORDS, 1);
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

static void introduce(enum process_event event, struct identity who) {
    log_record((struct process_record){.event = event, .pid = who.pid, .parent = who.parent,
                                       .own_pid = who.own_pid}, NULL);
}

uint32_t identity_begin(enum process_event event, bool attaching) {
    struct identity found = identify(attaching);
    if (event == PROCESS_FORKED) found.parent = known.pid; /* It may have ended already. */
    if (!found.pid) found.pid = SERIAL_PID | (uint32_t)(++arena->process_log.sequence % SERIAL_PID);
    known = found;
    introduce(event, known);
    return known.own_pid;
}

void identity_of_thread(struct slot *slot) {
    slot->pid = known.pid;
    slot->tid = slot->own_tid = (uint32_t)syscall(SYS_gettid);
    if (!known.nested) return;
    char text[48] = {0}, *rest;
    if (slot->own_tid == known.own_pid)
        slot->tid = known.pid;
    else if (readlink("/proc/thread-self", text, sizeof text - 1) > 0 &&
             strtoul(text, &rest, 10) == known.pid)
        slot->tid = (uint32_t)strtoul(rest + sizeof "/task", NULL, 10);
}

/* Only an exec makes a system call here, since a sandbox may allow little but the exit itself. The child of a
 * vfork that exits without trying an exec is taken for its parent, whose next record sets that right. */
void identity_log(enum process_event event, pid_t child, int status, char *const arguments[]) {
    bool executes = event == PROCESS_EXECUTING || event == PROCESS_EXEC_FAILED;
    if (!recordings || switched_off || (!process->pid && !executes)) return;
    int error = errno;
    struct identity who = known;
    exec_has_failed |= event == PROCESS_EXEC_FAILED;
    if ((executes || (event == PROCESS_EXITING && exec_has_failed)) && (uint32_t)getpid() != process->pid) {
        who = identify(false);
        if (who.pid && event == PROCESS_EXECUTING) introduce(PROCESS_STARTED, who);
    }
    struct process_record record = {.event = event, .pid = who.pid, .status = (uint32_t)status};
    record.own_pid = child ? (uint32_t)child : who.own_pid;
    if (who.pid) log_record(record, arguments);
    errno = error;
}
