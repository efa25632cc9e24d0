//! Dropout.

use crate::error::ensure;
use crate::tensor::{one_of, pointwise, same_float};
use crate::{Cell, Forward, Mode, RandomStream, Result, Shape, Tensor};

macro_rules! dropouts {
    ($($(#[$doc:meta])* $name:ident $shapes:literal $mask:expr, $apply:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// In evaluation, the identity.
        #[derive(Cell)]
        pub struct $name {
            p: f64,
            mode: Mode,
            stream: RandomStream,
        }

        impl $name {
            /// `p` is from 0 to 1.
            pub fn new(p: f64) -> Self {
                Self { p, mode: Mode::default(), stream: RandomStream::new() }
            }

            /// The probability of being dropped.
            pub fn p(&self) -> f64 {
                self.p
            }
        }

        #[located]
        impl Forward for $name {
            /// # Shapes
            #[doc = $shapes]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                drop_out(x, $mask(x.shape())?, self.p, (&self.mode, &self.stream), $apply)
            }
        }

        signature! { [] $name, Self::new(p: f64); }
    )*};
}

dropouts! {
    /// In training, zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`.
    Dropout "Any, unchanged." Result::<_>::Ok, zeroed;
    /// [`Dropout`] of whole channels of each sample.
    Dropout1d "`[batch, channels, length]`, unchanged. The batch axis is optional." |it| per_channel(it, 1), zeroed;
    /// [`Dropout`] of whole channels of each sample.
    Dropout2d "`[batch, channels, height, width]` or `[batch, channels, length]`, unchanged." |it| per_channel(it, 2), zeroed;
    /// [`Dropout`] of whole channels of each sample.
    Dropout3d "`[batch, channels, depth, height, width]`, unchanged. The batch axis is optional." |it| per_channel(it, 3), zeroed;
    /// Dropout for [`Selu`](struct@super::Selu): in training, sets each element to that one's lowest value with
    /// probability `p`, and then restores a mean of 0 and a variance of 1.
    AlphaDropout "Any, unchanged." Result::<_>::Ok, saturated;
    /// [`AlphaDropout`] of whole channels of each sample.
    FeatureAlphaDropout "`[batch, channels, ..]`, unchanged." |it| Result::<_>::Ok(leading(&it, 2)), saturated;
}

impl Dropout {
    /// Another probability, with the same mode and stream.
    pub(super) fn with_p(self, p: f64) -> Self {
        Self { p, ..self }
    }

    /// Whether a call would give its input back.
    pub(super) fn is_identity(&self) -> bool {
        self.p == 0.0 || (!self.mode.is_training() && (0.0..=1.0).contains(&self.p))
    }
}

/// [`Dropout`] of all that a residual branch gives. Put it last in the branch.
#[derive(Cell)]
#[cell(attrs(p, mode))]
#[doc(alias = "DropPath")]
pub struct StochasticDepth {
    p: f64,
    mode: String,
    training: Mode,
    stream: RandomStream,
}

impl StochasticDepth {
    /// `p` is from 0 to 1. The `mode` `"row"` drops each sample on its own, and `"batch"` all together.
    pub fn new(p: f64, mode: &str) -> Self {
        Self { p, mode: mode.into(), training: Mode::default(), stream: RandomStream::new() }
    }

    getters! {
        /// The probability of being dropped.
        p: f64;
        /// What is dropped together.
        mode: &str => as_str;
    }

    fn of_text(p: f64, mode: String) -> Self {
        Self::new(p, &mode)
    }
}

#[located]
impl Forward for StochasticDepth {
    /// # Shapes
    /// `[batch, ..]`, unchanged.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let axes = one_of("stochastic_depth", "mode", &self.mode, &[("row", 1), ("batch", 0)])?;
        drop_out(x, leading(&x.shape(), axes), self.p, (&self.training, &self.stream), zeroed)
    }
}

signature! { [] StochasticDepth, Self::of_text(p: f64, mode: String); }

/// `shape` with 1 for all but its first `axes`.
fn leading(shape: &Shape, axes: usize) -> Shape {
    shape.iter().enumerate().map(|(axis, &size)| if axis < axes { size } else { 1.into() }).collect()
}

fn per_channel(shape: Shape, spatial: usize) -> Result<Shape> {
    let axes = ["length", "height, width", "depth, height, width"][spatial - 1];
    ensure!((spatial + 1..=spatial + 2).contains(&shape.ndims()), Shape, "dropout" => "expects [batch, channels, {axes}], but its input is {shape}");
    // As in PyTorch, `Dropout2d` takes three axes for a batch of sequences.
    Ok(leading(&shape, if spatial == 2 { 2 } else { shape.ndims() - spatial }))
}

/// `apply` gets the mask of what is kept.
fn drop_out(
    x: &Tensor,
    mask: Shape,
    p: f64,
    (mode, stream): (&Mode, &RandomStream),
    apply: fn(&Tensor, Tensor, f64) -> Result<Tensor>,
) -> Result<Tensor> {
    ensure!((0.0..=1.0).contains(&p), Value, "dropout" => "needs a probability p from 0 to 1, but got {p}");
    if p == 0.0 || !mode.is_training() {
        return Ok(x.clone());
    }
    same_float("dropout", &[x])?;
    apply(x, stream.rand(mask)?.ge(p)?.to_device(x.device())?, p)
}

fn zeroed(x: &Tensor, kept: Tensor, p: f64) -> Result<Tensor> {
    let scale = if p < 1.0 { (1.0 - p).recip() } else { 0.0 };
    pointwise!("dropout", [x, kept, scale] => |x, kept, scale| x * kept.where_cond(scale, 0)?)
}

fn saturated(x: &Tensor, kept: Tensor, p: f64) -> Result<Tensor> {
    const LOWEST: f64 = -1.758_099_340_847_376_6;
    let scale = if p < 1.0 { ((LOWEST * LOWEST * p + 1.0) * (1.0 - p)).sqrt().recip() } else { 0.0 };
    pointwise!("dropout", [x, kept, scale, LOWEST, LOWEST * p] => |x, kept, scale, lowest, mean| {
        (kept.where_cond(x, lowest)? - mean)? * scale
    })
}
