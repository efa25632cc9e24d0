//! The kinds of type that `#[derive(Cell)]` takes. The mistakes are in `tests/ui`.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use layers_core::IndexMap;
use layers_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::common::{assert_fails, reloaded, values};

pub fn fc() -> Linear {
    Linear::new(2, 2).bias(false)
}

const FC: &str = "Linear(in_features=2, out_features=2, bias=false)";

/// Checks the paths, and that copies and checkpoints keep the description, the structure and the weights.
#[track_caller]
pub fn check<M: Module>(model: &M, description: &str, weights: &[&str]) -> M {
    let state = |model: &M| {
        model.state_dict().unwrap().iter().map(|(path, it)| (path.clone(), values(it))).collect::<Vec<_>>()
    };
    assert_eq!(model.cell_init_args().replace(FC, "FC"), description);
    assert_eq!(model.state_dict().unwrap().keys().collect::<Vec<_>>(), weights);
    let copies = [model.share(), model.duplicate(), reloaded(model).unwrap()];
    for copy in &copies {
        assert_eq!(
            (copy.cell_init_args(), copy.fingerprint(), state(copy)),
            (model.cell_init_args(), model.fingerprint(), state(model))
        );
    }
    copies.into_iter().next_back().unwrap()
}

#[test]
fn unit_tuple_and_empty_types() {
    #[derive(Cell)]
    #[cell(chain)]
    struct Unit;
    #[derive(Cell)]
    #[cell(chain)]
    struct Pair(Linear, #[cell(arg)] u8, Unit, #[cell(rename = "last")] Linear);
    #[derive(Cell)]
    #[cell(chain)]
    enum Never {}

    check(&Pair(fc(), 3, Unit, fc()), "Pair(FC, 3, Unit(), FC)", &["0.weight", "last.weight"]);
    check(&None::<Never>, "None", &[]);
}

#[derive(Cell)]
#[cell(chain)]
enum Choice {
    Nothing,
    One(Linear),
    Two(Linear, Relu),
    #[cell(attrs(depth))]
    Named {
        fc: Linear,
        #[cell(arg)]
        depth: usize,
    },
}

#[test]
fn enums_of_every_variant_kind() -> Result<()> {
    check(&Choice::Nothing, "Choice::Nothing()", &[]);
    check(&Choice::Two(fc(), Relu), "Choice::Two(FC, Relu())", &["0.weight"]);
    check(&Choice::Named { fc: fc(), depth: 2 }, "Choice::Named(depth=2)", &["fc.weight"]);
    let one = check(&Choice::One(fc()), "Choice::One(FC)", &["weight"]);
    let x = Tensor::randn([2])?;
    assert_eq!(values(&one.call(&x)?), values(&one.submodule::<Linear>("")?.call(&x)?));
    assert_eq!(values(&Choice::Nothing.call(&x)?), values(&x));
    Ok(())
}

#[derive(Tensors)]
struct Masked {
    x: Tensor,
    mask: Option<Tensor>,
    scale: f64,
}

#[derive(Cell)]
struct Masking(Linear);

impl Forward<Masked, (Tensor, Tensor)> for Masking {
    fn forward(&self, Masked { x, mask, scale }: &Masked) -> Result<(Tensor, Tensor)> {
        let y = (x.apply(&self.0)? * *scale)?;
        Ok((mask.as_ref().map_or(Ok(y.clone()), |mask| &y * mask)?, y))
    }
}

#[test]
fn an_enum_delegates_any_signature() -> Result<()> {
    #[derive(Cell)]
    #[cell(delegate)]
    enum Either {
        Plain(Masking),
        Boxed { inner: Box<dyn Forward<Masked, (Tensor, Tensor)>> },
    }
    let input = Masked { x: Tensor::ones([2])?, mask: Some(Tensor::symbolic(shape!["n", 1])), scale: 2.0 };
    assert_eq!(Either::Plain(Masking(fc())).call(&input)?.0.shape(), shape!["n", 2]);

    let boxed = Either::Boxed { inner: Box::new(Masking(fc())) };
    assert_fails(reloaded(&boxed), &["`inner`", "register!(Masking, Masked => (Tensor, Tensor));"]);
    register_with::<Masking, _, _>("Masking")?;
    check(&boxed, "Either::Boxed(inner=Masking(FC))", &["inner.0.weight"]);
    Ok(())
}

trait Family: Send + Sync + 'static {
    type Layer;
}

struct Dense;

impl Family for Dense {
    type Layer = Linear;
}

#[test]
fn generics_with_defaults_where_clauses_and_associated_types() -> Result<()> {
    #[derive(Cell)]
    #[cell(residual)]
    struct Stack<F, A = Relu, const N: usize = 2>
    where
        F: Family,
    {
        layers: [F::Layer; N],
        act: A,
        family: PhantomData<F>,
    }
    let stack: Stack<Dense> = Stack { layers: [fc(), fc()], act: Relu, family: PhantomData };
    check(&stack, "Stack<Dense, 2>(layers=[FC, FC], act=Relu())", &["layers.0.weight", "layers.1.weight"]);
    let x = Tensor::randn([2])?;
    assert_eq!(values(&stack.call(&x)?), values(&(&x + x.apply(&stack.layers)?.relu()?)?));

    let boxed = sequential![stack];
    assert_fails(reloaded(&boxed), &["`0`", "register"]);
    register::<Stack<Dense>>("DenseStack")?;
    assert_eq!(values(&reloaded(&boxed)?.call(&x)?), values(&boxed.call(&x)?));
    assert_fails(register::<Stack<Dense, Tanh>>("DenseStack"), &["another type"]);
    Ok(())
}

#[test]
fn one_parameter_in_a_layer_field_and_a_skipped_one() {
    #[derive(Cell)]
    struct Both<L> {
        layer: L,
        #[cell(skip)]
        spare: Option<L>,
    }
    impl<L: Forward> Forward for Both<L> {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.apply(&self.layer)
        }
    }
    check(&Both { layer: fc(), spare: None }, "Both(layer=FC)", &["layer.weight"]);
    assert_fails(Both { layer: fc(), spare: Some(fc()) }.duplicate().state_dict(), &["`spare`", "freeze"]);
}

#[test]
fn recursive_types() {
    #[derive(Cell)]
    #[cell(chain)]
    struct Tree<L> {
        layer: L,
        children: Vec<Tree<L>>,
        next: Option<Box<Self>>,
    }
    #[derive(Cell)]
    #[cell(bound = "L: Module")]
    struct Even<L>(L, Option<Box<Odd<L>>>);
    #[derive(Cell)]
    #[cell(bound = "L: Module")]
    struct Odd<L>(Vec<Even<L>>);

    let leaf = || Tree { layer: fc(), children: vec![], next: None };
    let tree = Tree { children: vec![leaf()], next: Some(Box::new(leaf())), ..leaf() };
    let leaf = "Tree(layer=FC, children=[], next=None)";
    check(
        &tree,
        &format!("Tree(layer=FC, children=[{leaf}], next={leaf})"),
        &["layer.weight", "children.0.layer.weight", "next.layer.weight"],
    );
    assert_eq!(tree.call(&Tensor::symbolic([2])).unwrap().shape(), shape![2]);
    check(&Even(fc(), Some(Box::new(Odd(vec![])))), "Even(FC, Odd([]))", &["0.weight"]);
}

#[test]
fn aliases_raw_names_cfg_and_nested_containers() {
    type Weight = Param;
    type Grid = Vec<Option<(Linear, Weight)>>;
    #[derive(Cell)]
    struct Odd {
        r#type: Weight,
        #[cfg(false)]
        absent: NoSuchType,
        #[cfg_attr(true, cell(rename = "a.b"))]
        grid: Grid,
        by_number: BTreeMap<u32, Box<[Buffer]>>,
        by_name: IndexMap<String, Box<dyn Module>>,
        #[cell(flatten)]
        inner: Choice,
    }
    let param = || Param::new([1], Init::normal(0.0, 1.0));
    let odd = Odd {
        r#type: param(),
        grid: vec![None, Some((fc(), param()))],
        by_number: [(10, [].into()), (2, [Buffer::new([1], Init::ones())].into())].into(),
        by_name: [("z".into(), Box::new(fc()) as _), ("a".into(), Box::new(Relu) as _)].into(),
        inner: Choice::Named { fc: fc(), depth: 1 },
    };
    let description =
        r#"Odd(grid=[None, (FC, Param([1]))], by_name={"z": FC, "a": Relu()}, inner=Choice::Named(depth=1))"#;
    check(
        &odd,
        description,
        &["type", "a.b.1.0.weight", "a.b.1.1", "by_number.2.0", "by_name.z.weight", "fc.weight"],
    );
}

#[test]
fn types_and_constructors_made_by_macro_rules() -> Result<()> {
    macro_rules! block {
        ($name:ident, $mode:meta, $argument:ident, $($field:ident: $type:ty = $value:expr),*) => {
            #[derive(Cell)]
            #[cell($mode)]
            struct $name { $($field: $type,)* init_args: InitArgs }

            impl $name {
                #[cell_init]
                fn new($argument: usize) -> Self {
                    Self { $($field: $value,)* init_args }
                }
            }
        };
    }
    block!(Made, chain, width, fc: Option<Linear> = Some(Linear::new(2, width)), act: Relu = Relu);
    assert_eq!(
        check(&Made::new(3), "Made(width=3)", &["fc.weight", "fc.bias"]).call(&Tensor::ones([2])?)?.shape(),
        shape![3]
    );
    Ok(())
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub width: usize,
    limit: f32,
    kind: Kind,
    extras: HashMap<u8, Option<String>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Kind {
    Wide { by: f64 },
}

pub fn config() -> Config {
    Config {
        width: 2,
        limit: f32::INFINITY,
        kind: Kind::Wide { by: 0.1 },
        extras: [(2, None), (1, Some("x".into()))].into(),
    }
}

pub const CONFIG: &str = r#"Config(width=2, limit=inf, kind=Wide(by=0.1), extras={1: "x", 2: None})"#;

#[test]
fn arguments_are_exact_and_survive_a_file() {
    #[derive(Cell)]
    struct Values {
        text: String,
        fixed: &'static str,
        floats: (f32, f64, f64, f32),
        large: (u64, i128),
        #[cell(arg)]
        config: Config,
    }
    let values = Values {
        text: "a \"b\"\n".into(),
        fixed: "é",
        floats: (0.1, 0.1 + 0.2, -0.0, f32::NAN),
        large: (u64::MAX, i128::MIN),
        config: config(),
    };
    let description = format!(
        r#"Values(text="a \"b\"\n", fixed="é", floats=(0.1, 0.30000000000000004, -0.0, NaN), large=({}, {}), config={CONFIG})"#,
        u64::MAX,
        i128::MIN
    );
    assert_eq!(check(&values, &description, &[]).config, config());
}

#[test]
fn attrs_choose_and_order_the_fields() {
    #[derive(Cell)]
    #[cell(attrs(b, a), name = "Listed")]
    struct List {
        a: u8,
        b: u8,
        c: u8,
    }
    #[derive(Cell)]
    #[cell(attrs = "b")]
    struct One {
        a: u8,
        b: u8,
    }
    assert_eq!(check(&List { a: 1, b: 2, c: 3 }, "Listed(b=2, a=1)", &[]).c, 3);
    check(&One { a: 1, b: 2 }, "One(b=2)", &[]);
}

#[test]
fn skipped_fields_are_copied_and_load_as_their_default() -> Result<()> {
    #[derive(Cell)]
    struct Skipping {
        #[cell(skip, default)]
        cloned: u8,
        #[cell(skip, default)]
        cache: Mutex<Vec<u8>>,
        #[cell(skip, default = Arc::new(|x| x + 1))]
        function: Arc<dyn Fn(u8) -> u8 + Send + Sync>,
    }
    let cell = Skipping { cloned: 5, cache: vec![1].into(), function: Arc::new(|x| x * 2) };
    let look = |cell: Skipping| (cell.cloned, cell.cache.into_inner().unwrap().len(), (cell.function)(10));
    assert_eq!((look(cell.duplicate()), look(reloaded(&cell)?)), ((5, 1, 20), (0, 0, 11)));
    assert_fails(reloaded(&sequential![f: Lambda::new(Tensor::relu)]), &["`f`", "closure", "save_weights"]);
    Ok(())
}

#[test]
fn a_skipped_layer_survives_a_copy() {
    #[derive(Cell)]
    struct Student(#[cell(skip)] Sequential);
    let student = Student(sequential![fc()]);
    assert_eq!((student.parameter_count(), student.duplicate().0.len(), student.share().0.len()), (0, 1, 1));
}

#[test]
fn shapes_are_fields_and_variants_can_be_renamed() {
    #[derive(Cell)]
    enum View {
        #[cell(rename = "Old")]
        New { shape: Shape },
    }
    let View::New { shape } =
        check(&View::New { shape: shape![-1, "n", 3] }, r#"View::Old(shape=[-1, "n", 3])"#, &[]);
    assert_eq!(shape, shape![-1, "n", 3]);
    assert_fails(reloaded(&View::New { shape: shape![Dim::from("n") * 2] }), &["formula"]);
}

#[test]
fn a_default_lets_an_older_file_lack_a_field() -> Result<()> {
    #[derive(Cell)]
    #[cell(name = "Evolving")]
    struct Old {
        fc: Linear,
    }
    #[derive(Cell)]
    #[cell(name = "Evolving")]
    struct New {
        #[cell(rename = "fc")]
        first: Linear,
        #[cell(default)]
        second: Option<Linear>,
        #[cell(default = 0.5)]
        scale: f32,
    }
    #[derive(Cell)]
    #[cell(name = "Evolving")]
    struct Strict {
        fc: Linear,
        scale: f32,
    }

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("old.safetensors");
    Old { fc: fc() }.save(&path)?;
    check(&New::load(&path)?, "Evolving(first=FC, second=None, scale=0.5)", &["fc.weight"]);
    assert_fails(Strict::load(&path), &["lacks the field `scale`", "#[cell(default)]"]);
    New::load(&path)?.save(&path)?;
    assert_fails(Old::load(&path), &["lacks: `second`, `scale`"]);
    Ok(())
}
