#include "stream.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "containers.h"
#include "crc.h"
#include "flight.h"
#include "readings.h"

enum { UNCOUNTED_THREADS = UINT32_MAX / 2 };
enum { MISC_BUILD_ID = 1 << 14, KERNEL_CHAIN_LIMIT = 127 };

/* As State in formats/model.py. A switch is two words: the task, and the time above the state. */
enum { RUNNING, BLOCKED, PREEMPTED, SWITCH_SIZE = 16 };

struct mmap_record {
    struct perf_event_header header;
    uint32_t pid, tid;
    uint64_t start, size, offset;
    union {
        struct { uint32_t major, minor; uint64_t inode, generation; } file;
        struct { uint8_t size, reserved[3], bytes[BUILD_ID_SIZE]; } build_id;
    };
    uint32_t protection, flags;
    char path[];
};

uint64_t record_time(const struct perf_event_header *record) {
    const uint64_t *words = (const uint64_t *)record;
    size_t count = record->size / 8;
    if (count <= TRAILER) return 0;
    return words[record->type == PERF_RECORD_SAMPLE ? SAMPLE_TIME : count - TRAILER_TIME];
}

uint64_t record_id(const struct perf_event_header *record) {
    size_t count = record->size / 8;
    return count <= TRAILER ? 0
                            : ((const uint64_t *)record)[record->type == PERF_RECORD_SAMPLE ? 1 : count - 1];
}

struct task record_task(const struct perf_event_header *record) {
    struct task task = {0};
    size_t count = record->size / 8, at = record->type == PERF_RECORD_SAMPLE ? SAMPLE_TID : count - TRAILER;
    if (count > TRAILER) memcpy(&task, (const uint64_t *)record + at, sizeof task);
    return task;
}

/* Bytes of the buffer's first whole records that fit in the file, or 0 if that is the checksum alone. */
static size_t fitting(const struct stream *stream) {
    if (stream->used <= stream->space) return stream->used;
    size_t size = sizeof(struct checksum);
    for (;;) {
        const struct perf_event_header *record = (const void *)(stream->buffer + size / 8);
        if (size + record->size > stream->space) return size > sizeof(struct checksum) ? size : 0;
        size += record->size;
    }
}

struct checksum checksum_for(int file, const void *records, size_t size) {
    return (struct checksum){{.type = RECORD_CHECKSUM, .size = sizeof(struct checksum)}, (uint32_t)size,
                             crc_of((uint32_t)lseek(file, 0, SEEK_CUR), records, size)};
}

void stream_flush(struct stream *stream) {
    if (!stream->used) return;
    size_t size = fitting(stream), done = 0;
    const uint8_t *records = (const uint8_t *)stream->buffer + sizeof(struct checksum);
    struct checksum checksum = checksum_for(stream->fd, records, size ? size - sizeof checksum : 0);
    memcpy(stream->buffer, &checksum, sizeof checksum);
    if (stream->flight) {
        flight_follow(stream, records, stream->used - sizeof checksum);
        stream->broken = stream->broken || !segments_reserve(&stream->flight->segments, size, false);
    }
    stream->space -= size;
    const char *data = (const char *)stream->buffer;
    while (!stream->broken && done < size) {
        ssize_t written = write(stream->fd, data + done, size - done);
        if (written > 0) done += (size_t)written;
        else if (!written || errno != EINTR) stream->broken = true;
    }
    if (size < stream->used) stream->broken = true; /* Nothing may follow a gap. */
    for (size_t at = 0; stream->broken && at < stream->used;) {
        const struct perf_event_header *record = (const void *)(data + at);
        at += record->size;
        if (at > done && record->type == PERF_RECORD_SAMPLE) stream->unwritten.samples++;
        if (at > done && record->type == RECORD_SWITCHES)
            stream->unwritten.switches += record->size / SWITCH_SIZE;
    }
    stream->switches = NULL;
    stream->used = 0;
}

/* Space for a record of any size. */
static void *reserve(struct stream *stream) {
    if (stream->used + RECORD_LIMIT > STREAM_BUFFER) {
        stream_flush(stream);
        flight_turn(stream);
    }
    if (!stream->used) stream->used = sizeof(struct checksum);
    return stream->buffer + stream->used / 8;
}

uint64_t *stream_append(struct stream *stream, uint32_t type, size_t count) {
    struct perf_event_header header = {.type = type, .size = (uint16_t)(8 * (count + 1))};
    uint64_t *words = memcpy(reserve(stream), &header, sizeof header);
    stream->used += header.size;
    return memset(words + 1, 0, 8 * count);
}

void stream_end_switches(struct stream *stream, uint64_t time) {
    uint64_t *words = stream_append(stream, RECORD_GAP, 2);
    words[0] = time;
    words[1] = UINT64_C(1) << ENDLESS_BITS;
    stream->switches_ended = true;
}

/* A program can switch a million times a second, so switches that follow one another share a record. */
static void add_switch(struct stream *stream, const struct perf_event_header *record) {
    if (stream->switch_space < sizeof *record + SWITCH_SIZE) {
        if (!stream->switches_ended) stream_end_switches(stream, record_time(record));
        stream->unwritten.switches++;
        return;
    }
    stream->switch_space -= SWITCH_SIZE;
    uint64_t *end = reserve(stream);
    struct perf_event_header *open = stream->switches;
    if (!open || (uint8_t *)open + open->size != (uint8_t *)end ||
        open->size + SWITCH_SIZE >= RECORD_LIMIT / 2) {
        end = stream_append(stream, RECORD_SWITCHES, 0);
        open = stream->switches = (void *)(end - 1);
        stream->switch_space -= sizeof *open;
    }
    struct task task = record_task(record);
    uint64_t state = RUNNING;
    if (record->misc & PERF_RECORD_MISC_SWITCH_OUT)
        state = record->misc & MISC_PREEMPTED ? PREEMPTED : BLOCKED;
    memcpy(end, &task, sizeof task);
    end[1] = record_time(record) << STATE_BITS | state;
    open->size += SWITCH_SIZE;
    stream->used += SWITCH_SIZE;
}

/* `words` is the end of a sample: the registers' ABI, the registers, then the stack copy and its sizes.
 * `interrupted` is where the interrupt came, for a precise event, and else 0. */
static size_t unwind_sample(struct stream *stream, const struct process *process, bool in_kernel,
                            uint64_t interrupted, const uint64_t *words, size_t count, uint64_t *chain,
                            size_t capacity) {
    if (count < REGISTER_COUNT + 2 || words[0] == PERF_SAMPLE_REGS_ABI_NONE) return 0;
    struct registers registers = {.known = ALL_REGISTERS};
    for (unsigned i = 0; i < REGISTER_COUNT; i++) registers.values[sampled_register(i)] = words[1 + i];
    /* Inside exec, the registers still belong to the program that has gone. */
    if (in_kernel && !process_mapping(process, registers.values[PROGRAM_COUNTER])) return 0;

    const uint64_t *copy = words + REGISTER_COUNT + 2;
    uint64_t reserved = copy[-1];
    struct stack_copy stack = {(const uint8_t *)copy, registers.values[STACK_POINTER], 0, stream->positions};
    if (words[0] == PERF_SAMPLE_REGS_ABI_64 && reserved && reserved / 8 < count - REGISTER_COUNT - 2)
        stack.size = copy[reserved / 8] < reserved ? copy[reserved / 8] : reserved;
    if (in_kernel || !interrupted) return unwind(&stream->cache, process, registers, &stack, chain, capacity);
    return unwind_precisely(&stream->cache, &stream->moment, process, registers, interrupted, &stack, chain,
                            capacity);
}

size_t fixed_words(const struct stream *stream, const struct perf_event_header *record) {
    size_t count = SAMPLE_FIXED + !!(stream->sample_type & PERF_SAMPLE_PERIOD);
    if (stream->sample_type & PERF_SAMPLE_READ && count < record->size / 8u)
        count += 3 + 2 * ((const uint64_t *)record)[count]; /* Their number, two times, values and ids. */
    return count;
}

static bool has_room_for_chain(const struct perf_event_header *record, size_t fixed) {
    return fixed < record->size / 8u && fixed + 1 + WOVEN_LIMIT < RECORD_LIMIT / 8;
}

static void add_readers_sample(struct stream *stream, const struct perf_event_header *record, uint32_t tid) {
    size_t kept = fixed_words(stream, record);
    if (!has_room_for_chain(record, kept)) return;
    uint64_t *out = memcpy(reserve(stream), record, 8 * kept);
    struct perf_event_header header = {record->type, PERF_RECORD_MISC_USER, (uint16_t)(8 * (kept + 3))};
    memcpy(out, &header, sizeof header);
    memcpy(out + SAMPLE_TID, &(struct task){(uint32_t)getpid(), tid}, sizeof(struct task));
    out[kept] = 2;
    out[kept + 1] = PERF_CONTEXT_USER;
    out[kept + 2] = out[SAMPLE_IP] = (uintptr_t)remote_stack;
    stream->used += header.size;
}

/* `interpreter` is NULL for a process that has none. */
static void add_sample(struct stream *stream, const struct perf_event_header *record,
                       const struct interpreter *interpreter, const struct python_stack *python) {
    const uint64_t *words = (const uint64_t *)record;
    size_t count = record->size / 8, kept = fixed_words(stream, record);
    if (!has_room_for_chain(record, kept)) return;

    uint64_t *out = memcpy(reserve(stream), words, 8 * kept), *chain = out + kept + 1;
    size_t length = 0, rest = kept;
    if (stream->sample_type & PERF_SAMPLE_CALLCHAIN) {
        if (words[kept] >= count - kept) return;
        rest += 1 + words[kept];
        length = words[kept] < CHAIN_LIMIT / 2 ? words[kept] : CHAIN_LIMIT / 2;
        memcpy(chain, words + kept + 1, 8 * length);
    }
    const struct process *process = process_of(&stream->processes, record_task(record).pid);
    const uint64_t *positions = NULL;
    size_t kernel = 0;
    while (kernel < length && chain[kernel] != PERF_CONTEXT_USER) kernel++;
    if (stream->sample_type & PERF_SAMPLE_STACK_USER) {
        bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER;
        /* A precise event has the kernel's chain of user code too, which begins where the interrupt came. */
        uint64_t interrupted = kernel + 1 < length ? chain[kernel + 1] : 0;
        if (in_kernel || !interrupted) positions = stream->positions;
        length = kernel = in_kernel ? kernel : 0;
        length += unwind_sample(stream, process, in_kernel, interrupted, words + rest, count - rest,
                                chain + length, CHAIN_LIMIT - length);
    } else if (length > KERNEL_CHAIN_LIMIT) {
        chain[length++] = CONTEXT_TRUNCATED;
    }
    if (interpreter)
        length = kernel + python_weave(stream, process, interpreter, python, chain + kernel, length - kernel,
                                       positions);
    out[kept] = length;
    struct perf_event_header header = {record->type, record->misc, (uint16_t)(8 * (kept + 1 + length))};
    memcpy(out, &header, sizeof header);
    stream->used += header.size;
}

static void saw_python(struct stream *stream, uint64_t time) {
    stream->python_seen = time;
    stream->other_samples = 0;
}

/* The recorder and its helpers are Python programs too. To read them would wake the readers at every sample
 * of a native program. */
static bool is_ours(const struct process *process) {
    return process && (process->ours || process->pid == (uint32_t)getpid());
}

/* Before sampling starts, the recorder's children have forked from it and run nothing else yet. */
static bool is_our_copy(uint32_t pid) {
    siginfo_t ignored;
    return !waitid(P_PID, pid, &ignored, WEXITED | WNOHANG | WNOWAIT);
}

/* Also adds the build id where the kernel gave none, so that a later rebuild is noticed. */
static void add_mapping(struct stream *stream, struct mmap_record *record) {
    size_t size = record->header.size;
    if (size <= sizeof *record || !memchr(record->path, 0, size - sizeof *record)) return;
    struct build_id id = {0};
    if (record->header.misc & MISC_BUILD_ID && record->build_id.size <= BUILD_ID_SIZE) {
        id.size = record->build_id.size;
        memcpy(id.bytes, record->build_id.bytes, id.size);
    }
    /* A 32-bit process has a vDSO that differs from ours. */
    bool foreign = record->path[0] == '[' && record->start <= UINT32_MAX;
    struct interpreters *interpreters = stream->wants_python ? &stream->interpreters : NULL;
    struct module *module = foreign ? NULL
                                    : module_of_process(&stream->modules, interpreters, record->pid,
                                                        record->path, id, record->file.inode);
    if (module && module->build_id.size) {
        record->header.misc |= MISC_BUILD_ID;
        record->build_id.size = module->build_id.size;
        memcpy(record->build_id.bytes, module->build_id.bytes, BUILD_ID_SIZE);
    }
    struct mapping mapping = {record->start, record->start + record->size, record->offset, module};
    struct process *process = process_of(&stream->processes, record->pid);
    process_map(process, mapping);
    if (!is_ours(process) && !(stream->in_snapshot && is_our_copy(record->pid)) &&
        interpreters_map(&stream->interpreters, record->pid, mapping))
        saw_python(stream, kernel_now(stream));
    if (module && !strncmp(module->path, PLAN_NAME, strlen(PLAN_NAME)))
        interpreters_patch(&stream->interpreters, record->pid, module);
}

static void follow_task(struct stream *stream, struct task_record task) {
    struct process *process = process_of(&stream->processes, task.pid);
    if (!process) return;
    if (task.header.type == PERF_RECORD_EXIT) {
        if (stream->records_lost || --process->threads) return;
        readings_release(stream, process);
        process_forget(&stream->processes, task.pid);
        interpreters_forget(&stream->interpreters, task.pid);
        return;
    }
    process->watched = true;
    if (task.header.type == PERF_RECORD_COMM) {
        if (!(task.header.misc & PERF_RECORD_MISC_COMM_EXEC)) return;
        process_reset(process, NULL);
        interpreters_forget(&stream->interpreters, task.pid);
        process->met = true;
    } else if (task.pid == task.parent) {
        process->threads++;
    } else {
        const struct process *parent = process_of(&stream->processes, task.parent);
        process_reset(process, parent);
        interpreters_fork(&stream->interpreters, task.pid, task.parent);
        process->met = parent && parent->met;
        process->ours = is_ours(parent);
        process->command_known &= !stream->flight; /* It may outlive what is kept of its parent. */
    }
}

void stream_snapshot(struct stream *stream, const uint8_t *records, size_t size) {
    stream->in_snapshot = true;
    for (size_t at = 0; at < size;) {
        const struct perf_event_header *record = (const void *)(records + at);
        stream_record(stream, record);
        at += record->size;
    }
    stream->in_snapshot = false;
    /* Threads come and go during a snapshot, so their count cannot tell when such a process has ended. */
    for (size_t i = 0; i < PROCESS_BUCKETS; i++)
        for (struct process *process = stream->processes.buckets[i]; process; process = process->next) {
            process->threads = UNCOUNTED_THREADS;
            process->met = true;
        }
}

/* The kernel tells nothing of what a process had mapped before it was moved into a sampled cgroup. */
static void read_mappings(struct stream *stream, const struct perf_event_header *sample) {
    struct task task = record_task(sample);
    struct process *process = process_of(&stream->processes, task.pid);
    if (!process || process->met) return;
    process->watched = process->met = true;
    process->threads = UNCOUNTED_THREADS;
    char line[PATH_MAX + 128], access[5];
    snprintf(line, sizeof line, "/proc/%" PRIu32 "/maps", task.tid);
    FILE *maps = readings_possible() ? fopen(line, "re") : NULL;
    while (maps && fgets(line, sizeof line, maps)) {
        uint64_t words[(sizeof(struct mmap_record) + sizeof line) / 8 + 1 + TRAILER] = {0}, end;
        struct mmap_record head = {
            .header = {PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, 0}, .pid = task.pid, .tid = task.tid};
        int path = 0;
        line[strcspn(line, "\n")] = 0;
        sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n", &head.start, &end, access,
               &head.offset, &head.file.inode, &path);
        if (!path || access[2] != 'x') continue;
        size_t length = strlen(line + path), count = (sizeof head + length) / 8 + 1 + TRAILER;
        head.size = end - head.start;
        head.header.size = (uint16_t)(8 * count);
        memcpy(words, &head, sizeof head);
        memcpy((char *)words + sizeof head, line + path, length);
        memcpy(words + count - TRAILER, &task, sizeof task);
        words[count - TRAILER_TIME] = record_time(sample) - 1;
        stream_record(stream, (const void *)words);
    }
    if (maps) fclose(maps);
}

/* As the kernel tells of a thread that has renamed itself, but at any length. */
static void add_name(struct stream *stream, const struct perf_event_header *sample, const char *name) {
    struct task task = record_task(sample);
    size_t length = strlen(name), count = 1 + length / 8 + 1 + TRAILER;
    uint64_t *words = stream_append(stream, PERF_RECORD_COMM, count);
    memcpy(words, &task, sizeof task);
    memcpy(words + 1, name, length);
    memcpy(words + count - TRAILER, &task, sizeof task);
    words[count - TRAILER_TIME] = record_time(sample);
}

void stream_sample(struct stream *stream, const struct perf_event_header *record, struct reader *reader,
                   uint64_t position) {
    read_mappings(stream, record);
    struct task task = record_task(record);
    struct interpreter interpreter;
    uint32_t claimant;
    if (stream->broken) {
        stream->unwritten.samples++;
        stream->other_samples++;
    } else if ((claimant = reader_claim(reader, record_id(record)))) {
        add_readers_sample(stream, record, claimant);
    } else if (interpreters_find(&stream->interpreters, task.pid, &interpreter) && !interpreter.patched) {
        const struct python_stack *python = reader_stack(reader, position, task.tid, record_time(record));
        /* Readers are not kept awake for what they cannot read. */
        if (cpython_knows(interpreter.version)) saw_python(stream, record_time(record));
        else stream->other_samples++;
        if (python && python->thread_name) add_name(stream, record, python->thread_name);
        add_sample(stream, record, &interpreter, python);
    } else {
        stream->other_samples++;
        add_sample(stream, record, NULL, NULL);
    }
}

void stream_record(struct stream *stream, const struct perf_event_header *record) {
    if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
        add_switch(stream, record);
        return;
    }
    void *copy = memcpy(reserve(stream), record, record->size);
    stream->used += record->size;
    switch (record->type) {
    case PERF_RECORD_MMAP2: add_mapping(stream, copy); break;
    case PERF_RECORD_COMM: case PERF_RECORD_FORK: case PERF_RECORD_EXIT:
        follow_task(stream, *(const struct task_record *)record);
        break;
    case PERF_RECORD_LOST: stream->records_lost = true; break;
    }
}
