/* What the probe and the sampler tell of processes. formats/spool/processes.py reads it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

enum process_event {
    PROCESS_FORKED,
    PROCESS_STARTED, /* A program has loaded the probe. */
    PROCESS_FOUND,   /* It has been running for an unknown time. */
    PROCESS_COMMAND,
    PROCESS_EXECUTING,
    PROCESS_EXEC_FAILED,
    PROCESS_EXITING,
    PROCESS_REAPED,    /* It has waited for a child. */
    PROCESS_RAN_SHELL, /* The same for `system`, which does not say which child. */
    PROCESS_SPAWNED,
    PROCESS_JOINED,
    PROCESS_THREAD_BEGAN, /* These two are left out where the kernel's records say as much. */
    PROCESS_THREAD_ENDED,
};

/* A process that cannot learn its id in the recorder's namespace gets a serial number with this bit. */
enum { SERIAL_PID = 1 << 30 };

/* The arguments of a command follow its record, each ended by a zero. */
struct process_record {
    uint64_t sequence, ticks;
    uint32_t event, pid;
    /* For the first three events, or 0 if unknown. For a new thread, its id as the recorder sees it. */
    uint32_t parent;
    uint32_t own_pid; /* In the process's namespace, or that of the child or thread that it tells of. */
    uint32_t status;  /* As a shell gives it. */
    uint32_t command_size;
    /* The thread that acted, by its id in its own namespace, and the ticks at which its call began, or 0.
     * For a beginning, and for the exec of a vfork's child, these are the creator's. */
    uint64_t tid, since;
};

enum { CELL_BYTES = 256, CELL_ROWS = 32, MOST_COMMAND_BYTES = 16000 };
_Static_assert(sizeof(struct process_record) + MOST_COMMAND_BYTES <= 64 * CELL_BYTES, "");

/* A record takes neighbouring cells of one row. No writer waits for another, so one may die at any point. */
struct process_log {
    _Atomic uint64_t sequence;
    _Atomic uint64_t taken[CELL_ROWS], ready[CELL_ROWS]; /* A bit for each cell, and for a record's first. */
    char cells[CELL_ROWS][64][CELL_BYTES];
};

/* The bits of the cells that a record needs, from bit 0. */
static inline uint64_t cells_for(uint32_t command_size) {
    return UINT64_MAX >> (63 - (sizeof(struct process_record) + command_size - 1) / CELL_BYTES);
}

/* This process's id in the pid namespace of /proc, or 0. strtoul would cost each start two page faults. */
static inline uint32_t pid_in_proc(void) {
    char text[16];
    uint32_t pid = 0;
    ssize_t length = readlink("/proc/self", text, sizeof text);
    for (ssize_t at = 0; at < length; at++) pid = 10 * pid + (uint32_t)(text[at] - '0');
    return pid;
}

/* Command lines may hold secrets, so the drain and the sampler never write them to the spool. They append
 * them to a file in memory, from which recorder/commands.py takes them to be masked. */
struct command_header {
    uint64_t sequence; /* Of the probe's record, or 0 for a command that was read from /proc. */
    uint64_t time;     /* Only the latter has this and the parent. */
    uint32_t pid, parent;
    uint64_t size;
};

static inline bool send_command(int file, struct command_header header, const void *text) {
    struct iovec parts[] = {{&header, sizeof header}, {(void *)text, header.size}};
    return file >= 0 && writev(file, parts, 2) > 0;
}
