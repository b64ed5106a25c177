/* Gives each communicator an id on which its members agree, without any message of ours.
 *
 * The id hashes the parent's id, the members, and how many communicators with these members were made from
 * that parent before. Every member took part in making each of those, and in the same order. */
#include <stdlib.h>
#include <string.h>

#include "mpi_wrappers.h"

struct tally {
    struct entry entry;
    uint64_t count;
};

static struct handles communicators;
static struct communicator *world;

/* The world's rank of each member, or NULL if one belongs to another job. Frees the group. */
static int *world_ranks(word group, int *size) {
    word everyone = 0;
    int *ranks = abi.group_size(group, size) ? NULL : calloc(2 * (size_t)*size, sizeof *ranks);
    bool good = ranks && !abi.comm_group(abi.world, &everyone);
    if (good) {
        for (int rank = 0; rank < *size; rank++) ranks[*size + rank] = rank;
        good = !abi.translate(group, *size, ranks + *size, everyone, ranks);
        abi.group_free(&everyone);
    }
    abi.group_free(&group);
    for (int rank = 0; good && rank < *size; rank++) good = ranks[rank] >= 0;
    if (!good) free(ranks);
    return good ? ranks : NULL;
}

static uint64_t hash_of(const int *ranks, int size) {
    uint64_t hash = 0;
    for (int rank = 0; rank < size; rank++) hash = mix(hash, (uint64_t)ranks[rank]);
    return hash;
}

/* All but the id. MPI answers these questions locally. */
static struct communicator *describe(word handle) {
    word group = 0;
    int inter = 0, size = 0, remote_size = 0;
    if (abi.is_inter(handle, &inter) || abi.comm_group(handle, &group)) return NULL;
    int *local = world_ranks(group, &size);
    int *remote = inter && !abi.remote_group(handle, &group) ? world_ranks(group, &remote_size) : NULL;
    int peers = inter ? remote_size : size;
    struct communicator *comm = NULL;
    if (local && (remote || !inter) && (comm = calloc(1, sizeof *comm + (size_t)peers * sizeof(int)))) {
        comm->inter = inter, comm->size = size + remote_size, comm->peers = peers;
        /* A sum, since the two sides of an intercommunicator see its groups in opposite order. */
        comm->members = hash_of(local, size) + hash_of(remote, remote_size);
        memcpy(comm->world_ranks, inter ? remote : local, (size_t)peers * sizeof(int));
        abi.comm_rank(handle, &comm->rank);
    }
    free(local);
    free(remote);
    return comm;
}

void communicator_release(struct communicator *comm) {
    if (!comm || --comm->users) return;
    for (size_t index = 0; index < comm->children.size; index++)
        for (struct entry *entry = comm->children.buckets[index], *next; entry; entry = next) {
            next = entry->next;
            free(entry);
        }
    free(comm->children.buckets);
    free(comm);
}

static void forget(word handle) {
    communicator_release((struct communicator *)handles_take(&communicators, handle));
}

static void keep(struct communicator *comm, word handle, uint64_t id) {
    comm->entry.handle = handle, comm->id = id, comm->users = 1;
    comm->noted = comm == world ? 0 : id;
    handles_put(&communicators, &comm->entry);
}

static void keep_child(struct communicator *comm, word handle, struct communicator *parent, int tag) {
    if (!comm) return;
    word key = mix(comm->members, (uint32_t)tag);
    struct tally *tally = (struct tally *)handles_find(&parent->children, key);
    if (!tally && (tally = calloc(1, sizeof *tally))) {
        tally->entry.handle = key;
        handles_put(&parent->children, &tally->entry);
    }
    if (tally)
        keep(comm, handle, mix(mix(parent->id, key), tally->count++));
    else
        free(comm);
}

bool communicators_begin(uint64_t job) {
    if (!(world = describe(abi.world))) return false;
    keep(world, abi.world, job);
    keep_child(describe(abi.self), abi.self, world, -2);
    return true;
}

struct communicator *communicator_of(const struct call *call) {
    word handle = handle_of(ARGUMENT(call, comm));
    struct entry *found = handle == abi.world ? &world->entry : handles_find(&communicators, handle);
    if (!found) NOTE(UNFOLLOWED, 0);
    return (struct communicator *)found;
}

/* The handle that a call has made, or the null one. */
static word made_by(const struct call *call, word result) {
    if (failed(result)) return abi.no_comm;
    word handle = handle_at(ARGUMENT(call, made), 0);
    forget(handle);
    return handle;
}

static int tag_of(const struct call *call) { return call->function->tag ? (int)ARGUMENT(call, tag) : -1; }

word derive(struct call *call) {
    word result = proceed(call), handle = made_by(call, result);
    struct communicator *parent = handle == abi.no_comm ? NULL : communicator_of(call);
    if (parent) keep_child(describe(handle), handle, parent, tag_of(call));
    return result;
}

/* The copy cannot be asked about while MPI_Comm_idup is under way, so the original is. */
word duplicate(struct call *call) {
    word result = proceed(call), handle = made_by(call, result);
    struct communicator *parent = handle == abi.no_comm ? NULL : communicator_of(call);
    if (parent) keep_child(describe(parent->entry.handle), handle, parent, -1);
    return result;
}

/* The two sides of MPI_Intercomm_create have no parent in common but the world. */
word bridge(struct call *call) {
    word result = proceed(call), handle = made_by(call, result);
    if (handle != abi.no_comm) keep_child(describe(handle), handle, world, -3);
    return result;
}

/* Forgets first, since another thread may be given the handle as soon as it is free. */
word dissolve(struct call *call) {
    word handle = call->arguments[1] ? handle_at(call->arguments[1], 0) : abi.world;
    if (handle != abi.world && handle != abi.self) forget(handle);
    return proceed(call);
}
