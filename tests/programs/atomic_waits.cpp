// The waits of C++20. Each waiter is named for its part, and main goes on once it sleeps on a futex.
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <fstream>
#include <future>
#include <latch>
#include <mutex>
#include <semaphore>
#include <string>
#include <thread>

static std::thread waiter(const char *name, auto body) {
    static std::atomic<int> tid;
    tid = 0;
    std::thread thread([=] { prctl(PR_SET_NAME, name), tid = gettid(), body(); });
    for (long call = 0; call != SYS_futex; usleep(200))
        std::ifstream("/proc/" + std::to_string(tid) + "/syscall") >> call;
    return thread;
}

static void scene(const char *name, auto wait, auto wake) {
    std::thread thread = waiter(name, wait);
    wake();
    thread.join();
}

static std::thread late;
static void guarded() {
    static int value = (late = waiter("static", guarded), 1);
    (void)value;
}

int main() {
    static std::atomic<int> number;
    scene("atomic", [] { number.wait(0); }, [] { number = 1, number.notify_one(); });
    static std::atomic<bool> flag;  // Its futex is one of the library's.
    scene("flag", [] { flag.wait(false); }, [] { flag = true, flag.notify_all(); });
    static std::latch latch(1);
    scene("latch", [] { latch.wait(); }, [] { latch.count_down(); });
    static std::barrier barrier(2);
    scene("barrier", [] { barrier.arrive_and_wait(); }, [] { barrier.arrive_and_wait(); });
    static std::binary_semaphore semaphore(0);
    scene("semaphore", [] { semaphore.acquire(); }, [] { semaphore.release(); });
    static std::promise<void> promise;
    scene("future", [] { promise.get_future().wait(); }, [] { promise.set_value(); });
    guarded(), late.join();

    static std::once_flag once, failing;
    std::call_once(once, [] { late = waiter("once", [] { std::call_once(once, [] {}); }); });
    late.join();
    try {
        std::call_once(failing, [] {
            late = waiter("heir", [] { std::call_once(failing, [] {}); });
            throw 1;
        });
    } catch (int) {
        late.join();
    }
}
