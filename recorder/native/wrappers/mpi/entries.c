/* The exported functions. Each row of the table is defined as both MPI_NAME and PMPI_NAME.
 *
 * Fortran's bindings convert their arguments and then call one of these two, so no Fortran name is wrapped.
 * Only a thread's outermost call is logged: one that passes through both names counts once. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#include "mpi_wrappers.h"

enum { CALLERS = 256, ERROR_OTHER = 15 };

/* A function has up to four entries. A LARGE one takes 64-bit counts. */
enum { PROFILING = 1, LARGE = 2, VARIANTS = 4 };

/* What this process has learnt of a function. */
struct known {
    _Atomic uint64_t defined;
    void *_Atomic next[VARIANTS];
    _Atomic bool absent[VARIANTS]; /* Looking for it again would be slow. */
};

struct symbol {
    const struct function *function;
    struct known *known;
    uint16_t variant;
    uint16_t counts; /* A bit for each position that holds a 64-bit count. */
};

_Thread_local struct mpi_thread mpi_thread __attribute__((tls_model("initial-exec")));

/* Whether MPI is calling itself from a function that is not wrapped, as its file I/O does. */
static bool is_internal(const struct call *call) {
    static _Atomic word answers[CALLERS];
    word caller = (word)call->caller;
    _Atomic word *slot = &answers[(caller ^ caller >> 8) % CALLERS];
    word known = atomic_load_explicit(slot, memory_order_relaxed);
    if (known >> 1 == caller) return known & 1;
    Dl_info from, library;
    bool internal = dladdr(call->caller, &from) && dladdr(call->real, &library) &&
                    (from.dli_fbase == library.dli_fbase || strstr(from.dli_fname, "/mca_") ||
                     strstr(from.dli_fname, "/libmca_"));
    *slot = caller << 1 | internal;
    return internal;
}

static void leave(void) {
    timeloom_probe_leave(mpi_thread.inside);
    mpi_thread.inside = 0;
}

/* The unwinder calls this when an error handler throws, or the thread is cancelled. The compiler's own
 * cleanups would load libgcc_s into every recorded process. */
__attribute__((used)) _Unwind_Reason_Code mpi_personality(int version, _Unwind_Action actions) {
    (void)version;
    if (actions & _UA_CLEANUP_PHASE) leave();
    return _URC_CONTINUE_UNWIND;
}

static word dispatch(struct symbol symbol, word *arguments, const void *caller);

static struct symbol narrow(struct symbol symbol) {
    return (struct symbol){symbol.function, symbol.known, symbol.variant & PROFILING, 0};
}

static __attribute__((noinline)) void *find_next(struct symbol symbol, const void *caller) {
    char name[sizeof symbol.function->name + sizeof "P_c"];
    strcpy(stpcpy(stpcpy(name, symbol.variant & PROFILING ? "P" : ""), symbol.function->name),
           symbol.variant & LARGE ? "_c" : "");
    void *real = wrapped_real(&(struct wrapped){.name = name}, caller);
    symbol.known->next[symbol.variant] = real;
    return real;
}

/* A program that tests a weak symbol for MPI 4's large counts finds ours, even where its MPI has none. */
static __attribute__((noinline)) word narrowed(struct symbol symbol, word *arguments, const void *caller) {
    const struct function *function = symbol.function;
    int size = 0, inter = 0;
    for (int position = 1; position <= MOST_ARGUMENTS; position++)
        if (symbol.counts >> position & 1 && (int64_t)arguments[position] > INT_MAX) return ERROR_OTHER;
    if (!function->wide_arrays) return dispatch(narrow(symbol), arguments, caller);
    word comm = arguments[function->comm];
    int rank = 0;
    if (!abi.known || abi.is_inter(comm, &inter) || inter || abi.comm_size(comm, &size) ||
        abi.comm_rank(comm, &rank))
        return ERROR_OTHER;
    if (function->root && (int)arguments[function->root] != rank)
        return dispatch(narrow(symbol), arguments, caller);
    int *space = malloc((size_t)size * (size_t)__builtin_popcount(function->wide_arrays) * sizeof *space),
        *next = space;
    bool fits = space;
    for (int position = 1; fits && position <= MOST_ARGUMENTS; position++) {
        const int64_t *wide = (const int64_t *)arguments[position];
        bool ignored = position < 4 && function->in_place.count && arguments[1] == abi.in_place;
        if (!(function->wide_arrays >> position & 1) || !wide || ignored) continue;
        arguments[position] = (word)next;
        for (int index = 0; index < size; index++) fits &= (*next++ = (int)wide[index]) == wide[index];
    }
    word result = fits ? dispatch(narrow(symbol), arguments, caller) : ERROR_OTHER;
    /* A non-blocking operation may read its arrays until it completes, so they are never freed. */
    if (!fits || !function->request) free(space);
    return result;
}

static word handle(struct call *call) {
    enum handler handler = call->function->handler;
    /* As when MPI was started by MPI_Session_init, with no MPI_Init. */
    if (handler != BY_initialize && handler != BY_proceed &&
        !atomic_load_explicit(&abi.known, memory_order_acquire))
        return unfollowed(call);
#define CASE(name) \
    case BY_##name: return name(call);
    switch (handler) { HANDLERS(CASE) }
    return ERROR_OTHER;
}

static __attribute__((noinline)) word logged(struct call *call) {
    __asm__ volatile(".cfi_personality 0x1b, mpi_personality");
    mpi_thread.inside = call->code;
    call->entered = timeloom_probe_enter_timed(call->code);
    word result = handle(call);
    leave();
    return result;
}

static word dispatch(struct symbol symbol, word *arguments, const void *caller) {
    struct known *known = symbol.known;
    if (known->absent[symbol.variant]) return narrowed(symbol, arguments, caller);
    void *real = atomic_load_explicit(&known->next[symbol.variant], memory_order_relaxed);
    if (!real && !(real = find_next(symbol, caller))) {
        if (!(symbol.variant & LARGE) || !find_next(narrow(symbol), caller)) return ERROR_OTHER;
        known->absent[symbol.variant] = true;
        return narrowed(symbol, arguments, caller);
    }
    struct call call = {symbol.function, real, caller, arguments, symbol.variant & LARGE, 0, 0};
    if (!mpi_thread.inside && (call.code = wrapped_code_of(&known->defined, "MPI", symbol.function->name)) &&
        !(symbol.variant & PROFILING && is_internal(&call)))
        return logged(&call);
    /* An attribute's callback may free a communicator, whose handle must not keep its meaning. */
    return call.function->handler == BY_dissolve && abi.known ? dissolve(&call) : proceed(&call);
}

/* Every entry passes on as many words as the longest function takes. The surplus is read from the caller's
 * frame, and the callee ignores it. */
#define ENTRY(exported, name, variant, counts)                                                           \
    EXPORT word exported(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, \
                         word k, word l, word m) {                                                       \
        word arguments[] = {0, a, b, c, d, e, f, g, h, i, j, k, l, m};                                   \
        return dispatch((struct symbol){&function_##name, &known_##name, variant, counts}, arguments, CALLER()); \
    }

#define PLAIN(call, ...)                                                                 \
    static struct known known_##call;                                                    \
    static const struct function function_##call = {.name = "MPI_" #call, .handler = BY_##__VA_ARGS__}; \
    ENTRY(MPI_##call, call, 0, 0)                                                        \
    ENTRY(PMPI_##call, call, PROFILING, 0)

#define WIDE(name, counts, ...)                 \
    PLAIN(name, __VA_ARGS__)                    \
    ENTRY(MPI_##name##_c, name, LARGE, counts) \
    ENTRY(PMPI_##name##_c, name, LARGE | PROFILING, counts)

#include "table.h"
