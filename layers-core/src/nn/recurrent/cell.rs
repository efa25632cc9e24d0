//! Single steps of the recurrent layers, for a loop of one's own.

use super::{State, with_nonlinearity};
use crate::error::err;
use crate::module::Heritage;
use crate::nn::options::{kept_or_new, tensor_of};
use crate::tensor::op::Recurrent;
use crate::tensor::unify_all;
use crate::{Cell, Dim, Forward, Init, LazySize, Param, Result, Tensor};

/// What the three cells hold.
#[derive(Cell)]
struct Gates {
    weight_ih: Param,
    weight_hh: Param,
    bias_ih: Option<Param>,
    bias_hh: Option<Param>,
}

impl Gates {
    fn new(kind: Recurrent, input_size: &LazySize, hidden: usize) -> Self {
        let (rows, init) = (Dim::from(hidden) * kind.gates(), Init::for_fan_in(hidden));
        let weight_ih = Param::lazy([input_size], move |[size]| ([rows, size.into()], init));
        Self { weight_ih, weight_hh: Param::new([rows, hidden.into()], init), bias_ih: None, bias_hh: None }
    }

    fn with_bias(self, wanted: bool, kind: Recurrent, hidden: usize) -> Self {
        let (heritage, rows) = (Heritage::of(&self), Dim::from(hidden) * kind.gates());
        let bias = |old| kept_or_new(old, wanted, [], move |[]| ([rows], Init::for_fan_in(hidden)));
        heritage.passed_to(Self { bias_ih: bias(self.bias_ih), bias_hh: bias(self.bias_hh), ..self })
    }

    fn step(
        &self,
        name: &'static str,
        kind: Recurrent,
        x: &Tensor,
        given: Option<Vec<&Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let (shape, weight_hh) = (x.shape(), self.weight_hh.tensor()?);
        let misfit = || err!(Shape, name => "takes one step, of [batch, input_size], but its input is {shape}; `unbind(1)` gives a sequence's steps");
        let (1 | 2) = shape.ndims() else { return Err(misfit()) };
        let expected = shape.with(shape.ndims() - 1, weight_hh.dim(1)?);
        let state: Vec<Tensor> = match given {
            Some(given) => given.into_iter().cloned().collect(),
            None => vec![x.new_full(&expected, 0.0)?; kind.states()],
        };
        for part in state.iter().map(Tensor::shape) {
            unify_all(
                &part,
                &expected,
                || err!(Shape, name => "expects a state of [batch, hidden_size] = {expected}, but it is {part}"),
            )?;
        }
        let input = x.linear(&self.weight_ih.tensor()?, tensor_of(&self.bias_ih)?.as_ref())?;
        kind.step(&input, &state[0].linear(&weight_hh, tensor_of(&self.bias_hh)?.as_ref())?, &state)
    }
}

macro_rules! cells {
    ($($(#[$doc:meta])* $cell:ident $name:literal $kind:ident $state:ty $(, $option:ident, $getter:ident)?;)*) => {$(
        $(#[$doc])*
        ///
        /// It has `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`, which start uniform within `±1 / sqrt(hidden_size)`.
        #[derive(Cell)]
        #[cell(attrs(input_size, hidden_size, $($option,)? bias))]
        pub struct $cell {
            input_size: LazySize,
            hidden_size: usize,
            $($option: String,)?
            bias: bool,
            #[cell(flatten)]
            gates: Gates,
        }

        impl $cell {
            /// A cell with biases.
            pub fn new(input_size: usize, hidden_size: usize) -> Self {
                Self::sized(input_size.into(), hidden_size)
            }

            /// As [`new`](Self::new), with the input's size left to [`build`](Forward::build).
            pub fn lazy(hidden_size: usize) -> Self {
                Self::sized(LazySize::unknown(), hidden_size)
            }

            fn sized(input_size: LazySize, hidden_size: usize) -> Self {
                let gates = Gates::new(Recurrent::$kind, &input_size, hidden_size);
                Self { input_size, hidden_size, $($option: "tanh".into(),)? bias: true, gates }.bias(true)
            }

            /// Whether to add biases.
            #[must_use]
            pub fn bias(self, bias: bool) -> Self {
                Self { bias, gates: self.gates.with_bias(bias, Recurrent::$kind, self.hidden_size), ..self }
            }

            options! {
                $(
                    /// `"tanh"`, as by default, or `"relu"`.
                    $option: &str => $option.into();
                )?
            }

            getters! {
                /// The size of the input's last axis.
                input_size: usize => or_zero;
                /// The size of the state.
                hidden_size: usize;
            }
        }

        #[located]
        impl Forward<(Tensor, Option<$state>), $state> for $cell {
            /// # Shapes
            /// `[batch, input_size]` and a state, or `None` for zeros, to the next state. Its tensors are
            /// `[batch, hidden_size]`. The batch axis is optional.
            fn forward(&self, (x, state): &(Tensor, Option<$state>)) -> Result<$state> {
                self.input_size.found_in(x, -1)?;
                let kind = [$(with_nonlinearity($name, &self.$option)?,)? Recurrent::$kind][0];
                Ok(State::of(&self.gates.step($name, kind, x, state.as_ref().map(State::listed))?))
            }
        }

        signature! {
            [] $cell, Self::sized(input_size: LazySize, hidden_size: usize);
            $($option, $getter: &str = |it| &it.$option, |it, name: String| it.$option(&name);)?
            bias, get_bias: bool;
        }
    )*};
}

cells! {
    /// One step of an [`Rnn`](super::Rnn).
    #[doc(alias = "RNNCell")]
    RnnCell "rnn_cell" Tanh Tensor, nonlinearity, get_nonlinearity;

    /// One step of a [`Gru`](super::Gru).
    #[doc(alias = "GRUCell")]
    GruCell "gru_cell" Gru Tensor;

    /// One step of an [`Lstm`](super::Lstm). Its state is `(h, c)`.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let (cell, mut state) = (LstmCell::new(4, 6), None);
    /// for step in Tensor::randn([2, 5, 4])?.unbind(1)? {
    ///     state = Some(cell.call(&(step, state))?);
    /// }
    /// assert_eq!(state.unwrap().0.shape(), shape![2, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "LSTMCell")]
    LstmCell "lstm_cell" Lstm (Tensor, Tensor);
}
