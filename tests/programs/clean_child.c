/* clean_child WAY [VARIABLE...]: starts itself with these variables alone. The child prints its environment. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) void work(void) { __asm__ volatile(""); }

int main(int argc, char **argv) {
    work();
    if (argc == 1) {
        for (char **entry = environ; *entry; entry++) puts(*entry);
        return 0;
    }
    char *way = argv[1], *arguments[] = {argv[0], NULL}, **variables = argv + 2, command[4096];
    pid_t child;
    snprintf(command, sizeof command, "'%s' | grep -v -e ^PWD= -e ^SHLVL= -e ^_=", argv[0]);
    if (!strcmp(way, "execve")) execve(argv[0], arguments, variables);
    if (!strcmp(way, "fexecve")) fexecve(open(argv[0], O_RDONLY), arguments, variables);
    if (!strcmp(way, "vfork") && !vfork()) execle(argv[0], argv[0], NULL, variables);
    if (!strcmp(way, "posix_spawn")) posix_spawn(&child, argv[0], NULL, NULL, arguments, variables);
    if (!strcmp(way, "posix_spawnp")) posix_spawnp(&child, argv[0], NULL, NULL, arguments, variables);
    environ = variables;
    if (!strcmp(way, "execvp")) execvp(argv[0], arguments);
    if (!strcmp(way, "system")) system(command);
    if (!strcmp(way, "popen")) pclose(popen(command, "w"));
    wait(NULL);
}
