//! Products whose weights are packed once and kept.

use layers_kernels::conv::{Filter, Method};
use layers_kernels::gemm::{self, Addend, Output, Packed, Right};
use layers_kernels::{Buffer, Finish};

use super::conv::{images, kernel};
use super::linear::matrix;
use super::{Dense, Format};
use crate::device::conv::Geometry;
use crate::device::{Activation, ConvOptions, List, Raw};

/// The `f32` weight of a linear layer or a convolution, in the one form that its kernel reads.
pub(crate) struct Prepared {
    sizes: List,
    form: Form,
}

enum Form {
    Linear(Packed),
    Conv(ConvOptions, Filter),
}

impl Prepared {
    /// `weight` is `[out, in]`, and has elements.
    pub(crate) fn linear(weight: &Raw) -> Self {
        let mut packed = Packed::new(&matrix(weight, 0).transposed());
        packed.leave_pool();
        Self { sizes: weight.sizes.clone(), form: Form::Linear(packed) }
    }

    /// It serves any input, and is best for one of the sizes `wide` that gives `narrow`.
    pub(crate) fn conv(weight: &Raw, options: &ConvOptions, [wide, narrow]: [&[usize]; 2]) -> Self {
        let conv = kernel(Geometry { options, wide, weight: weight.sizes(), narrow });
        let filter = conv.lasting_filter(&Dense::row_major(weight.clone()));
        Self { sizes: weight.sizes.clone(), form: Form::Conv(options.clone(), filter) }
    }

    pub(crate) fn bytes(&self) -> usize {
        match &self.form {
            Form::Linear(packed) => packed.bytes(),
            Form::Conv(_, filter) => filter.bytes(),
        }
    }

    pub(crate) fn is_conv(&self) -> bool {
        matches!(self.form, Form::Conv(..))
    }

    /// The name of a method other than a plain product.
    pub(crate) fn method(&self) -> Option<&'static str> {
        match &self.form {
            Form::Conv(_, filter) if filter.method() == Method::Winograd => Some("Winograd"),
            Form::Conv(_, filter) if filter.method() == Method::Depthwise => Some("depthwise"),
            _ => None,
        }
    }

    /// `activation(product + bias + residual)`, which has `sizes`. Both it and `x` have elements.
    pub(crate) fn apply(
        &self,
        [x, bias]: [&Raw; 2],
        (residual, activation): (Option<&Raw>, Option<Activation>),
        sizes: &[usize],
    ) -> Raw {
        let format = if let Form::Linear(_) = self.form {
            Format::row_major(sizes)
        } else {
            Format::channels_last(sizes)
        };
        let (bias, residual) =
            (Dense::row_major(bias.clone()), residual.map(|it| format.arrange(it.clone())));
        let finish = Finish { residual: residual.as_deref(), activation };
        format.raw(match &self.form {
            Form::Linear(packed) => {
                let [width, depth] = [self.sizes[0], self.sizes[1]];
                let rows = x.reshape(&[x.numel() / depth, depth]);
                let mut out = Buffer::new(rows.sizes[0] * width);
                let output = Output::row_major(&mut out, rows.sizes[0], width).finished(finish);
                gemm::multiply(
                    &matrix(&rows, 0),
                    Right::Packed(packed.panels()),
                    Addend::Bias(&bias),
                    output,
                );
                out
            }
            Form::Conv(options, filter) => {
                let conv = kernel(Geometry { options, wide: x.sizes(), weight: &self.sizes, narrow: sizes });
                conv.forward(
                    &images(x).expect("it is f32 and has elements"),
                    None,
                    filter,
                    Some(&bias),
                    finish,
                )
            }
        })
    }
}
