//! Each of our operations in ONNX's operators.
//!
//! A new `Op` needs an arm in `Builder::operation`: a `node` if ONNX has the operator, or else its decomposition.

use std::f64::consts::SQRT_2;

use super::builder::Builder;
use super::proto::Attribute;
use crate::device::{Binary, Comparison, DType, Fold, Pooling, Reduce, Unary};
use crate::error::{Result, bail};
use crate::shape::Shape;
use crate::tensor::{Distribution, Node, Op, Tensor, op};

/// The type that arithmetic on `dtype` is done in. Many operators are not defined for `bf16` and `u8`.
fn widened(dtype: DType) -> DType {
    match dtype {
        DType::BF16 => DType::F32,
        DType::U8 => DType::I64,
        other => other,
    }
}

impl Builder<'_> {
    pub(super) fn convert(&mut self, Node { name, op, inputs, output }: &Node) -> Result<()> {
        let moves_only = matches!(
            op,
            Op::Cast(_)
                | Op::Detach(_)
                | Op::Reshape(_)
                | Op::Permute(_)
                | Op::Flip(_)
                | Op::Slice(_)
                | Op::Cat(_)
                | Op::IndexSelect(_)
        );
        // ONNX Runtime folds no halves into places.
        let is_folded = matches!(op, Op::Scatter(op::Scatter { fold: Some(_), .. }) | Op::SelectAdd(_));
        let working = |dtype: DType| match dtype {
            _ if moves_only => dtype,
            DType::F16 if is_folded => DType::F32,
            _ => widened(dtype),
        };
        let inputs = inputs
            .iter()
            .map(|input| self.converted(input, working(input.dtype())))
            .collect::<Result<Vec<_>>>()?;
        let dtype = output.dtype();
        let value = self.operation(name, op, &inputs, &output.shape(), working(dtype))?;
        let value = if working(dtype) == dtype { value } else { self.cast(&value, dtype) };
        self.bind(output, value);
        Ok(())
    }

    fn converted(&mut self, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
        if tensor.dtype() == dtype {
            return Ok(tensor.clone());
        }
        let value = self.compose(|| tensor.to_dtype(dtype))?;
        Ok(self.stand_in(value, tensor.shape(), dtype, tensor.device()))
    }

    /// A node on the tensors `x`, and then the values `more`.
    pub(super) fn apply(
        &mut self,
        op_type: &str,
        x: &[Tensor],
        more: &[String],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Result<String> {
        let inputs = [&self.values(x)?, more].concat();
        Ok(self.node(op_type, &inputs, attributes))
    }

    /// The value of `op` on `x`, which has `shape` and `dtype`.
    fn operation(
        &mut self,
        name: &'static str,
        op: &Op,
        x: &[Tensor],
        shape: &Shape,
        dtype: DType,
    ) -> Result<String> {
        let on = |axis: usize| Attribute::int("axis", axis);
        match *op {
            Op::Full(op::Full(value)) => self.full(value, shape, dtype),
            Op::Arange(_) => {
                let inputs =
                    [self.scalar(0.0, dtype)?, self.scalar_size(shape[0])?, self.scalar(1.0, dtype)?];
                Ok(self.node("Range", &inputs, []))
            }
            Op::Size(op::Size(size)) => self.scalar_size(size),
            Op::Random(ref random) => self.random(random.distribution, shape),
            Op::Custom(_) => bail!(
                Value,
                "a custom `Operation` has no ONNX operator; write it with tensor operations instead"
            ),
            // ONNX leaves open what a float out of range becomes.
            Op::Cast(_) if dtype == DType::U8 && x[0].dtype().is_float() => {
                let limited = || x[0].to_dtype(x[0].dtype().for_sums())?.nan_to_num(0.0)?.clamp(0, 255);
                self.compose(|| limited()?.to_dtype(DType::I64)?.to_dtype(dtype))
            }
            Op::Cast(_) => self.apply("Cast", x, &[], [Attribute::dtype("to", dtype)]),
            Op::Detach(_) => self.value(&x[0]),
            Op::Unary(op) => self.unary(op, &x[0]),
            Op::Elementary(op::Elementary::Atan2) => self.compose(|| op::Elementary::Atan2.formula(x)),
            // They have ONNX's names.
            Op::Elementary(function) => self.apply(&format!("{function:?}"), x, &[], []),
            Op::Binary(Binary::Rem) if dtype.is_float() => {
                self.apply("Mod", x, &[], [Attribute::flag("fmod", true)])
            }
            // ONNX Runtime takes that remainder of integers by way of floats.
            Op::Binary(Binary::Rem) => self.compose(|| &x[0] - (x[0].trunc_divide(&x[1])? * &x[1])?),
            Op::Binary(op) => self.apply(binary(op), x, &[], []),
            Op::Comparison(op) => {
                let value = self.apply(comparison(op), x, &[], [])?;
                Ok(if op == Comparison::NotEqual { self.node("Not", &[value], []) } else { value })
            }
            // ONNX Runtime has no `Where` for `bool`.
            Op::Where(_) if dtype == DType::Bool => self.compose(|| {
                x[0].where_cond(x[1].to_dtype(DType::I64)?, x[2].to_dtype(DType::I64)?)?.to_dtype(dtype)
            }),
            Op::Where(_) => self.apply("Where", x, &[], []),
            Op::Reshape(_) => {
                let sizes = self.sizes(shape)?;
                self.apply("Reshape", x, &[sizes], [Attribute::flag("allowzero", true)])
            }
            // ONNX Runtime drops an `Expand` from 1 to 0 as one that changes nothing.
            Op::Expand(_) if shape.iter().any(|size| size.is(0)) => self.full(0.0, shape, dtype),
            Op::Expand(_) => {
                let sizes = self.sizes(shape)?;
                self.apply("Expand", x, &[sizes], [])
            }
            Op::Permute(op::Permute(ref axes))
            | Op::Flip(op::Flip(ref axes))
            | Op::Reduction(op::Reduction { ref axes, .. })
                if axes.is_empty() =>
            {
                self.value(&x[0])
            }
            Op::Permute(op::Permute(ref order)) => {
                self.apply("Transpose", x, &[], [Attribute::ints("perm", order)])
            }
            Op::Flip(op::Flip(ref axes)) => {
                let (back, past_first) =
                    (self.ints(axes.iter().map(|_| -1))?, self.ints(axes.iter().map(|_| -i64::MAX))?);
                let more = [back.clone(), past_first, self.axes(axes)?, back];
                self.apply("Slice", x, &more, [])
            }
            Op::Slice(op::Slice { axis, start, step }) => {
                let end = start + shape[axis] * step;
                let more = [
                    self.sizes(&[start])?,
                    self.sizes(&[end])?,
                    self.axes(&[axis])?,
                    self.sizes(&[step.into()])?,
                ];
                self.apply("Slice", x, &more, [])
            }
            Op::Cat(op::Cat { axis }) => self.apply("Concat", x, &[], [on(axis)]),
            Op::IndexSelect(op::IndexSelect { axis }) => self.apply("Gather", x, &[], [on(axis)]),
            Op::SelectAdd(op::SelectAdd { axis }) => self.compose(|| {
                let along = Shape::from(vec![1; shape.ndims()]).with(axis, x[1].numel());
                let positions = x[1].reshape(along)?.expand(x[0].shape())?;
                x[0].new_full(shape, 0.0)?.scatter_add(axis.cast_signed(), &positions, &x[0])
            }),
            Op::Gather(op::Gather { axis }) => self.apply("GatherElements", x, &[], [on(axis)]),
            Op::Scatter(op::Scatter { axis, fold }) => {
                let reduction = fold.map_or("none", |fold| match fold {
                    Fold::Sum => "add",
                    Fold::Product => "mul",
                    Fold::Max => "max",
                    Fold::Min => "min",
                });
                self.apply("ScatterElements", x, &[], [on(axis), Attribute::text("reduction", reduction)])
            }
            Op::Counted(counted) => {
                let value = match counted {
                    op::Counted::Trues => {
                        let (row, flat) = (self.apply("NonZero", x, &[], [])?, self.ints([-1])?);
                        self.node("Reshape", &[row, flat], [])
                    }
                    op::Counted::Range => {
                        let inputs = [self.scalar(0.0, dtype)?, self.value(&x[0])?, self.scalar(1.0, dtype)?];
                        self.node("Range", &inputs, [])
                    }
                };
                self.axes.insert(shape[0], (value.clone(), 0));
                Ok(value)
            }
            Op::SearchSorted(search) => self.compose(|| search.by_counting(&x[0], &x[1])),
            Op::Cumprod(scan) => self.compose(|| scan.by_doubling(x)),
            Op::Cumsum(op::Cumsum { axis }) => {
                let axis = self.scalar(axis as f64, DType::I64)?;
                self.apply("CumSum", x, &[axis], [])
            }
            // `TopK` must take at least one.
            Op::ArgTopK(op::ArgTopK { axis, .. }) if shape[axis] == 0 => self.full(0.0, shape, dtype),
            Op::ArgTopK(op::ArgTopK { axis, largest }) => {
                let inputs = [self.value(&x[0])?, self.sizes(&[shape[axis]])?];
                let [_, positions] =
                    self.node_with_outputs("TopK", &inputs, [on(axis), Attribute::flag("largest", largest)]);
                Ok(positions)
            }
            Op::Reduction(op::Reduction { op, ref axes, keepdim }) => {
                let axes = self.axes(axes)?;
                self.apply(reduction(op), x, &[axes], [Attribute::flag("keepdims", keepdim)])
            }
            Op::ArgExtreme(op::ArgExtreme { axis, largest }) => self.apply(
                if largest { "ArgMax" } else { "ArgMin" },
                x,
                &[],
                [on(axis), Attribute::flag("keepdims", false)],
            ),
            Op::Softmax(op::Softmax { axis, log }) => {
                self.apply(if log { "LogSoftmax" } else { "Softmax" }, x, &[], [on(axis)])
            }
            Op::LayerNorm(op::LayerNorm { eps, centred: true }) => {
                self.apply("LayerNormalization", x, &[], [Attribute::float("epsilon", eps)])
            }
            Op::Matmul(_) => self.apply("MatMul", x, &[], []),
            Op::Linear(_) if shape.ndims() == 2 => {
                self.apply("Gemm", x, &[], [Attribute::flag("transB", true)])
            }
            // The weight keeps its name and layout, and a runtime transposes it once, when it loads the model.
            Op::Linear(_) => {
                self.compose(|| x[2..].iter().try_fold(x[0].matmul(&x[1].t()?)?, |y, bias| y + bias))
            }
            Op::Conv(op::Conv(ref options)) => self.conv(x, options),
            Op::ConvTranspose(op::ConvTranspose { ref options, ref output_padding }) => {
                self.conv_transpose(x, options, output_padding)
            }
            Op::ConvWeight(_) => bail!(Value, "the gradient of a convolution's weight has no ONNX operator"),
            Op::Pool(op::Pool { pooling: Pooling::Max, options }) => self.max_pool(&x[0], options, shape),
            Op::Pool(op::Pool { pooling: Pooling::Average { count_include_pad }, options }) => {
                self.avg_pool(&x[0], options, count_include_pad, shape)
            }
            Op::BatchNorm(op::BatchNorm { eps, .. }) if x.len() == 5 => {
                self.apply("BatchNormalization", x, &[], [Attribute::float("epsilon", eps)])
            }
            Op::Recurrent(kind) => self.recurrent(kind, x),
            Op::AdaptivePool(_)
            | Op::Attention(_)
            | Op::BatchNorm(_)
            | Op::ChannelMoments(_)
            | Op::CrossEntropy(_)
            | Op::Ctc(_)
            | Op::Curve(_)
            | Op::GroupNorm(_)
            | Op::LayerNorm(_)
            | Op::Pad(_)
            | Op::Resize(_)
            | Op::Rotary(_)
            | Op::Summary(_)
            | Op::Triangle(_)
            | Op::Mse(_)
            | Op::Pointwise(_) => {
                self.compose(|| Tensor::decompose(name, op, &Vec::from_iter(x), (shape.clone(), dtype)))
            }
        }
    }

    fn full(&mut self, value: f64, shape: &Shape, dtype: DType) -> Result<String> {
        let inputs = [self.scalar(value, dtype)?, self.sizes(shape)?];
        Ok(self.node("Expand", &inputs, []))
    }

    fn random(&mut self, distribution: Distribution, shape: &Shape) -> Result<String> {
        let (op_type, options) = match distribution {
            Distribution::Uniform { low, high } => ("RandomUniformLike", [("low", low), ("high", high)]),
            Distribution::Normal { mean, std } => ("RandomNormalLike", [("mean", mean), ("scale", std)]),
            // A float has fewer random bits than three parts of 21.
            Distribution::Bits => {
                return self.compose(|| {
                    let part = || (Tensor::rand(shape)? * (1 << 21))?.to_dtype(DType::I64);
                    (((part()? * (1 << 21))? + part()?)? * (1 << 21))? + part()?
                });
            }
            Distribution::Permutation => {
                return self.compose(|| Tensor::randint(0, i64::MAX, shape)?.argsort(0, false));
            }
        };
        let zeros = self.full(0.0, shape, DType::F32)?;
        Ok(self.node(op_type, &[zeros], options.map(|(name, value)| Attribute::float(name, value))))
    }

    fn unary(&mut self, op: Unary, x: &Tensor) -> Result<String> {
        let op_type = match op {
            Unary::Gelu => return self.compose(|| (x * ((x / SQRT_2)?.erf()? + 1)?)? * 0.5),
            Unary::Expm1 => return self.compose(|| (x * 0.5)?.tanh()? * (x.exp()? + 1)?),
            Unary::Log1p => return self.compose(|| log1p(x)),
            Unary::Relu if !x.dtype().is_float() => return self.compose(|| x.maximum(0)),
            Unary::Relu => "Relu",
            Unary::Neg => "Neg",
            Unary::Abs => "Abs",
            Unary::Exp => "Exp",
            Unary::Log => "Log",
            Unary::Floor => "Floor",
            Unary::Ceil => "Ceil",
            Unary::Round => "Round",
            Unary::Sqrt => "Sqrt",
            Unary::Sin => "Sin",
            Unary::Cos => "Cos",
            Unary::Atan => "Atan",
            Unary::Erf => "Erf",
            Unary::Tanh => "Tanh",
            Unary::Sigmoid => "Sigmoid",
        };
        self.apply(op_type, std::slice::from_ref(x), &[], [])
    }
}

fn binary(op: Binary) -> &'static str {
    match op {
        Binary::Add => "Add",
        Binary::Sub => "Sub",
        Binary::Mul => "Mul",
        Binary::Div => "Div",
        Binary::Rem => "Mod",
        Binary::Pow => "Pow",
        Binary::Max => "Max",
        Binary::Min => "Min",
    }
}

/// `NotEqual` also needs a `Not`.
fn comparison(op: Comparison) -> &'static str {
    match op {
        Comparison::Equal | Comparison::NotEqual => "Equal",
        Comparison::Less => "Less",
        Comparison::LessOrEqual => "LessOrEqual",
        Comparison::Greater => "Greater",
        Comparison::GreaterOrEqual => "GreaterOrEqual",
    }
}

fn reduction(op: Reduce) -> &'static str {
    match op {
        Reduce::Sum => "ReduceSum",
        Reduce::Mean => "ReduceMean",
        Reduce::Product => "ReduceProd",
        Reduce::Max => "ReduceMax",
        Reduce::Min => "ReduceMin",
    }
}

/// `1 + x` loses the low digits of a small `x`, and the ratio of `x` to what is left of it restores them.
fn log1p(x: &Tensor) -> Result<Tensor> {
    let sum = (x + 1)?;
    let plain = sum.log()?;
    let corrected = (&plain * (x / (&sum - 1)?)?)?;
    sum.eq(1)?.where_cond(x, x.gt(1)?.where_cond(plain, corrected)?)
}
