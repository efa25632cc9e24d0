//! Generic cells in boxes, and cells of one name.

use layers_core::prelude::*;
use layers_workspace::library::{self, Damped, Power};

use super::{assert_reads_back, parse};
use crate::common::{assert_fails, reloaded};

#[test]
fn what_a_library_declares_needs_nothing_of_its_users() -> Result<()> {
    let model = library::model();
    assert!(
        assert_reads_back(&model)
            .ends_with("1=Damped(inner=Tanh(), halvings=2), 2=Power<2>(), 3=Power<3>())")
    );
    assert_eq!(reloaded(&model)?.fingerprint(), model.fingerprint());
    assert_fails(parse("Power<4>()"), &["`<2>`", "`<4>`"]);
    assert_fails(parse("Power()"), &["several cells are named `Power`"]);
    // By its type, a cell needs no declaration.
    assert_eq!(
        Damped::<Elu>::from_init_args("Damped(Elu, 1)")?.fingerprint(),
        Damped::new(Elu, 1).fingerprint()
    );
    Ok(())
}

#[derive(Cell)]
#[cell(chain)]
struct Around<L>(L);

register!(Around<Sequential>);
register!(Around<Box<dyn Forward>>);

#[test]
fn instances_that_read_the_same_text_do_not_multiply_the_work() -> Result<()> {
    let nested = |inner| format!("{}{inner}{}", "Around(Sequential(".repeat(25), "))".repeat(25));
    assert_eq!(parse(&nested("Relu()"))?.cell_init_args().replace("0=", ""), nested("Relu()"));
    assert_fails(parse(&nested("Rleu()")), &["did you mean `Relu`"]);
    Ok(())
}

#[test]
fn a_generic_field_is_made_by_its_own_new() {
    #[derive(Cell)]
    struct Holder(Option<Damped<Mish>>);
    assert_reads_back(&Holder(Some(Damped::new(Mish, 1))));
}

#[derive(Cell)]
struct Swap;

impl Forward<(Tensor, Tensor), (Tensor, Tensor)> for Swap {
    fn forward(&self, (a, b): &(Tensor, Tensor)) -> Result<(Tensor, Tensor)> {
        Ok((b.clone(), a.clone()))
    }
}

#[test]
fn one_error_gives_every_line_to_paste() {
    let undeclared = sequential![
        Damped::new(Relu, 1),
        Power::<5>,
        sequential![Damped::new(Conv1d::new(1, 1, 1), 1), Power::<5>]
    ];
    let lines = ":\n    register!(Damped<Relu>);\n    register!(Power<5>);\n    register!(Damped<Conv<1>>);\n    \
                 register!(Swap, (Tensor, Tensor) => (Tensor, Tensor));";
    assert_fails(reloaded(&(undeclared, sequential_of![(Tensor, Tensor); Swap])), &["`0.0`", lines]);
}

mod namesakes {
    use layers_core::prelude::*;

    #[derive(Cell)]
    #[cell(chain)]
    pub(super) struct Sibling {
        pub(super) left: Relu,
    }

    /// It is never declared.
    pub(super) mod generic {
        #[derive(layers_core::Cell)]
        #[expect(dead_code, reason = "only its name counts")]
        struct Sibling<L> {
            left: L,
            other: L,
        }
    }
}

#[derive(Cell)]
#[cell(chain)]
struct Sibling {
    right: Relu,
}

#[test]
fn a_name_of_several_cells_never_gives_the_wrong_one() -> Result<()> {
    assert_fails(parse(&namesakes::Sibling { left: Relu }.cell_init_args()), &["several cells"]);
    assert!(parse("Sibling(right=Relu)")?.downcast_ref::<Sibling>().is_some());
    assert_fails(parse("Sibling(Relu)"), &["several cells", "#[cell(name"]);
    assert!(parse("layers_workspace.Twin(Relu)")?.downcast_ref::<library::Twin>().is_some());
    assert_fails(parse("Twin(Relu)"), &["write `layers_workspace.Twin` or `main.Twin`"]);
    assert!(parse("layers.Relu")?.downcast_ref::<Relu>().is_some());
    assert_fails(parse("main.Relu"), &["no cell `main.Relu`"]);
    Ok(())
}
