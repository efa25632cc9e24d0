//! The macros in unfriendly surroundings, and their messages.

use layers_core::prelude::*;

use crate::common::values;
use crate::derive::check;

/// Nothing is imported, the usual names mean something else, the crate has another name, and every lint is on.
#[deny(clippy::pedantic, clippy::nursery, unused, unused_qualifications, unsafe_code)]
#[no_implicit_prelude]
mod hostile {
    use ::layers_core as renamed;

    #[expect(dead_code, reason = "they only shadow")]
    mod shadows {
        pub struct Result;
        pub struct Box;
        pub struct Cell;
        pub struct Option;
        pub struct Vec;
        pub struct Ok;
        pub struct Some;
    }
    #[expect(unused_imports, reason = "they only shadow")]
    use self::shadows::*;

    #[derive(renamed::Cell)]
    #[cell(crate = renamed, residual)]
    pub(super) struct Alone {
        body: renamed::nn::Sequential,
        #[cell(arg, default)]
        width: usize,
        #[cell(skip)]
        _unused: u8,
        init_args: renamed::InitArgs,
    }

    impl Alone {
        #[renamed::cell_init(crate = renamed)]
        pub(super) fn new(width: usize) -> Self {
            Self { body: renamed::sequential![renamed::nn::Relu], width, _unused: 0, init_args }
        }
    }

    #[derive(renamed::Cell)]
    #[cell(crate = "renamed", delegate)]
    pub(super) enum Wrapper<L> {
        Only(L),
    }

    #[derive(renamed::Tensors)]
    #[tensors(crate = renamed)]
    pub(super) struct Input(pub(super) renamed::Shape);

    pub(super) fn shape() -> renamed::Shape {
        renamed::shape![2, "n", _]
    }
}

#[test]
fn the_macros_depend_on_no_name_in_scope() -> Result<()> {
    let cell = check(&hostile::Wrapper::Only(hostile::Alone::new(4)), "Wrapper::Only(Alone(width=4))", &[]);
    assert_eq!(values(&cell.call(&Tensor::ones([1])?)?), [2.0]);
    assert_eq!(hostile::Input(hostile::shape()).map_tensors(&mut Tensor::clone).0.ndims(), 3);
    Ok(())
}

#[test]
fn mistakes_get_these_messages() {
    trybuild::TestCases::new().compile_fail("tests/ui/*/*.rs");
}

#[test]
fn an_expression_from_a_users_macro_stays_whole() -> layers_core::Result<()> {
    use layers_core::prelude::*;
    macro_rules! check {
        ($n:expr, $negative:expr, $either:pat) => {
            #[derive(Cell)]
            struct Generated {
                #[cell(skip, default = 2 * $n)]
                fallback: usize,
                width: usize,
                init_args: InitArgs,
            }
            impl Generated {
                #[cell_init]
                fn new() -> Self {
                    let half = $n;
                    Self { fallback: half, width: 2 * $n * $negative.pow(2) as usize, init_args }
                }
            }
            #[forward]
            impl Generated {
                #[shapes(x: [$n] -> [$n])]
                fn forward(&self, x: &Tensor) -> Result<Tensor> {
                    match self.width as i32 {
                        $either => x * (2 * $n),
                        $negative..=0 => -x,
                        _ => x * 0,
                    }
                }
            }
            let (model, x) = (Generated::from_bytes(&Generated::new().to_bytes()?)?, Tensor::arange(8)?);
            assert_eq!((model.fallback, model.width), (8, 8));
            assert_eq!(model.call(&index!(x[-$n:])?)?.to_vec::<i64>()?, [32, 40, 48, 56]);
            assert_eq!(sequential![for _ in 0..2 * $n { Relu }].keys().count(), 8);
            assert_eq!(repeat!(x, "a -> b a", b = 2 * $n)?.shape(), shape![8, 8]);
            assert_eq!(formula!(x.sum(..).pow(8 / $n) * $n)?.item::<i64>()?, 28 * 28 * 4);
        };
    }
    check!(3 + 1, -1_i32, 8 | 9);
    Ok(())
}
