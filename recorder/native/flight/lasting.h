/* What stays true after the segment that told it has gone: the latest value of each key, by owner. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

struct owner;

struct fact {
    struct owner *owner;
    uint64_t key, order;
    TAILQ_ENTRY(fact) of_owner;
    size_t size;
    uint64_t value[];
};

/* A thread, or with a tid of 0 a process. */
struct owner {
    uint32_t pid, tid;
    bool gone; /* At the last look. */
    void *keys; /* A tree of tsearch. */
    TAILQ_HEAD(, fact) facts; /* Oldest first. */
    LIST_ENTRY(owner) others;
};

struct lasting {
    void *ids; /* A tree of tsearch. */
    LIST_HEAD(, owner) owners;
    uint64_t order, next_look;
    size_t count;
};

#pragma GCC visibility push(hidden)

/* Each gives NULL for what is not there, or finds no memory, and takes NULL for an owner. */
struct owner *lasting_owner(struct lasting *lasting, uint32_t pid, uint32_t tid, bool create);
struct fact *lasting_get(struct owner *owner, uint64_t key);
/* The fact counts as the newest. */
struct fact *lasting_put(struct lasting *lasting, struct owner *owner, uint64_t key, const void *value,
                         size_t size);
void lasting_remove(struct lasting *lasting, struct fact *fact);
void lasting_forget(struct lasting *lasting, struct owner *owner);

/* Forgets the owners that have ended unnoticed. They stay for a second, as late records may refer to them. */
void lasting_prune(struct lasting *lasting, uint64_t now);

/* All facts, oldest first and ended by NULL, to be freed. */
struct fact **lasting_all(const struct lasting *lasting);

void lasting_free(struct lasting *lasting);

#pragma GCC visibility pop
