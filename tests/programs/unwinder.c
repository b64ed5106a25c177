/* Drives the sampler's unwinder for tests/fuzz/test_unwinder.py. Each command is a line, and gets one back.
 *
 *   map START END OFFSET PATH   maps a file
 *   stack PATH                  takes 17 registers and a stack from a file
 *   unwind CAPACITY             prints the chain
 *   sweep START END STEP        unwinds from each of these addresses, and prints how many had a caller
 *   evaluate PATH               prints the value of the expression in a file, or nothing
 *   forget                      frees all, and prints how many bytes are still allocated
 *
 * Numbers are hexadecimal. Each buffer has its exact size, so that AddressSanitizer sees any overrun. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

#include "../../recorder/native/unwind/unwind.h"

size_t __sanitizer_get_current_allocated_bytes(void);

enum { CPU_SECONDS = 20, SWEEP_CAPACITY = 8 };

static struct processes processes;
static struct module *modules;
static struct rule_cache cache;
static struct registers registers = {.known = ALL_REGISTERS};
static struct stack_copy stack;

static uint8_t *read_file(const char *path, void *head, size_t head_size, size_t *size) {
    FILE *file = fopen(path, "r");
    if (!file || fseek(file, 0, SEEK_END)) abort();
    *size = (size_t)ftell(file) - head_size;
    uint8_t *data = malloc(*size);
    rewind(file);
    if ((head && !fread(head, head_size, 1, file)) || fread(data, 1, *size, file) != *size) abort();
    fclose(file);
    return data;
}

static void print_chain(size_t capacity) {
    uint64_t *chain = malloc(capacity * sizeof *chain);
    size_t length = unwind(&cache, process_of(&processes, 1), registers, &stack, chain, capacity);
    for (size_t i = 0; i < length; i++) printf("%" PRIx64 " ", chain[i]);
    free(chain);
}

static void sweep(uint64_t start, uint64_t end, uint64_t step) {
    struct registers moved = registers;
    uint64_t chain[SWEEP_CAPACITY];
    size_t stepped = 0;
    for (uint64_t address = start; address < end; address += step) {
        moved.values[PROGRAM_COUNTER] = address;
        stepped += unwind(&cache, process_of(&processes, 1), moved, &stack, chain, SWEEP_CAPACITY) > 3;
    }
    printf("%zx", stepped);
}

static void print_value(const char *path) {
    struct module module = {0};
    uint64_t value;
    module.frames.data = read_file(path, NULL, 0, &module.frames.end);
    if (evaluate(&module, 0, &registers, &stack, NULL, &value)) printf("%" PRIx64, value);
    free((void *)module.frames.data);
}

static void forget(void) {
    processes_free(&processes);
    modules_free(modules);
    free((void *)stack.data);
    modules = NULL;
    stack = (struct stack_copy){0};
    memset(&cache, 0, sizeof cache);
    printf("%zx", __sanitizer_get_current_allocated_bytes());
}

int main(void) {
    static char line[4096], path[4096], output[4096];
    setvbuf(stdout, output, _IOLBF, sizeof output);
    for (uint64_t a, b, c; fgets(line, sizeof line, stdin); putchar('\n')) {
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS}, NULL); /* Ends a hang. */
        if (sscanf(line, "map %" SCNx64 " %" SCNx64 " %" SCNx64 " %[^\n]", &a, &b, &c, path) == 4) {
            struct module *module = module_named(&modules, path, (struct build_id){0}, 0);
            process_map(process_of(&processes, 1), (struct mapping){a, b, c, module});
        } else if (sscanf(line, "stack %[^\n]", path) == 1) {
            free((void *)stack.data);
            stack.data = read_file(path, registers.values, sizeof registers.values, &stack.size);
            stack.address = registers.values[STACK_POINTER];
        } else if (sscanf(line, "unwind %" SCNx64, &a) == 1) {
            print_chain(a);
        } else if (sscanf(line, "sweep %" SCNx64 " %" SCNx64 " %" SCNx64, &a, &b, &c) == 3) {
            sweep(a, b, c);
        } else if (sscanf(line, "evaluate %[^\n]", path) == 1) {
            print_value(path);
        } else if (!strcmp(line, "forget\n")) {
            forget();
        } else {
            abort();
        }
    }
}
