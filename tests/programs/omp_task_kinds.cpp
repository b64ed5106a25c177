// Tasks whose arguments the runtime reads, writes or copies. It prints sums that any slip would change.
#include <omp.h>

#include <cstdint>
#include <cstdio>
#include <string>

struct alignas(128) Aligned {
    long value;
};

static long fib(int n) {
    if (n < 2) return n;
    long a, b;
#pragma omp task shared(a)
    a = fib(n - 1);
#pragma omp task shared(b) if (n % 3) final(n < 5)
    b = fib(n - 2);
#pragma omp taskwait
    return a + b;
}

int main() {
    long reduced = 0, last = 0, copied = 0, chain[20] = {1}, locked = 0, detached = 0, recursive = 0;
    omp_nest_lock_t lock;
    omp_init_nest_lock(&lock);
#pragma omp parallel num_threads(4)
#pragma omp single
    {
        std::string text(100, 'x');
        Aligned aligned{7};
        long large[5000] = {3};
#pragma omp taskloop reduction(+ : reduced) lastprivate(last) grainsize(7)
        for (long i = 0; i < 1000; i++) reduced += i, last = i;
#pragma omp taskloop firstprivate(text) num_tasks(900) nogroup
        for (unsigned long long i = 0; i < 1000; i++) {
#pragma omp atomic
            copied += text.size() + i;
        }
        for (int i = 0; i < 300; i++) {
#pragma omp task firstprivate(aligned, text)
            {
                omp_set_nest_lock(&lock), omp_set_nest_lock(&lock);
                locked += aligned.value + text.size();
                omp_unset_nest_lock(&lock), omp_unset_nest_lock(&lock);
            }
#pragma omp task firstprivate(large)
#pragma omp atomic
            copied += large[0];
        }
        omp_depend_t first;
#pragma omp depobj(first) depend(inout : chain[0])
        for (int i = 0; i < 2000; i++) {
#pragma omp task depend(in : chain[i % 20]) depend(inout : chain[(i + 1) % 20])
            chain[(i + 1) % 20] = (chain[i % 20] * 31 + i) % 1000003;
        }
#pragma omp task depend(depobj : first) depend(mutexinoutset : detached)
        chain[0]++;
#pragma omp taskwait depend(in : chain[0])
        // With many tasks pending, libgomp would run the next at once, and wait for its event for ever.
#pragma omp taskwait
        omp_event_handle_t event;
#pragma omp task detach(event) shared(detached)
        detached = 1;
        omp_fulfill_event(event);
        recursive = fib(18);
    }
    printf("%ld %ld %ld %ld %ld %ld %ld\n", reduced, last, copied, chain[0], locked, detached, recursive);
}
