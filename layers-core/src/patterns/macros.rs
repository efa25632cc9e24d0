//! The macros' names and documentation. Each passes this crate's path on, so that the crate can be renamed.

/// Reorders, splits and merges axes by a pattern, as einops does: `rearrange!(tensor, "pattern", name = size, ..)`.
///
/// | in a pattern | stands for |
/// |---|---|
/// | `name` | one axis |
/// | `(a b)` | one axis of size `a * b`, along which `b` changes fastest |
/// | `...` | any number of axes; on the right, `(...)` merges them |
/// | `1` or `()` | an axis of size 1 |
///
/// A group on the left needs all its sizes but one, each a whole number or a [`Dim`](crate::Dim). Any other size that
/// is given is checked. The tensor, which may also be a [`Param`](crate::Param) or a [`Buffer`](crate::Buffer), is
/// borrowed. A bad pattern is a compile error, and a shape that does not fit gives an `Err`.
///
/// ```
/// # use layers_core::prelude::*;
/// let x = Tensor::symbolic(shape!["n", "t", 64]);
/// let heads = rearrange!(x, "n t (h d) -> n h t d", h = 8)?;
/// assert_eq!(heads.shape(), shape!["n", 8, "t", 8]);
/// assert_eq!(rearrange!(heads, "n ... -> n 1 (...)")?.shape().to_string(), "[n, 1, 64 * t]");
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! rearrange {
    ($($arguments:tt)*) => { $crate::__private::rearrange_macro!($crate $($arguments)*) };
}

/// As [`rearrange!`], and reduces the axes that are only on the left: `reduce!(tensor, "pattern", reduction, ..)`.
///
/// The reduction is `sum`, `mean`, `prod`, `max`, `min`, `any`, `all`, `norm`, `logsumexp`, `var(correction)`,
/// `std(correction)`, or a closure of a tensor and the axes to remove. A number is an axis of that size with no name.
///
/// ```
/// # use layers_core::prelude::*;
/// let x = Tensor::from_vec(vec![1_f32, -5.0, 2.0, 4.0], [1, 4])?;
/// assert_eq!(reduce!(x, "n (t 2) -> n t", max)?.to_vec::<f32>()?, [1.0, 4.0]);
/// assert_eq!(reduce!(x, "n t -> n", |x, axes| x.abs()?.sum(axes))?.to_vec::<f32>()?, [12.0]);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! reduce {
    ($($arguments:tt)*) => { $crate::__private::reduce_macro!($crate $($arguments)*) };
}

/// As [`rearrange!`], and repeats along the axes that are only on the right: `repeat!(tensor, "pattern", ..)`.
///
/// Such an axis is a number, or a name whose size is given.
///
/// ```
/// # use layers_core::prelude::*;
/// let x = Tensor::arange(2)?;
/// assert_eq!(repeat!(x, "t -> (t 2)")?.to_vec::<i64>()?, [0, 0, 1, 1]);
/// assert_eq!(repeat!(x, "t -> (copies t)", copies = 2)?.to_vec::<i64>()?, [0, 1, 0, 1]);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! repeat {
    ($($arguments:tt)*) => { $crate::__private::repeat_macro!($crate $($arguments)*) };
}

/// Multiplies tensors, and sums over the axes that are not on the right: `einsum!("pattern", a, b, .., name = size)`.
///
/// The pattern is that of [`rearrange!`], with commas between the tensors. A name that comes twice in one tensor takes
/// its diagonal. As in `torch.einsum`, the axes of `...` broadcast, and so does an axis of size 1, unless its size is
/// given or it is in a group. Several tensors must be floats or `i64` of one type.
///
/// Tensors are multiplied in pairs, by matrix products. Up to five go in the order with the fewest multiplications.
/// While there are more, the cheapest pair that is no outer product is next. For this choice an unknown size
/// counts as 128. Three or more tensors can have 128 different axes between them.
///
/// ```
/// # use layers_core::prelude::*;
/// let (query, key) = (Tensor::randn([2, 5, 32])?, Tensor::randn([2, 7, 32])?);
/// let scores = einsum!("n i (h d), n j (h d) -> n h i j", query, key, h = 4)?;
/// assert_eq!(scores.shape(), shape![2, 4, 5, 7]);
/// assert_eq!(einsum!("i i ->", Tensor::eye(3)?)?.item::<f32>()?, 3.0);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! einsum {
    ($($arguments:tt)*) => { $crate::__private::einsum_macro!($crate $($arguments)*) };
}

/// Indexes several axes in Python's notation: `index!(x[:, 0, 1:])`.
///
/// | index | takes |
/// |---|---|
/// | `i` | one position, and removes the axis |
/// | `start:end:step` | a range, of which any part may be left out. The bounds are clamped, and the step is positive |
/// | `None` | nothing, and adds an axis of size 1 |
/// | `...` | the axes that have no index, which are otherwise the last |
///
/// Each number is an expression that gives an integer or a [`Dim`](crate::Dim). A negative one counts from the end,
/// and a leading `-` works on a `usize` and a `Dim` too. Every `:` separates, so a path goes in parentheses:
/// `x[:(Self::WIDTH)]`. The tensor is borrowed.
///
/// Where only data can tell the sign of a position, `-n` is negative and any other formula is not, on a
/// [`Condition`](crate::Condition). A step must be known.
///
/// ```
/// # use layers_core::prelude::*;
/// let (x, last) = (Tensor::arange(12)?.reshape([2, 6])?, 2_usize);
/// assert_eq!(index!(x[1, ::2])?.to_vec::<i64>()?, [6, 8, 10]);
/// assert_eq!(index!(x[..., None, -last:])?.shape(), shape![2, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! index {
    ($($arguments:tt)*) => { $crate::__private::index_macro!($crate $($arguments)*) };
}
