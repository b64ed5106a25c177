/* Manual regions, marks and counters for C and C++. MIT licence; copy this file into your project if you like.
 *
 *     TIMELOOM_REGION("solve");             until the end of the enclosing block
 *     timeloom_enter("phase 1"); ... timeloom_leave("phase 1");
 *     timeloom_mark("checkpoint");
 *     timeloom_counter("queue", 17);
 *     TIMELOOM_REGION_WITH("request", timeloom_string("url", url), timeloom_int("retries", n));
 *
 * There is nothing to link (before glibc 2.34, add -ldl). Outside `timeloom record` each call tests one
 * pointer. With TIMELOOM_DISABLE defined, or on another system than Linux, they do nothing at all.
 * Names are copied, so they may be built at run time. Names that end in `_` are private. */
#ifndef TIMELOOM_H
#define TIMELOOM_H

#ifdef __GNUC__
#pragma GCC system_header
#endif
#include <stddef.h>
#include <stdint.h>

enum { TIMELOOM_ENTER_, TIMELOOM_LEAVE_, TIMELOOM_MARK_, TIMELOOM_COUNTER_ };
enum { TIMELOOM_BOOL_ = 1, TIMELOOM_INT_, TIMELOOM_UINT_, TIMELOOM_DOUBLE_, TIMELOOM_POINTER_,
       TIMELOOM_TEXT_ };

/* Made by timeloom_int and its like, below. A list of them ends at one with no name. */
struct timeloom_argument {
    const char *name_;
    int type_;
    uint64_t number_; /* Of a text, its length, or all ones if it ends at a zero. */
    const void *text_;
};

#if defined(__linux__) && defined(__GNUC__) && !defined(TIMELOOM_DISABLE)

#include <dlfcn.h>
#include <errno.h>

#define TIMELOOM_INLINE_ static __inline__ __attribute__((always_inline, no_instrument_function, unused))

typedef unsigned (*timeloom_probe_)(int action, const char *name, unsigned code, double value);
typedef unsigned (*timeloom_probe_with_)(int action, const char *name, const struct timeloom_argument *list);

TIMELOOM_INLINE_ void *timeloom_find_(int with) {
    static void *probes[2] = {probes, probes}; /* They point here until they have been looked up. */
    void *found = __atomic_load_n(&probes[with], __ATOMIC_RELAXED);
    if (__builtin_expect(found == probes, 0)) {
        int error = errno;
        found = with ? dlsym(0, "timeloom_probe_annotate_with") : dlsym(0, "timeloom_probe_annotate");
        if (!found) dlerror();
        __atomic_store_n(&probes[with], found, __ATOMIC_RELAXED);
        errno = error;
    }
    return found;
}

TIMELOOM_INLINE_ unsigned timeloom_annotate_(int action, const char *name, unsigned code, double value) {
    void *found = timeloom_find_(0);
    return found ? ((timeloom_probe_)found)(action, name, code, value) : 0;
}

/* An older recorder gets the name alone. */
TIMELOOM_INLINE_ unsigned timeloom_with_(int action, const char *name, const struct timeloom_argument *list) {
    void *found = timeloom_find_(1);
    return found ? ((timeloom_probe_with_)found)(action, name, list) : timeloom_annotate_(action, name, 0, 0);
}

TIMELOOM_INLINE_ void timeloom_end_scope_(unsigned *code) {
    if (*code) timeloom_annotate_(TIMELOOM_LEAVE_, 0, *code, 0);
}

#define TIMELOOM_SCOPE_(entering, number) \
    __attribute__((cleanup(timeloom_end_scope_), unused)) unsigned timeloom_scope_##number = entering
#define TIMELOOM_NUMBERED_(entering, number) TIMELOOM_SCOPE_(entering, number)
#define TIMELOOM_UNTIL_END_(entering) TIMELOOM_NUMBERED_(entering, __COUNTER__)

#else

#define TIMELOOM_INLINE_ static inline
#define timeloom_annotate_(action, name, code, value) ((void)(name), (void)(value))
#define timeloom_find_(with) 0
#define timeloom_with_(action, name, list) ((void)(name), (void)(list), 0u)
#define TIMELOOM_UNTIL_END_(entering) (void)(entering)

#endif

#define TIMELOOM_REGION(name) TIMELOOM_UNTIL_END_(timeloom_annotate_(TIMELOOM_ENTER_, (name), 0, 0))

/* A region must be left on the thread, and within the instrumented function, that entered it. */
TIMELOOM_INLINE_ void timeloom_enter(const char *name) { timeloom_annotate_(TIMELOOM_ENTER_, name, 0, 0); }
TIMELOOM_INLINE_ void timeloom_leave(const char *name) { timeloom_annotate_(TIMELOOM_LEAVE_, name, 0, 0); }

/* An instant on this thread's timeline. */
TIMELOOM_INLINE_ void timeloom_mark(const char *name) { timeloom_annotate_(TIMELOOM_MARK_, name, 0, 0); }

/* The value, from now on, of one of this process's counters. */
TIMELOOM_INLINE_ void timeloom_counter(const char *name, double value) {
    timeloom_annotate_(TIMELOOM_COUNTER_, name, 0, value);
}

TIMELOOM_INLINE_ struct timeloom_argument timeloom_argument_(const char *name, int type, uint64_t number,
                                                             const void *text) {
    struct timeloom_argument argument;
    argument.name_ = name, argument.type_ = type, argument.number_ = number, argument.text_ = text;
    return argument;
}

/* Arguments. Texts are copied, and cut to 256 bytes. One that is NULL is logged as null. */
TIMELOOM_INLINE_ struct timeloom_argument timeloom_bool(const char *name, int value) {
    return timeloom_argument_(name, TIMELOOM_BOOL_, value != 0, NULL);
}
TIMELOOM_INLINE_ struct timeloom_argument timeloom_int(const char *name, int64_t value) {
    return timeloom_argument_(name, TIMELOOM_INT_, (uint64_t)value, NULL);
}
TIMELOOM_INLINE_ struct timeloom_argument timeloom_uint(const char *name, uint64_t value) {
    return timeloom_argument_(name, TIMELOOM_UINT_, value, NULL);
}
TIMELOOM_INLINE_ struct timeloom_argument timeloom_double(const char *name, double value) {
    union { double value; uint64_t bits; } both;
    both.value = value;
    return timeloom_argument_(name, TIMELOOM_DOUBLE_, both.bits, NULL);
}
TIMELOOM_INLINE_ struct timeloom_argument timeloom_pointer(const char *name, const void *value) {
    return timeloom_argument_(name, TIMELOOM_POINTER_, (uintptr_t)value, NULL);
}
TIMELOOM_INLINE_ struct timeloom_argument timeloom_string(const char *name, const char *value) {
    return timeloom_argument_(name, TIMELOOM_TEXT_, ~(uint64_t)0, value);
}
TIMELOOM_INLINE_ struct timeloom_argument timeloom_bytes(const char *name, const void *value, size_t size) {
    return timeloom_argument_(name, TIMELOOM_TEXT_, size, value);
}

/* The list lives in the expression that logs it, and so do any temporaries that it points into. */
#ifdef __cplusplus
extern "C++" {
template <size_t size>
TIMELOOM_INLINE_ const timeloom_argument *timeloom_list_(const timeloom_argument (&list)[size]) {
    return list;
}
}
#define TIMELOOM_LIST_(...) timeloom_list_({__VA_ARGS__})
#else
#define TIMELOOM_LIST_(...) ((const struct timeloom_argument[]){__VA_ARGS__})
#endif
#define TIMELOOM_END_ timeloom_int(NULL, 0)
#define TIMELOOM_WITH_(action, name, ...) \
    (!timeloom_find_(0) ? 0u : timeloom_with_(action, name, TIMELOOM_LIST_(__VA_ARGS__, TIMELOOM_END_)))

/* These take a name and one argument or more, and evaluate them only under `timeloom record`. */
#define TIMELOOM_REGION_WITH(name, ...) \
    TIMELOOM_UNTIL_END_(TIMELOOM_WITH_(TIMELOOM_ENTER_, name, __VA_ARGS__))
#define TIMELOOM_ENTER_WITH(name, ...) ((void)TIMELOOM_WITH_(TIMELOOM_ENTER_, name, __VA_ARGS__))
#define TIMELOOM_MARK_WITH(name, ...) ((void)TIMELOOM_WITH_(TIMELOOM_MARK_, name, __VA_ARGS__))

#endif
