// Ways into and out of a function, for `record --probe`. Usage: probed shapes|family|wait
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
static volatile int sink;

KEPT void leaf(void) { sink++; }
KEPT void tail(void) { sink++, leaf(); }
KEPT void through(void (*function)(void)) { sink++, function(); }
KEPT void descend(int levels) {
    if (levels) descend(levels - 1);
    sink++;
}
KEPT void branch(int way) {
    switch (way) {
    case 0: sink += 3; break;
    case 1: sink *= 5; break;
    case 2: sink ^= 7; break;
    case 3: sink -= 9; break;
    case 4: sink <<= 1; break;
    case 5: sink |= 64; break;
    }
    descend(0);
    sink++;
}

// A loop whose head is the entry, a tail call of itself, a conditional one, and a function of one instruction.
void count_down(int), count_again(int), maybe(int), nothing(void);
#define FUNCTION(name, code)                                                                                 \
    ".p2align 4; .globl " #name "; .type " #name ",@function;" #name ": .cfi_startproc;" code                \
    "; .cfi_endproc; .size " #name ",.-" #name ";"
__asm__(".text;" FUNCTION(count_down, "dec %edi; jg count_down; ret")
        FUNCTION(count_again, "dec %edi; jg 1f; ret; 1: push %rbx; .cfi_def_cfa_offset 16;"
                              "pop %rbx; .cfi_def_cfa_offset 8; jmp count_again")
        FUNCTION(maybe, "test %edi,%edi; jne leaf; push %rax; .cfi_def_cfa_offset 16; call nothing;"
                        "pop %rax; .cfi_def_cfa_offset 8; ret")
        FUNCTION(restartable, "lea 1f(%rip),%rax; ret; .pushsection __rseq_cs,\"aw\"; 1: .quad 0; .popsection")
        FUNCTION(nothing, "ret") FUNCTION(overlapping, "jmp 1f+1; 1: mov $0xc3c3c3c3,%eax; ret"));

KEPT void *work(void *unused) {
    for (int i = 0; i < 100; i++) leaf();
    sink++;
    return unused;
}

static void *work_when_told(void *unused) {
    getchar();
    return work(unused);
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    pthread_t threads[3];
    if (!strcmp(mode, "shapes")) {
        tail(), through(leaf), descend(3), count_down(10), count_again(3), maybe(0), maybe(1);
        for (int way = 0; way < 6; way++) branch(way);
    } else if (!strcmp(mode, "family")) {
        for (int i = 0; i < 3; i++)
            if (pthread_create(&threads[i], NULL, work, NULL)) return 1;
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < 8; i++) {
            pid_t child = fork();
            if (child < 0) return 1;
            if (child) continue;
            work(NULL), usleep(1000 * i), work(NULL);
            execl(words[0], words[0], (char *)NULL);
        }
        while (wait(NULL) > 0) {}
    } else if (!strcmp(mode, "wait")) {
        pthread_create(&threads[0], NULL, work_when_told, NULL);
        puts("ready"), fflush(stdout);
        pthread_join(threads[0], NULL);
    }
    work(NULL);
    return 0;
}
