#include "remote.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

enum { BLOCK = 2048, BLOCKS = 32, THREADS = 256, CODES = 8192, MOST_THREAD_STATES = 1 << 14 };
enum { LONGEST_TRUST_NS = 1000000000, SEARCH_NS = 50000000 };

struct thread {
    uint32_t serial, tid;
    uint32_t own_tid; /* In its pid namespace. */
    uint64_t state;   /* Its PyThreadState, or 0. */
    uint64_t newest;  /* A hash of each interpreter's newest thread state when `state` was looked for. */
    uint64_t named_until; /* Python may rename it, so its name is read again from this time on. */
    struct cpython python;
};

/* A code object may be freed, and another made with all the same addresses. That is likeliest for one that
 * is young, so each is looked at again whenever its age has grown by a quarter. */
struct code {
    uint64_t key, hash, since, trusted_until;
    bool hidden, starts_thread;
};

struct remote {
    uint32_t tid;
    bool forbidden;
    /* A system call costs more than the copying, and frames lie together. These last for one stack. */
    uint64_t addresses[BLOCKS];
    uint8_t blocks[BLOCKS][BLOCK];
    struct thread threads[THREADS];
    struct code codes[CODES];
    struct cpython_frame frames[MOST_PYTHON_FRAMES];
    struct cpython_function function;
    uint64_t record[CPYTHON_RECORD_WORDS];
};

struct remote *remote_new(void) { return calloc(1, sizeof(struct remote)); }

static bool read_remote(void *context, uint64_t address, void *bytes, size_t size) {
    struct remote *remote = context;
    for (uint8_t *to = bytes; size;) {
        uint64_t inside = address % BLOCK, start = address - inside, slot = cpython_mix(0, start) % BLOCKS;
        if (!start) return false;
        if (remote->addresses[slot] != start) {
            struct iovec ours = {remote->blocks[slot], BLOCK}, theirs = {(void *)start, BLOCK};
            ssize_t got = process_vm_readv((pid_t)remote->tid, &ours, 1, &theirs, 1, 0);
            remote->forbidden |= got < 0 && (errno == EPERM || errno == ENOSYS);
            remote->addresses[slot] = got == BLOCK ? start : 0;
            if (got != BLOCK) return false;
        }
        size_t piece = size < BLOCK - inside ? size : BLOCK - inside;
        memcpy(to, remote->blocks[slot] + inside, piece);
        to += piece, address += piece, size -= piece;
    }
    return true;
}

static uint32_t tid_in_namespace(uint32_t tid) {
    char line[512];
    snprintf(line, sizeof line, "/proc/%" PRIu32 "/status", tid);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, "NSpid:\t", 7)) tid = (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
    if (status) fclose(status);
    return tid;
}

/* Early releases of 3.11 leave the parent's id in the state of the thread that forked. */
static bool is_left_from_fork(const struct thread *thread, uint32_t pid, uint64_t id) {
    if (thread->python.minor != 11 || thread->tid != pid || thread->own_tid != pid) return false;
    char path[64];
    snprintf(path, sizeof path, "/proc/%" PRIu32 "/task/%" PRIu64, pid, id);
    return id && access(path, F_OK);
}

#define EACH_INTERPRETER(python, each, steps)                                                                \
    for (uint64_t each = cpython_word(python, (python)->runtime + (python)->at.interpreters);                \
         each && steps++ < MOST_THREAD_STATES;                                                               \
         each = cpython_word(python, each + (python)->at.interpreter_next))

static uint64_t newest_states(const struct cpython *python) {
    uint64_t hash = 0, steps = 0;
    EACH_INTERPRETER(python, interpreter, steps) {
        uint64_t state = cpython_word(python, interpreter + python->at.threads);
        hash = cpython_mix(cpython_mix(hash, state), cpython_word(python, state + python->at.thread_id));
    }
    return hash;
}

/* Several states may have a thread's id: one for each interpreter, and those of threads that it starts. */
static int search(struct remote *remote, struct thread *thread, uint32_t pid) {
    const struct cpython *python = &thread->python;
    uint64_t steps = 0, oldest = 0;
    thread->state = 0;
    EACH_INTERPRETER(python, interpreter, steps) {
        for (uint64_t state = cpython_word(python, interpreter + python->at.threads);
             state && steps++ < MOST_THREAD_STATES;
             state = cpython_word(python, state + python->at.thread_next)) {
            oldest = state;
            if (cpython_word(python, state + python->at.thread_id) != thread->own_tid) continue;
            int count = cpython_frames(python, thread->state = state, remote->frames, MOST_PYTHON_FRAMES);
            if (count) return count;
        }
    }
    if (thread->state || !is_left_from_fork(thread, pid, cpython_word(python, oldest + python->at.thread_id)))
        return 0;
    thread->own_tid = (uint32_t)cpython_word(python, oldest + python->at.thread_id);
    return cpython_frames(python, thread->state = oldest, remote->frames, MOST_PYTHON_FRAMES);
}

/* A thread that runs no Python, as in a library's pool, is looked for again only if there is a new state, and
 * now and then: a state gets its thread's id some time after it is made. */
static int find_frames(struct remote *remote, struct thread *thread, uint32_t pid, uint64_t now) {
    const struct cpython *python = &thread->python;
    bool known =
        thread->state && cpython_word(python, thread->state + python->at.thread_id) == thread->own_tid;
    int count = known ? cpython_frames(python, thread->state, remote->frames, MOST_PYTHON_FRAMES) : 0;
    if (count > 0) return count;
    uint64_t newest = newest_states(python) + now / SEARCH_NS;
    if (!thread->state && newest == thread->newest) return 0;
    thread->newest = newest;
    return search(remote, thread, pid);
}

/* False if the frame's code cannot be read. */
static bool add_frame(struct remote *remote, struct thread *thread, const struct cpython_frame *frame,
                      uint64_t now, struct python_stack *stack) {
    uint64_t key = cpython_mix(frame->fingerprint, thread->serial);
    struct code *code = &remote->codes[key % CODES];
    struct cpython_record *record = NULL;
    if (code->key != key || now >= code->trusted_until) {
        uint64_t hash = 0;
        if (!cpython_describe(&thread->python, frame, &remote->function)) return false;
        enum cpython_role role = remote->function.role;
        bool hidden = role == CPYTHON_HIDDEN;
        size_t words = hidden ? 0 : cpython_record(&thread->python, &remote->function, remote->record, &hash);
        if (!hidden && !words) return false;
        if (code->key != key || code->hash != hash) {
            if (words && !(record = malloc(8 * words))) return false;
            if (words) memcpy(record, remote->record, 8 * words);
            *code = (struct code){key, hash, now, 0, hidden, cpython_starts_thread(&remote->function)};
        }
        uint64_t trust = role == CPYTHON_IMPORT ? 0 : (now - code->since) / 4;
        code->trusted_until = now + (trust < LONGEST_TRUST_NS ? trust : LONGEST_TRUST_NS);
    }
    if (code->starts_thread && now >= thread->named_until) {
        thread->named_until = now + LONGEST_TRUST_NS;
        if (cpython_thread_name(&thread->python, frame->address, remote->function.name))
            stack->thread_name = strdup(remote->function.name);
    }
    if (!code->hidden)
        stack->frames[stack->count++] =
            (struct python_frame){code->hash, frame->anchor, frame->instruction, record};
    return true;
}

struct python_stack *remote_stack(struct remote *remote, const struct interpreter *interpreter, uint32_t tid,
                                  uint64_t now) {
    remote->tid = tid;
    remote->forbidden = false;
    memset(remote->addresses, 0, sizeof remote->addresses);
    struct thread *thread = &remote->threads[tid % THREADS];
    bool open = thread->serial == interpreter->serial && thread->tid == tid;
    if (!open) {
        *thread = (struct thread){0};
        open = cpython_open(&thread->python, read_remote, remote, interpreter->version, interpreter->runtime);
        if (open)
            thread->serial = interpreter->serial, thread->tid = tid, thread->own_tid = tid_in_namespace(tid);
    }
    int count = open ? find_frames(remote, thread, interpreter->pid, now) : CPYTHON_TORN;
    struct python_stack *stack =
        malloc(sizeof *stack + (count > 0 ? (size_t)count : 0) * sizeof *stack->frames);
    if (!stack) return NULL;
    stack->outcome = count < 0 ? PYTHON_UNREAD : PYTHON_READ;
    stack->truncated = count == MOST_PYTHON_FRAMES;
    stack->thread_name = NULL;
    stack->count = 0;
    for (int i = 0; i < count && stack->outcome == PYTHON_READ; i++)
        if (!add_frame(remote, thread, &remote->frames[i], now, stack)) stack->outcome = PYTHON_UNREAD;
    if (remote->forbidden) stack->outcome = PYTHON_FORBIDDEN;
    return stack;
}

void python_stack_free(struct python_stack *stack) {
    for (size_t i = 0; i < stack->count; i++) free(stack->frames[i].record);
    free(stack->thread_name);
    free(stack);
}
