/* Prints its id, and then each signal's number and value. It ends with 7 when its input does. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

int main(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    struct pollfd files[] = {{signalfd(-1, &all, 0), POLLIN, 0}, {0, POLLIN, 0}};
    setlinebuf(stdout);
    printf("%d\n", getpid());
    struct signalfd_siginfo came;
    while (poll(files, 2, 60000) > 0 && files[0].revents && read(files[0].fd, &came, sizeof came) > 0)
        printf("%u %llu\n", came.ssi_signo, (unsigned long long)came.ssi_ptr);
    return 7;
}
