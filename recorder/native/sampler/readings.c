#include "readings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../processes.h"

enum { BUDGET_NS = 1000000, TEXT_SIZE = 4096, UNKNOWN = -1 };

bool readings_possible(void) { return pid_in_proc() == (uint32_t)getpid(); }

static size_t read_file(uint32_t pid, const char *name, char *bytes, size_t space) {
    snprintf(bytes, space, "/proc/%" PRIu32 "/%s", pid, name);
    int fd = open(bytes, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    ssize_t size = read(fd, bytes, space);
    close(fd);
    return size > 0 ? (size_t)size : 0;
}

static bool read_text(uint32_t pid, const char *name, char text[TEXT_SIZE]) {
    size_t size = read_file(pid, name, text, TEXT_SIZE - 1);
    text[size] = 0;
    return size;
}

/* The file is empty in the middle of an exec, so it is tried again at the next reading. */
static void read_command(struct stream *stream, struct process *process, uint32_t parent) {
    char text[MOST_COMMAND_BYTES];
    struct command_header header = {.time = kernel_now(stream), .pid = process->pid, .parent = parent};
    header.size = read_file(process->pid, "cmdline", text, sizeof text);
    process->command_known = header.size && send_command(stream->commands, header, text);
}

/* In bytes. */
static int64_t kilobytes(const char *text, const char *label) {
    const char *line = strstr(text, label);
    return line ? 1024 * strtoll(line + strlen(label), NULL, 10) : UNKNOWN;
}

static void write_reading(struct stream *stream, const struct process *process) {
    uint64_t *words = stream_append(stream, RECORD_READING, 1 + sizeof process->reading / 8);
    words[0] = process->pid;
    memcpy(words + 1, &process->reading, sizeof process->reading);
}

void readings_release(struct stream *stream, struct process *process) {
    if (process->reading_held) write_reading(stream, process);
    process->reading_held = false;
}

void readings_release_all(struct stream *stream) {
    for (size_t i = 0; i < PROCESS_BUCKETS; i++)
        for (struct process *process = stream->processes.buckets[i]; process; process = process->next)
            readings_release(stream, process);
}

static void read_process(struct stream *stream, struct process *process) {
    struct reading reading = {kernel_now(stream), {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN}};
    char text[TEXT_SIZE];
    int64_t one, other;
    errno = 0;
    if (!read_text(process->pid, "stat", text)) {
        if (errno == ENOENT) process->watched = false;
        return;
    }
    const char *fields = strrchr(text, ')'); /* The name before it may hold anything. */
    unsigned parent = 0;
    if (fields &&
        sscanf(fields, ") %*c %u %*s %*s %*s %*s %*s %" SCNd64 " %*s %" SCNd64, &parent, &one, &other) == 3)
        reading.values[READING_FAULTS] = one + other;
    if (!process->command_known && stream->commands >= 0) read_command(stream, process, parent);
    /* Once the main thread has gone, the file says nothing of memory. */
    if (read_text(process->pid, "status", text) && (one = kilobytes(text, "\nVmRSS:")) != UNKNOWN) {
        int64_t shared = kilobytes(text, "\nRssShmem:");
        int64_t ours = shared > 0 ? probe_memory_of(&stream->probe_memory, process->pid) : 0;
        reading.values[READING_RESIDENT] = one - (ours && shared < ours ? shared : ours);
    }
    if (read_text(process->pid, "io", text) &&
        sscanf(text, "rchar: %" SCNd64 " wchar: %" SCNd64, &one, &other) == 2) {
        reading.values[READING_READ] = one;
        reading.values[READING_WRITTEN] = other;
    }
    /* Of a run of equal readings the first and the last are written, so that a change keeps its true time. */
    bool same =
        process->reading.time && !memcmp(reading.values, process->reading.values, sizeof reading.values);
    if (!same) readings_release(stream, process);
    process->reading = reading;
    process->reading_held = same;
    if (!same) write_reading(stream, process);
}

void readings_take(struct stream *stream) {
    uint64_t deadline = kernel_now(stream) + BUDGET_NS;
    for (size_t i = 0; i < PROCESS_BUCKETS; i++) {
        struct process *process = stream->processes.buckets[stream->next_bucket++ % PROCESS_BUCKETS];
        if (!process) continue;
        for (; process; process = process->next)
            if (process->watched) read_process(stream, process);
        if (kernel_now(stream) > deadline) break;
    }
}
