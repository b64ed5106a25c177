#include "lasting.h"

#include <errno.h>
#include <search.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

#include "../processes.h"

enum { LOOK_NS = 1000000000 };

static int compared(uint64_t one, uint64_t other) { return (one > other) - (one < other); }

static int by_ids(const void *left, const void *right) {
    const struct owner *one = left, *other = right;
    return one->pid != other->pid ? compared(one->pid, other->pid) : compared(one->tid, other->tid);
}

static int by_key(const void *one, const void *other) {
    return compared(((const struct fact *)one)->key, ((const struct fact *)other)->key);
}

static int by_order(const void *one, const void *other) {
    return compared((*(struct fact *const *)one)->order, (*(struct fact *const *)other)->order);
}

struct owner *lasting_owner(struct lasting *lasting, uint32_t pid, uint32_t tid, bool create) {
    struct owner wanted = {.pid = pid, .tid = tid}, **found = tfind(&wanted, &lasting->ids, by_ids);
    if (found || !create) return found ? *found : NULL;
    struct owner *owner = malloc(sizeof *owner);
    if (owner) *owner = wanted;
    if (!owner || !tsearch(owner, &lasting->ids, by_ids)) {
        free(owner);
        return NULL;
    }
    TAILQ_INIT(&owner->facts);
    LIST_INSERT_HEAD(&lasting->owners, owner, others);
    return owner;
}

struct fact *lasting_get(struct owner *owner, uint64_t key) {
    struct fact **found = owner ? tfind(&(struct fact){.key = key}, &owner->keys, by_key) : NULL;
    return found ? *found : NULL;
}

struct fact *lasting_put(struct lasting *lasting, struct owner *owner, uint64_t key, const void *value,
                         size_t size) {
    if (!owner) return NULL;
    struct fact *fact = lasting_get(owner, key);
    if (fact && fact->size == size) {
        TAILQ_REMOVE(&owner->facts, fact, of_owner);
    } else {
        lasting_remove(lasting, fact);
        if ((fact = malloc(sizeof *fact + size))) *fact = (struct fact){owner, key, .size = size};
        if (!fact || !tsearch(fact, &owner->keys, by_key)) {
            free(fact);
            return NULL;
        }
        lasting->count++;
    }
    TAILQ_INSERT_TAIL(&owner->facts, fact, of_owner);
    fact->order = lasting->order++;
    memcpy(fact->value, value, size);
    return fact;
}

void lasting_remove(struct lasting *lasting, struct fact *fact) {
    if (!fact) return;
    tdelete(fact, &fact->owner->keys, by_key);
    TAILQ_REMOVE(&fact->owner->facts, fact, of_owner);
    lasting->count--;
    free(fact);
}

void lasting_forget(struct lasting *lasting, struct owner *owner) {
    if (!owner) return;
    while (!TAILQ_EMPTY(&owner->facts)) lasting_remove(lasting, TAILQ_FIRST(&owner->facts));
    tdelete(owner, &lasting->ids, by_ids);
    LIST_REMOVE(owner, others);
    free(owner);
}

/* A signal of 0 only asks. */
static bool has_gone(const struct owner *owner) {
    if (!owner->pid || owner->pid >= SERIAL_PID) return false;
    long failed = owner->tid ? syscall(SYS_tgkill, owner->pid, owner->tid, 0) : kill((pid_t)owner->pid, 0);
    return failed && errno == ESRCH;
}

void lasting_prune(struct lasting *lasting, uint64_t now) {
    if (now < lasting->next_look) return;
    lasting->next_look = now + LOOK_NS;
    for (struct owner *owner = LIST_FIRST(&lasting->owners), *next; owner; owner = next) {
        bool was_gone = owner->gone;
        next = LIST_NEXT(owner, others);
        if ((owner->gone = has_gone(owner)) && was_gone) lasting_forget(lasting, owner);
    }
}

struct fact **lasting_all(const struct lasting *lasting) {
    struct fact **all = calloc(lasting->count + 1, sizeof *all), **next = all;
    if (!all) return NULL;
    const struct owner *owner;
    struct fact *fact;
    LIST_FOREACH(owner, &lasting->owners, others) TAILQ_FOREACH(fact, &owner->facts, of_owner) *next++ = fact;
    qsort(all, lasting->count, sizeof *all, by_order);
    return all;
}

void lasting_free(struct lasting *lasting) {
    while (!LIST_EMPTY(&lasting->owners)) lasting_forget(lasting, LIST_FIRST(&lasting->owners));
}
