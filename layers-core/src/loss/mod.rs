//! Losses.
//!
//! Each is a function with PyTorch's defaults, which gives the mean as one number, and a cell with its
//! options, which is called on a tuple of the function's arguments, such as `(input, target)`.

use crate::error::{Result, ensure, err};
use crate::tensor::{Tensor, advice, one_of, same_float, unify_all};

/// Defines a loss's cell and function. The cell's own `loss` method computes it.
macro_rules! loss {
    (@tensor $input:ident) => { Tensor };
    (
        $(#[$doc:meta])* $name:ident, $function:ident($($input:ident),+), $shapes:literal,
        options { $($(#[$about:meta])* $option:ident, $getter:ident: $type:ty = $default:expr;)* }
        weights { $($(#[$weighs:meta])* $weight:ident, $weight_getter:ident;)* }
    ) => {
        $(#[$doc])*
        #[derive($crate::Cell)]
        #[cell(also = Self::other_options)]
        pub struct $name {
            $($option: $type,)*
            reduction: String,
            $($weight: Option<$crate::Buffer>,)*
        }

        impl $name {
            /// The loss with PyTorch's defaults.
            pub fn new() -> Self {
                Self { $($option: $default,)* reduction: "mean".into(), $($weight: None,)* }
            }

            options! {
                $($(#[$about])* $option: $type;)*
                /// `"mean"`, as by default, `"sum"`, or `"none"` for the loss of each target.
                reduction: &str => reduction.into();
            }

            $(
                $(#[$weighs])*
                #[located]
                pub fn $weight(mut self, $weight: &Tensor) -> Result<Self> {
                    $crate::loss::require_constant($weight)?;
                    self.$weight = Some($crate::Buffer::from_tensor($weight)?);
                    Ok(self)
                }
            )*

            /// No text holds their values, so it names them and is then refused.
            fn other_options(&self) -> $crate::module::field::Options<'_> {
                vec![$((stringify!($weight), self.$weight.as_ref().map(|it| $crate::module::field::Shown::Text(format!("{it:?}"))))),*]
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }

        #[located]
        impl $crate::Forward<($(loss!(@tensor $input)),+)> for $name {
            /// # Shapes
            #[doc = $shapes]
            fn forward(&self, ($($input),+): &($(loss!(@tensor $input)),+)) -> Result<Tensor> {
                self.loss($($input),+)
            }
        }

        signature! {
            [] $name, Self::new();
            $($option, $getter: $type;)*
            reduction, get_reduction: &str = |it| &it.reduction, |it, name: String| it.reduction(&name);
            $($weight, $weight_getter: Option<&$crate::Buffer> = |it| it.$weight.as_ref(),
                |it, given: Option<$crate::Buffer>| Self { $weight: given, ..it };)*
        }

        $(#[$doc])*
        ///
        #[doc = concat!("This is the mean. For the options, see [`", stringify!($name), "`].")]
        ///
        /// # Shapes
        #[doc = $shapes]
        #[located]
        pub fn $function($($input: &Tensor),+) -> Result<Tensor> {
            $name::new().loss($($input),+)
        }
    };
}

mod classes;
mod ctc;
mod distance;
mod margin;
mod probability;

pub use classes::{CrossEntropyLoss, NllLoss, cross_entropy, nll_loss};
pub use ctc::{CtcLoss, ctc_loss};
pub use distance::{HuberLoss, L1Loss, MseLoss, SmoothL1Loss, huber_loss, l1_loss, mse_loss, smooth_l1_loss};
pub use margin::{
    CosineEmbeddingLoss, HingeEmbeddingLoss, MarginRankingLoss, MultiLabelMarginLoss,
    MultiLabelSoftMarginLoss, MultiMarginLoss, SoftMarginLoss, TripletMarginLoss, cosine_embedding_loss,
    hinge_embedding_loss, margin_ranking_loss, multi_margin_loss, multilabel_margin_loss,
    multilabel_soft_margin_loss, soft_margin_loss, triplet_margin_loss,
};
pub use probability::{
    BceLoss, BceWithLogitsLoss, KlDivLoss, binary_cross_entropy, binary_cross_entropy_with_logits, kl_div,
};

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Mean,
    Sum,
    None,
}

impl Reduction {
    const CHOICES: [(&str, Self); 3] = [("mean", Self::Mean), ("sum", Self::Sum), ("none", Self::None)];

    fn named(name: &'static str, reduction: &str) -> Result<Self> {
        one_of(name, "reduction", reduction, &Self::CHOICES)
    }

    /// For `losses` that have one element for each of `target`.
    fn apply_to_elements(self, name: &'static str, losses: Tensor, target: &Tensor) -> Result<Tensor> {
        if self != Self::None {
            // A logit that was filled to hide it leaves next to no loss.
            target.expect_no_padding(name, || losses.detach().abs()?.gt(1e-10))?;
        }
        self.apply(losses)
    }

    fn apply(self, losses: Tensor) -> Result<Tensor> {
        let losses = losses.scaled_by_constants();
        match self {
            Self::Mean => losses.presumed_samples_in_a_loop().mean(..),
            Self::Sum => losses.presumed_samples_in_a_loop().sum(..),
            Self::None => Ok(losses),
        }
    }
}

fn require_constant(weight: &Tensor) -> Result<()> {
    ensure!(
        weight.symbol().is_none(),
        Value,
        "a loss keeps its weights, and these are symbolic; make the loss a field, not one that is constructed in `forward`"
    );
    ensure!(
        !weight.has_gradient(),
        Gradient,
        "a loss keeps its weights as constants, so their gradient would be lost; `detach` them, or multiply the losses of \
         `reduction(\"none\")` by them"
    );
    Ok(())
}

/// Runs `formula` in at least 32 bits on an input and a target of one shape and type.
fn paired(
    name: &'static str,
    input: &Tensor,
    target: &Tensor,
    formula: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let dtype = same_float(name, &[input])?;
    // PyTorch broadcasts here with a warning, which hides a missing axis: `[n, 1]` against `[n]`.
    let misfit = || {
        err!(Shape, name => "expects a target of its input's shape {}, but got {}", input.shape(), target.shape())
            .advising(advice::for_target(&input.shape(), &target.shape()))
    };
    unify_all(&input.shape(), &target.shape(), misfit)?;
    ensure!(target.dtype() == dtype, DType, name =>
        "got {dtype} input with a target of {}; {}", target.dtype(), advice::convert("the target", dtype));
    input.widened(name, |input| formula(input, &target.to_dtype(input.dtype())?))
}
