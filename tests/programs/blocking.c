/* Calls that must block: the other side acts only 2 ms after the kernel has put the main thread to sleep. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include "spin.h"

enum { NEAR = 40, FAR, LARGE = 1 << 22 };
static char buffer[LARGE];
static volatile size_t space = 100; /* Unknown to the compiler, so that a fortified build checks it. */

/* Raw system calls keep the other side out of the log. */
static void until_blocked(void) {
    char path[64], text[64];
    sprintf(path, "/proc/%d/syscall", getpid());
    for (unsigned descriptor = 0; descriptor != NEAR;) {
        int file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);
        text[syscall(SYS_read, file, text, sizeof text - 1)] = 0;
        close(file);
        sscanf(text, "%*d %x", &descriptor);
    }
    spin_us(2000);
}

static void *feed(void *size) {
    until_blocked();
    syscall(SYS_write, FAR, "123456789\n" + 10 - (long)size, size);
    return NULL;
}

static void *swallow(void *size) {
    static char sink[LARGE];
    until_blocked();
    for (long left = (long)size; left;) left -= syscall(SYS_read, FAR, sink, left);
    return NULL;
}

#define WITH(other, size, check)                            \
    pthread_create(&thread, NULL, other, (void *)(size)); \
    errno = 77;                                             \
    assert((check) && errno == 77);                         \
    pthread_join(thread, NULL)

static sigjmp_buf escape;
static void on_alarm(int number) {
    usleep(1000);
    siglongjmp(escape, number);
}

int main(void) {
    int ends[2];
    pthread_t thread;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    dup2(ends[0], NEAR), dup2(ends[1], FAR);
    FILE *in = fdopen(NEAR, "r"), *out = fdopen(NEAR, "w");
    setvbuf(out, NULL, _IONBF, 0);
    struct iovec piece = {buffer, 100};

    WITH(feed, 1, read(NEAR, buffer, space) == 1);
    WITH(feed, 2, readv(NEAR, &piece, 1) == 2);
    WITH(feed, 3, recv(NEAR, buffer, space, 0) == 3);
    WITH(feed, 4, recvfrom(NEAR, buffer, space, 0, NULL, NULL) == 4);
    WITH(feed, 5, recvmsg(NEAR, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1}, 0) == 5);
    WITH(feed, 6, fread(buffer, 2, space - 97, in) == 3);
    WITH(feed, 7, fgets(buffer, space, in));
    WITH(swallow, LARGE, write(NEAR, buffer, LARGE) == LARGE);
    WITH(swallow, LARGE - 1, send(NEAR, buffer, LARGE - 1, 0) == LARGE - 1);
    WITH(swallow, LARGE - 2, fwrite(buffer, 2, LARGE / 2 - 1, out) == LARGE / 2 - 1);

    setsockopt(NEAR, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, sizeof(struct timeval));
    assert(recvmmsg(NEAR, &(struct mmsghdr){{.msg_iov = &piece, .msg_iovlen = 1}, 0}, 1, 0, NULL) == -1);
    assert(errno == EAGAIN);
    assert(!poll(NULL, 0, 2) && !select(0, NULL, NULL, NULL, &(struct timeval){0, 2000}));
    assert(!epoll_wait(dup2(epoll_create1(0), 50), &(struct epoll_event){0}, 1, 2));

    uint64_t before = now_ns();
    nanosleep(&(struct timespec){0, 30000000}, NULL);
    dprintf(1, "%lu\n", (unsigned long)(now_ns() - before));

    signal(SIGALRM, on_alarm);
    if (!sigsetjmp(escape, 1)) ualarm(5000, 0), sleep(500);

    struct stat status;
    umask(0);
    assert(!fstat(open("made", O_CREAT | O_WRONLY, 0641), &status) && (status.st_mode & 0777) == 0641);
    for (int i = 0; i < 100000; i++) assert(read(-1, buffer, 1) == -1 && errno == EBADF);
    return 0;
}
