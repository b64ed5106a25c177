/* A runtime in small. Each argument is a step:
 *   run:NAME   put a loop at the one address, name it in the map, and run it
 *   late:NAME  the same, but it is named only at the exit
 *   dump:NAME  the same, but it is named in a jitdump file in the working folder, on line 7 of NAME.src
 *   again      run what is there         fork  go on in a child
 *   wait       print the pid, and read a line */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
static const unsigned char LOOP[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#else
static const uint32_t LOOP[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif
static char *code;

static uint64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void run(void) {
    for (uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + 300000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        ((void (*)(long))code)(3000000);
}

static void name_in_map(const char *name) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx %zx %s\n", (long)code, sizeof LOOP, name);
    fclose(map);
}

static void record(FILE *dump, uint32_t kind, const uint64_t *words, size_t size, const char *text) {
    uint32_t head[] = {kind, 16 + size + strlen(text) + 1};
    uint64_t time = now(CLOCK_MONOTONIC);
    fwrite(head, 8, 1, dump), fwrite(&time, 8, 1, dump), fwrite(words, size, 1, dump);
    fwrite(text, strlen(text) + 1, 1, dump), fflush(dump);
}

static void name_in_dump(const char *name) {
    static FILE *dump;
    static uint64_t index;
    char path[256];
    if (!dump) {
        sprintf(path, "jit-%d.dump", getpid());
        uint32_t header[10] = {0x4A695444, 1, sizeof header, 0, 0, getpid()};
        fwrite(header, sizeof header, 1, dump = fopen(path, "w+"));
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    }
    snprintf(path, sizeof path, "%s.src", name);
    record(dump, 2, (uint64_t[]){(uintptr_t)code, 1, (uintptr_t)code, 7}, 32, path);
    record(dump, 0, (uint64_t[]){0, (uintptr_t)code, (uintptr_t)code, sizeof LOOP, index++}, 40, name);
}

int main(int count, char **steps) {
    code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, LOOP, sizeof LOOP);
    __builtin___clear_cache(code, code + sizeof LOOP);
    const char *late = NULL;
    for (char **step = steps + 1; step < steps + count; step++) {
        if (!strncmp(*step, "run:", 4)) name_in_map(*step + 4);
        if (!strncmp(*step, "dump:", 5)) name_in_dump(*step + 5);
        if (!strncmp(*step, "late:", 5)) late = *step + 5;
        if (!strcmp(*step, "fork")) {
            if (fork()) return wait(NULL) < 0;
        } else if (!strcmp(*step, "wait")) {
            printf("%d\n", getpid()), fflush(stdout);
            while (getchar() > '\n') continue;
        } else {
            run();
        }
    }
    if (late) name_in_map(late);
    printf("%d\n", getpid());
}
