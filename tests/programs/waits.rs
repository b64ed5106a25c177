// Waits in Rust's standard library. Each waiter is named for its part, and main goes on once it sleeps.
use std::sync::{mpsc, Arc, Barrier, Condvar, Mutex, RwLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

fn asleep(name: &str) -> bool {
    std::fs::read_dir("/proc/self/task").unwrap().flatten().any(|task| {
        let text = std::fs::read_to_string(task.path().join("stat")).unwrap_or_default();
        text.contains(&format!("({name}) S"))
            && std::fs::read_to_string(task.path().join("syscall")).map_or(false, |call| {
                // The operation is a private FUTEX_WAIT_BITSET, which the probe's own waits are not.
                call.split(' ').nth(2) == Some("0x89")
            })
    })
}

fn waiter(name: &str, body: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let handle = thread::Builder::new().name(name.into()).spawn(body).unwrap();
    while !asleep(name) {
        thread::sleep(Duration::from_micros(200));
    }
    handle
}

static MUTEX: Mutex<bool> = Mutex::new(false);
static RWLOCK: RwLock<()> = RwLock::new(());
static CONDVAR: Condvar = Condvar::new();

fn after<T>(handle: JoinHandle<()>, wake: impl FnOnce() -> T) {
    wake();
    handle.join().unwrap();
}

fn main() {
    let held = MUTEX.lock();
    after(waiter("mutex", || drop(MUTEX.lock())), || drop(held));
    let held = RWLOCK.write();
    after(waiter("reader", || drop(RWLOCK.read())), || drop(held));
    let held = RWLOCK.read();
    after(waiter("writer", || drop(RWLOCK.write())), || drop(held));
    after(waiter("condvar", || drop(CONDVAR.wait(MUTEX.lock().unwrap()))), || CONDVAR.notify_one());
    let (sender, receiver) = mpsc::channel();
    after(waiter("channel", move || receiver.recv().unwrap()), || sender.send(()));
    let parked = waiter("park", thread::park);
    let thread = parked.thread().clone();
    after(parked, || thread.unpark());
    let barrier = Arc::new(Barrier::new(2));
    let other = barrier.clone();
    after(waiter("barrier", move || drop(other.wait())), || barrier.wait());
    thread::park_timeout(Duration::from_millis(5));
}
