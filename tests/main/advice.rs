//! What explains a compile error leaves correct programs alone.

use std::ops::Index;

use layers_core::prelude::*;

trait Torch {
    fn view(&self) -> u8 {
        1
    }

    fn size(&mut self) -> u8 {
        2
    }

    fn backward(self) -> u8
    where
        Self: Sized,
    {
        3
    }

    fn fc(&self) -> u8 {
        4
    }
}

#[derive(Cell)]
struct Net {
    fc: Linear,
    len: usize,
}

impl Net {
    fn len(&self) -> usize {
        self.len
    }
}

impl Torch for Tensor {}
impl Torch for Net {}

struct Whole;

impl Index<Whole> for Tensor {
    type Output = Self;
    fn index(&self, _: Whole) -> &Self {
        self
    }
}

#[test]
fn a_users_method_with_one_of_pytorchs_names_is_called() {
    let mut x = Tensor::scalar(1f32);
    assert_eq!([x.view(), x.size(), x[Whole].view()], [1, 2, 1]);
    let borrowed = &mut x;
    assert_eq!([borrowed.view(), borrowed.size()], [1, 2]);
    assert_eq!(<_>::clone(&x).backward(), 3);
}

#[test]
fn a_users_method_with_a_fields_name_is_called() {
    let net = &mut Net { fc: Linear::new(1, 1), len: 5 };
    assert_eq!((net.fc(), net.len()), (4, 5));
}

#[test]
fn a_comparison_is_the_tensors_own_through_any_references() -> Result<()> {
    let masks = [&Tensor::scalar(1f32)].iter().map(|x| x.eq(1.0)?.logical_and(&x.gt(0)?)).collect::<Vec<_>>();
    masks.into_iter().try_for_each(|mask| mask?.item::<bool>().map(|is_true| assert!(is_true)))
}

#[test]
fn new_gives_a_layers_constant() {
    let made = sequential![Relu::new(), Gelu::new(), Elu::new(), Flatten::new()];
    assert_eq!(made.cell_init_args(), sequential![Relu, Gelu, Elu, Flatten].cell_init_args());
}
