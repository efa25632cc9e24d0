//! `Dim`, `Shape` and `Bindings`.

use layers_core::prelude::*;
use proptest::prelude::*;

use crate::common::{assert_fails, seeded};

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Debug)]
enum Formula {
    Number(i64),
    Unknown(usize),
    Apply(u8, Box<Formula>, Box<Formula>),
}

impl Formula {
    fn dim(&self) -> Dim {
        match self {
            Self::Number(value) => Dim::from(*value),
            Self::Unknown(index) => Dim::from(NAMES[*index]),
            Self::Apply(op, a, b) => {
                let (a, b) = (a.dim(), b.dim());
                [a + b, a - b, a * b, a / b, a.div_ceil(b), a.min(b), a.max(b)][usize::from(*op)]
            }
        }
    }

    /// Plain arithmetic with no simplification, or `None` after a division by zero.
    fn value(&self, sizes: [usize; 3]) -> Option<i64> {
        let (op, a, b) = match self {
            Self::Number(value) => return Some(*value),
            Self::Unknown(index) => return Some(sizes[*index] as i64),
            Self::Apply(op, a, b) => (op, a.value(sizes)?, b.value(sizes)?),
        };
        let ratio = (b != 0).then(|| a as f64 / b as f64);
        match op {
            0 => Some(a + b),
            1 => Some(a - b),
            2 => Some(a * b),
            3 => ratio.map(|it| it.floor() as i64),
            4 => ratio.map(|it| it.ceil() as i64),
            5 => Some(a.min(b)),
            _ => Some(a.max(b)),
        }
    }
}

fn formula() -> impl Strategy<Value = Formula> {
    let leaf = prop_oneof![(-2..9_i64).prop_map(Formula::Number), (0..3_usize).prop_map(Formula::Unknown)];
    leaf.prop_recursive(5, 14, 2, |inner| {
        (0..7_u8, inner.clone(), inner).prop_map(|(op, a, b)| Formula::Apply(op, a.into(), b.into()))
    })
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn simplification_never_changes_a_value(formula in formula(), sizes in prop::array::uniform3(0..12_usize)) {
        if let Some(expected) = formula.value(sizes) {
            let bindings = Shape::from(NAMES).bind(sizes).unwrap();
            let dim = formula.dim();
            prop_assert_eq!(dim.get_dynamic(&bindings).ok(), usize::try_from(expected).ok(), "{}", dim);
            // Lifted above zero, so that negative values are compared too.
            prop_assert_eq!((dim + (1_i64 << 50)).get_dynamic(&bindings).unwrap() as i64, expected + (1 << 50), "{}", dim);
        }
    }

    #[test]
    fn chains_of_convolutions_keep_their_value(steps in prop::collection::vec((0..4_i64, 1..8_i64, 1..5_i64), 1..8), size in 200..300_i64) {
        let dim = steps.iter().fold(Dim::from("h"), |h, &(padding, kernel, stride)| (h + 2 * padding - kernel) / stride + 1);
        let expected = steps.iter().fold(size, |h, &(padding, kernel, stride)| (h + 2 * padding - kernel).div_euclid(stride) + 1);
        prop_assert_eq!(dim.get_dynamic(&Bindings::new().with("h", size as usize).unwrap()).ok(), usize::try_from(expected).ok());
    }
}

#[test]
fn equal_sizes_compare_equal() {
    let [h, w] = ["h", "w"].map(Dim::from);
    assert_eq!((h + 2 - 3) / 1 + 1, h);
    assert_eq!(h * w, w * h);
    assert_eq!(h / 2 / 2, h / 4);
    assert_eq!((h * 6 + 4) / 2, h * 3 + 2);
    assert_eq!((h + 1) * (w + 2) / (h + 1), w + 2);
    assert_eq!((h + 2 - 3) / 2 + 1, h.div_ceil(2));
    assert_eq!((h.min(h + 1), h.max(0), h.min(w)), (h, h, w.min(h)));
    assert_eq!(h - h, 0);
    assert_ne!(Dim::unknown(), Dim::unknown());
    assert_ne!(h / 2 * 2, h);
}

#[test]
fn formulas_print_as_written() {
    let [h, w] = ["h", "w"].map(Dim::from);
    assert_eq!((64 * (h / 4) * (w / 4)).to_string(), "64 * (h / 4) * (w / 4)");
    assert_eq!(
        shape![(h + 1) / 2, 5 - h, w - h + 1, h.min(3), _].to_string(),
        "[(h + 1) / 2, 5 - h, w - h + 1, min(h, 3), _]"
    );
}

#[test]
fn only_the_axes_asked_for_are_evaluated() -> Result<()> {
    let shape = shape![
        Dim::from("h").map("forbidden", |_| panic!("it was evaluated")),
        "unbound",
        Dim::from("h").map("square", |h| h * h)
    ];
    let bindings = Bindings::new().with("h", 5)?;
    assert_eq!((shape[2].get_dynamic(&bindings)?, shape[2].to_string()), (25, "square(h)".into()));
    assert_fails(shape[1].get_dynamic(&bindings), &["`unbound`", "not bound"]);
    assert_eq!(Dim::from(3).map("square", |h| h * h), 9);
    Ok(())
}

#[test]
fn functions_of_one_name_stay_apart() -> Result<()> {
    let times = |factor: usize| Dim::from("h").map("f", move |h| h * factor);
    assert_eq!(shape![times(2), times(3)].get_dynamic(&Bindings::new().with("h", 5)?)?, [10, 15]);
    Ok(())
}

#[test]
fn impossible_sizes_are_errors() -> Result<()> {
    let (h, bindings) = (Dim::from("h"), Bindings::new().with("h", 2)?);
    assert_fails((h - 3).get_dynamic(&bindings), &["h - 3", "negative"]);
    assert_fails((h / (h - 2)).get_dynamic(&bindings), &["division by zero"]);
    assert_fails((h * i64::MAX).get_dynamic(&bindings), &["overflow"]);
    assert_fails(Tensor::zeros([usize::MAX]), &["overflow"]);
    assert_fails(Tensor::zeros([1_usize << 40, 1 << 20]), &["too large"]);
    assert_fails(Tensor::zeros([6])?.reshape([Dim::from(2) - 3]), &["negative"]);

    let mut shape = shape![4, "h"];
    assert_fails(shape.apply(0, |d| d / 0), &["axis 0", "division by zero"]);
    assert_fails(shape.apply(0, |d| d - 5), &["negative"]);
    assert_fails(shape.apply(2, |d| d), &["axis 2"]);
    assert_eq!(shape, shape![4, "h"]);
    Ok(())
}

#[test]
fn binding_solves_and_checks() -> Result<()> {
    let h = Dim::from("h");
    assert_eq!(h.get_dynamic(&shape![h / 2, h * 2 + 1].bind([3, 15])?)?, 7);
    assert_fails(shape!["n", "n"].bind([2, 3]), &["`n` cannot be both 2 and 3"]);
    assert_fails(shape!["n", 3].bind([2, 4]), &["axis 1"]);
    assert_fails(shape![h * 2].bind([5]), &["axis 0"]);
    assert_fails(shape!["n"].bind([2, 4]), &["1 axes"]);
    assert_fails(shape!["n"].bind([2])?.merge(&shape!["n"].bind([4])?), &["both"]);
    Ok(())
}

#[test]
fn a_product_of_many_sums_stays_small() -> Result<()> {
    let names: Vec<String> = (0..40).map(|i| format!("s{i}")).collect();
    let shape: Shape = names.iter().map(String::as_str).collect();
    let product = shape.iter().fold(Dim::from(1), |product, &size| product * (size + 1));
    assert_eq!(product.get_dynamic(&shape.bind([1; 40])?)?, 1 << 40);
    Ok(())
}

#[test]
fn formulas_that_share_their_parts_stay_quick_and_short() -> Result<()> {
    let h = Dim::from("h");
    assert_eq!((h.min(h / 2 * 2), h % 2), (h / 2 * 2, h - h / 2 * 2));
    let deep = (0..60).fold(h, |size, _| (size * 2 - 9).max(size));
    assert_eq!(deep.get_dynamic(&Bindings::new().with("h", 5)?)?, 5);
    assert!(deep.to_string().len() < 2000);
    Ok(())
}

#[test]
fn a_symbolic_tensor_has_no_data() {
    assert_fails(Tensor::symbolic(shape!["n", 2]).to_vec::<f32>(), &["symbolic", "[n, 2]"]);
    assert_fails(
        Tensor::symbolic(shape!["n", 6]).reshape(shape!["n", 7]),
        &["cannot make [n, 7] from [n, 6]"],
    );
}

const _: () = assert!(size_of::<Dim>() == 16, "every tensor holds several");

/// Requires that `run` keeps nothing. A `_` that another test makes between two of its own has formulas stored once
/// more, so only the best of a few rounds counts.
#[track_caller]
fn assert_keeps_nothing(run: impl Fn() -> Result<()>) {
    let round = |_| allocation_counter::measure(|| (0..10).for_each(|_| run().unwrap())).bytes_current;
    let kept = (0..5).map(round).min();
    assert!(kept <= Some(0), "10 runs kept {kept:?} bytes");
}

#[test]
fn anonymous_sizes_in_a_loop_keep_no_memory() -> Result<()> {
    let mut model = sequential![Conv2d::new(3, 2, 3).stride(2), MaxPool2d::new(2), Flatten];
    model.eval();
    let (images, folder) = (|| Tensor::symbolic(shape![_, 3, _, _]), tempfile::tempdir()?);
    assert_keeps_nothing(|| model.call(&images()).map(drop));
    assert_keeps_nothing(|| model.summary(&images()).map(drop));
    assert_keeps_nothing(|| model.export_onnx(&images(), folder.path().join("model.onnx")));
    Ok(())
}

#[test]
fn compared_anonymous_shapes_keep_their_own_sizes_and_no_memory() {
    let branch = Lambda::new(|x: &Tensor| {
        let shape = x.shape();
        if shape == shape![shape[1], shape[2], 7] { x.relu() } else { x.tanh() }
    });
    assert_keeps_nothing(|| {
        let shape = shape![_, _, _];
        let summary = branch.summary(&Tensor::symbolic(shape.clone()))?;
        let (_, differs) = summary.conditions().next().unwrap();
        for (sizes, holds) in [([7, 7, 7], false), ([1, 7, 7], true), ([1, 1, 7], true), ([1, 1, 1], true)] {
            assert_eq!(differs.holds(&shape.bind(sizes)?)?, holds, "{sizes:?}");
        }
        Ok(())
    });
}

#[test]
fn one_formula_over_other_anonymous_sizes_is_another_size() -> Result<()> {
    let formula = |a: Dim, b: Dim| (a / 2).min(b / 3) * a + 2 * b;
    let near = [(); 4].map(|()| Dim::unknown());
    let far = std::thread::spawn(|| [(); 1000].map(|()| Dim::unknown())[999]).join().unwrap();
    let sizes: Vec<_> = near.into_iter().chain([far]).zip([11, 23, 37, 41, 59]).collect();
    let bindings = sizes.iter().try_fold(Bindings::new(), |all, &(dim, size)| all.with(dim, size))?;
    let mut seen = std::collections::HashSet::new();
    for (&(a, x), &(b, y)) in sizes.iter().flat_map(|a| sizes.iter().map(move |b| (a, b))) {
        assert!(seen.insert(formula(a, b)));
        assert_eq!(formula(a, b).get_dynamic(&bindings)?, (x / 2).min(y / 3) * x + 2 * y);
        assert_eq!(a / 2 + b / 3 - a / 2, b / 3);
        assert_eq!((a / 2).max(b / 3), (b / 3).max(a / 2));
    }
    // The older size comes first, wherever the two lie.
    for pair in sizes.windows(2) {
        assert_eq!((pair[1].0 / 2 + pair[0].0 / 3).to_string(), "_ / 3 + _ / 2");
        assert_eq!(((pair[1].0 + 1) / 2 + (pair[0].0 + 1) / 3).to_string(), "(_ + 1) / 3 + (_ + 1) / 2");
    }
    Ok(())
}
