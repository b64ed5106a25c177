/* A writer waits for an early reader. A late one joins, and lets go before the early one does. */
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static void *writer(void *unused) {
    pthread_rwlock_wrlock(&lock);
    return unused;
}
static void *late(void *unused) {
    pthread_rwlock_rdlock(&lock);
    pthread_rwlock_unlock(&lock);
    return unused;
}
int main(void) {
    pthread_t waiting, passing;
    pthread_rwlock_rdlock(&lock);
    pthread_create(&waiting, 0, writer, 0);
    usleep(200000);
    pthread_create(&passing, 0, late, 0);
    pthread_join(passing, 0);
    pthread_rwlock_unlock(&lock);
    pthread_join(waiting, 0);
}
