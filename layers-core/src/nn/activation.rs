//! Activation functions.

use super::options::unless;
use crate::error::{ensure, err};
use crate::module::Heritage;
use crate::module::field::Options;
use crate::tensor::{float_for, one_of, pointwise, require, same_float};
use crate::{Cell, Condition, Forward, Init, LazySize, Param, Result, Shape, Tensor};

/// A layer whose options all have defaults, used as a unit struct would be: `Relu`, or `Elu.alpha(0.5)`.
///
/// It is a struct and a constant of the same name. A struct of no size has no address of its own, and a
/// layer's address is how a call finds its path: hence the spare byte.
macro_rules! activations {
    ($($(#[$doc:meta])* $name:ident $($alias:literal)? { $($(#[$about:meta])* $option:ident, $getter:ident = $default:expr;)* } |$layer:pat_param, $x:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        $(#[doc(alias = $alias)])?
        #[derive(Cell, Clone, Copy)]
        pub struct $name {
            $($option: f64,)*
            #[cell(skip)]
            _address: u8,
        }

        #[doc = concat!("The [`", stringify!($name), "`](struct@", stringify!($name), ") layer.")]
        $(#[doc(alias = $alias)])?
        #[expect(non_upper_case_globals, reason = "it stands for the unit struct's value")]
        pub const $name: $name = $name { $($option: $default,)* _address: 0 };

        impl Default for $name {
            fn default() -> Self {
                $name
            }
        }

        impl $name {
            #[doc = concat!("The same as the constant `", stringify!($name), "`.")]
            pub fn new(/* options are chained, as in `LeakyRelu::new().negative_slope(0.2)` */) -> Self {
                $name
            }

            options! { $($(#[$about])* $option: f64;)* }
        }

        #[located]
        impl Forward for $name {
            /// # Shapes
            /// Any, unchanged.
            fn forward(&self, $x: &Tensor) -> Result<Tensor> {
                let $layer = self;
                $body
            }
        }

        signature! { [] $name, Self::default(); $($option, $getter: f64;)* }
    )*};
}

macro_rules! of_floats {
    ($name:literal, |$x:ident| $formula:expr) => {{
        same_float($name, &[$x])?;
        pointwise!($name, [$x] => |$x| $formula)
    }};
}

activations! {
    /// `x`, unchanged.
    Identity {} |_, x| Ok(x.clone());
    /// `max(x, 0)`.
    Relu "ReLU" {} |_, x| x.relu();
    /// `min(max(x, 0), 6)`.
    Relu6 "ReLU6" {} |_, x| x.hardtanh(0.0, 6.0);
    /// `x * sigmoid(x)`.
    Silu "SiLU" {} |_, x| x.silu();
    /// `1 / (1 + exp(-x))`.
    Sigmoid {} |_, x| x.sigmoid();
    /// `log(sigmoid(x))`.
    LogSigmoid {} |_, x| x.log_sigmoid();
    /// The hyperbolic tangent.
    Tanh {} |_, x| x.tanh();
    /// `x * tanh(softplus(x))`.
    Mish {} |_, x| of_floats!("mish", |x| x * x.softplus()?.tanh()?);
    /// `x / (1 + |x|)`.
    Softsign {} |_, x| of_floats!("softsign", |x| x / (x.abs()? + 1)?);
    /// `relu6(x + 3) / 6`.
    Hardsigmoid {} |_, x| of_floats!("hardsigmoid", |x| hard_sigmoid(x));
    /// `x * relu6(x + 3) / 6`.
    Hardswish {} |_, x| of_floats!("hardswish", |x| x * hard_sigmoid(x)?);
    /// [`Elu`](struct@Elu) with the constants that keep a mean of 0 and a variance of 1.
    Selu "SELU" {} |_, x| x.scaled_elu("selu", 1.673_263_242_354_377_2, 1.050_700_987_355_480_5);
    /// `x` where it is positive, and `negative_slope * x` elsewhere.
    LeakyRelu "LeakyReLU" {
        /// 0.01 by default.
        negative_slope, get_negative_slope = 0.01;
    } |layer, x| x.leaky_relu(layer.negative_slope);
    /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    Elu "ELU" {
        /// 1 by default.
        alpha, get_alpha = 1.0;
    } |layer, x| x.elu(layer.alpha);
    /// `log(1 + exp(beta * x)) / beta`.
    Softplus {
        /// 1 by default.
        beta, get_beta = 1.0;
        /// The output is `x` where `beta * x` is over this: 20 by default.
        threshold, get_threshold = 20.0;
    } |layer, x| {
        ensure!(layer.beta != 0.0, Value, "softplus" => "needs a beta other than 0");
        x.softplus_with(layer.beta, layer.threshold)
    };
    /// `min(max(x, min_val), max_val)`.
    Hardtanh {
        /// -1 by default.
        min_val, get_min_val = -1.0;
        /// 1 by default.
        max_val, get_max_val = 1.0;
    } |layer, x| x.hardtanh(layer.min_val, layer.max_val);
}

fn hard_sigmoid(x: &Tensor) -> Result<Tensor> {
    (x.hardtanh(-3.0, 3.0)? + 3)? * (1.0 / 6.0)
}

/// `x * Φ(x)`, where `Φ` is the standard normal distribution function. Use it as `Gelu` or
/// `Gelu.approximate("tanh")`.
#[derive(Cell, Clone, Default)]
#[doc(alias = "GELU")]
pub struct Gelu {
    approximate: Option<String>,
}

/// The exact [`Gelu`](struct@Gelu) layer.
#[expect(non_upper_case_globals, reason = "it stands for a unit struct's value")]
#[doc(alias = "GELU")]
pub const Gelu: Gelu = Gelu { approximate: None };

impl Gelu {
    /// The same as the constant `Gelu`.
    pub fn new() -> Self {
        Gelu
    }

    options! {
        /// `"none"`, as by default, or `"tanh"`.
        approximate: &str => (approximate != "none").then(|| approximate.into());
    }
}

#[located]
impl Forward for Gelu {
    /// # Shapes
    /// Any, unchanged.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if one_of("gelu", "approximate", self.get_approximate(), &[("none", false), ("tanh", true)])? {
            x.gelu_tanh()
        } else {
            x.gelu()
        }
    }
}

macro_rules! along_an_axis {
    ($($(#[$doc:meta])* $name:ident $shapes:literal |$x:ident, $dim:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Cell, Clone, Copy)]
        pub struct $name {
            dim: isize,
        }

        impl $name {
            /// A layer that works along the axis `dim`.
            pub fn new(dim: isize) -> Self {
                Self { dim }
            }

            getters! {
                /// The axis that it works along.
                dim: isize;
            }
        }

        #[located]
        impl Forward for $name {
            /// # Shapes
            #[doc = $shapes]
            fn forward(&self, $x: &Tensor) -> Result<Tensor> {
                let $dim = self.dim;
                $body
            }
        }

        signature! { [] $name, Self::new(dim: isize); }
    )*};
}

along_an_axis! {
    /// `exp(x) / sum(exp(x))`.
    Softmax "Any, unchanged." |x, dim| x.softmax(dim);
    /// `x - log(sum(exp(x)))`.
    LogSoftmax "Any, unchanged." |x, dim| x.log_softmax(dim);
    /// `a * sigmoid(b)`, where `a` and `b` are the input's halves.
    #[doc(alias = "GLU")]
    Glu "Any, with `dim` halved." |x, dim| {
        let [a, b] = x.chunk_array(dim)?;
        pointwise!("glu", [a.to_dtype(float_for(x.dtype())), b] => |a, b| a * b.sigmoid()?)
    };
}

/// `x` where it is positive, and `weight * x` elsewhere, with a learnt `weight`.
#[derive(Cell)]
#[cell(also = Self::other_options)]
#[doc(alias = "PReLU")]
pub struct PRelu {
    num_parameters: LazySize,
    weight: Param,
}

impl PRelu {
    const INIT: f64 = 0.25;

    /// A layer with one slope, or one for each channel. They start at 0.25.
    pub fn new(num_parameters: usize) -> Self {
        Self::sized(num_parameters.into())
    }

    /// A layer with a slope for each channel, whose number is left to [`build`](Forward::build).
    pub fn lazy() -> Self {
        Self::sized(LazySize::unknown())
    }

    fn sized(num_parameters: LazySize) -> Self {
        Self { weight: Self::slopes(&num_parameters, Self::INIT), num_parameters }
    }

    fn slopes(count: &LazySize, init: f64) -> Param {
        Param::lazy([count], move |shape| (shape, Init::constant(init)))
    }

    /// What the slopes start at.
    #[must_use]
    pub fn init(self, init: f64) -> Self {
        if self.weight.slot().init() == Some(Init::constant(init)) {
            return self;
        }
        Heritage::of(&self).passed_to(Self { weight: Self::slopes(&self.num_parameters, init), ..self })
    }

    getters! {
        /// The number of slopes.
        num_parameters: usize => or_zero;
    }

    weight_accessors!(weight);

    fn other_options(&self) -> Options<'_> {
        vec![("init", unless(Self::INIT, self.get_init()))]
    }
}

#[located]
impl Forward for PRelu {
    /// # Shapes
    /// Any, unchanged. With several slopes, `[batch, num_parameters, ..]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.num_parameters.found_in(x, 1)?;
        let (shape, weight) = (x.shape(), self.weight.tensor()?);
        same_float("prelu", &[x, &weight])?;
        let slopes = weight.shape().numel();
        let aligned = if slopes == 1 {
            weight.reshape(Shape::default())?
        } else {
            require(
                Condition::equal(shape.get(1).copied().unwrap_or(1.into()), slopes),
                || err!(Shape, "prelu" => "expects {slopes} channels on axis 1, but its input is {shape}"),
            )?;
            weight.per_channel(shape.ndims())?
        };
        pointwise!("prelu", [x, aligned] => |x, slopes| x.gt(0)?.where_cond(x, x * slopes))
    }
}

signature! {
    [] Gelu, Self::default();
    approximate, get_approximate: &str = |it| it.approximate.as_deref().unwrap_or("none"),
        |it, name: Option<String>| it.approximate(name.as_deref().unwrap_or("none"));
}

signature! {
    [] PRelu, Self::sized(num_parameters: LazySize);
    init, get_init: f64 = |it| it.weight.slot().init().and_then(Init::as_constant).unwrap_or(Self::INIT);
}
