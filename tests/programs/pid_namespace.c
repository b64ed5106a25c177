/* Run it in a pid namespace of its own, as sandboxed builds are. Its second thread waits for a lock. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void light(void) { for (volatile long i = 0; i < 2000000; i++) continue; }
void heavy(void) { for (volatile long i = 0; i < 6000000; i++) continue; }

void *worker(void *unused) {
    pthread_mutex_lock(&lock);
    for (int i = 0; i < 10; i++) heavy();
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_mutex_lock(&lock);
    pthread_create(&thread, NULL, worker, NULL);
    for (int i = 0; i < 10; i++) light();
    pthread_mutex_unlock(&lock);
    pthread_join(thread, NULL);
    if (!fork()) abort();
    wait(NULL);
    return 7;
}
