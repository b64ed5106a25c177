/* Logs PyTorch's operators, such as aten::mm, through the callbacks that torch.profiler has its own from.
 * They come in any thread, with or without the GIL. */
#include "torch.h"

#include <stdio.h>
#include <string.h>

#include "python.h"

enum { SCOPE_FUNCTION, SCOPES = 10 }; /* Of at::RecordScope. */
enum { CACHE_SIZE = 1 << 12, PROBES = 16 };

/* at::RecordFunctionCallback, as it has been since 2.0. What is left at 0 is not asked for. */
struct callbacks {
    void *start, *end;
    double probability;
    bool scopes[SCOPES], wants[6];
};

static const char *(*name_of)(const void *call);

/* The code of a name in the low half, and a hash of it and of the recording above. */
static _Atomic uint64_t cache[CACHE_SIZE];

/* The names of operators by their codes. Each lasts at least while its operator is open. */
static struct named {
    uint32_t code;
    const char *name;
} operators[CACHE_SIZE];

static struct named *operator_of(uint32_t code) { return &operators[(code >> KIND_BITS) % CACHE_SIZE]; }

static __attribute__((noinline)) uint32_t define_within(const char *construct, const char *name) {
    char whole[256];
    snprintf(whole, sizeof whole, "%s @%s", construct, name);
    return timeloom_probe_define("OpenMP", whole, NULL);
}

static uint32_t code_of(const char *construct, const char *name) {
    uint64_t hash = recordings ^ (uintptr_t)construct << 16;
    for (const char *letter = name; *letter; letter++)
        hash = (hash ^ (uint8_t)*letter) * UINT64_C(0x100000001b3);
    hash *= UINT64_C(0x9e3779b97f4a7c15);
    _Atomic uint64_t *entry = NULL;
    for (uint64_t probe = 0, found = 1; probe < PROBES && found; probe++) {
        found = *(entry = &cache[((hash >> 20) + probe) % CACHE_SIZE]);
        if (found >> 32 == hash >> 32) return (uint32_t)found;
    }
    uint32_t code = construct ? define_within(construct, name) : timeloom_probe_define("PyTorch", name, NULL);
    if (code) *entry = hash >> 32 << 32 | code;
    return code;
}

uint32_t torch_construct(const char *construct) {
    if (!self.top || self.top->site != NAMED_SITE) return 0;
    struct named open = *operator_of(self.top->code);
    return open.name && open.code == self.top->code ? code_of(construct, open.name) : 0;
}

/* It returns a std::unique_ptr, which C++ does through memory. */
static __attribute__((used)) void *on_start(void **context, const void *call) {
    if (python_logging) {
        const char *name = name_of(call);
        uint32_t code = code_of(NULL, name);
        *operator_of(code) = (struct named){code, name};
        timeloom_probe_enter(code);
    }
    *context = NULL;
    return context;
}

#ifdef __aarch64__ /* There the result's address comes in a register of its own. */
void start_operator(void) __attribute__((visibility("hidden")));
__asm__(".text\n.balign 4\nstart_operator:\nhint 34\nmov x1, x0\nmov x0, x8\nb on_start");
#else
#define start_operator on_start
#endif

static void on_end(const void *call, void *context) {
    (void)context;
    if (python_logging) timeloom_probe_leave(code_of(NULL, name_of(call)));
}

static bool is_known_version(void) {
    object *module = python_module("torch.version");
    char version[TEXT_BYTES];
    python_attribute_text(module, "__version__", version);
    return !strncmp(version, "2.", 2);
}

void python_torch_watch(void) {
    if (name_of || !python_module("torch._C") || !is_known_version()) return;
    void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    uint64_t (*add)(struct callbacks) =
        library ? dlsym(library, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE") : NULL;
    if (add && (name_of = dlsym(library, "_ZNK2at14RecordFunction4nameEv")))
        add((struct callbacks){start_operator, on_end, 1, {[SCOPE_FUNCTION] = true}, {0}});
    dlerror(); /* Our failures are not the program's. */
}
