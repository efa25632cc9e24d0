//! Runs tasks in order, here or on threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::task::{Origin, Task, Tasks, catch_panic};
use crate::context::{Key, Part};
use crate::error::{Result, err};

const MAX_WORKERS: usize = 256;
/// A queue's slots are allocated at once.
const MAX_AHEAD: usize = 1 << 16;

/// How the tasks of an epoch are run. It never changes what they yield.
#[derive(Clone, Copy, Default)]
pub(super) struct Schedule {
    pub(super) workers: usize,
    /// How many items to compute before they are asked for, or 0 for two a worker.
    pub(super) ahead: usize,
}

const STOP: Part<Option<Arc<AtomicBool>>> = Part::new(Key::Stop);

/// Whether this thread is a worker whose results nobody wants any more. Long loops then give up.
pub(super) fn is_abandoned() -> bool {
    STOP.with(|stop| stop.as_ref().is_some_and(|stop| stop.load(Ordering::Relaxed)))
}

/// The results of `tasks`, in order. Threads start at the first read.
pub(super) fn run<T: Send + 'static>(
    tasks: Tasks<T>,
    schedule: Schedule,
) -> Box<dyn Iterator<Item = (Origin, Result<T>)> + Send> {
    if schedule.workers == 0 && schedule.ahead == 0 {
        return Box::new(tasks.map(|task| (task.origin, task.run())).fuse());
    }
    Box::new(std::iter::once_with(move || Pool::start(tasks, schedule)).flatten())
}

/// The place in the queue where one item's result will arrive.
type Slot<T> = (Origin, Receiver<Result<T>>);

/// Taking a task and queueing its slot happen under one lock, which is what keeps the order.
struct Feed<T> {
    tasks: std::iter::Fuse<Tasks<T>>,
    queue: SyncSender<Slot<T>>,
}

struct Pool<T> {
    queue: Option<Receiver<Slot<T>>>,
    threads: Vec<JoinHandle<()>>,
    stop: Arc<AtomicBool>,
    /// Runs the tasks on the reader's thread if the system would start no other.
    fallback: Option<Arc<Mutex<Feed<T>>>>,
}

impl<T: Send + 'static> Pool<T> {
    fn start(tasks: Tasks<T>, Schedule { workers, ahead }: Schedule) -> Self {
        let workers = workers.clamp(1, MAX_WORKERS);
        let ahead = if ahead == 0 { 2 * workers } else { ahead.clamp(workers, MAX_AHEAD) };
        let (sender, queue) = sync_channel(ahead);
        let feed = Arc::new(Mutex::new(Feed { tasks: tasks.fuse(), queue: sender }));
        let stop = Arc::new(AtomicBool::new(false));
        let spawn = |_| {
            let (feed, stop) = (feed.clone(), stop.clone());
            thread::Builder::new().name("layers-data".into()).spawn(move || work(&feed, stop)).ok()
        };
        let threads: Vec<_> = (0..workers).map_while(spawn).collect();
        Self { queue: Some(queue), fallback: threads.is_empty().then_some(feed), threads, stop }
    }
}

fn work<T: Send + 'static>(feed: &Mutex<Feed<T>>, stop: Arc<AtomicBool>) {
    STOP.replace(Some(stop));
    while let Some((task, slot)) = take_task(feed) {
        // The reader may be gone by now, and then so is the need for this result.
        let _ = slot.send(catch_panic(|| task.run()));
    }
}

fn take_task<T>(feed: &Mutex<Feed<T>>) -> Option<(Task<T>, SyncSender<Result<T>>)> {
    let mut feed = feed.lock();
    if is_abandoned() {
        return None;
    }
    let task = feed.tasks.next()?;
    let (sender, receiver) = sync_channel(1);
    feed.queue.send((task.origin, receiver)).ok()?;
    Some((task, sender))
}

impl<T: Send + 'static> Iterator for Pool<T> {
    type Item = (Origin, Result<T>);

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(feed) = &self.fallback {
            return feed.lock().tasks.next().map(|task| (task.origin, task.run()));
        }
        let Ok((origin, slot)) = self.queue.as_ref()?.recv() else {
            // A worker that died must not pass for the end of the data.
            let died = self.threads.drain(..).filter_map(|thread| thread.join().err()).count() > 0;
            return died.then(|| (Origin::sample(0), Err(err!(Data, "a worker of the dataset panicked"))));
        };
        Some((origin, slot.recv().unwrap_or_else(|_| Err(err!(Data, "{origin}: its worker stopped")))))
    }
}

impl<T> Drop for Pool<T> {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        // Wakes the worker that waits for room in the queue.
        self.queue = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
