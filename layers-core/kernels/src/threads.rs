//! The threads that kernels run on.
//!
//! A training step is hundreds of operations of some microseconds each, which is less than it takes to
//! wake a sleeping thread. So workers stay awake for a moment after each job, and the caller works too and
//! never waits for a worker that has not begun. How work is divided depends on [`count`] alone, never on
//! which thread takes which part, so results repeat bit for bit.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a thread with nothing to do stays awake.
const LINGER: Duration = Duration::from_micros(200);

/// The fewest floats that are worth handing to another thread for one cheap pass.
const GRAIN: usize = if cfg!(test) { 16 } else { 16 * 1024 };

/// The most threads that can be asked for.
pub const MOST: usize = 1024;

static COUNT: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.trim().parse().ok());
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    AtomicUsize::new(asked.filter(|&count| count > 0).unwrap_or_else(cores).min(MOST))
});

/// Locked for the length of a job.
static WORKERS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());
static JOB: Mutex<Option<Arc<Job>>> = Mutex::new(None);
static JOBS_POSTED: AtomicUsize = AtomicUsize::new(0);

thread_local!(static IN_TASK: Cell<bool> = const { Cell::new(false) });

/// How many threads an operation may use, the caller included.
pub fn count() -> usize {
    #[cfg(test)]
    if let Some(machine) = super::tests::MACHINE.get() {
        return machine.threads;
    }
    COUNT.load(Ordering::Relaxed)
}

pub fn set_count(count: usize) {
    COUNT.store(count.clamp(1, MOST), Ordering::Relaxed);
}

pub(super) fn is_in_task() -> bool {
    IN_TASK.get()
}

/// How many threads to divide work among: one, inside work that is already divided.
pub(super) fn free() -> usize {
    if IN_TASK.get() { 1 } else { count() }
}

/// How many of `items`, each costing a pass over `cost` floats, to put in one task. Never zero.
pub(super) fn share(items: usize, cost: usize) -> usize {
    let (threads, worthwhile) = (free(), items.saturating_mul(cost) / GRAIN);
    let tasks = if threads == 1 || worthwhile < threads {
        worthwhile.clamp(1, threads)
    } else {
        threads * (worthwhile / threads).min(4)
    };
    items.div_ceil(tasks).max(1)
}

/// Calls `task` on each item, in parallel.
pub(super) fn for_each<T: Send>(items: impl Iterator<Item = T>, task: impl Fn(T) + Sync) {
    let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
    run(items.len(), &|index| {
        if let Some(item) = items[index].lock().take() {
            task(item);
        }
    });
}

/// Divides `data` into groups of whole rows, and calls `task` with each group's first row and its elements.
pub(super) fn for_rows<T: Send>(
    data: &mut [T],
    width: usize,
    cost: usize,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    if data.is_empty() {
        return;
    }
    // Single elements go by the cache line.
    let rows = share(data.len().div_ceil(width), width.saturating_mul(cost));
    let rows = if width == 1 && cost < 16 { rows.next_multiple_of(16) } else { rows };
    if rows.saturating_mul(width) >= data.len() {
        return task(0, data);
    }
    for_each(data.chunks_mut(rows * width).enumerate(), |(index, part)| task(index * rows, part));
}

/// Calls `task` with each of `0..tasks`, in parallel.
pub fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = free().min(tasks);
    if threads <= 1 {
        return (0..tasks).for_each(task);
    }
    // SAFETY: only the lifetime changes. A thread calls `task` only for an index that it has claimed, and
    // this function neither returns nor unwinds until every index is finished.
    let task = unsafe { std::mem::transmute::<*const (dyn Fn(usize) + Sync + '_), Task>(task) };
    let job = Arc::new(Job::new(task, tasks, threads));
    // While another caller has the workers, this one does all its tasks itself.
    let mut workers = WORKERS.try_lock();
    if let Some(workers) = &mut workers {
        hire(workers, threads - 1);
        *JOB.lock() = Some(job.clone());
        JOBS_POSTED.fetch_add(1, Ordering::Release);
        workers.iter().take(threads - 1).for_each(Thread::unpark);
    }
    job.work(0);
    // On a busy machine, giving way would cost the caller a whole time slice for each operation.
    wait_until(|| job.unfinished.load(Ordering::Acquire) == 0, std::hint::spin_loop);
    drop(workers);
    if let Some(payload) = job.panic.lock().take() {
        panic::resume_unwind(payload);
    }
}

type Task = *const (dyn Fn(usize) + Sync);

struct Job {
    task: Task,
    /// Each thread starts on a share of its own, so that it meets the same data in successive operations.
    shares: Vec<Share>,
    unfinished: AtomicUsize,
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    #[cfg(test)]
    machine: Option<super::tests::Machine>,
}

// SAFETY: `task` points to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Job {
    fn new(task: Task, tasks: usize, threads: usize) -> Self {
        let share =
            |at: usize| Share { next: (at * tasks / threads).into(), end: (at + 1) * tasks / threads };
        Self {
            task,
            shares: (0..threads).map(share).collect(),
            unfinished: tasks.into(),
            caller: thread::current(),
            panic: Mutex::new(None),
            #[cfg(test)]
            machine: super::tests::MACHINE.get(),
        }
    }

    /// Does the tasks of one share, then whatever is left of the others.
    fn work(&self, own: usize) {
        #[cfg(test)]
        super::tests::MACHINE.set(self.machine);
        IN_TASK.set(true);
        let mut done = 0;
        for share in self.shares[own..].iter().chain(&self.shares[..own]) {
            let claim =
                || Some(share.next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < share.end);
            while let Some(index) = claim() {
                // SAFETY: this index is unfinished, so `run` is still waiting and the closure is alive.
                let task = unsafe { &*self.task };
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| task(index))) {
                    *self.panic.lock() = Some(payload);
                }
                done += 1;
            }
        }
        IN_TASK.set(false);
        if done > 0 && self.unfinished.fetch_sub(done, Ordering::AcqRel) == done && own > 0 {
            self.caller.unpark();
        }
    }
}

/// Starts workers until there are `wanted`. If the system refuses one, the others do its share.
fn hire(workers: &mut Vec<Thread>, wanted: usize) {
    while workers.len() < wanted {
        let own = workers.len() + 1;
        match thread::Builder::new().name(format!("layers-{own}")).spawn(move || serve(own)) {
            Ok(worker) => workers.push(worker.thread().clone()),
            Err(_) => return,
        }
    }
}

fn serve(own: usize) {
    loop {
        let seen = JOBS_POSTED.load(Ordering::Acquire);
        let job = JOB.lock().clone();
        match job.filter(|job| own < job.shares.len()) {
            Some(job) => {
                job.work(own);
                wait_until(|| JOBS_POSTED.load(Ordering::Acquire) != seen, thread::yield_now);
            }
            None => thread::park(),
        }
    }
}

/// Stays awake for [`LINGER`], calling `pause` now and then, and after that sleeps.
fn wait_until(ready: impl Fn() -> bool, pause: fn()) {
    // Where no thread can start, as in a browser, nothing is ever waited for, and there may be no clock.
    let mut start = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() < LINGER { pause() } else { thread::park() }
    }
}
