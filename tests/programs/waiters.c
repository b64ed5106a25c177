/* Children that end in every way, and every way to wait for them. It prints what it is told. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t killed_by(int number) {
    pid_t child = fork();
    if (!child) raise(number);
    return child;
}

static void allow_only_exit(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules});
}

int main(void) {
    int status;
    siginfo_t info;
    killed_by(SIGKILL), wait(NULL);
    waitpid(killed_by(SIGTERM), &status, 0), printf("%d\n", status);
    killed_by(SIGUSR1), wait3(&status, 0, NULL), printf("%d\n", status);
    wait4(killed_by(SIGUSR2), NULL, 0, NULL);
    waitid(P_PID, killed_by(SIGALRM), &info, WEXITED), printf("%d\n", info.si_status);
    if (!fork()) allow_only_exit(), _exit(5);
    wait(&status), printf("%d\n", status);
    if (!vfork()) execl("/nowhere", "nowhere", NULL), _exit(127);
    wait(NULL);
    printf("%d\n", system("exit 9")); /* libc waits by itself. */
    status = wait(NULL), printf("%d %d\n", status, errno);
    return 256 + 3;
}
