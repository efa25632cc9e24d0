//! The only code that names MPI.
//!
//! Each exchange opens with a roll call, in which every rank says what it is about to do. A rank that has
//! failed or is leaving answers too, so the others learn of it and do not wait for ever. Nothing may fail
//! between a roll call and its transfer.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result, ensure, err};

const LEAVE: &str = "leave";
const FAIL: &str = "fail";
/// An answer is a name of at most so many bytes, and then a length.
const NAME_BYTES: usize = 24;
/// MPI counts elements in an `i32`.
const LONGEST_TRANSFER: usize = 1 << 28;

pub(super) struct Link {
    universe: Universe,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The first rank that left. No exchange can follow.
    left: Cell<Option<usize>>,
    /// Whether the last roll call gave every rank an error.
    all_know: Cell<bool>,
    /// MPI is promised calls from one thread only.
    one_thread: PhantomData<*const ()>,
}

struct Answer {
    call: String,
    length: usize,
}

impl Link {
    pub(super) fn open() -> Result<Self> {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).ok_or_else(|| {
            err!(Value, "MPI starts only once in a process; keep the first `World`, and lend it with `&`")
        })?;
        let (rank, size) = (universe.world().rank() as usize, universe.world().size() as usize);
        Ok(Self { universe, rank, size, left: None.into(), all_know: false.into(), one_thread: PhantomData })
    }

    /// This rank's place among those on its machine, and the `value` of each of them.
    pub(super) fn neighbours(&self, value: u32) -> (usize, Vec<u32>) {
        let machine = self.universe.world().split_shared(self.rank as i32);
        let mut values = vec![0; machine.size() as usize];
        machine.all_gather_into(&value, &mut values[..]);
        (machine.rank() as usize, values)
    }

    /// Every rank's `value`, in order.
    pub(super) fn gather<T: Serialize + DeserializeOwned>(&self, call: &str, value: &T) -> Result<Vec<T>> {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes).map_err(Error::other)?;
        let lengths = self.begin(call, bytes.len())?;
        let decode = |bytes: Vec<u8>| ciborium::from_reader(&bytes[..]).map_err(|_| out_of_step(call));
        self.gather_bytes(bytes, &lengths).into_iter().map(decode).collect()
    }

    /// Replaces `bytes` with those of `root`.
    pub(super) fn broadcast(&self, call: &str, root: usize, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.resize(self.begin(call, bytes.len())?[root], 0);
        let world = self.universe.world();
        for part in bytes.chunks_mut(LONGEST_TRANSFER) {
            world.process_at_rank(root as i32).broadcast_into(part);
        }
        Ok(())
    }

    /// The sum of all ranks' `values`, element by element.
    pub(super) fn sum<T: Equivalence + Copy + Default>(&self, call: &str, values: &[T]) -> Result<Vec<T>> {
        if self.begin(call, size_of_val(values))?.iter().any(|&length| length != size_of_val(values)) {
            return Err(out_of_step(call));
        }
        let mut sums = vec![T::default(); values.len()];
        for (part, sum) in values.chunks(LONGEST_TRANSFER).zip(sums.chunks_mut(LONGEST_TRANSFER)) {
            self.universe.world().all_reduce_into(part, sum, SystemOperation::sum());
        }
        Ok(sums)
    }

    /// The sums of all ranks' buckets, of these `lengths`. They travel while `fill` works, which sends each in order with
    /// `Some`, and calls with `None` now and then to keep them moving. Those that it has not sent when it ends are zeros.
    pub(super) fn sum_in_parts<T: Equivalence + Copy + Default>(
        &self,
        call: &str,
        lengths: &[usize],
        fill: impl FnOnce(&mut dyn FnMut(Option<Vec<T>>)) -> Result<()>,
    ) -> Result<Vec<Vec<T>>> {
        if self.gather(call, &lengths.to_vec())?.iter().any(|other| other != lengths) {
            return Err(out_of_step(call));
        }
        let (world, addition) = (self.universe.world(), SystemOperation::sum());
        let mut sums: Vec<Vec<T>> = lengths.iter().map(|&length| vec![T::default(); length]).collect();
        let mut sent = vec![Vec::new(); lengths.len()];
        mpi::request::scope(|scope| {
            let (mut waiting, mut moving) = (sent.iter_mut().zip(&mut sums), VecDeque::new());
            let mut send = |values: Option<Vec<T>>| {
                if let Some((values, (own, sum))) = values.and_then(|it| Some((it, waiting.next()?))) {
                    *own = values;
                    own.resize(sum.len(), T::default());
                    for (own, sum) in own.chunks(LONGEST_TRANSFER).zip(sum.chunks_mut(LONGEST_TRANSFER)) {
                        moving.push_back(world.immediate_all_reduce_into(scope, own, sum, addition));
                    }
                }
                // MPI moves data only inside its calls.
                if let Some(Err(unfinished)) = moving.pop_front().map(|oldest| oldest.test()) {
                    moving.push_front(unfinished);
                }
            };
            // Even a rank that fails, or panics, takes part in every sum, since the others have begun them.
            let outcome = catch_unwind(AssertUnwindSafe(|| fill(&mut send)));
            lengths.iter().for_each(|_| send(Some(Vec::new())));
            moving.into_iter().for_each(|request| request.wait_without_status());
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })?;
        Ok(sums)
    }

    /// Runs `work`, which then fails on all ranks or on none.
    pub(super) fn together<T>(&self, call: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.all_know.set(false);
        let result = work().and_then(|value| self.begin(call, 0).map(|_| value));
        result.map_err(|error| if self.all_know.get() { error } else { self.announce(error) })
    }

    /// Every rank's length, once all are known to make the same call.
    fn begin(&self, call: &str, length: usize) -> Result<Vec<usize>> {
        let answers = self.roll_call(call, length)?;
        if let Some((_, error)) = self.first_failure(&answers, Vec::new()) {
            return Err(error);
        }
        for (rank, answer) in answers.iter().enumerate() {
            ensure!(
                answer.call == answers[0].call,
                Value,
                "rank 0 is in `{}`, but rank {rank} is in `{}`; all ranks must make the same calls in the same order",
                answers[0].call,
                answer.call
            );
        }
        self.all_know.set(false);
        Ok(answers.iter().map(|answer| answer.length).collect())
    }

    /// Tells the others of `error`. Of several ranks that fail at once, the first speaks for all.
    fn announce(&self, error: Error) -> Error {
        let mut report = Vec::new();
        ciborium::into_writer(&error.report(), &mut report)
            .expect("names and texts can be written to memory");
        let answers = self.roll_call(FAIL, report.len()).ok();
        match answers.and_then(|answers| self.first_failure(&answers, report)) {
            Some((rank, first)) if rank != self.rank => first,
            _ => error,
        }
    }

    fn first_failure(&self, answers: &[Answer], own_report: Vec<u8>) -> Option<(usize, Error)> {
        let rank = answers.iter().position(|answer| answer.call == FAIL)?;
        let lengths: Vec<_> = answers.iter().map(|it| if it.call == FAIL { it.length } else { 0 }).collect();
        let report = ciborium::from_reader(&self.gather_bytes(own_report, &lengths)[rank][..]);
        Some((rank, report.map_or_else(|_| out_of_step(FAIL), |report| Error::of_rank(rank, report))))
    }

    fn roll_call(&self, call: &str, length: usize) -> Result<Vec<Answer>> {
        self.all_know.set(true);
        let mut answers = Vec::new();
        if self.left.get().is_none() {
            let own = [format!("{call:NAME_BYTES$.NAME_BYTES$}").as_bytes(), &(length as u64).to_le_bytes()]
                .concat();
            let lengths = vec![own.len(); self.size];
            answers.extend(self.gather_bytes(own, &lengths).iter().map(|bytes| Answer {
                call: String::from_utf8_lossy(&bytes[..NAME_BYTES]).trim_end().into(),
                length: bytes.last_chunk().map_or(0, |length| u64::from_le_bytes(*length) as usize),
            }));
            self.left.set(answers.iter().position(|answer| answer.call == LEAVE));
        }
        match self.left.get() {
            None => Ok(answers),
            Some(rank) => Err(err!(
                Other,
                "rank {rank} has left the job, but rank {} needs it for `{call}`; look for its error, and \
                 make the same calls on all ranks",
                self.rank
            )),
        }
    }

    fn gather_bytes(&self, mut own: Vec<u8>, lengths: &[usize]) -> Vec<Vec<u8>> {
        // Never empty: Open MPI takes an empty vector's address for `MPI_IN_PLACE`.
        let width = lengths.iter().copied().fold(1, usize::max);
        own.resize(width, 0);
        let mut all = vec![0_u8; width * self.size];
        self.universe.world().all_gather_into(&own[..], &mut all[..]);
        all.chunks(width).zip(lengths).map(|(bytes, &length)| bytes[..length].to_vec()).collect()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // A panic has printed its message already, so the job can end at once, with a panic's exit status.
        if std::thread::panicking() && self.size > 1 {
            self.universe.world().abort(101);
        }
        self.roll_call(LEAVE, 0).ok();
    }
}

pub(super) fn out_of_step(call: &str) -> Error {
    err!(
        Value,
        "the ranks bring different things to `{call}`; give it the same model on each, at the same step"
    )
}
