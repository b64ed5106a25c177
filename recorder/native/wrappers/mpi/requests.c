/* Follows non-blocking and persistent operations from their start to their completion. */
#include <stdlib.h>

#include "mpi_wrappers.h"

enum { FEW = 16 };

static struct handles requests;

void request_keep(const struct operation *operation, const struct call *call) {
    struct operation *kept = malloc(sizeof *kept);
    if (!kept) {
        operation_end(operation, WITHDRAWN);
        NOTE(UNFOLLOWED, 0);
        return;
    }
    *kept = *operation;
    kept->entry.handle = handle_at(ARGUMENT(call, request), 0);
    kept->comm->users++;
    handles_put(&requests, &kept->entry);
}

static void drop(struct operation *operation) {
    if (operation->active) operation_end(operation, ABANDONED);
    communicator_release(operation->comm);
    free(operation);
}

static size_t length_of(const struct call *call) {
    int length = call->function->length ? (int)ARGUMENT(call, length) : 1;
    return length > 0 && ARGUMENT(call, requests) ? (size_t)length : 0;
}

word start(struct call *call) {
    word result = proceed(call);
    /* Each gets a tick of its own, since that time orders and names it. */
    for (size_t index = 0; index < length_of(call); index++, call->entered++) {
        struct entry *found =
            failed(result) ? NULL : handles_find(&requests, handle_at(ARGUMENT(call, requests), index));
        if (found)
            operation_start((struct operation *)found, call);
        else
            NOTE(UNFOLLOWED, 0);
    }
    return result;
}

static void note_completed(const struct call *call, struct operation **taken, size_t length) {
    const struct function *function = call->function;
    word statuses = ARGUMENT(call, status);
    if (function->flag && !*(int *)ARGUMENT(call, flag)) return;
    /* MPI_Waitsome has a count and indices, MPI_Waitany one index, and the others complete everything. */
    const int *indices = function->indices ? (int *)ARGUMENT(call, indices)
                         : function->index ? (int *)ARGUMENT(call, index)
                                           : NULL;
    int count = function->indices ? *(int *)ARGUMENT(call, index) : function->index ? 1 : (int)length;
    for (int done = 0; done < count; done++) {
        size_t index = (size_t)(indices ? indices[done] : done);
        if (index < length && taken[index]) operation_complete(taken[index], call, statuses, (size_t)done);
    }
}

/* Entries leave the table during the call: another thread may be given a handle as soon as it is free. */
word complete(struct call *call) {
    struct {
        struct operation *taken;
        union status status;
    } few[FEW];
    size_t length = length_of(call), followed = 0;
    void *space = length <= FEW ? few : malloc(length * sizeof *few);
    if (!space) return unfollowed(call);
    struct operation **taken = space;
    word handles = ARGUMENT(call, requests);
    for (size_t index = 0; index < length; index++)
        followed += !!(taken[index] = (struct operation *)handles_take(&requests, handle_at(handles, index)));
    if (followed && ARGUMENT(call, status) == abi.no_status) ARGUMENT(call, status) = (word)(taken + length);

    word result = proceed(call);
    if (followed && failed(result)) NOTE(UNFOLLOWED, 0);
    if (followed && !failed(result)) note_completed(call, taken, length);
    for (size_t index = 0; followed && index < length; index++) {
        if (!taken[index]) continue;
        if (handle_at(handles, index) == taken[index]->entry.handle)
            handles_put(&requests, &taken[index]->entry);
        else
            drop(taken[index]);
    }
    if (space != few) free(space);
    return result;
}

/* A receive's status says whether it was cancelled. A send has been noted by then, for good. */
word cancel(struct call *call) {
    struct entry *found =
        length_of(call) ? handles_find(&requests, handle_at(ARGUMENT(call, requests), 0)) : NULL;
    return found && ((struct operation *)found)->kind == RECEIVING ? proceed(call) : unfollowed(call);
}

word discard(struct call *call) {
    struct entry *found =
        length_of(call) ? handles_take(&requests, handle_at(ARGUMENT(call, requests), 0)) : NULL;
    if (found) drop((struct operation *)found);
    return proceed(call);
}
