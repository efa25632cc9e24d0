//! Recurrent layers.

use indexmap::IndexMap;

use super::Dropout;
use super::depth::{MAX_LAYERS, check_num_layers};
use super::options::{kept_or_new, unless};
use crate::error::{ensure, err};
use crate::module::Heritage;
use crate::module::field::Options;
use crate::tensor::advice;
use crate::tensor::op::Recurrent;
use crate::tensor::{one_of, unify_all};
use crate::{Cell, Dim, Forward, Init, LazySize, Param, Result, Shape, Tensor};

macro_rules! recurrent_layers {
    ($($(#[$doc:meta])* $layer:ident $name:literal $kind:ident $(, $option:ident, $getter:ident = $default:literal)?;)*) => {$(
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
                vec![("dropout", unless(0.0, self.get_dropout()))]
            }

            fn checked_stack(&self) -> Result<Stack<'_>> {
                let stack = self.stack();
                $(
                    let choices = [("tanh", Recurrent::Tanh), ("relu", Recurrent::Relu)];
                    let stack = Stack { kind: one_of($name, stringify!($option), &self.$option, &choices)?, ..stack };
                )?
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
                Ok(self.checked_stack()?.run(x, None)?.0)
            }
        }

        signature! {
            [] $layer, Self::sized(input_size: LazySize, hidden_size: usize);
            num_layers, get_num_layers: usize;
            $($option, $getter: &str = |it| &it.$option, |it, name: String| it.$option(&name);)?
            bias, get_bias: bool;
            bidirectional, get_bidirectional: bool;
            dropout, get_dropout: f64 = |it| it.dropout.p();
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
    Lstm "lstm" Lstm;
}

impl Rnn {
    options! {
        /// `"tanh"`, as by default, or `"relu"`.
        nonlinearity: &str => nonlinearity.into();
    }
}

#[located]
impl Forward<(Tensor, Option<Tensor>), (Tensor, Tensor)> for Rnn {
    fn forward(&self, (x, h): &(Tensor, Option<Tensor>)) -> Result<(Tensor, Tensor)> {
        self.checked_stack()?.run_with_hidden(x, h.as_ref())
    }
}

#[located]
impl Forward<(Tensor, Option<Tensor>), (Tensor, Tensor)> for Gru {
    fn forward(&self, (x, h): &(Tensor, Option<Tensor>)) -> Result<(Tensor, Tensor)> {
        self.checked_stack()?.run_with_hidden(x, h.as_ref())
    }
}

#[located]
impl Forward<(Tensor, Option<(Tensor, Tensor)>), (Tensor, (Tensor, Tensor))> for Lstm {
    fn forward(&self, (x, state): &(Tensor, Option<(Tensor, Tensor)>)) -> Result<(Tensor, (Tensor, Tensor))> {
        let (output, state) = self.checked_stack()?.run(x, state.as_ref().map(|(h, c)| vec![h, c]))?;
        Ok((output, (state.select(0, 0)?, state.select(0, 1)?)))
    }
}

/// What the three layers have in common.
struct Stack<'a> {
    name: &'static str,
    kind: Recurrent,
    input_size: &'a LazySize,
    hidden_size: usize,
    num_layers: usize,
    bias: bool,
    directions: usize,
    weights: &'a IndexMap<String, Param>,
    dropout: &'a Dropout,
}

impl Stack<'_> {
    /// The name of each weight of one layer, and its shape from the input's size.
    fn layout(&self, layer: usize) -> Vec<(String, impl Fn(usize) -> Shape + use<>)> {
        let hidden = Dim::from(self.hidden_size);
        let (gates, joined) = (hidden * self.kind.gates(), hidden * self.directions);
        let shape = move |part, input_size: usize| match part {
            "weight_ih" => Shape::from([gates, if layer == 0 { input_size.into() } else { joined }]),
            "weight_hh" => [gates, hidden].into(),
            _ => [gates].into(),
        };
        let parts = &["weight_ih", "weight_hh", "bias_ih", "bias_hh"][..if self.bias { 4 } else { 2 }];
        let direction = |suffix| {
            parts.iter().map(move |&part| (format!("{part}_l{layer}{suffix}"), move |size| shape(part, size)))
        };
        ["", "_reverse"].into_iter().take(self.directions).flat_map(direction).collect()
    }

    /// The weights that the options ask for, with those of `old` that still fit.
    fn weights_from(&self, mut old: IndexMap<String, Param>) -> IndexMap<String, Param> {
        let count = if self.num_layers <= MAX_LAYERS { self.num_layers } else { 0 };
        let (mut weights, init) = (IndexMap::new(), Init::for_fan_in(self.hidden_size));
        for (name, shape) in (0..count).flat_map(|layer| self.layout(layer)) {
            let weight = kept_or_new(old.swap_remove(&name), true, [self.input_size], move |[size]| {
                (shape(size), init)
            });
            weights.extend(weight.map(|weight| (name, weight)));
        }
        weights
    }

    fn run_with_hidden(&self, x: &Tensor, hidden: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let (output, state) = self.run(x, hidden.map(|hidden| vec![hidden]))?;
        Ok((output, state.squeeze(0)?))
    }

    /// Gives the output, and the final state's tensors stacked.
    fn run(&self, x: &Tensor, initial: Option<Vec<&Tensor>>) -> Result<(Tensor, Tensor)> {
        let initial = self.initial_state(x, initial)?;
        if x.ndims() == 3 {
            return self.run_batch(x, &initial);
        }
        let (output, state) = self.run_batch(&x.unsqueeze(0)?, &initial.unsqueeze(2)?)?;
        Ok((output.squeeze(0)?, state.squeeze(2)?))
    }

    /// Checks the options and the inputs, and stacks the state's tensors.
    fn initial_state(&self, x: &Tensor, given: Option<Vec<&Tensor>>) -> Result<Tensor> {
        let (name, shape, input_size) = (self.name, x.shape(), self.input_size.found_in(x, -1)?);
        check_num_layers(name, self.num_layers)?;
        ensure!(input_size > 0 && self.hidden_size > 0, Value, name => "needs an input_size and a hidden_size above 0");
        let misfit = || err!(Shape, name => "expects [batch, time, {input_size}], but its input is {shape}");
        let [batch @ .., _, features] = &shape[..] else { return Err(misfit()) };
        unify_all(&[*features, batch.len().max(1).into()], &[input_size.into(), 1.into()], misfit)?;

        let expected = Shape::from([self.num_layers * self.directions, self.hidden_size]);
        let expected = expected.spliced(1..1, batch.iter().copied());
        let Some(given) = given else {
            return x.new_full(expected.spliced(0..0, [self.kind.states().into()]), 0.0);
        };
        for state in &given {
            unify_all(&state.shape(), &expected, || {
                let is_time_first = shape.ndims() == 3 && state.shape().is(&expected.with(1, shape[1]));
                err!(Shape, name => "expects a state of [num_layers * directions, batch, hidden_size] = {expected}, but it is {}", state.shape())
                        .advising(is_time_first.then(|| advice::BATCH_FIRST.into()))
            })?;
        }
        Tensor::stack(&given, 0)
    }

    fn run_batch(&self, x: &Tensor, initial: &Tensor) -> Result<(Tensor, Tensor)> {
        let (mut output, mut finals) = (x.clone(), Vec::new());
        for layer in 0..self.num_layers {
            let weight = |(key, _): (String, _)| {
                self.weights
                    .get(&key)
                    .ok_or_else(|| err!(Value, self.name => "lacks the weight {key}"))?
                    .tensor()
            };
            let weights = self.layout(layer).into_iter().map(weight).collect::<Result<Vec<_>>>()?;
            let input = if layer == 0 { output } else { output.apply(self.dropout)? };
            let first = initial.narrow(1, layer * self.directions, self.directions)?;
            let last;
            (output, last) = input.recurrent(self.name, self.kind, &first, &weights)?;
            finals.push(last);
        }
        Ok((output, Tensor::cat(&finals, 1)?))
    }
}
