/* Which pipe a descriptor stands for, and the calls that make or close one. None of them is logged. */
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "pipes.h"

enum { USUAL_CAPACITY = 1 << 16, BEING_SET_UP = 1 };
enum { REMEMBERED = 1024, REMEMBERED_NS = 2000000 };
_Static_assert(PIPE_ROWS * PIPE_WAYS < REMEMBERED, "");
enum { ALWAYS_INHERITED = 64, MOST_SEARCHED = 1024 };

#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

#define CALLS(X) \
    X(pipe) X(pipe2) X(socketpair) X(close) X(dup2) X(dup3) X(shutdown) X(_exit) X(_Exit) X(execve) X(execvpe)
#define INDEX(name) ROW_##name,
#define SYMBOL(symbol) {.name = #symbol},
enum { CALLS(INDEX) ROWS };
static struct wrapped symbols[] = {CALLS(SYMBOL)};
#define REAL(name) ((__typeof__(&wrap_##name))real_of(&symbols[ROW_##name]))

static bool following;
static _Atomic int highest = ALWAYS_INHERITED; /* Of the descriptors that have been pipes. */

/* What each descriptor stands for, in one word. That expires, because a raw system call can close one. */
union meaning {
    uint64_t word;
    struct {
        uint64_t upper : 10; /* The descriptor, over REMEMBERED. */
        uint64_t place : 10; /* From 1, or 0 for what is no pipe. */
        uint64_t until : 44; /* In ticks, without the lowest bits. */
    };
};
enum { TICKS_SHIFT = 20 };
static _Atomic uint64_t meanings[REMEMBERED];

static uint64_t key_of(const struct stat *status) {
    return ((uint64_t)status->st_dev * GOLDEN + status->st_ino) << 2 | 2;
}

static struct pipe *row_of(struct pipes *pipes, uint64_t key) {
    return pipes->rows[(key * GOLDEN >> 32) % PIPE_ROWS];
}

static struct pipe *find(struct pipes *pipes, uint64_t key) {
    for (struct pipe *row = row_of(pipes, key), *pipe = row; pipe < row + PIPE_WAYS; pipe++)
        if (pipe->key == key) return pipe;
    return NULL;
}

/* In place of the one that was used longest ago. Nobody waits for another process, which could die. */
static struct pipe *enter(struct pipes *pipes, uint64_t key, uint64_t peer, int descriptor, uint64_t now) {
    struct pipe *row = row_of(pipes, key), *oldest = row;
    for (struct pipe *pipe = row; pipe < row + PIPE_WAYS; pipe++) {
        if (pipe->key == (key | BEING_SET_UP)) return NULL;
        if (pipe->used < oldest->used) oldest = pipe;
    }
    uint64_t held = oldest->key;
    if (find(pipes, key) || !atomic_compare_exchange_strong(&oldest->key, &held, key | BEING_SET_UP))
        return find(pipes, key);
    oldest->used = now;
    int unread = 0;
    if (held) memset((void *)oldest->ends, 0, sizeof oldest->ends);
    if (ioctl(descriptor, FIONREAD, &unread)) unread = 0;
    oldest->ends[WRITES].moved = (uint64_t)unread;
    oldest->ends[WRITES].claimed = (uint64_t)unread;
    oldest->peer = peer;
    oldest->capacity = USUAL_CAPACITY;
    oldest->key = key;
    return oldest;
}

static union meaning look_up(struct pipes *pipes, int descriptor, uint64_t now) {
    int error = errno;
    struct stat status;
    bool is_open = !fstat(descriptor, &status), is_pipe = is_open && S_ISFIFO(status.st_mode);
    bool is_socket = is_open && S_ISSOCK(status.st_mode);
    struct pipe *pipe = is_pipe || is_socket ? find(pipes, key_of(&status)) : NULL;
    if (is_pipe && !pipe) pipe = enter(pipes, key_of(&status), 0, descriptor, now);
    errno = error;
    if (pipe) pipe->used = now;
    if (pipe && descriptor > highest) highest = descriptor;
    union meaning found = {.upper = (unsigned)descriptor / REMEMBERED,
                           .place = pipe ? (uint64_t)(pipe - *pipes->rows) + 1 : 0,
                           .until = (now + timeloom_probe_ticks_in(REMEMBERED_NS)) >> TICKS_SHIFT};
    if (is_open) meanings[descriptor % REMEMBERED] = found.word;
    return found;
}

struct pipe *pipe_behind(int descriptor, enum direction direction, uint64_t now) {
    if (descriptor < 0 || !following) return NULL;
    union meaning known = {meanings[descriptor % REMEMBERED]};
    bool is_fresh = now >> TICKS_SHIFT < known.until && known.upper == descriptor / REMEMBERED;
    struct pipes *pipes = is_fresh && !known.place ? NULL : timeloom_probe_pipes();
    if (pipes && !is_fresh) known = look_up(pipes, descriptor, now);
    if (!pipes || !known.place) return NULL;
    struct pipe *pipe = &pipes->rows[(known.place - 1) / PIPE_WAYS][(known.place - 1) % PIPE_WAYS];
    return pipe->peer && direction == WRITES ? find(pipes, pipe->peer) : pipe;
}

void descriptor_changes(int descriptor) {
    if (descriptor >= 0 && meanings[descriptor % REMEMBERED]) meanings[descriptor % REMEMBERED] = 0;
}

void descriptor_closes(int descriptor) {
    if (!following) return;
    pipe_closes(descriptor);
    descriptor_changes(descriptor);
}

void follow_pipes(void) { following = true; }

__attribute__((constructor)) static void start(void) {
    for (size_t index = 0; index < ROWS; index++) real_of(&symbols[index]);
}

/* A pipe gets its place before two processes can race for it. */
static int made_pipe(int failure, const int *ends) {
    for (int end = 0; following && !failure && end < 2; end++) {
        descriptor_changes(ends[end]);
        pipe_behind(ends[end], READS, timeloom_probe_ticks());
    }
    return failure;
}

WRAPPER(int, pipe, (int *ends)) { return made_pipe(REAL(pipe)(ends), ends); }
WRAPPER(int, pipe2, (int *ends, int flags)) { return made_pipe(REAL(pipe2)(ends, flags), ends); }

/* Only here can it be learned which two sockets belong together. */
WRAPPER(int, socketpair, (int domain, int type, int protocol, int *ends)) {
    int failure = REAL(socketpair)(domain, type, protocol, ends), error = errno;
    struct pipes *pipes = following && !failure ? timeloom_probe_pipes() : NULL;
    struct stat status[2];
    bool is_stream = (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) == SOCK_STREAM;
    if (pipes && is_stream && !fstat(ends[0], status) && !fstat(ends[1], status + 1))
        for (int end = 0; end < 2; end++)
            enter(pipes, key_of(status + end), key_of(status + !end), ends[end], timeloom_probe_ticks());
    errno = error;
    return made_pipe(failure, ends);
}

WRAPPER(int, close, (int descriptor)) {
    descriptor_closes(descriptor);
    return REAL(close)(descriptor);
}

WRAPPER(int, dup2, (int from, int to)) {
    if (from != to) descriptor_closes(to);
    return REAL(dup2)(from, to);
}

WRAPPER(int, dup3, (int from, int to, int flags)) {
    if (from != to) descriptor_closes(to);
    return REAL(dup3)(from, to, flags);
}

WRAPPER(int, shutdown, (int descriptor, int how)) {
    if (following) pipe_closes(descriptor);
    return REAL(shutdown)(descriptor, how);
}

/* The kernel is about to close these. */
static void all_close(bool by_exec) {
    int error = errno;
    for (int descriptor = 0; following && descriptor <= highest && descriptor < MOST_SEARCHED; descriptor++) {
        int flags = fcntl(descriptor, F_GETFD);
        if (flags >= 0 && (!by_exec || flags & FD_CLOEXEC)) descriptor_closes(descriptor);
    }
    errno = error;
}

__attribute__((destructor)) static void at_exit(void) { all_close(false); }

#define EXIT(name)                      \
    WRAPPER(void, name, (int status)) { \
        all_close(false);               \
        REAL(name)(status);             \
    }
EXIT(_exit)
EXIT(_Exit)

#define EXEC(name)                                                                        \
    WRAPPER(int, name, (const char *path, char *const *arguments, char *const *environment)) { \
        all_close(true);                                                                  \
        return REAL(name)(path, arguments, environment);                                  \
    }
EXEC(execve)
EXEC(execvpe)
