//! Axes of more than 65,535 elements, at which a software renderer stops a thread's loops.

use layers_core::prelude::*;

use super::{Function, check_arranged};

const LONG: usize = 70_001;

fn check(net: Sequential, sizes: &[&[usize]], function: Function) -> Result<()> {
    check_arranged(net, sizes, function, &[(0, 0), (1, 1)])
}

fn check_function(sizes: &[&[usize]], function: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    check(Sequential::new(), sizes, &|_, x| function(x))
}

#[test]
fn reductions() -> Result<()> {
    check_function(&[&[LONG, 2]], |x| {
        Tensor::cat(&[x[0].sum(0)?, x[0].mean(0)?, x[0].max(0)?, x[0].min(0)?], 0)
    })?;
    check_function(&[&[LONG]], |x| {
        let rising = (Tensor::arange(LONG)?.to_device(x[0].device())?.to_dtype(x[0].dtype())? / 100)?;
        let x = (&x[0] + rising)?;
        x.gather(0, &Tensor::stack(&[x.argmax(0)?, x.argmin(0)?], 0)?)
    })?;
    check_function(&[&[2, LONG]], |x| (x[0].softmax(1)? * 1000)? + x[0].log_softmax(1)?)?;
    check_function(&[&[LONG]], |x| x[0].cumsum(0))
}

#[test]
fn broadcasts_and_products() -> Result<()> {
    check_function(&[&[LONG, 3], &[3]], |x| (&x[0] * &x[1])? + x[1].expand([LONG, 3])?)?;
    check_function(&[&[2, 3, LONG], &[LONG, 5]], |x| x[0].matmul(&x[1]))?;
    check(sequential![Linear::new(3, 2)], &[&[LONG, 3]], &|net, x| net.call(&x[0]))?;
    check(sequential![BatchNorm1d::new(3)], &[&[LONG, 3]], &|net, x| net.call(&x[0]))
}

#[test]
fn indexing() -> Result<()> {
    let indices = Tensor::from_vec((0..5).cycle().take(LONG).collect::<Vec<i64>>(), [LONG])?;
    check_function(&[&[5], &[LONG]], |x| {
        let indices = indices.to_device(x[0].device())?;
        let picked = (x[0].index_select(0, &indices)? + x[0].gather(0, &indices)?)?;
        Tensor::cat(&[picked, x[0].scatter_add(0, &indices, &x[1])?], 0)
    })
}

#[test]
fn convolutions() -> Result<()> {
    let call: Function = &|net, x| net.call(&x[0]);
    let plain = Conv2d::new(2, 4, [2, 3]).padding([1, 0]).dilation([1, 2]).groups(2);
    check(sequential![plain, BatchNorm2d::new(4), AdaptiveAvgPool2d::new(3)], &[&[1, 2, 270, 280]], call)?;
    check(sequential![Conv1d::new(1, 2, 3).stride(2)], &[&[2, 1, LONG + 1]], call)?;
    let transposed = ConvTranspose2d::new(2, 2, [3, 2]).stride([2, 1]).padding([1, 0]).output_padding([1, 0]);
    check(sequential![transposed], &[&[2, 2, 190, 180]], call)
}
