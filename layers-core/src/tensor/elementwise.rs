//! Arithmetic and comparisons, which broadcast.

use super::op::Definition;
use super::operand::sealed::Sealed;
use super::operand::{Operand, Value};
use super::rule::broadcast;
use super::run::Call;
use super::tape::Rule;
use super::{Op, Tensor, pointwise};
use crate::device::{Binary, Comparison, DType, Device};
use crate::error::{Result, ensure, err};
use crate::shape::Shape;

macro_rules! comparisons {
    ($($name:ident $op:ident $symbol:literal;)*) => {$(
        #[doc = concat!("The mask of `self ", $symbol, " other`, broadcast.")]
        #[located]
        pub fn $name(&self, other: impl Operand) -> Result<Self> {
            compare(stringify!($name), Comparison::$op, &self.value()?, &other.value()?)
        }
    )*};
}

#[located]
impl Tensor {
    comparisons! {
        eq Equal "==";
        ne NotEqual "!=";
        lt Less "<";
        le LessOrEqual "<=";
        gt Greater ">";
        ge GreaterOrEqual ">=";
    }

    /// Each element to the power of `exponent`. Integers give integers, unless `exponent` is a negative number.
    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        binary("pow", Binary::Pow, &self.value()?, &exponent.value()?)
    }

    /// `yes` where this `bool` mask is true and `no` elsewhere, all broadcast: `torch.where`.
    #[doc(alias = "where")]
    pub fn where_cond(&self, yes: impl Operand, no: impl Operand) -> Result<Self> {
        // If both are failed calls, the path that is kept for the error is that of the later one.
        let no = no.value()?;
        self.choose("where_cond", yes.value()?, no)
    }

    pub(super) fn choose(&self, name: &'static str, yes: Value, no: Value) -> Result<Self> {
        self.expect_mask(name)?;
        let dtype = yes.promote(&no);
        let (yes, no) = (yes.stored_as(name, dtype)?, no.stored_as(name, dtype)?);
        let shape = common_shape(name, &self.0.shape, &common_shape(name, &yes.0.shape, &no.0.shape)?)?;
        Self::run(name, Where, &[self, &yes, &no], (shape, dtype))
    }
}

/// The inputs are the mask, the value where it holds and the value elsewhere.
#[derive(Clone, Debug)]
pub(crate) struct Where;

impl Definition for Where {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, _| Ok(x[0].choose(x[1], x[2])), &|x, _| {
            let yes = Rule::new([x[0]], |g, [mask]| mask.where_cond(g, 0));
            vec![Rule::Zero, yes, Rule::new([x[0]], |g, [mask]| mask.where_cond(0, g))]
        })
    }
}

pub(crate) fn float_for(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

pub(super) fn common_shape(name: &'static str, a: &Shape, b: &Shape) -> Result<Shape> {
    broadcast(
        a,
        b,
        || err!(Shape, name => "cannot broadcast {a} with {b}: from the last axis, sizes must be equal or 1"),
    )
}

pub(super) fn binary(name: &'static str, op: Binary, left: &Value, right: &Value) -> Result<Tensor> {
    let dtype = match (op, left.promote(right)) {
        (Binary::Pow, dtype @ (DType::I64 | DType::U8)) if !matches!(right, Value::Int(..0)) => {
            // A GPU's powers are of floats.
            let (a, b) = (left.to_tensor(dtype)?, right.stored_as(name, dtype)?);
            let device = super::device::common_device(name, &[&a, &b], dtype)?;
            let (a, b) = (a.to_device(Device::Cpu)?, b.to_device(Device::Cpu)?);
            return Tensor::run(name, op, &[&a, &b], (common_shape(name, &a.0.shape, &b.0.shape)?, dtype))?
                .to_device(device);
        }
        (Binary::Div | Binary::Pow, dtype) => float_for(dtype),
        (Binary::Sub, DType::Bool) => {
            return Err(err!(DType, name => "expects numbers, but both sides are bool"));
        }
        (_, DType::Bool) => {
            let number = Value::Tensor(left.to_tensor(DType::U8)?);
            return binary(name, op, &number, right)?.to_dtype(DType::Bool);
        }
        (_, dtype) => dtype,
    };
    if let (Value::Tensor(x), number) | (number, Value::Tensor(x)) = (left, right)
        && !matches!(number, Value::Tensor(_))
        && dtype != dtype.for_sums()
    {
        // The number keeps its precision and range, as in PyTorch: `x * 1e-9` is not `x * 0`.
        let (number, is_first) = (number.to_tensor(DType::F32)?, matches!(left, Value::Tensor(_)));
        let result = match (op, is_first) {
            (Binary::Add, _) => pointwise!(name, [x, &number] => |x, n| x + n),
            (Binary::Sub, true) => pointwise!(name, [x, &number] => |x, n| x - n),
            (Binary::Sub, false) => pointwise!(name, [x, &number] => |x, n| n - x),
            (Binary::Mul, _) => pointwise!(name, [x, &number] => |x, n| x * n),
            (Binary::Div, true) => pointwise!(name, [x, &number] => |x, n| x / n),
            (Binary::Div, false) => pointwise!(name, [x, &number] => |x, n| n / x),
            (Binary::Pow, true) => pointwise!(name, [x, &number] => |x, n| x.pow(n)),
            _ => unreachable!("only the operators take a number first"),
        }?;
        let inputs = if is_first { [x, &number] } else { [&number, x] };
        return Ok(if x.per_sample().is_some_and(|it| it.axis.is_some()) {
            result.originating_in(&Op::Binary(op), &inputs)
        } else {
            result
        });
    }
    // A tensor without axes, such as a count, keeps its range beside halves too.
    let is_outvoted = |it: &Value| matches!(it, Value::Tensor(it) if it.ndims() == 0 && it.dtype() != dtype);
    let is_widened = dtype.is_float() && (is_outvoted(left) || is_outvoted(right));
    let working = if is_widened { dtype.for_sums() } else { dtype };
    let (a, b) = (left.to_tensor(working)?, right.to_tensor(working)?);
    let shape = common_shape(name, &a.0.shape, &b.0.shape)?;
    Tensor::run(name, op, &[&a, &b], (shape, working))?.to_dtype(dtype)
}

/// Both inputs have the output's dtype.
impl Definition for Binary {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        if matches!(self, Self::Div | Self::Rem) && !call.dtype.is_float() && !call.is_symbolic() {
            ensure!(call.inputs[1].bare().all(..)?.item::<bool>()?, Value, call.name => "cannot divide integers by 0");
        }
        call.primitive(
            &|x, _| if *self == Self::Rem { x[0].remainder(x[1]) } else { Ok(x[0].binary(*self, x[1])) },
            &|x, y| gradients(*self, x[0], x[1], y).into(),
        )
    }
}

fn gradients(op: Binary, a: &Tensor, b: &Tensor, y: &Tensor) -> [Rule; 2] {
    let times = |factor| Rule::new([factor], |g, [factor]| g * factor);
    // Equal ones share the gradient.
    let wins = |own, rival| {
        Rule::new([own, rival], move |g, [own, rival]| {
            let [low, high] = if op == Binary::Max { [own, rival] } else { [rival, own] };
            pointwise!("a gradient", [g, low, high] => |g, low, high| {
                low.lt(high)?.where_cond(0, low.eq(high)?.where_cond((g * 0.5)?, g)?)
            })
        })
    };
    match op {
        Binary::Add => [Rule::Same, Rule::Same],
        Binary::Sub => [Rule::Same, Rule::new([], |g, []| -g)],
        Binary::Mul => [times(b), times(a)],
        Binary::Div => [
            Rule::new([b], |g, [b]| g / b),
            Rule::new([b, y], |g, [b, y]| pointwise!("a gradient", [g, b, y] => |g, b, y| g * (y / (-b)?)?)),
        ],
        Binary::Rem => [
            Rule::Same,
            Rule::new(
                [a, b, y],
                |g, [a, b, y]| pointwise!("a gradient", [g, a, b, y] => |g, a, b, y| g * ((y - a)? / b)?.round()?),
            ),
        ],
        Binary::Pow => [
            Rule::new([a, b], |g, [a, b]| through_base(g, a, b)),
            // A power of 0 is constant in its exponent, unless that is negative.
            Rule::new([a, b, y], |g, [a, b, y]| {
                pointwise!("a gradient", [g, a, b, y] => |g, a, b, y| {
                    (g * y)? * a.eq(0)?.logical_and(&b.ge(0)?)?.where_cond(1, a)?.log()?
                })
            }),
        ],
        Binary::Max | Binary::Min => [wins(a, b), wins(b, a)],
    }
}

/// `g * n * x.pow(n - 1)`, which is 0 for an `n` of 0 even where that power is infinite.
fn through_base(g: &Tensor, x: &Tensor, n: &Tensor) -> Result<Tensor> {
    const NAME: &str = "a gradient";
    match n.plain_number() {
        Some(0.0) => g * 0,
        Some(2.0) => pointwise!(NAME, [g, x] => |g, x| g * (x * 2)?),
        Some(_) => pointwise!(NAME, [g, x, n] => |g, x, n| g * (x.pow(n - 1)? * n)?),
        None => pointwise!(NAME, [g, x, n] => |g, x, n| {
            g * (n.eq(0)?.logical_and(&x.abs()?.gt(0)?.logical_not()?)?.where_cond(1, x)?.pow(n - 1)? * n)?
        }),
    }
}

fn compare(name: &'static str, op: Comparison, left: &Value, right: &Value) -> Result<Tensor> {
    // Integers are widened, so that `bytes.lt(300)` does not wrap.
    let is_byte = |value: &Value| match value {
        Value::Tensor(tensor) => tensor.dtype().size_in_bytes() == 1,
        number => matches!(number, Value::Int(0..=255)),
    };
    let integers = if is_byte(left) && is_byte(right) { DType::U8 } else { DType::I64 };
    let dtype = Some(left.promote(right)).filter(|dtype| dtype.is_float()).unwrap_or(integers);
    let (a, b) = (left.to_tensor(dtype)?, right.to_tensor(dtype)?);
    let shape = common_shape(name, &a.0.shape, &b.0.shape)?;
    Tensor::run(name, op, &[&a, &b], (shape, DType::Bool))
}

impl Definition for Comparison {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.inert(&|x, _| Ok(x[0].compare(*self, x[1])))
    }
}
