//! What a dataset supplies, and the adaptors that every dataset has.

use super::adaptors::parts::{Scheme, parts};
use super::adaptors::{combine, order, sampling, select, series, transform};
use super::place::Place;
use super::{Batches, Collate, Cursor, ImageTransform, MaybeEmpty, Pad, Pipeline, Random, Samples};
use crate::Result;
use crate::tensor::{Tensor, Tensors};

/// A stream of items that is read in epochs, and can be saved and restored at any item.
///
/// A source supplies a [`Cursor`] and its [`Samples`]. The adaptors and the methods of
/// [`ReadDataset`](super::ReadDataset) follow from those two.
///
/// ```
/// use layers_core::data::{Cursor, Samples};
/// use layers_core::prelude::*;
///
/// #[derive(Default)]
/// struct Squares(Cursor<usize>);
///
/// impl Dataset for Squares {
///     type Item = usize;
///     fn cursor(&self) -> &Cursor<usize> {
///         &self.0
///     }
///     fn samples(&self, _epoch: u64) -> Result<Samples<usize>> {
///         Ok(Samples::indexed(100, |i| Ok(i * i)))
///     }
/// }
///
/// assert_eq!(Squares::default().shuffle(7).batch(32).size(), Some(4));
/// ```
///
/// An item that fails is an error in its place, and the stream goes on after it. An adaptor starts
/// before the first epoch, whatever was read of its input. One that is given a bad option, or a
/// stream where it needs random access, says so at the first read.
///
/// # Random numbers
///
/// `Tensor::rand` and the like work in any closure or source. What they give follows from `seed` on the thread that reads
/// the dataset, and is the same for any number of workers and after a `restore`. It differs for each dataset, epoch and
/// sample, and for each draw that `weighted` or `balanced` makes of one sample. `map_seeded` and `transform` take a seed
/// of their own, which `seed` does not affect.
///
/// # Random access
///
/// Every source but a generator has it, and filters, `cycle` and `shuffle_buffer` lose it. `shuffle`, `weighted`,
/// `balanced`, and the adaptors for series and folds need it. `split`, `weighted` and `balanced` know samples by their
/// place, so they go before `shuffle`. The other order is an error, since it would leak validation samples into training.
/// So is `split` after `repeat` or `cycle`, and `zip` of sides that were shuffled, split or filtered in different ways.
/// Implement `Collate` or `Pad` to batch a type of your own.
#[doc(alias = "IterableDataset")]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a dataset",
    label = "this needs a dataset, or `&mut` of one",
    note = "for a tensor's `size`, write `x.dim(axis)?` or `x.shape()`, or name its sizes with `let [n, t, d] = x.dims()?`",
    note = "make a dataset of a `Vec` with `InMemory::new`, of two tensors with `from_tensors`, or of a function with `from_fn`; a `Result` needs its `?` first"
)]
#[located]
pub trait Dataset: Send {
    /// What the dataset yields: a sample, or a batch after [`batch`](Self::batch).
    type Item: Send + 'static;

    /// The field that keeps the epoch and position.
    fn cursor(&self) -> &Cursor<Self::Item>;

    /// The items of an epoch. This does not move the dataset.
    ///
    /// It may be called more than once for an epoch, so it should be quick, and must give the same
    /// items each time.
    fn samples(&self, epoch: u64) -> Result<Samples<Self::Item>>;

    /// The name in [`status`](super::ReadDataset::status). It is the type's, unless you give another.
    fn name(&self) -> String {
        let path = std::any::type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or_default().into()
    }

    /// Applies `f` to each item. If it fails or panics, that item is an error.
    ///
    /// What `f` draws with [`Tensor::rand`] and the like follows from [`seed`](crate::seed), the epoch and the
    /// sample, on any number of workers.
    fn map<U, F>(self, f: F) -> Pipeline<U>
    where
        Self: Sized + 'static,
        U: Send + 'static,
        F: Fn(Self::Item) -> Result<U> + Send + Sync + 'static,
    {
        transform::map(self, f)
    }

    /// [`map`](Self::map) on so many [`workers`](Self::workers).
    fn par_map<U, F>(self, workers: usize, f: F) -> Pipeline<U>
    where
        Self: Sized + 'static,
        U: Send + 'static,
        F: Fn(Self::Item) -> Result<U> + Send + Sync + 'static,
    {
        transform::schedule("ParMap", self.map(f), move |schedule| schedule.workers = workers)
    }

    /// [`map`](Self::map) with random numbers that depend on the seed, the epoch and the sample alone.
    fn map_seeded<U, F>(self, seed: u64, f: F) -> Pipeline<U>
    where
        Self: Sized + 'static,
        U: Send + 'static,
        F: Fn(Self::Item, &mut Random) -> Result<U> + Send + Sync + 'static,
    {
        transform::map_seeded("MapSeeded", self, seed, true, f)
    }

    /// Applies `transform` to the image of each `(image, label)`, seeded as by
    /// [`map_seeded`](Self::map_seeded).
    ///
    /// [`Boxes`](super::Boxes) and masks move with the image, wherever they are in the label: in a tuple, an `Option`, a
    /// `Vec`, or a struct with `#[derive(Tensors)]`. A mask is a tensor of the image's height and width. It takes the nearest
    /// pixel, as `nearest-exact` does, is padded with 0, and is not normalised. Nor is a second image, which has the first's shape and
    /// equals it or mostly differs from pixel to pixel by fractions, but that is resized as the first is. Numbers, text and vectors stay, so wrap even one box of `[4]`. Any other
    /// tensor, such as points or a mask that is flattened or of another size, is an error unless it is [`Unmoved`](super::Unmoved).
    fn transform<L: Tensors + Send>(self, transform: ImageTransform, seed: u64) -> Pipeline<(Tensor, L)>
    where
        Self: Dataset<Item = (Tensor, L)> + Sized + 'static,
    {
        transform::images(self, transform, seed)
    }

    /// Computes items on so many threads, at most 256, or with 0 on the reader's. The order stays.
    ///
    /// A worker runs all steps of an item, also those after this one, up to the next filter. So after
    /// `batch`, each worker makes whole batches.
    ///
    /// The queue holds two items a worker, or what `prefetch` says. A generator is advanced by one thread at a time.
    ///
    /// Threads start at an epoch's first read. Resetting or dropping the pipeline stops them, and waits for the samples
    /// that they are working on.
    #[doc(alias = "num_workers")]
    fn workers(self, workers: usize) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        transform::schedule("Workers", self, move |schedule| schedule.workers = workers)
    }

    /// Keeps up to `count` items ready, on at least one worker. Without it, there are two a worker.
    #[doc(alias = "prefetch_factor")]
    fn prefetch(self, count: usize) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        transform::schedule("Prefetch", self, move |schedule| schedule.ahead = count)
    }

    /// Keeps the items that pass. The result is a stream of unknown size, so call `split` and `shuffle` first.
    fn filter<F>(self, keep: F) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
        F: Fn(&Self::Item) -> bool + Send + Sync + 'static,
    {
        select::filter("Filter", "filter", self, keep)
    }

    /// Filters out the samples that are empty or have an empty part.
    fn drop_empty(self) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
        Self::Item: MaybeEmpty,
    {
        select::filter("DropEmpty", "drop_empty", self, |item| !item.has_empty_part())
    }

    /// Filters out the items that are errors, such as damaged images. If all are, the first error stays, and so does one that ends a stream.
    fn drop_failed(self) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        select::drop_failed(self)
    }

    /// The first `count` items of each epoch, or all if there are fewer. Of a [`cycle`](Self::cycle), each epoch has
    /// the next `count`, or those of a new shuffle.
    #[doc(alias = "Subset")]
    fn take(self, count: usize) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        select::take(self, count)
    }

    /// Items `index`, `index + count`, and so on: the share of one of `count` processes.
    #[doc(alias = "DistributedSampler")]
    fn shard(self, count: usize, index: usize) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        select::shard(self, count, index)
    }

    /// Holds out a random `fraction`, the same in every epoch, and gives the rest and then that part.
    ///
    /// Its size is rounded to the nearest. Both keep their order. Where the size is unknown, each place is held out with that probability, so a
    /// generator must keep its order from epoch to epoch. Of
    /// [`grouped`](Self::grouped) samples, it holds out whole groups, and otherwise all the rows of an [`id`](super::Csv::id).
    #[allow(clippy::type_complexity)]
    #[doc(alias = "random_split")]
    fn split(self, fraction: f64, seed: u64) -> Result<(Pipeline<Self::Item>, Pipeline<Self::Item>)>
    where
        Self: Sized + 'static,
    {
        order::split(self, fraction, seed).map(|[rest, held_out]| (rest, held_out))
    }

    /// Holds out the latest `fraction`, by [`Csv::time`](super::Csv::time) or else by place, and gives the rest and then
    /// that part.
    ///
    /// Samples of one time stay together. The rest lacks the [`windows`](Self::windows) that reach into the other part.
    /// Those of a [`forecast`](Self::forecast) end before its first label, and may share rows with its inputs.
    #[allow(clippy::type_complexity)]
    fn split_by_time(self, fraction: f64) -> Result<(Pipeline<Self::Item>, Pipeline<Self::Item>)>
    where
        Self: Sized + 'static,
    {
        Ok(parts(self, Scheme::Last { fraction })?.remove(0))
    }

    /// `count` pairs of training and validation data, in which each sample is held out once.
    ///
    /// The folds are random, and keep each group whole. For [`windows`](Self::windows) without groups they are stretches
    /// of time, and the training data lacks the windows that reach into its fold.
    #[allow(clippy::type_complexity)]
    #[doc(alias("KFold", "GroupKFold"))]
    fn folds(self, count: usize, seed: u64) -> Result<Vec<(Pipeline<Self::Item>, Pipeline<Self::Item>)>>
    where
        Self: Sized + 'static,
    {
        parts(self, Scheme::Folds { count, seed })
    }

    /// `count` pairs as from [`split_by_time`](Self::split_by_time), each of which trains on all that came before its fold.
    #[allow(clippy::type_complexity)]
    #[doc(alias = "TimeSeriesSplit")]
    fn folds_by_time(self, count: usize) -> Result<Vec<(Pipeline<Self::Item>, Pipeline<Self::Item>)>>
    where
        Self: Sized + 'static,
    {
        parts(self, Scheme::Expanding { count })
    }

    /// Names each sample's group, such as its patient. `split` and `folds` then keep a group on one side, and no window
    /// holds two.
    fn grouped(self, groups: impl IntoIterator<Item = impl ToString>) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        series::grouped(self, groups.into_iter().map(|name| Place::group_of(&name.to_string())).collect())
    }

    /// Every run of `length` samples that follow one another, for [`collate`](Self::collate) to stack.
    ///
    /// The order is that of [`Csv::time`](super::Csv::time), if there is one. No window spans two groups, the sides of a
    /// `chain`, or a row that `drop_missing` left out. For rows that the file lacks, see [`max_gap`](super::Csv::max_gap).
    #[doc(alias = "rolling")]
    fn windows(self, length: usize) -> Pipeline<Vec<Self::Item>>
    where
        Self: Sized + 'static,
    {
        series::windows(self, length)
    }

    /// The inputs of each of the [`windows`](Self::windows) as `[length, ..]`, with the label of the sample that is `ahead`
    /// of its last: 1 for the next.
    #[doc(alias = "timeseries_dataset_from_array")]
    fn forecast<L: Send + 'static>(self, length: usize, ahead: usize) -> Pipeline<(Tensor, L)>
    where
        Self: Dataset<Item = (Tensor, L)> + Sized + 'static,
    {
        series::forecast(self, length, ahead)
    }

    /// Gives each epoch its own random order. It needs random access.
    #[doc(alias = "RandomSampler")]
    fn shuffle(self, seed: u64) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        order::shuffle(self, seed)
    }

    /// Shuffles a stream, by drawing each item from a buffer of the next `capacity`.
    fn shuffle_buffer(self, capacity: usize, seed: u64) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        order::shuffle_buffer(self, capacity, seed)
    }

    /// Draws `num_samples` an epoch with replacement, each in proportion to its weight.
    ///
    /// Each draw of a sample gets its own random numbers, in the steps before this one too.
    #[doc(alias = "WeightedRandomSampler")]
    fn weighted(self, weights: &[f64], num_samples: usize, seed: u64) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        sampling::weighted(self, weights, num_samples, seed)
    }

    /// Draws as many samples as there are, with replacement, so that all classes are equally likely.
    ///
    /// `Idx` and `ImageFolder` tell their labels. Any other input, and any after a `map`, is read once.
    fn balanced<X: Send + 'static>(self, seed: u64) -> Pipeline<(X, i64)>
    where
        Self: Dataset<Item = (X, i64)> + Sized + 'static,
    {
        sampling::balanced(self, seed)
    }

    /// This dataset's items, and then those of `other`. Their classes and columns must mean the same.
    #[doc(alias("ConcatDataset", "ChainDataset"))]
    fn chain(self, other: impl Dataset<Item = Self::Item> + 'static) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        combine::chain(self, other)
    }

    /// Pairs each item with that of `other`, such as inputs with targets. The sizes must agree.
    ///
    /// Sides that were shuffled, split, sharded or filtered in different ways are an error, as inputs would lose their targets.
    /// So are two tables whose [`id`](super::Csv::id)s are in different orders.
    #[doc(alias = "StackDataset")]
    fn zip<D: Dataset + 'static>(self, other: D) -> Pipeline<(Self::Item, D::Item)>
    where
        Self: Sized + 'static,
    {
        combine::zip(self, other, true)
    }

    /// As [`zip`](Self::zip), for sides that do not belong together, such as photos and paintings. Each may have any order.
    fn zip_unrelated<D: Dataset + 'static>(self, other: D) -> Pipeline<(Self::Item, D::Item)>
    where
        Self: Sized + 'static,
    {
        combine::zip(self, other, false)
    }

    /// Makes one epoch of `count` epochs of this dataset.
    fn repeat(self, count: usize) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        combine::repeat(self, Some(count))
    }

    /// Repeats without end, unless there are no items. The epochs of its passes count on from an arbitrary `u64`, and wrap around.
    /// Each must have one size.
    fn cycle(self) -> Pipeline<Self::Item>
    where
        Self: Sized + 'static,
    {
        combine::repeat(self, None)
    }

    /// Groups items into `Vec`s of `size`. The last may be shorter, unless you
    /// [`drop_last`](Batches::drop_last). A batch with a failed sample is that sample's error.
    #[doc(alias("DataLoader", "batch_size"))]
    fn batch(self, size: usize) -> Batches<Self::Item>
    where
        Self: Sized + 'static,
    {
        Batches::new(self, size)
    }

    /// Stacks each batch: samples of `(Tensor, i64)` become one `(Tensor, Tensor)`.
    #[doc(alias("default_collate", "collate_fn"))]
    fn collate<S: Collate>(self) -> Pipeline<S::Batch>
    where
        Self: Dataset<Item = Vec<S>> + Sized + 'static, // Call `batch(n)` first.
    {
        transform::stack("Collate", self, S::collate)
    }

    /// Stacks each batch of sequences, filled up with `value` to the longest: samples of
    /// `(Tensor, i64)` become one `(`[`Padded`](super::Padded)`, Tensor)`.
    ///
    /// The mask is true at the data. Labels get the same `value`, and a class loss or `accuracy` that would count their
    /// padding is an error.
    #[doc(alias = "pad_sequence")]
    fn collate_padded<S: Pad>(self, value: impl Into<f64>) -> Pipeline<S::Batch>
    where
        Self: Dataset<Item = Vec<S>> + Sized + 'static, // Call `batch(n)` first.
    {
        let value = value.into();
        transform::stack("CollatePadded", self, move |samples| S::collate_padded(samples, value))
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),+) => {$(
        impl<D: Dataset + ?Sized> Dataset for $pointer {
            type Item = D::Item;

            fn cursor(&self) -> &Cursor<D::Item> {
                (**self).cursor()
            }

            fn samples(&self, epoch: u64) -> Result<Samples<D::Item>> {
                (**self).samples(epoch)
            }

            fn name(&self) -> String {
                (**self).name()
            }
        }
    )+};
}

through_pointer!(Box<D>, &mut D);
