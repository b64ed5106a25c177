/* I/O and sleeps. Whether a call blocks is known only when it returns, so it is logged then. Nothing is open
 * meanwhile, and so cancellation and longjmp need no care. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "pipes.h"

enum { BLOCKING_NS = 50000, NONE = -1 };

/* A row is a result type, a symbol, the region's name, the parameters' types, the bytes and the descriptor.
 * The last two are worked out only for a call that blocked, from `result` and the parameters a, b, c... */
#define MOVES(X, name, region, ...) X(ssize_t, name, region, (int, __VA_ARGS__), result, a)
#define ON_FILE(X, name, ...) X(int, name, name, (__VA_ARGS__), NONE, a)
#define OPENS(X, name, region, ...) X(int, name, region, (__VA_ARGS__), NONE, result)
#define WAITS(X, name, region, ...) X(int, name, region, (__VA_ARGS__), NONE, NONE)
#define ITEMS(X, name, region) \
    X(size_t, name, region, (void *, size_t, size_t, FILE *), result * b, descriptor_of(d))
#define CHECKED_ITEMS(X, name) \
    X(size_t, name, fread, (void *, size_t, size_t, size_t, FILE *), result * c, descriptor_of(e))
#define LINE(X, name, file, ...) \
    X(char *, name, fgets, (__VA_ARGS__), result ? strlen(result) : 0, descriptor_of(file))
#define TEXT(X, name) \
    X(int, name, fputs, (char *, FILE *), result < 0 ? NONE : (ssize_t)strlen(a), descriptor_of(b))

#define CALLS(X)                                                                          \
    MOVES(X, pread, pread, void *, size_t, long)                                          \
    MOVES(X, pread64, pread, void *, size_t, off64_t)                                     \
    MOVES(X, __pread_chk, pread, void *, size_t, long, size_t)                            \
    MOVES(X, __pread64_chk, pread, void *, size_t, off64_t, size_t)                       \
    MOVES(X, pwrite, pwrite, void *, size_t, long)                                        \
    MOVES(X, pwrite64, pwrite, void *, size_t, off64_t)                                   \
    MOVES(X, preadv, preadv, void *, int, long)                                           \
    MOVES(X, preadv64, preadv, void *, int, off64_t)                                      \
    MOVES(X, preadv2, preadv2, void *, int, long, int)                                    \
    MOVES(X, preadv64v2, preadv2, void *, int, off64_t, int)                              \
    MOVES(X, pwritev, pwritev, void *, int, long)                                         \
    MOVES(X, pwritev64, pwritev, void *, int, off64_t)                                    \
    MOVES(X, pwritev2, pwritev2, void *, int, long, int)                                  \
    MOVES(X, pwritev64v2, pwritev2, void *, int, off64_t, int)                            \
    MOVES(X, copy_file_range, copy_file_range, void *, int, void *, size_t, unsigned)     \
    X(int, sendmmsg, sendmmsg, (int, struct mmsghdr *, unsigned, int), total(b, result), a) \
    X(int, recvmmsg, recvmmsg, (int, struct mmsghdr *, unsigned, int, void *), total(b, result), a) \
    ON_FILE(X, fsync, int)                                                                \
    ON_FILE(X, fdatasync, int)                                                            \
    ON_FILE(X, flock, int, int)                                                           \
    ON_FILE(X, accept, int, void *, void *)                                               \
    ON_FILE(X, accept4, int, void *, void *, int)                                         \
    ON_FILE(X, connect, int, void *, socklen_t)                                           \
    ON_FILE(X, epoll_wait, int, void *, int, int)                                         \
    ON_FILE(X, epoll_pwait, int, void *, int, int, void *)                                \
    ON_FILE(X, epoll_pwait2, int, void *, int, void *, void *)                            \
    OPENS(X, __open_2, open, char *, int)                                                 \
    OPENS(X, __open64_2, open, char *, int)                                               \
    OPENS(X, __openat_2, openat, int, char *, int)                                        \
    OPENS(X, __openat64_2, openat, int, char *, int)                                      \
    OPENS(X, creat, creat, char *, mode_t)                                                \
    OPENS(X, creat64, creat, char *, mode_t)                                              \
    WAITS(X, poll, poll, void *, unsigned long, int)                                      \
    WAITS(X, __poll_chk, poll, void *, unsigned long, int, size_t)                        \
    WAITS(X, ppoll, ppoll, void *, unsigned long, void *, void *)                         \
    WAITS(X, __ppoll_chk, ppoll, void *, unsigned long, void *, void *, size_t)           \
    WAITS(X, select, select, int, void *, void *, void *, void *)                         \
    WAITS(X, pselect, pselect, int, void *, void *, void *, void *, void *)               \
    WAITS(X, sleep, sleep, unsigned)                                                      \
    WAITS(X, usleep, usleep, unsigned)                                                    \
    WAITS(X, nanosleep, nanosleep, void *, void *)                                        \
    WAITS(X, clock_nanosleep, clock_nanosleep, clockid_t, int, void *, void *)            \
    WAITS(X, thrd_sleep, thrd_sleep, void *, void *)                                      \
    WAITS(X, fclose, fclose, FILE *)                                                      \
    ITEMS(X, fread, fread)                                                                \
    ITEMS(X, fread_unlocked, fread)                                                       \
    CHECKED_ITEMS(X, __fread_chk)                                                         \
    CHECKED_ITEMS(X, __fread_unlocked_chk)                                                \
    ITEMS(X, fwrite, fwrite)                                                              \
    ITEMS(X, fwrite_unlocked, fwrite)                                                     \
    LINE(X, fgets, c, char *, int, FILE *)                                                \
    LINE(X, fgets_unlocked, c, char *, int, FILE *)                                       \
    LINE(X, __fgets_chk, d, char *, size_t, int, FILE *)                                  \
    LINE(X, __fgets_unlocked_chk, d, char *, size_t, int, FILE *)                         \
    TEXT(X, fputs)                                                                        \
    TEXT(X, fputs_unlocked)                                                               \
    X(ssize_t, getdelim, getdelim, (void *, void *, int, FILE *), result, descriptor_of(d))      \
    X(ssize_t, __getdelim, getdelim, (void *, void *, int, FILE *), result, descriptor_of(d))    \
    X(int, fflush, fflush, (FILE *), NONE, descriptor_of(a))                                     \
    X(int, fflush_unlocked, fflush, (FILE *), NONE, descriptor_of(a))                            \
    X(FILE *, fopen, fopen, (char *, char *), NONE, descriptor_of(result))                       \
    X(FILE *, fopen64, fopen, (char *, char *), NONE, descriptor_of(result))

/* These may move bytes through a pipe. The last column has the descriptor and the size of each flow, with 1
 * for a size that is not at hand. A peek takes nothing. */
#define FLOWING(X)                                                                                          \
    X(ssize_t, read, read, (int, void *, size_t), IN(a, c))                                                 \
    X(ssize_t, __read_chk, read, (int, void *, size_t, size_t), IN(a, c))                                   \
    X(ssize_t, write, write, (int, void *, size_t), OUT(a, c))                                              \
    X(ssize_t, readv, readv, (int, void *, int), IN(a, 1))                                                  \
    X(ssize_t, writev, writev, (int, void *, int), OUT(a, 1))                                               \
    X(ssize_t, send, send, (int, void *, size_t, int), OUT(a, c))                                           \
    X(ssize_t, sendto, sendto, (int, void *, size_t, int, void *, socklen_t), OUT(a, c))                    \
    X(ssize_t, sendmsg, sendmsg, (int, void *, int), OUT(a, 1))                                             \
    X(ssize_t, recv, recv, (int, void *, size_t, int), IN(a, TAKES(d, c)))                                  \
    X(ssize_t, __recv_chk, recv, (int, void *, size_t, size_t, int), IN(a, TAKES(e, c)))                    \
    X(ssize_t, recvfrom, recvfrom, (int, void *, size_t, int, void *, void *), IN(a, TAKES(d, c)))          \
    X(ssize_t, __recvfrom_chk, recvfrom, (int, void *, size_t, size_t, int, void *, void *),               \
      IN(a, TAKES(e, c)))                                                                                   \
    X(ssize_t, recvmsg, recvmsg, (int, void *, int), IN(a, TAKES(c, 1)))                                    \
    X(ssize_t, sendfile, sendfile, (int, int, void *, size_t), OUT(a, 1))                                   \
    X(ssize_t, sendfile64, sendfile, (int, int, void *, size_t), OUT(a, 1))                                 \
    X(ssize_t, splice, splice, (int, void *, int, void *, size_t, unsigned), IN(a, 1) OUT(c, 1))
#define TAKES(flags, size) (flags & (MSG_PEEK | MSG_OOB) ? 0 : size)

/* These take a mode only with certain flags. The last column is the parameter that holds the flags. */
#define VARIADIC(X)                                  \
    X(int, open, open, (char *, int), b)             \
    X(int, open64, open, (char *, int), b)           \
    X(int, openat, openat, (int, char *, int), c)    \
    X(int, openat64, openat, (int, char *, int), c)

#define INDEX(type, symbol, ...) ROW_##symbol,
#define SYMBOL(type, symbol, ...) {.name = #symbol},
#define REGION(type, symbol, region, ...) {.library = "I/O", .name = #region},
enum { CALLS(INDEX) FLOWING(INDEX) VARIADIC(INDEX) ROWS };
static struct wrapped symbols[] = {CALLS(SYMBOL) FLOWING(SYMBOL) VARIADIC(SYMBOL)},
                      regions[] = {CALLS(REGION) FLOWING(REGION) VARIADIC(REGION)};
#define REAL(name) ((__typeof__(&wrap_##name))real_of(&symbols[ROW_##name]))

static uint64_t blocking_ticks; /* 0 while nothing is logged. */

__attribute__((constructor)) static void start(void) {
    for (size_t index = 0; index < ROWS; index++) real_of(&symbols[index]);
    if (!wanted("io")) return;
    blocking_ticks = timeloom_probe_ticks_in(BLOCKING_NS);
    follow_pipes();
    follow_stdio();
}

static int64_t total(const struct mmsghdr *messages, int count) {
    int64_t bytes = count < 0 ? NONE : 0;
    for (int index = 0; index < count; index++) bytes += messages[index].msg_len;
    return bytes;
}

static void log_call(size_t row, uint64_t since, int64_t bytes, int64_t descriptor) {
    uint32_t code = wrapped_code(&regions[row]);
    if (!code) return;
    timeloom_probe_entered(code, since);
    NOTE(NOTE_BLOCKED, code, since, (uint64_t)bytes, (uint64_t)descriptor);
    timeloom_probe_leave(code);
}

/* From a list of up to seven types: the parameters a, b, c..., and the same as arguments. */
#define EIGHTH(a, b, c, d, e, f, g, which, ...) which
#define LIST(each, ...) EIGHTH(__VA_ARGS__, L7, L6, L5, L4, L3, L2, L1, )(each, __VA_ARGS__)
#define L1(each, A) each(A, a)
#define L2(each, A, B) L1(each, A), each(B, b)
#define L3(each, A, B, C) L2(each, A, B), each(C, c)
#define L4(each, A, B, C, D) L3(each, A, B, C), each(D, d)
#define L5(each, A, B, C, D, E) L4(each, A, B, C, D), each(E, e)
#define L6(each, A, B, C, D, E, F) L5(each, A, B, C, D, E), each(F, f)
#define L7(each, A, B, C, D, E, F, G) L6(each, A, B, C, D, E, F), each(G, g)
#define PARAMETER(type, name) type name
#define ARGUMENT(type, name) name
#define PARAMETERS(...) LIST(PARAMETER, __VA_ARGS__)
#define ARGUMENTS(...) LIST(ARGUMENT, __VA_ARGS__)

#define TIMED(type, name, arguments, bytes, descriptor, before, after)                             \
    if (!blocking_ticks) return REAL(name) arguments;                                              \
    uint64_t since = timeloom_probe_ticks();                                                       \
    before;                                                                                        \
    type result = REAL(name) arguments;                                                            \
    bool blocked = (int64_t)(timeloom_probe_ticks() - since) >= (int64_t)blocking_ticks;           \
    after;                                                                                         \
    if (UNLIKELY(blocked)) log_call(ROW_##name, since, (int64_t)(bytes), descriptor);              \
    return result;

#define CALL(type, name, region, types, bytes, descriptor) \
    WRAPPER(type, name, (PARAMETERS types)) { TIMED(type, name, (ARGUMENTS types), bytes, descriptor, , ) }
CALLS(CALL)

#define FLOW(way, number, most) flow_begin(flows + way, way, number, most, since);
#define IN(number, most) FLOW(READS, number, most)
#define OUT(number, most) FLOW(WRITES, number, most)
#define FLOWING_CALL(type, name, region, types, begin)                                        \
    WRAPPER(type, name, (PARAMETERS types)) {                                                 \
        struct flow flows[2];                                                                 \
        flows[READS].pipe = flows[WRITES].pipe = NULL;                                        \
        TIMED(type, name, (ARGUMENTS types), result, a, begin,                                \
              flow_end(flows + READS, result); flow_end(flows + WRITES, result))              \
    }
FLOWING(FLOWING_CALL)

#define OPEN(type, name, region, types, flags)                                                      \
    WRAPPER(type, name, (PARAMETERS types, ...)) {                                                  \
        va_list rest;                                                                               \
        va_start(rest, flags);                                                                      \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                                               \
        TIMED(type, name, (ARGUMENTS types, mode), NONE, result, , )                                \
    }
VARIADIC(OPEN)
