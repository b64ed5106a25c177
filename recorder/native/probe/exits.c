/* The functions that end a process or wait for one, which tell the recorder its exit status. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "linking.h"
#include "probe.h"

enum { BY_SIGNAL = 128 };

#define EXIT(name)                                                  \
    EXPORT void name(int status) {                                  \
        NEXT_ONCE(name);                                            \
        identity_log(PROCESS_EXITING, (uint8_t)status, NULL);       \
        next(status);                                               \
        __builtin_unreachable();                                    \
    }

EXIT(_exit)
EXIT(_Exit)

void exits_log_reaped(enum process_event event, pid_t child, int status, uint64_t since) {
    if (WIFEXITED(status)) identity_log_wait(event, child, WEXITSTATUS(status), since);
    if (WIFSIGNALED(status)) identity_log_wait(event, child, BY_SIGNAL + WTERMSIG(status), since);
}

#define WAIT(name, parameters, arguments)                                       \
    EXPORT pid_t name parameters {                                              \
        NEXT_ONCE(name);                                                        \
        int own;                                                                \
        if (!status) status = &own;                                             \
        uint64_t since = identity_ticks();                                      \
        pid_t child = next arguments;                                           \
        if (child > 0) exits_log_reaped(PROCESS_REAPED, child, *status, since); \
        return child;                                                           \
    }

WAIT(wait, (int *status), (status))
WAIT(waitpid, (pid_t pid, int *status, int options), (pid, status, options))
WAIT(wait3, (int *status, int options, struct rusage *usage), (status, options, usage))
WAIT(wait4, (pid_t pid, int *status, int options, struct rusage *usage), (pid, status, options, usage))

EXPORT int waitid(idtype_t type, id_t id, siginfo_t *info, int options) {
    NEXT_ONCE(waitid);
    siginfo_t own;
    if (!info) info = &own;
    uint64_t since = identity_ticks();
    int result = next(type, id, info, options);
    if (result || !info->si_pid) return result;
    bool killed = info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED;
    if (killed || info->si_code == CLD_EXITED)
        identity_log_wait(PROCESS_REAPED, info->si_pid, info->si_status + killed * BY_SIGNAL, since);
    return 0;
}
