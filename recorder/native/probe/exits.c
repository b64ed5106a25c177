/* The functions that end a process or wait for one, which tell the recorder its exit status. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "linking.h"
#include "probe.h"

enum { BY_SIGNAL = 128 };

#define NEXT_ONCE(name)                            \
    static __typeof__(&name) _Atomic next;         \
    linked_trust_libc();                           \
    if (!next) next = (__typeof__(&name))linked_next(#name)

#define EXIT(name)                                                  \
    EXPORT void name(int status) {                                  \
        NEXT_ONCE(name);                                            \
        identity_log(PROCESS_EXITING, 0, (uint8_t)status, NULL);    \
        next(status);                                               \
        __builtin_unreachable();                                    \
    }

EXIT(_exit)
EXIT(_Exit)

static pid_t reaped(pid_t child, const int *status) {
    if (child <= 0) return child;
    if (WIFEXITED(*status)) identity_log(PROCESS_REAPED, child, WEXITSTATUS(*status), NULL);
    if (WIFSIGNALED(*status)) identity_log(PROCESS_REAPED, child, BY_SIGNAL + WTERMSIG(*status), NULL);
    return child;
}

#define WAIT(name, parameters, arguments)      \
    EXPORT pid_t name parameters {             \
        NEXT_ONCE(name);                       \
        int own;                               \
        if (!status) status = &own;            \
        return reaped(next arguments, status); \
    }

WAIT(wait, (int *status), (status))
WAIT(waitpid, (pid_t pid, int *status, int options), (pid, status, options))
WAIT(wait3, (int *status, int options, struct rusage *usage), (status, options, usage))
WAIT(wait4, (pid_t pid, int *status, int options, struct rusage *usage), (pid, status, options, usage))

EXPORT int waitid(idtype_t type, id_t id, siginfo_t *info, int options) {
    NEXT_ONCE(waitid);
    siginfo_t own;
    if (!info) info = &own;
    int result = next(type, id, info, options);
    if (result || !info->si_pid) return result;
    bool killed = info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED;
    if (killed || info->si_code == CLD_EXITED)
        identity_log(PROCESS_REAPED, info->si_pid, info->si_status + killed * BY_SIGNAL, NULL);
    return 0;
}
