//! A chain of boxed layers with keys.

use std::ops::{Bound, Index, IndexMut, Range, RangeBounds};

use indexmap::IndexMap;

use crate::error::{did_you_mean, ensure, err};
use crate::module::forward::chain;
use crate::printable::some_of;
use crate::{Cell, Error, Forward, Module, Result, Tensor, Tensors};

type Layer<T> = Box<dyn Forward<T, T>>;

/// Layers that are called in order, each under a key. Build one with [`sequential!`](crate::sequential!).
///
/// A layer is found by position, negative position or key. Keys never change: replacing a layer keeps
/// its key, and removing one renumbers nothing, so the paths of weights stay as they were. Empty, it is
/// the identity.
///
/// ```
/// # use layers_core::prelude::*;
/// let mut net = sequential![fc: Linear::new(4, 8), act: Relu, out: Linear::new(8, 10)];
/// let features = net.slice(..-1); // It shares `net`'s weights and mode.
/// net.set("out", Linear::new(8, 3))?;
/// assert!(features.keys().eq(["fc", "act"]));
/// assert_eq!(net[-1].cell_init_args(), "Linear(in_features=8, out_features=3, bias=true)");
/// # Ok::<(), Error>(())
/// ```
pub type Sequential = SequentialOf<Tensor>;

/// A [`Sequential`] whose layers pass on any [`Tensors`], such as a tensor with its mask or its cache. Build one with
/// [`sequential_of!`](crate::sequential_of!).
#[derive(Cell)]
#[cell(name = "Sequential")]
pub struct SequentialOf<T: Tensors> {
    #[cell(flatten)]
    pub(super) layers: IndexMap<String, Layer<T>>,
}

declare!(Sequential);

impl<T: Tensors> Default for SequentialOf<T> {
    fn default() -> Self {
        Self { layers: IndexMap::new() }
    }
}

#[located]
impl<T: Tensors> SequentialOf<T> {
    /// No layers.
    pub fn new(/* to list the layers, write `sequential![a, b]` */) -> Self {
        Self::default()
    }

    /// The layers of an ordered map, or of any pairs. A duplicate, empty or dotted key is an error.
    pub fn from_named(
        layers: impl IntoIterator<Item = (impl Into<String>, impl Forward<T, T>)>,
    ) -> Result<Self> {
        let mut sequential = Self::new();
        layers.into_iter().try_for_each(|(key, layer)| sequential.push_named(key, layer))?;
        Ok(sequential)
    }

    /// The number of layers.
    pub fn len(&self) -> usize {
        self.layers.len()
    }

    /// Whether there are no layers.
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.layers.keys().map(String::as_str)
    }

    /// The layers, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Box<dyn Forward<T, T>>> + ExactSizeIterator {
        self.layers.values()
    }

    /// The layers, in order, for editing.
    pub fn iter_mut(
        &mut self,
    ) -> impl DoubleEndedIterator<Item = &mut Box<dyn Forward<T, T>>> + ExactSizeIterator {
        self.layers.values_mut()
    }

    /// The layer at a position or key.
    #[expect(clippy::borrowed_box, reason = "unlike its content, the box has `share` and `submodule`")]
    pub fn get(&self, at: impl LayerKey) -> Result<&Box<dyn Forward<T, T>>> {
        Ok(&self.layers[self.position(&at)?])
    }

    /// The layer at a position or key, for editing.
    pub fn get_mut(&mut self, at: impl LayerKey) -> Result<&mut Box<dyn Forward<T, T>>> {
        let position = self.position(&at)?;
        Ok(&mut self.layers[position])
    }

    /// Replaces a layer, keeping its key, and gives back the old one.
    pub fn set(&mut self, at: impl LayerKey, layer: impl Forward<T, T>) -> Result<Box<dyn Forward<T, T>>> {
        Ok(std::mem::replace(self.get_mut(at)?, layer.into_boxed()))
    }

    /// Appends a layer. Its key is its position, or the next number that is not a key already.
    #[doc(alias = "append")]
    pub fn push(&mut self, layer: impl Forward<T, T>) {
        let key = (self.len()..).map(|number| number.to_string()).find(|key| !self.layers.contains_key(key));
        self.layers.extend(key.map(|key| (key, layer.into_boxed())));
    }

    /// Appends a layer under `key`.
    #[doc(alias = "add_module")]
    pub fn push_named(&mut self, key: impl Into<String>, layer: impl Forward<T, T>) -> Result<()> {
        self.insert_at(self.len(), key.into(), layer.into_boxed())
    }

    /// Puts a layer under `key` before the one at `before`.
    pub fn insert(
        &mut self,
        before: impl LayerKey,
        key: impl Into<String>,
        layer: impl Forward<T, T>,
    ) -> Result<()> {
        self.insert_at(self.position(&before)?, key.into(), layer.into_boxed())
    }

    /// Takes a layer out.
    #[doc(alias = "pop")]
    pub fn remove(&mut self, at: impl LayerKey) -> Result<Box<dyn Forward<T, T>>> {
        let position = self.position(&at)?;
        Ok(self.layers.shift_remove_index(position).expect("the position was checked").1)
    }

    /// Takes out the layers that [`slice`](Self::slice) would give.
    pub fn remove_range(&mut self, range: impl RangeBounds<isize>) -> Self {
        let range = self.clamp(&range);
        Self { layers: self.layers.drain(range).collect() }
    }

    /// The layers in `range`, with their keys, sharing their weights and modes. As in Python, a negative bound counts
    /// from the end, and bounds are clamped.
    #[must_use]
    pub fn slice(&self, range: impl RangeBounds<isize>) -> Self {
        self.sharing(self.clamp(&range))
    }

    /// Every `step`th layer of [`slice`](Self::slice). A negative step starts from the slice's last layer
    /// and goes backward, so `slice_by(.., -1)` reverses.
    pub fn slice_by(&self, range: impl RangeBounds<isize>, step: isize) -> Result<Self> {
        Ok(self.sharing(self.stepped(&range, step)?.into_iter()))
    }

    /// Takes out the layers that [`slice_by`](Self::slice_by) would give.
    pub fn remove_range_by(&mut self, range: impl RangeBounds<isize>, step: isize) -> Result<Self> {
        let positions = self.stepped(&range, step)?;
        let mut all: Vec<_> = self.layers.drain(..).map(Some).collect();
        let layers = positions.into_iter().filter_map(|position| all[position].take()).collect();
        self.layers.extend(all.into_iter().flatten());
        Ok(Self { layers })
    }

    /// Refuses a key that `sequential!` or a text gave, and could not check.
    pub(super) fn check_keys(&self) -> Result<()> {
        match self.keys().find(|key| key.is_empty() || key.contains('.')) {
            Some(key) => Err(err!(
                Value,
                "a layer's key is empty, has a dot, or was given twice: see {key:?}; give each layer a plain key of its own"
            )),
            None => Ok(()),
        }
    }

    fn stepped(&self, range: &impl RangeBounds<isize>, step: isize) -> Result<Vec<usize>> {
        ensure!(step != 0, Value, "the step of a slice cannot be 0");
        let (range, distance) = (self.clamp(range), step.unsigned_abs());
        Ok(if step > 0 { range.step_by(distance).collect() } else { range.rev().step_by(distance).collect() })
    }

    fn sharing(&self, positions: impl Iterator<Item = usize>) -> Self {
        let entries = positions.filter_map(|position| self.layers.get_index(position));
        Self { layers: entries.map(|(key, layer)| (key.clone(), layer.share())).collect() }
    }

    fn clamp(&self, range: &impl RangeBounds<isize>) -> Range<usize> {
        let len = self.len() as i128;
        let place = |bound: isize, past: i128| {
            (bound as i128 + if bound < 0 { len } else { 0 } + past).clamp(0, len) as usize
        };
        let start = match range.start_bound() {
            Bound::Included(&start) => place(start, 0),
            Bound::Excluded(&start) => place(start, 1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => place(end, 1),
            Bound::Excluded(&end) => place(end, 0),
            Bound::Unbounded => self.len(),
        };
        start..end.max(start)
    }

    fn insert_at(&mut self, position: usize, key: String, layer: Layer<T>) -> Result<()> {
        ensure!(
            !key.is_empty() && !key.contains('.'),
            Value,
            "the key {key:?} of a layer cannot be empty or contain a dot"
        );
        ensure!(
            !self.layers.contains_key(&key),
            Value,
            "there is a layer with the key `{key}` already; use `set` to replace it"
        );
        self.layers.shift_insert(position, key, layer);
        Ok(())
    }

    fn position(&self, at: &impl LayerKey) -> Result<usize> {
        let len = self.len();
        match at.key() {
            Key::Position(given) => usize::try_from(if given < 0 { given + len as i128 } else { given })
                .ok()
                .filter(|&position| position < len)
                .ok_or_else(|| err!(Value, "there is no position {given} in a Sequential of {len} layers")),
            Key::Name(key) => self.layers.get_index_of(key).ok_or_else(|| {
                let keys = some_of(self.keys());
                err!(Value, "there is no layer `{key}` among [{keys}]{}", did_you_mean(key, self.keys()))
            }),
        }
    }
}

#[located]
impl<T: Tensors> Forward<T, T> for SequentialOf<T> {
    fn forward(&self, x: &T) -> Result<T> {
        self.check_keys()?;
        chain(self.layers.values(), x)
    }
}

debug_as_init_args!([T: Tensors] SequentialOf<T>);

impl<'a, T: Tensors> IntoIterator for &'a SequentialOf<T> {
    type Item = &'a Box<dyn Forward<T, T>>;
    type IntoIter = Box<dyn DoubleEndedIterator<Item = Self::Item> + Send + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.layers.values())
    }
}

impl<T: Tensors, L: Forward<T, T>> FromIterator<L> for SequentialOf<T> {
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Self {
        let mut sequential = Self::new();
        sequential.extend(layers);
        sequential
    }
}

impl<T: Tensors, L: Forward<T, T>> Extend<L> for SequentialOf<T> {
    fn extend<I: IntoIterator<Item = L>>(&mut self, layers: I) {
        layers.into_iter().for_each(|layer| self.push(layer));
    }
}

/// Panics where [`get`](SequentialOf::get) fails, as a `Vec` does.
impl<T: Tensors, K: LayerKey> Index<K> for SequentialOf<T> {
    type Output = Box<dyn Forward<T, T>>;

    #[track_caller]
    fn index(&self, at: K) -> &Self::Output {
        or_panic(self.get(at))
    }
}

impl<T: Tensors, K: LayerKey> IndexMut<K> for SequentialOf<T> {
    #[track_caller]
    fn index_mut(&mut self, at: K) -> &mut Self::Output {
        or_panic(self.get_mut(at))
    }
}

#[track_caller]
fn or_panic<T>(result: Result<T, Error>) -> T {
    match result {
        Ok(layer) => layer,
        Err(error) => panic!("{error}"),
    }
}

/// Where a layer is in a [`Sequential`]: a position, a negative position from the end, or a key. It is sealed.
pub trait LayerKey: sealed::Sealed {}

mod sealed {
    pub enum Key<'a> {
        Position(i128),
        Name(&'a str),
    }

    pub trait Sealed {
        fn key(&self) -> Key<'_>;
    }
}

use sealed::Key;

macro_rules! keys {
    ($($($type:ty),* => |$at:ident| $key:expr;)*) => {$($(
        impl LayerKey for $type {}

        impl sealed::Sealed for $type {
            fn key(&self) -> Key<'_> {
                let $at = self;
                $key
            }
        }
    )*)*};
}

keys! {
    i32, i64, isize, usize => |at| Key::Position(*at as i128);
    &str, String, &String => |at| Key::Name(at);
}
