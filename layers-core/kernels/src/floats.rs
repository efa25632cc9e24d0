//! Slices of any kind of float, and a threaded pass over them.
//!
//! Kernels compute in `f32` or `f64`. Halves are widened a piece at a time, in the cache, and rounded once.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::lanes::{Float, lanewise};
use super::typed::Kind;
use super::{Buffer, halves, threads};

/// About how many elements a piece has, where nothing else decides.
const PIECE: usize = if cfg!(test) { 24 } else { 4096 };

/// Calls a function that is generic over [`Float`] with the type that `$kind` is computed in.
macro_rules! in_precision {
    ($kind:expr, $($function:ident).+($($argument:expr),* $(,)?)) => {
        match $kind {
            $crate::typed::Kind::F64 => $($function).+::<f64>($($argument),*),
            _ => $($function).+::<f32>($($argument),*),
        }
    };
}
pub(super) use in_precision;

/// Floats without gaps.
#[derive(Clone, Copy)]
pub struct Floats<'a> {
    pub(super) kind: Kind,
    pub(super) bytes: &'a [u8],
}

/// The same, to write to.
pub struct FloatsMut<'a> {
    kind: Kind,
    bytes: &'a mut [u8],
}

impl<'a> Floats<'a> {
    /// `bytes` are aligned for `kind`.
    pub fn new(kind: Kind, bytes: &'a [u8]) -> Self {
        assert!(matches!(kind, Kind::F32 | Kind::F64 | Kind::F16 | Kind::BF16), "{kind:?} is not for floats");
        Self { kind, bytes }
    }

    pub fn to_doubles(self) -> Vec<f64> {
        match self.kind {
            Kind::F64 => cast_slice(self.bytes).to_vec(),
            _ => self.read::<f32>(&mut Stage::default()).iter().map(|&it| it.into()).collect(),
        }
    }

    pub(super) fn len(self) -> usize {
        self.bytes.len() >> self.kind.size().trailing_zeros()
    }

    /// How many rows these make. Panics unless they are all whole.
    #[track_caller]
    pub(super) fn rows(self, width: usize) -> usize {
        assert!(
            width > 0 && self.len().is_multiple_of(width),
            "{} floats do not make rows of {width}",
            self.len()
        );
        self.len() / width
    }

    /// Panics unless these are `len` of `kind`.
    #[track_caller]
    pub(super) fn check(self, name: &str, kind: Kind, len: usize) {
        let found = (self.len(), self.kind);
        assert!(found == (len, kind), "expected {len} of {kind:?} for the {name}, but got {found:?}");
    }

    pub(super) fn part(self, range: Range<usize>) -> Self {
        Self { bytes: &self.bytes[range.start * self.kind.size()..range.end * self.kind.size()], ..self }
    }

    /// In the type that they are computed in.
    pub(super) fn read<T: Float>(self, stage: &'a mut Stage) -> &'a [T] {
        if !self.kind.is_half() {
            return cast_slice(self.bytes);
        }
        let wide = stage.room(self.len());
        halves::widen(self.kind, self.bytes, wide);
        cast_slice(wide)
    }
}

impl<'a> From<&'a [f32]> for Floats<'a> {
    fn from(floats: &'a [f32]) -> Self {
        Self { kind: Kind::F32, bytes: cast_slice(floats) }
    }
}

impl<'a> FloatsMut<'a> {
    pub fn new(kind: Kind, bytes: &'a mut [u8]) -> Self {
        Self { kind: Floats::new(kind, bytes).kind, bytes }
    }

    /// A new buffer of `len` floats, all of which `fill` must write.
    pub(super) fn filling(kind: Kind, len: usize, fill: impl FnOnce(FloatsMut)) -> Buffer {
        let size = len.saturating_mul(kind.size());
        let mut buffer = Buffer::new(size.div_ceil(size_of::<f32>()));
        fill(FloatsMut { kind, bytes: &mut buffer.bytes_mut()[..size] });
        buffer
    }

    pub(super) fn shared(&self) -> Floats<'_> {
        Floats { kind: self.kind, bytes: self.bytes }
    }

    /// Splits off the first `len`.
    pub(super) fn take(&mut self, len: usize) -> Self {
        let (first, rest) = std::mem::take(&mut self.bytes).split_at_mut(len * self.kind.size());
        self.bytes = rest;
        Self { kind: self.kind, bytes: first }
    }

    /// Gives `write` room in the type that they are computed in, which holds their values if it `reads` them.
    pub(super) fn write<T: Float>(self, stage: &mut Stage, reads: bool, write: impl FnOnce(&mut [T])) {
        let is_half = self.kind.is_half();
        let wide = stage.room(if is_half { self.shared().len() } else { 0 });
        if is_half && reads {
            halves::widen(self.kind, self.bytes, wide);
        }
        write(if is_half { cast_slice_mut(wide) } else { cast_slice_mut(self.bytes) });
        if is_half {
            halves::narrow(self.kind, wide, self.bytes);
        }
    }
}

impl<'a> From<&'a mut [f32]> for FloatsMut<'a> {
    fn from(floats: &'a mut [f32]) -> Self {
        Self { kind: Kind::F32, bytes: cast_slice_mut(floats) }
    }
}

/// Room for widened halves, which one task uses again and again.
#[derive(Default)]
pub(super) struct Stage(Option<Buffer>);

impl Stage {
    pub(super) fn room(&mut self, len: usize) -> &mut [f32] {
        if len > self.0.as_ref().map_or(0, |buffer| buffer.len()) {
            self.0 = Some(Buffer::new(len));
        }
        self.0.as_mut().map_or(&mut [], |buffer| &mut buffer[..len])
    }
}

/// One pass over `x`, and over other floats of its kind and length, in pieces that threads share.
pub(super) struct Pass<'a> {
    pub(super) x: Floats<'a>,
    pub(super) other: Option<Floats<'a>>,
    /// No piece crosses a multiple of this, which divides the length.
    pub(super) span: usize,
    pub(super) piece: usize,
    /// How many numbers each piece leaves behind.
    pub(super) notes: usize,
    /// Of an element, in cheap steps.
    pub(super) cost: usize,
}

/// The same range of each operand. What a pass lacks is empty.
pub(super) struct Piece<'a, T> {
    pub(super) start: usize,
    pub(super) x: &'a [T],
    pub(super) other: &'a [T],
    pub(super) out: &'a mut [T],
    /// They start as zeros.
    pub(super) notes: &'a mut [T],
}

type Task<'a, T> = &'a (dyn Fn(Piece<T>) + Sync);

impl<'a> Pass<'a> {
    /// In pieces of whole rows.
    pub(super) fn by_rows(x: Floats<'a>, width: usize, cost: usize) -> Self {
        Self { x, other: None, span: x.len(), piece: PIECE.div_ceil(width) * width, notes: 0, cost }
    }

    /// Gives the notes of all pieces, end to end.
    pub(super) fn read<T: Float>(&self, task: Task<T>) -> Vec<T> {
        self.run(None, false, task)
    }

    /// Gives what was written.
    pub(super) fn write<T: Float>(&self, task: Task<T>) -> Buffer {
        FloatsMut::filling(self.x.kind, self.x.len(), |out| drop(self.run(Some(out), false, task)))
    }

    /// Changes `grad` in place, and gives the notes.
    pub(super) fn update<T: Float>(&self, grad: FloatsMut, task: Task<T>) -> Vec<T> {
        grad.shared().check("gradient", self.x.kind, self.x.len());
        self.run(Some(grad), true, task)
    }

    fn run<T: Float>(&self, mut out: Option<FloatsMut>, reads: bool, task: Task<T>) -> Vec<T> {
        let Self { x, other, span, piece, cost, .. } = *self;
        other.inspect(|other| other.check("second operand", x.kind, x.len()));
        if x.len() == 0 {
            return Vec::new();
        }
        let (each, mut notes) = (span.div_ceil(piece), Vec::new());
        let (count, start) = (x.rows(span) * each, |index: usize| index / each * span + index % each * piece);
        notes.resize(count * self.notes, T::of(0.0));
        let work = |(pieces, mut out, mut notes): (Range<usize>, Option<FloatsMut>, &mut [T])| {
            let [first, second, third] = &mut <[Stage; 3]>::default();
            for range in pieces.map(|index| start(index)..start(index + 1)) {
                let (start, notes) = (range.start, notes.split_off_mut(..self.notes).expect("each has some"));
                let other = other.map_or(&[][..], |other| other.part(range.clone()).read(second));
                let x = x.part(range).read(first);
                match &mut out {
                    Some(out) => out
                        .take(x.len())
                        .write(third, reads, |out| task(Piece { start, x, other, out, notes })),
                    None => task(Piece { start, x, other, out: &mut [], notes }),
                }
            }
        };
        let (share, mut rest) =
            (threads::share(count, (x.len() / count).saturating_mul(cost)), &mut notes[..]);
        let tasks = super::axis::pieces(0..count, share).map(|pieces| {
            let out = out.as_mut().map(|out| out.take(start(pieces.end) - start(pieces.start)));
            (pieces.clone(), out, rest.split_off_mut(..pieces.len() * self.notes).expect("each has some"))
        });
        if share < count {
            threads::for_each(tasks, work)
        } else {
            tasks.for_each(work)
        }
        notes
    }
}

lanewise!(
    /// Adds up the rows of a matrix of notes.
    pub(super) fn totals<T, L>(notes: &[T], width: usize) -> Vec<f64> {
        let mut totals = vec![0.0; width];
        for row in notes.chunks_exact(width) {
            for (total, note) in totals.iter_mut().zip(row) {
                *total += note.double();
            }
        }
        totals
    }
);
