//! One block of memory for all the buffers of a computation that is done again and again.
//!
//! A computation that has the same sizes asks for the same buffers in the same order. So one run is measured, which gives
//! each buffer a place that it shares only with those that never live beside it. Later runs are lent those places, and
//! no kernel needs to know. A request that does not follow the layout goes to the pool, so a wrong layout is only slow.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use super::buffer::{LINE, aligned_start, allocate, release_unused};

thread_local!(static CURRENT: RefCell<Option<Run>> = const { RefCell::new(None) });

enum Run {
    Measured(Arc<Mutex<Ledger>>),
    Lent { layout: Arc<Layout>, block: Arc<Block>, requests: usize, has_strayed: bool },
}

/// Runs `work` as `run`, and gives that back.
fn during<T>(run: Option<Run>, work: impl FnOnce() -> T) -> (T, Option<Run>) {
    struct Restore(Option<Run>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _outer = Restore(CURRENT.replace(run));
    (work(), CURRENT.take())
}

/// Runs `work`, whose buffers are to outlive the computation that this thread may be in.
pub fn apart<T>(work: impl FnOnce() -> T) -> T {
    during(None, work).0
}

/// A buffer's length, and the span of requests during which it lived.
#[derive(Default)]
pub(super) struct Ledger(Vec<(usize, Range<usize>)>);

/// Where each buffer of a computation goes.
pub struct Layout {
    /// In the order of the requests, each length, and a start unless the buffer outlives the computation.
    places: Vec<(usize, Option<usize>)>,
    len: usize,
}

impl Layout {
    /// Runs `work`, and plans for the buffers that it asks for on this thread outside its parallel parts.
    pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Self) {
        let ledger = Arc::<Mutex<Ledger>>::default();
        let result = during(Some(Run::Measured(Arc::clone(&ledger))), work).0;
        let lives = ledger.lock().0.clone();
        (result, Self::of(&lives))
    }

    /// The largest go first, each into the lowest gap among those that it lives beside.
    fn of(lives: &[(usize, Range<usize>)]) -> Self {
        let mut order: Vec<usize> = (0..lives.len()).filter(|&at| lives[at].1.end != usize::MAX).collect();
        order.sort_by_key(|&at| Reverse(lives[at].0));
        let mut layout = Self { places: lives.iter().map(|it| (it.0, None)).collect(), len: 0 };
        // For each request, the places that are taken at that time.
        let mut taken: Vec<Vec<Range<usize>>> = vec![Vec::new(); lives.len()];
        for at in order {
            let (len, life) = (lives[at].0.next_multiple_of(LINE), lives[at].1.clone());
            let mut neighbours: Vec<_> = taken[life.clone()].iter().flatten().collect();
            neighbours.sort_unstable_by_key(|it| it.start);
            let start = neighbours
                .iter()
                .fold(0, |start, it| if it.start >= start + len { start } else { start.max(it.end) });
            taken[life].iter_mut().for_each(|places| places.push(start..start + len));
            (layout.places[at].1, layout.len) = (Some(start), layout.len.max(start + len));
        }
        layout
    }

    pub fn bytes(&self) -> usize {
        self.len * size_of::<f32>()
    }
}

/// Memory for one run at a time.
#[derive(Default)]
pub struct Arena(Option<Arc<Block>>);

impl Arena {
    /// Runs `work` with its buffers in here, and says whether it followed `layout`.
    pub fn lend<T>(&mut self, layout: &Arc<Layout>, work: impl FnOnce() -> T) -> (T, bool) {
        let block = self
            .0
            .take()
            .filter(|it| it.len >= layout.len)
            .unwrap_or_else(|| Arc::new(Block::new(layout.len)));
        let run = Run::Lent {
            layout: Arc::clone(layout),
            block: Arc::clone(&block),
            requests: 0,
            has_strayed: false,
        };
        let (result, run) = during(Some(run), work);
        let is_free = block.lent.lock().is_empty();
        self.0 = is_free.then_some(block);
        (result, is_free && matches!(run, Some(Run::Lent { has_strayed: false, .. })))
    }
}

pub(super) struct Block {
    /// Reached through `start` alone.
    _memory: Vec<f32>,
    start: NonNull<f32>,
    len: usize,
    lent: Mutex<Vec<Range<usize>>>,
}

// SAFETY: the floats are reached only through buffers, to which `lent` gives ranges that do not overlap.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    fn new(len: usize) -> Self {
        // This takes the place of what the run that was measured left in the pool.
        release_unused();
        let mut memory = allocate(len + LINE);
        Self { start: aligned_start(&mut memory), _memory: memory, len, lent: Mutex::default() }
    }

    fn lend(self: &Arc<Self>, place: Range<usize>) -> Option<(NonNull<f32>, Ticket)> {
        let mut lent = self.lent.lock();
        if place.end > self.len || lent.iter().any(|it| it.start < place.end && place.start < it.end) {
            return None;
        }
        lent.push(place.clone());
        // SAFETY: the place is within the block.
        Some((unsafe { self.start.add(place.start) }, Ticket::Lent(Arc::clone(self), place.start)))
    }
}

/// Held by a buffer, to tell of its end.
pub(super) enum Ticket {
    Measured(Arc<Mutex<Ledger>>, usize),
    Lent(Arc<Block>, usize),
}

impl Drop for Ticket {
    fn drop(&mut self) {
        match self {
            Self::Measured(ledger, request) => {
                let lives = &mut ledger.lock().0;
                lives[*request].1.end = lives.len();
            }
            Self::Lent(block, start) => block.lent.lock().retain(|it| it.start != *start),
        }
    }
}

/// A place for `len` floats, which stays valid and is the caller's alone while it holds the ticket.
pub(super) fn request(len: usize) -> (Option<NonNull<f32>>, Option<Ticket>) {
    let ask = |run: &RefCell<Option<Run>>| match &mut *run.borrow_mut() {
        None => (None, None),
        Some(Run::Measured(ledger)) => {
            let (shared, lives) = (Arc::clone(ledger), &mut ledger.lock().0);
            lives.push((len, lives.len()..usize::MAX));
            (None, Some(Ticket::Measured(shared, lives.len() - 1)))
        }
        Some(Run::Lent { layout, block, requests, has_strayed }) => {
            let planned = layout.places.get(*requests).filter(|it| it.0 == len).map(|it| it.1);
            let loan = planned.flatten().and_then(|start| block.lend(start..start + len));
            (*requests, *has_strayed) =
                (*requests + 1, *has_strayed || (loan.is_none() && planned != Some(None)));
            loan.unzip()
        }
    };
    // A thread that is ending is in no run.
    CURRENT.try_with(ask).unwrap_or_default()
}
