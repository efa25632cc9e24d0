//! `#[forward]`.

use layers_core::prelude::*;

use crate::common::{assert_fails, values};

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).unwrap()
}

#[derive(Cell)]
struct Gate {
    proj: Linear,
    init_args: InitArgs,
}

#[forward]
impl Gate {
    const DOUBLE: f64 = 2.0;

    #[cell_init]
    fn new(width: usize) -> Self {
        let proj = Linear::new(width, width).bias(false);
        proj.weight().fill(Init::ones());
        Self { proj, init_args }
    }

    fn forward(&self, x: &Tensor, gate: Option<&Tensor>) -> Result<Tensor> {
        let Some(gate) = gate else { return x * Self::DOUBLE };
        x * gate.apply(&self.proj)
    }
}

#[derive(Cell)]
struct Outer<L> {
    gate: Gate,
    last: L,
}

#[forward]
impl<L> Outer<L>
where
    L: Forward,
{
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.gate.run(x, Some(x))?.apply(&self.last)
    }
}

#[test]
fn run_and_call_take_the_same_arguments() -> Result<()> {
    let (gate, x) = (Gate::new(2), vector(&[1.0, 2.0]));
    assert_eq!(gate.cell_init_args(), "Gate(width=2)");
    assert_eq!(values(&gate.run(&x, None)?), [2.0, 4.0]);
    assert_eq!(values(&gate.run(&x, Some(&x))?), [3.0, 6.0]);
    let boxed: Box<dyn Forward<(Tensor, Option<Tensor>)>> = Box::new(gate);
    assert_eq!(values(&boxed.call(&(x.clone(), Some(x)))?), [3.0, 6.0]);
    Ok(())
}

#[test]
fn run_has_hooks_and_paths() -> Result<()> {
    let (net, x) = (Outer { gate: Gate::new(2), last: Relu }, vector(&[1.0, 2.0]));
    let mut hooks = Hooks::new().before("gate", |_, inputs| {
        inputs[1] = (&inputs[1] * 10)?;
        Ok(())
    });
    assert_eq!(values(&hooks.run(&net, || net.run(&x))?), [30.0, 60.0]);
    assert_eq!(net.run(&vector(&[1.0; 3])).unwrap_err().path(), Some("gate.proj"));
    assert_eq!(sequential![net].call(&Tensor::symbolic(shape!["n", 2]))?.shape(), shape!["n", 2]);
    Ok(())
}

#[derive(Tensors)]
struct Pair {
    first: Tensor,
    second: Tensor,
}

#[derive(Cell)]
struct Many;

#[forward]
impl Many {
    fn forward(
        &self,
        items: &[Tensor],
        Pair { first, second }: Pair,
        mut times: usize,
        size: Dim,
        (negate, label): (bool, &str),
        state: Option<(&Tensor, &[Tensor])>,
    ) -> Result<(Tensor, String)> {
        times += state.map_or(0, |(_, more)| more.len());
        let sum = formula!((items[0] + items[1] + first - second) * times + size)?;
        Ok((if negate { (-sum)? } else { sum }, label.to_uppercase()))
    }
}

#[forward(run = constant)]
impl Many {
    fn forward(&self) -> Result<Tensor> {
        Tensor::ones([1])
    }
}

#[forward(run = attend)]
impl Many {
    #[cfg(false)]
    fn forward(&self, x: &Absent) -> Result<Tensor> {}

    #[cfg(true)]
    fn forward<'a>(&self, x: &'a Masked, _: &'a Pair, _mode: &'static str) -> Result<Vec<Tensor>> {
        let mut found = Vec::new();
        _ = x.map_tensors(&mut |tensor| {
            found.push(tensor.clone());
            tensor.clone()
        });
        Ok(found)
    }
}

#[test]
fn arguments_of_every_kind_arrive() -> Result<()> {
    let [one, two, four] = [1.0, 2.0, 4.0].map(|it| vector(&[it]));
    let (items, pair) = ([one.clone(), two], || Pair { first: four.clone(), second: one.clone() });
    let (sum, label) = Many.run(&items, pair(), 1, 100.into(), (true, "a"), Some((&one, &items)))?;
    assert_eq!((values(&sum), label.as_str()), (vec![-118.0], "A"));
    let input = (items.to_vec(), pair(), 2, Dim::from(0), (false, String::from("b")), None);
    assert_eq!(values(&Many.call(&input)?.0), [12.0]);

    assert_eq!((values(&Many.constant()?), values(&Many.call(&())?)), (vec![1.0], vec![1.0]));
    assert_eq!(Many.attend(&Masked::new(&one).attn_mask(&four), &pair(), "any")?.len(), 2);
    Ok(())
}

macro_rules! scale {
    ($name:ident, $argument:ident: $type:ty, $size:expr, $factor:expr) => {
        #[derive(Cell)]
        struct $name;

        #[forward]
        impl $name {
            #[shapes($argument: [$size] -> [$size])]
            fn forward(&self, $argument: $type) -> Result<Tensor> {
                formula!($argument * $factor)
            }
        }
    };
}

scale!(Triple, x: &Tensor, 1 + 1, 1 + 2);

#[test]
fn a_macro_can_write_the_block() -> Result<()> {
    assert_eq!(values(&Triple.run(&vector(&[1.0, 2.0]))?), [3.0, 6.0]);
    assert_fails(Triple.run(&vector(&[1.0])), &["[(1 + 1)] = [2]"]);
    Ok(())
}

/// Nothing is imported, the usual names mean something else, the crate has another name, and every lint is on.
#[deny(clippy::pedantic, clippy::nursery, unused, unused_qualifications, unsafe_code)]
#[no_implicit_prelude]
mod hostile {
    use ::layers_core as renamed;

    #[expect(dead_code, reason = "they only shadow")]
    mod shadows {
        pub struct Result;
        pub struct Option;
        pub struct Vec;
        pub struct Ok;
        pub struct Err;
        pub struct Some;
    }
    #[expect(unused_imports, reason = "they only shadow")]
    use self::shadows::*;

    #[derive(renamed::Cell)]
    #[cell(crate = renamed)]
    pub(super) struct Alone;

    #[renamed::forward(crate = renamed)]
    impl Alone {
        #[renamed::shapes(x: [n], rest: [n], pair: ([n], _) -> [n])]
        pub(super) fn forward(
            &self,
            x: &renamed::Tensor,
            rest: &[renamed::Tensor],
            pair: ::core::option::Option<(&renamed::Tensor, &str)>,
        ) -> renamed::Result<renamed::Tensor> {
            half(x)
        }
    }

    #[renamed::shapes(crate = renamed, x: [..])]
    fn half(x: &renamed::Tensor) -> renamed::Result<renamed::Tensor> {
        renamed::formula!(-(1 - x).abs().square() / 2)
    }
}

#[test]
fn the_macros_depend_on_no_name_in_scope() -> Result<()> {
    assert_eq!(values(&hostile::Alone.run(&vector(&[3.0]), &[], None)?), [-2.0]);
    Ok(())
}
