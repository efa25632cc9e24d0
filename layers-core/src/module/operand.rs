//! Weights where a tensor is expected: in arithmetic, and in `#[shapes]`.

use std::ops::Neg;

use super::{Buffer, Param};
use crate::error::Result;
use crate::shape::Shape;
use crate::tensor::operand::Value;
use crate::tensor::operand::sealed::Sealed;
use crate::tensor::operators::operators;
use crate::tensor::shaped::Shaped;
use crate::tensor::{Operand, Tensor};

macro_rules! operands {
    ($($weight:ty),*) => {$(
        impl Operand for $weight {}

        impl Sealed for $weight {
            fn value(self) -> Result<Value> {
                self.tensor().value()
            }
        }

        #[located]
        impl Neg for $weight {
            type Output = Result<Tensor>;
            fn neg(self) -> Result<Tensor> {
                self.tensor()?.neg()
            }
        }

        operators!($weight);
    )*};
}

operands!(Param, &Param, Buffer, &Buffer);

impl Shaped for Param {
    fn shapes(&self) -> Vec<Shape> {
        vec![self.shape()]
    }
}

impl Shaped for Buffer {
    fn shapes(&self) -> Vec<Shape> {
        vec![self.shape()]
    }
}
