//! Recurrent layers.

mod cell;
mod stack;

pub use cell::{GruCell, LstmCell, RnnCell};
use indexmap::IndexMap;
use stack::Stack;

use super::Dropout;
use super::options::unless;
use crate::module::Heritage;
use crate::module::field::Options;
use crate::tensor::one_of;
use crate::tensor::op::Recurrent;
use crate::{Cell, Forward, LazySize, Param, Result, Tensor};

fn with_nonlinearity(name: &'static str, nonlinearity: &str) -> Result<Recurrent> {
    one_of(name, "nonlinearity", nonlinearity, &[("tanh", Recurrent::Tanh), ("relu", Recurrent::Relu)])
}

macro_rules! recurrent_layers {
    ($($(#[$doc:meta])* $layer:ident $name:literal $kind:ident $(, $option:ident, $getter:ident = $default:literal)? $(+ $projection:ident, $get_projection:ident)?;)*) => {$(
        $(#[$doc])*
        ///
        /// Layer `k` has `weight_ih_l{k}`, `weight_hh_l{k}`, `bias_ih_l{k}` and `bias_hh_l{k}`, and the same
        /// with `_reverse` for a second direction. All start uniform within `±1 / sqrt(hidden_size)`.
        ///
        /// # Shapes
        /// `[batch, time, input_size]` to `[batch, time, directions * hidden_size]`. To start from a state or
        /// get the final one, call it on `(input, None)` or `(input, Some(state))`, which gives
        /// `(output, state)`. A state's tensors are `[num_layers * directions, batch, hidden_size]`, and
        /// start at 0. The batch axis may be left out everywhere.
        ///
        /// For a padded batch, call it on `(input, lengths, state)`, with `lengths` as `[batch]` of `i64`. Each sequence
        /// then gets what it would get alone, in both directions, and the output is 0 at the padding.
        #[doc(alias("pack_padded_sequence", "PackedSequence"))]
        #[derive(Cell)]
        #[cell(attrs(input_size, hidden_size, num_layers, $($option,)? bias, bidirectional), also = Self::other_options)]
        pub struct $layer {
            input_size: LazySize,
            hidden_size: usize,
            num_layers: usize,
            $($option: String,)?
            bias: bool,
            bidirectional: bool,
            #[cell(flatten)]
            weights: IndexMap<String, Param>,
            dropout: Dropout,
            $(#[cell(default)] $projection: usize,)?
        }

        impl $layer {
            /// One layer in one direction, with biases.
            pub fn new(input_size: usize, hidden_size: usize) -> Self {
                Self::sized(input_size.into(), hidden_size)
            }

            /// As [`new`](Self::new), with the input's size left to [`build`](Forward::build).
            pub fn lazy(hidden_size: usize) -> Self {
                Self::sized(LazySize::unknown(), hidden_size)
            }

            fn sized(input_size: LazySize, hidden_size: usize) -> Self {
                Self {
                    input_size,
                    hidden_size,
                    num_layers: 1,
                    $($option: $default.into(),)?
                    bias: true,
                    bidirectional: false,
                    weights: IndexMap::new(),
                    dropout: Dropout::new(0.0),
                    $($projection: 0,)?
                }
                .with_weights()
            }

            /// The number of layers, each of which reads the output of the one before.
            #[must_use]
            pub fn num_layers(self, num_layers: usize) -> Self {
                Self { num_layers, ..self }.with_weights()
            }

            /// Whether to add biases.
            #[must_use]
            pub fn bias(self, bias: bool) -> Self {
                Self { bias, ..self }.with_weights()
            }

            /// Whether each layer also reads from the end, and joins both outputs.
            #[must_use]
            pub fn bidirectional(self, bidirectional: bool) -> Self {
                Self { bidirectional, ..self }.with_weights()
            }

            /// The probability of dropout between layers in training: 0 by default.
            #[must_use]
            pub fn dropout(self, p: f64) -> Self {
                Self { dropout: self.dropout.with_p(p), ..self }
            }

            getters! {
                /// The size of the input's last axis.
                input_size: usize => or_zero;
                /// The size of the state, in each layer and direction.
                hidden_size: usize;
            }

            fn other_options(&self) -> Options<'_> {
                vec![("dropout", unless(0.0, self.get_dropout())) $(, (stringify!($projection), unless(0, self.$projection)))?]
            }

            fn checked_stack(&self) -> Result<Stack<'_>> {
                let stack = self.stack();
                $(let stack = Stack { kind: with_nonlinearity($name, &self.$option)?, ..stack };)?
                Ok(stack)
            }

            fn with_weights(mut self) -> Self {
                let heritage = Heritage::of(&self);
                let old = std::mem::take(&mut self.weights);
                heritage.passed_to(Self { weights: self.stack().weights_from(old), ..self })
            }

            fn stack(&self) -> Stack<'_> {
                Stack {
                    name: $name,
                    kind: Recurrent::$kind,
                    input_size: &self.input_size,
                    hidden_size: self.hidden_size,
                    proj_size: [$(self.$projection,)? 0][0],
                    num_layers: self.num_layers,
                    bias: self.bias,
                    directions: 1 + usize::from(self.bidirectional),
                    weights: &self.weights,
                    dropout: &self.dropout,
                }
            }
        }

        #[located]
        impl Forward for $layer {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                Ok(self.checked_stack()?.run(x, None, None)?.0)
            }
        }

        signature! {
            [] $layer, Self::sized(input_size: LazySize, hidden_size: usize);
            num_layers, get_num_layers: usize;
            $($option, $getter: &str = |it| &it.$option, |it, name: String| it.$option(&name);)?
            bias, get_bias: bool;
            bidirectional, get_bidirectional: bool;
            dropout, get_dropout: f64 = |it| it.dropout.p();
            $($projection, $get_projection: usize;)?
        }
    )*};
}

recurrent_layers! {
    /// Elman's network: `h = tanh(W_ih x + b_ih + W_hh h + b_hh)` at each step. Its state is `h`.
    #[doc(alias = "RNN")]
    Rnn "rnn" Tanh, nonlinearity, get_nonlinearity = "tanh";

    /// The gated recurrent unit, with PyTorch's gates: reset, update, new. Its state is `h`.
    #[doc(alias = "GRU")]
    Gru "gru" Gru;

    /// Long short-term memory, with PyTorch's gates: input, forget, cell, output. Its state is `(h, c)`.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let lstm = Lstm::new(4, 6).num_layers(2).bidirectional(true);
    /// let (y, (h, _c)) = lstm.call(&(Tensor::symbolic(shape!["n", "t", 4]), None))?;
    /// assert_eq!((y.shape(), h.shape()), (shape!["n", "t", 12], shape![4, "n", 6]));
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "LSTM")]
    Lstm "lstm" Lstm + proj_size, get_proj_size;
}

impl Rnn {
    options! {
        /// `"tanh"`, as by default, or `"relu"`.
        nonlinearity: &str => nonlinearity.into();
    }
}

impl Lstm {
    /// If above 0, each `h` is projected to this smaller size by a further weight, `weight_hr_l{k}`. The output and `h`
    /// then have it in place of `hidden_size`.
    #[must_use]
    pub fn proj_size(self, proj_size: usize) -> Self {
        Self { proj_size, ..self }.with_weights()
    }
}

/// One tensor, or two.
trait State: Sized {
    fn listed(&self) -> Vec<&Tensor>;
    fn of(tensors: &[Tensor]) -> Self;
}

impl State for Tensor {
    fn listed(&self) -> Vec<&Tensor> {
        vec![self]
    }

    fn of(tensors: &[Tensor]) -> Self {
        tensors[0].clone()
    }
}

impl State for (Tensor, Tensor) {
    fn listed(&self) -> Vec<&Tensor> {
        vec![&self.0, &self.1]
    }

    fn of(tensors: &[Tensor]) -> Self {
        (tensors[0].clone(), tensors[1].clone())
    }
}

macro_rules! calls_with_state {
    ($($layer:ident $state:ty;)*) => {$(
        #[located]
        impl Forward<(Tensor, Option<$state>), (Tensor, $state)> for $layer {
            fn forward(&self, (x, state): &(Tensor, Option<$state>)) -> Result<(Tensor, $state)> {
                let (output, state) = self.checked_stack()?.run(x, None, state.as_ref().map(State::listed))?;
                Ok((output, State::of(&state)))
            }
        }

        #[located]
        impl Forward<(Tensor, Tensor, Option<$state>), (Tensor, $state)> for $layer {
            fn forward(&self, (x, lengths, state): &(Tensor, Tensor, Option<$state>)) -> Result<(Tensor, $state)> {
                let (output, state) = self.checked_stack()?.run(x, Some(lengths), state.as_ref().map(State::listed))?;
                Ok((output, State::of(&state)))
            }
        }
    )*};
}

calls_with_state! {
    Rnn Tensor;
    Gru Tensor;
    Lstm (Tensor, Tensor);
}
