//! A library of layers, for the tests that need a second crate.

#![allow(missing_docs, reason = "only tests use it")]

use layers_core::prelude::*;

#[derive(Cell)]
pub struct Damped<L> {
    body: L,
    factor: f64,
    init_args: InitArgs,
}

impl<L: Forward> Damped<L> {
    #[cell_init]
    pub fn new(inner: L, halvings: i32) -> Self {
        Self { body: inner, factor: 0.5_f64.powi(halvings), init_args }
    }
}

impl<L: Forward> Forward for Damped<L> {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.body)? * self.factor
    }
}

#[derive(Cell)]
pub struct Power<const N: i64>;

impl<const N: i64> Forward for Power<N> {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.pow(N)
    }
}

register!(Damped<Linear>);
register!(Damped<Tanh>);
register!(Damped<Tanh>);
register!(Power<2>);
register!(Power<3> as "cube");

pub fn model() -> Sequential {
    sequential![Damped::new(Linear::new(1, 1), 1), Damped::new(Tanh, 2), Power::<2>, Power::<3>]
}

/// The tests have a cell of this name too.
#[derive(Cell)]
#[cell(chain)]
pub struct Twin(Relu);
