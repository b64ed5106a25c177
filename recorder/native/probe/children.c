/* The functions that start programs. They see to it that a child is recorded whatever environment it is
 * given, and that one which cannot load the probe is not asked to. All this may run in the child of a vfork.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "environment.h"
#include "linking.h"
#include "named.h"

int execveat(int folder, const char *path, char *const arguments[], char *const environment[], int flags);

#define NEXT(name) ((__typeof__(&name))linked_next(#name))

enum { LONGEST_ARGUMENT = 1 << 17 }; /* The kernel's. */
enum fit { MISSING, FITS, FOREIGN };

/* One call of any of these functions. */
struct start {
    enum { EXECVE, EXECVPE, FEXECVE, EXECVEAT, SPAWN, SPAWNP } way;
    const char *path;
    char *const *arguments;
    int folder, flags;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static bool read_at(int file, void *bytes, size_t size, uint64_t offset) {
    return syscall(SYS_pread64, file, bytes, size, offset) == (long)size;
}

/* Another architecture's loader complains of the probe, and musl's gives up. */
static bool is_foreign(int file) {
    const ElfW(Ehdr) *ours = (const void *)__ehdr_start;
    ElfW(Ehdr) header;
    if (!read_at(file, &header, sizeof header, 0) || memcmp(header.e_ident, ELFMAG, SELFMAG)) return false;
    if (header.e_ident[EI_CLASS] != ours->e_ident[EI_CLASS] || header.e_machine != ours->e_machine)
        return true;
    ElfW(Phdr) segment = {0};
    for (size_t index = 0; index < header.e_phnum && segment.p_type != PT_INTERP; index++)
        if (!read_at(file, &segment, sizeof segment, header.e_phoff + index * sizeof segment)) return false;
    char end[32] = {0};
    size_t length = segment.p_filesz < sizeof end ? segment.p_filesz : sizeof end - 1;
    return segment.p_type == PT_INTERP &&
           read_at(file, end, length, segment.p_offset + segment.p_filesz - length) && strstr(end, "ld-musl");
}

static enum fit fit_of(int folder, const char *path) {
    if (!*path) return folder >= 0 && is_foreign(folder) ? FOREIGN : FITS;
    int file = (int)syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0) return errno == ENOENT || errno == ENOTDIR ? MISSING : FITS;
    enum fit fit = is_foreign(file) ? FOREIGN : FITS;
    syscall(SYS_close, file);
    return fit;
}

static enum fit fit_on_path(const char *name) {
    const char *folders = getenv("PATH");
    enum fit fit = MISSING;
    for (folders = folders ? folders : "/bin:/usr/bin"; fit == MISSING; folders++) {
        size_t length = strcspn(folders, ":");
        char path[length + strlen(name) + 2];
        strcpy(mempcpy(mempcpy(path, folders, length), "/", !!length), name);
        fit = fit_of(AT_FDCWD, path);
        if (!*(folders += length)) break;
    }
    return fit;
}

static bool follows(char *const environment[]) {
    return recording_number() && !arena->closed && !environment_opts_out(environment);
}

static bool loads_probe(const struct start *start) {
    bool searches = (start->way == EXECVPE || start->way == SPAWNP) && !strchr(start->path, '/');
    enum fit fit = searches ? fit_on_path(start->path) : fit_of(start->folder, start->path);
    if (fit == MISSING || (fit == FITS && process_can_pass_on())) return true;
    const char *name =
        *start->path || !start->arguments || !*start->arguments ? start->path : *start->arguments;
    if (robust_held(&arena->draining))
        named_note_unseen(fit == FOREIGN ? UNSEEN_FOREIGN : UNSEEN_NO_ACCESS, name);
    return false;
}

static int spawn(const struct start *start, char *const environment[]) {
    pid_t own, *child = start->pid ? start->pid : &own;
    uint64_t since = identity_ticks();
    int failure = (start->way == SPAWN ? NEXT(posix_spawn) : NEXT(posix_spawnp))(
        child, start->path, start->actions, start->attributes, start->arguments, environment);
    if (!failure) identity_log_wait(PROCESS_SPAWNED, *child, 0, since);
    return failure;
}

static int start_plainly(const struct start *start, char *const environment[]) {
    const char *path = start->path;
    char *const *arguments = start->arguments;
    switch (start->way) {
    case EXECVE: return NEXT(execve)(path, arguments, environment);
    case EXECVPE: return NEXT(execvpe)(path, arguments, environment);
    case FEXECVE: return NEXT(fexecve)(start->folder, arguments, environment);
    case EXECVEAT:
        return NEXT(execveat)
                   ? NEXT(execveat)(start->folder, path, arguments, environment, start->flags)
                   : (int)syscall(SYS_execveat, start->folder, path, arguments, environment, start->flags);
    default: return spawn(start, environment);
    }
}

static int start_program(struct start start, char *const given[]) {
    linked_trust_libc();
    int error = errno;
    struct amendment plan = {.kind = AMEND_NOTHING};
    if (start.path && follows(given)) plan = environment_plan(given, loads_probe(&start));
    char *entries[plan.kind ? plan.entries : 1], bytes[plan.kind ? plan.bytes : 1];
    if (plan.kind) environment_amend(&plan, given, entries, bytes);
    errno = error;
    /* Any thread but the first changes its id in an exec, and so the kernel would not release its slot. */
    if (start.way < SPAWN) thread_finish(syscall(SYS_gettid) != getpid());
    if (start.way < SPAWN) identity_log(PROCESS_EXECUTING, 0, NULL);
    int result = start_plainly(&start, plan.kind ? entries : given);
    if (start.way < SPAWN) identity_log(PROCESS_EXEC_FAILED, 0, NULL);
    if (start.way < SPAWN && self.slot && self.pid == (uint32_t)getpid()) self.slot->finished = 0;
    return result;
}

#define START(way_, path_, environment, ...)                                                       \
    start_program((struct start){.way = way_, .path = path_, .arguments = arguments, __VA_ARGS__}, \
                  environment)

EXPORT int execve(const char *path, char *const arguments[], char *const environment[]) {
    return START(EXECVE, path, environment, .folder = AT_FDCWD);
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[]) {
    return START(EXECVPE, file, environment, .folder = AT_FDCWD);
}

EXPORT int fexecve(int file, char *const arguments[], char *const environment[]) {
    return START(FEXECVE, "", environment, .folder = file);
}

EXPORT int execveat(int folder, const char *path, char *const arguments[], char *const environment[],
                    int flags) {
    return START(EXECVEAT, path, environment, .folder = folder, .flags = flags);
}

#define SPAWNER(name, way)                                                                                  \
    EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,                \
                    const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) { \
        return START(way, path, environment, .folder = AT_FDCWD, .pid = pid, .actions = actions,            \
                     .attributes = attributes);                                                             \
    }

SPAWNER(posix_spawn, SPAWN)
SPAWNER(posix_spawnp, SPAWNP)

/* libc's own variants call its execve directly, past the wrapper. */

EXPORT int execv(const char *path, char *const arguments[]) {
    return START(EXECVE, path, environ, .folder = AT_FDCWD);
}

EXPORT int execvp(const char *file, char *const arguments[]) {
    return START(EXECVPE, file, environ, .folder = AT_FDCWD);
}

static int exec_list(const char *file, const char *first, va_list rest, bool searches, bool has_environment) {
    size_t length = 0;
    va_list counting;
    va_copy(counting, rest);
    for (const char *argument = first; argument; argument = va_arg(counting, char *)) length++;
    va_end(counting);

    char *arguments[length + 1];
    arguments[0] = (char *)first;
    for (size_t index = 1; index <= length; index++) arguments[index] = va_arg(rest, char *);
    char **environment = has_environment ? va_arg(rest, char **) : environ;
    return START(searches ? EXECVPE : EXECVE, file, environment, .folder = AT_FDCWD);
}

#define EXEC_LIST(name, searches, has_environment)                            \
    EXPORT int name(const char *file, const char *first, ...) {               \
        va_list rest;                                                         \
        va_start(rest, first);                                                \
        int result = exec_list(file, first, rest, searches, has_environment); \
        va_end(rest);                                                         \
        return result;                                                        \
    }

EXEC_LIST(execl, false, false)
EXEC_LIST(execle, false, true)
EXEC_LIST(execlp, true, false)

enum { QUOTED_GROWTH = 4 };

static char *put_quoted(char *out, const char *text) {
    for (out = stpcpy(out, " '"); *text; text++)
        out = *text == '\'' ? stpcpy(out, "'\\''") : mempcpy(out, text, 1);
    return stpcpy(out, "'");
}

struct script {
    char *text;
    size_t size;
};

/* `system` and `popen` take `environ`, which other threads may be reading. So their shell is told to add what
 * is missing and to start again. The text is NULL if nothing is. */
static struct script amended_script(const char *command) {
    linked_trust_libc();
    struct script script = {NULL, 0};
    struct amendment plan = {.kind = AMEND_NOTHING};
    if (command && follows(environ)) plan = environment_plan(environ, true);
    if (!plan.kind || !loads_probe(&(struct start){.path = "/bin/sh", .folder = AT_FDCWD})) return script;
    char *entries[plan.entries], bytes[plan.bytes];
    size_t added = environment_amend(&plan, environ, entries, bytes);
    script.size = QUOTED_GROWTH * (plan.bytes + strlen(command)) + SMALL_BYTES;
    if (!(script.text = allocate(script.size))) return script;
    char *out = stpcpy(script.text, "export");
    for (size_t index = 0; index < added; index++) out = put_quoted(out, entries[index]);
    out = stpcpy(put_quoted(stpcpy(out, "; exec /bin/sh -c"), command), " sh");
    if (out - script.text < LONGEST_ARGUMENT) return script;
    count(COUNT_UNFOLLOWED, 1);
    release(script.text, script.size);
    return (struct script){NULL, 0};
}

EXPORT int system(const char *command) {
    struct script script = amended_script(command);
    uint64_t since = identity_ticks();
    int status = NEXT(system)(script.text ? script.text : command);
    if (command && status != -1) exits_log_reaped(PROCESS_RAN_SHELL, 0, status, since);
    release(script.text, script.size);
    return status;
}

/* glibc keeps it after the FILE and a pointer to its methods. */
static pid_t child_behind(FILE *pipe) {
#ifdef __GLIBC__
    pid_t child = pipe ? *(pid_t *)((void **)(pipe + 1) + 1) : 0;
    return child > 0 ? child : 0;
#else
    return (void)pipe, 0;
#endif
}

EXPORT FILE *popen(const char *command, const char *mode) {
    struct script script = amended_script(command);
    uint64_t since = identity_ticks();
    FILE *pipe = NEXT(popen)(script.text ? script.text : command, mode);
    if (child_behind(pipe)) identity_log_wait(PROCESS_SPAWNED, child_behind(pipe), 0, since);
    release(script.text, script.size);
    return pipe;
}

EXPORT int pclose(FILE *pipe) {
    NEXT_ONCE(pclose);
    pid_t child = child_behind(pipe);
    uint64_t since = identity_ticks();
    int status = next(pipe);
    if (child && status != -1) exits_log_reaped(PROCESS_REAPED, child, status, since);
    return status;
}
