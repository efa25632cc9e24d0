//! Dropout.

use crate::error::ensure;
use crate::tensor::{pointwise, same_float};
use crate::{Cell, Forward, Mode, RandomStream, Result, Shape, Tensor};

macro_rules! dropouts {
    ($($name:ident $unit:literal $shapes:literal $mask:expr;)*) => {$(
        #[doc = concat!("In training, zeroes each ", $unit, " with probability `p` and scales the rest by")]
        /// `1 / (1 - p)`. In evaluation, the identity.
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

            /// The probability of a zero.
            pub fn p(&self) -> f64 {
                self.p
            }
        }

        #[located]
        impl Forward for $name {
            /// # Shapes
            #[doc = $shapes]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                drop_out(x, $mask(x.shape())?, self.p, &self.mode, &self.stream)
            }
        }

        signature! { [] $name, Self::new(p: f64); }
    )*};
}

dropouts! {
    Dropout "element" "Any, unchanged." Result::<_>::Ok;
    Dropout2d "channel of each sample" "`[batch, channels, height, width]` or `[batch, channels, length]`, unchanged." per_channel;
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

fn per_channel(shape: Shape) -> Result<Shape> {
    ensure!(matches!(shape.ndims(), 3 | 4), Shape, "dropout" => "expects [batch, channels, height, width], but its input is {shape}");
    Ok(shape.spliced(2..shape.ndims(), vec![1.into(); shape.ndims() - 2]))
}

fn drop_out(x: &Tensor, mask: Shape, p: f64, mode: &Mode, stream: &RandomStream) -> Result<Tensor> {
    ensure!((0.0..=1.0).contains(&p), Value, "dropout" => "needs a probability p from 0 to 1, but got {p}");
    if p == 0.0 || !mode.is_training() {
        return Ok(x.clone());
    }
    same_float("dropout", &[x])?;
    let (kept, scale) =
        (stream.rand(mask)?.ge(p)?.to_device(x.device()), if p < 1.0 { (1.0 - p).recip() } else { 0.0 });
    pointwise!("dropout", [x, kept, scale] => |x, kept, scale| x * kept.where_cond(scale, 0)?)
}
