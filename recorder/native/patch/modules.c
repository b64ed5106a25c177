/* Asks the recorder about each module as it is loaded, and patches those that it has a plan for.
 * That happens before a module's constructors, so no thread can be running its code. */
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../probe/environment.h"
#include "../probe/linking.h"
#include "patch.h"

enum { MOST_MODULES = 1 << 14, NAP_MS = 50, NAPS_WITHOUT_HEARTBEAT = 10 };
/* The reach is within a jump, and below ASan's shadow. */
enum { REACH = 0x70000000, FIRST_STEP = 1 << 16, STEP_GROWTH = 8 };

/* The loader's lock guards these. */
static struct known {
    const struct link_map *map;
    uintptr_t bias;
    struct plan *plan;
} *known;
static size_t known_count;

/* Other threads read these at any time, so a plan stays mapped, and serves again if its module comes back. */
static struct plan *_Atomic plans;

const struct patch_site *modules_function_at(uintptr_t address) {
    for (const struct plan *plan = plans; plan; plan = plan->next) {
        const struct patched_range *range =
            plan_search(plan, TABLE_RANGES, sizeof *range, address - plan->bias);
        if (plan->live && range && address - plan->bias < range->end)
            return (const void *)((const char *)plan + range->site);
    }
    return NULL;
}

/* For patch/preload: the instruction that a stub stands for, and the bytes that the stub has pushed. */
EXPORT uintptr_t timeloom_probe_stub_origin(uintptr_t address, uint32_t *depth) {
    for (const struct plan *plan = plans; plan; plan = plan->next) {
        const struct stub_row *row = plan_row(plan, address - (uintptr_t)plan);
        if (row) *depth = row->depth;
        if (row) return plan->bias + row->address;
    }
    return 0;
}

/* The recorder's descriptor of the module's plan, or -1. A first analysis may take minutes. */
static int await_plan(uint32_t module) {
    _Atomic uint32_t *treatment = &arena->functions[module].treatment;
    if (module != UNDEFINED && *treatment == TREATMENT_AWAITED) futex_wake(&arena->log_size);
    for (uint32_t naps = 0; module != UNDEFINED && *treatment == TREATMENT_AWAITED;) {
        uint32_t heartbeat = arena->heartbeat;
        if (naps == NAPS_WITHOUT_HEARTBEAT || arena->closed || !robust_held(&arena->draining)) break;
        futex_wait(treatment, TREATMENT_AWAITED, NAP_MS);
        naps = heartbeat == arena->heartbeat ? naps + 1 : 0;
    }
    return *treatment >= TREATMENT_PATCH ? (int)(*treatment - TREATMENT_PATCH) : -1;
}

/* The plan lies beside the arena, among the recorder's descriptors. */
static int open_plan(int descriptor) {
    const char *address = environment_setting(SET_ARENA);
    char path[96] = {0}, *end = path + strcspn(address, " ");
    if (end + 16 > path + sizeof path) return -1;
    memcpy(path, address, (size_t)(end - path));
    while (end > path && end[-1] != '/') *--end = '\0';
    for (int rest = descriptor; rest >= 10; rest /= 10) end++;
    for (int rest = descriptor; end[0] != '/'; rest /= 10) *end-- = (char)('0' + rest % 10);
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

static bool reaches(uintptr_t place, const struct plan *plan, uintptr_t bias) {
    uintptr_t start = bias + plan->start;
    return later(place + plan->size, bias + plan->end) - (place < start ? place : start) < INT32_MAX;
}

/* Below the module, as its heap grows upwards. One at a low address has space only far above. */
static struct plan *map_near(int file, const struct plan *header, uintptr_t bias) {
    uintptr_t start = bias + header->start, top = start > REACH ? start : REACH, hint = 0;
    for (uintptr_t below = header->size + FIRST_STEP; below < REACH;
         below += FIRST_STEP + below / STEP_GROWTH) {
        struct plan *plan = mmap((void *)hint, header->size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
        if (plan == MAP_FAILED) return NULL;
        if (reaches((uintptr_t)plan, header, bias)) return plan;
        munmap(plan, header->size);
        hint = (top - below) & -(uintptr_t)FIRST_STEP;
    }
    return NULL;
}

static void adjust(struct plan *plan, enum table table, uintptr_t amount) {
    const uint32_t *offsets = plan_table(plan, table);
    typedef uint32_t unaligned __attribute__((aligned(1), may_alias));
    for (uint32_t index = 0; index < plan->tables[table].count; index++)
        *(unaligned *)((char *)plan + offsets[index]) += (uint32_t)amount;
}

static bool relocate(struct plan *plan, uintptr_t bias) {
    void *code = plan_table(plan, TABLE_CODE);
    if (mprotect(code, plan->tables[TABLE_CODE].count, PROT_READ | PROT_WRITE)) return false;
    adjust(plan, TABLE_TO_MODULE, bias - plan->bias);
    adjust(plan, TABLE_TO_PLAN, plan->bias - bias);
    plan->bias = bias;
    return !mprotect(code, plan->tables[TABLE_CODE].count, PROT_READ | PROT_EXEC);
}

static struct plan *map_plan(int descriptor, uint32_t module, uintptr_t bias) {
    struct plan *plan = plans;
    while (plan && (plan->live || plan->module != module || !reaches((uintptr_t)plan, plan, bias)))
        plan = plan->next;
    if (plan) return plan;
    int file = open_plan(descriptor);
    if (file < 0) return NULL;
    struct plan *header = mmap(NULL, sizeof *header, PROT_READ, MAP_PRIVATE, file, 0);
    if (header != MAP_FAILED) {
        plan = map_near(file, header, bias);
        munmap(header, sizeof *header);
    }
    syscall(SYS_close, file);
    if (!plan) return NULL;
    adjust(plan, TABLE_TO_THREAD, (uintptr_t)&self.stub_cells - (uintptr_t)__builtin_thread_pointer());
    adjust(plan, TABLE_TO_CELLS, plan->first_cell * sizeof(union cell));
    plan->trampoline = stubs_trampoline;
    plan->values_trampoline = stubs_values_trampoline;
    plan->bias = (uintptr_t)plan; /* A plan is written as if it lay at its module's address 0. */
    plan->module = module;
    plan->next = plans;
    plans = plan;
    return plan;
}

/* The module may be libc, so nothing is called while it is half changed. */
static bool visit_edits(const struct plan *plan, bool writes) {
    const struct edit *edit = plan_table(plan, TABLE_EDITS), *end = edit + plan->tables[TABLE_EDITS].count;
    const uint8_t *bytes = plan_table(plan, writes ? TABLE_NEW : TABLE_OLD);
    for (; edit < end; edit++) {
        volatile uint8_t *code = (uint8_t *)(plan->bias + edit->address);
        for (uint32_t index = 0; index < edit->size; index++, bytes++)
            if (writes) code[index] = *bytes;
            else if (code[index] != *bytes) return false;
    }
    return true;
}

static bool apply(struct plan *plan) {
    uintptr_t start = (plan->bias + plan->edits_start) & -(uintptr_t)getpagesize();
    size_t size = plan->bias + plan->edits_end - start;
    if (mprotect((void *)start, size, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
    plan->live = visit_edits(plan, true);
    mprotect((void *)start, size, PROT_READ | PROT_EXEC);
    patching.interpreter |= !!(plan->traits & PLAN_OF_INTERPRETER);
    if (plan->traits & PLAN_WATCHES_SECCOMP) foreign_begin(plan->trusted_filters);
    return true;
}

/* A stub that stands for a call writes its return address, which such a stack would refuse. */
static bool has_shadow_stack(void) {
    uint64_t pointer = 0;
    __asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(pointer)); /* rdsspq, or else a no-op. */
    return pointer;
}

/* Its definition is the question. False for the vDSO and our own libraries. */
static bool ask_about(const struct link_map *map, struct definition *place) {
    if (*map->l_name && (!strchr(map->l_name, '/') || strstr(map->l_name, "/libtimeloom-"))) return false;
    define_place(place, (uintptr_t)map->l_ld);
    return true;
}

static struct plan *patch(const struct link_map *map, bool may_be_running) {
    struct definition place = {0};
    if (!ask_about(map, &place)) return NULL;
    int descriptor = await_plan(place.module);
    if (descriptor < 0 && arena->functions[place.module].treatment != TREATMENT_AWAITED) return NULL;
    struct plan *plan = descriptor < 0 ? NULL : map_plan(descriptor, place.module, map->l_addr);
    enum unseen reason = may_be_running ? UNSEEN_RUNNING : UNSEEN_UNPATCHED;
    if (plan && !may_be_running && !has_shadow_stack() && relocate(plan, map->l_addr)) {
        if (!visit_edits(plan, false)) reason = UNSEEN_ALTERED;
        else if (apply(plan)) return plan;
    }
    const char *name = *map->l_name ? map->l_name : plan ? plan->path : "The program";
    define(&(struct description){{.kind = DEFINE_UNSEEN, .address = reason}, {name}}, QUOTA_PATTERNS);
    return NULL;
}

/* The loader keeps its list in order, and adds at the end. Returns the first module that is new. */
static const struct link_map *forget_unloaded(void) {
    const struct link_map *map = _r_debug.r_map;
    size_t kept = 0;
    for (const struct known *module = known; module < known + known_count; module++) {
        if (map == module->map && map->l_addr == module->bias) {
            known[kept++] = *module;
            map = map->l_next;
        } else if (module->plan) {
            module->plan->live = false;
        }
    }
    if (kept < known_count) {
        unloads++;
        process_close_fast_paths();
    }
    known_count = kept;
    return map;
}

void modules_update(uintptr_t sp, bool may_be_running) {
    if (_r_debug.r_state != RT_CONSISTENT || switched_off) return;
    struct section section;
    /* A thread that has logged nothing gets no stream for this. */
    bool open = self.slot ? section_open_at(&section, sp, &(struct frame){0}, 0)
                          : (section_hold(&section, sp), false);
    struct waiting waiting = {.start_ticks = read_ticks(arena->use_tsc), .start_ns = monotonic_ns()};
    if (!view_whole_arena()) count(COUNT_LOST_THREADS, 1);
    const struct link_map *first = forget_unloaded();
    /* On a busy machine each wait for the recorder takes milliseconds, so it gets all questions at once. */
    for (const struct link_map *map = first; map && whole_arena == arena; map = map->l_next)
        ask_about(map, &(struct definition){0});
    for (const struct link_map *map = first; map && whole_arena == arena; map = map->l_next)
        if (known_count < MOST_MODULES)
            known[known_count++] = (struct known){map, map->l_addr, patch(map, may_be_running)};
    if (open) waiting_end(&waiting);
    section_close(&section);
}

/* From the first constructor of the process. */
EXPORT void timeloom_probe_patch(void) {
    struct stat tasks;
    if (!section_ready() || !(arena->policy & POLICY_PATCH) ||
        !(known = allocate(MOST_MODULES * sizeof *known)))
        return;
    steps_prepare();
    patching = (struct patching){frames_reveal, stubs_replay, cells_free, vectors_keep, false};
    /* Before glibc 2.34, libpthread comes first, and other constructors may have started threads. */
    modules_update(STACK_POINTER(), !stat("/proc/self/task", &tasks) && tasks.st_nlink > 3);
    NO_TAIL_CALL();
}

/* For patch/preload: a function of the module that called, or else of the first other one that has it. */
EXPORT void *timeloom_probe_find_next(const char *name, const void *caller) {
    static _Thread_local struct {
        uint64_t tag; /* The caller, and above it how many libraries had been unloaded. */
        void *function;
    } last __attribute__((tls_model("initial-exec")));
    uint64_t tag = caller ? (uintptr_t)caller ^ unloads << 48 : 0;
    if (tag && last.tag == tag) return last.function;
    void *found = NULL;
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
        void *own = strstr(map->l_name, "/libtimeloom-") ? NULL : linked_function(linked_of(map), name);
        if (own && (!found || ((uintptr_t)caller > map->l_addr && caller < (const void *)map->l_ld)))
            found = own;
    }
    last.tag = 0;
    last.function = found;
    atomic_signal_fence(memory_order_seq_cst);
    last.tag = tag;
    return found;
}
