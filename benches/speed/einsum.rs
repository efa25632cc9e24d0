//! `einsum!` against the same products written by hand.

use std::hint::black_box;
use std::time::Instant;

use layers_core::prelude::*;

use crate::timing::median;

type Product = fn(&[Tensor]) -> Result<Tensor>;

/// A name, the shapes of the operands, the `einsum!`, and the code that it replaces.
const CASES: [(&str, &[&[usize]], Product, Product); 11] = [
    (
        "matrices",
        &[&[256, 384], &[384, 512]],
        |x| einsum!("i j, j k -> i k", x[0], x[1]),
        |x| x[0].matmul(&x[1]),
    ),
    (
        "small matrices",
        &[&[32, 64], &[64, 64]],
        |x| einsum!("i j, j k -> i k", x[0], x[1]),
        |x| x[0].matmul(&x[1]),
    ),
    (
        "linear",
        &[&[8, 16, 384], &[1536, 384]],
        |x| einsum!("n t i, o i -> n t o", x[0], x[1]),
        |x| x[0].linear(&x[1], None),
    ),
    (
        "attention scores",
        &[&[8, 128, 384], &[8, 128, 384]],
        |x| einsum!("n i (h d), n j (h d) -> n h i j", x[0], x[1], h = 6),
        |x| {
            x[0].unflatten(2, [6, -1])?
                .transpose(1, 2)?
                .matmul(&x[1].unflatten(2, [6, -1])?.permute([0, 2, 3, 1])?)
        },
    ),
    (
        "attention values",
        &[&[8, 6, 128, 128], &[8, 128, 6, 64]],
        |x| einsum!("n h i j, n j h d -> n i (h d)", x[0], x[1]),
        |x| x[0].matmul(&x[1].transpose(1, 2)?)?.transpose(1, 2)?.flatten(2, 3),
    ),
    (
        "one query",
        &[&[8, 6, 64], &[8, 6, 128, 64]],
        |x| einsum!("n h d, n h t d -> n h t", x[0], x[1]),
        |x| x[0].unsqueeze(2)?.matmul(&x[1].transpose(2, 3)?)?.squeeze(2),
    ),
    (
        "channel mixing",
        &[&[8, 64, 28, 28], &[96, 64]],
        |x| einsum!("n c h w, o c -> n o h w", x[0], x[1]),
        |x| x[1].matmul(&x[0].flatten(2, 3)?)?.unflatten(2, [28, 28]),
    ),
    (
        "dot products",
        &[&[2048, 256], &[2048, 256]],
        |x| einsum!("n d, n d -> n", x[0], x[1]),
        |x| (&x[0] * &x[1])?.sum(1),
    ),
    (
        "outer products",
        &[&[32, 128], &[32, 128]],
        |x| einsum!("n i, n j -> n i j", x[0], x[1]),
        |x| x[0].unsqueeze(2)? * x[1].unsqueeze(1)?,
    ),
    (
        "low rank",
        &[&[768, 16], &[16, 768], &[256, 768]],
        |x| einsum!("o r, r i, n i -> n o", x[0], x[1], x[2]),
        |x| x[2].linear(&x[1], None)?.linear(&x[0], None),
    ),
    (
        "bilinear",
        &[&[128, 64], &[32, 64, 96], &[128, 96]],
        |x| einsum!("n i, o i j, n j -> n o", x[0], x[1], x[2]),
        |x| {
            let halves = x[2].linear(&x[1].flatten(0, 1)?, None)?.unflatten(1, [32, 64])?;
            x[0].unsqueeze(1)?.matmul(&halves.transpose(1, 2)?)?.squeeze(1)
        },
    ),
];

pub fn compare(rounds: u16, seconds: f64) -> Result<()> {
    seed(0);
    println!("{:18} by hand in ms, and einsum! over that (least-most): forward, then with gradients", "");
    for (name, shapes, ours, by_hand) in CASES {
        // Weights, so that both sides may keep a packed form.
        let weight = |&shape: &&[usize]| Param::from_tensor(&Tensor::randn(shape)?)?.tensor();
        let x = shapes.iter().map(weight).collect::<Result<Vec<_>>>()?;
        let expected = by_hand(&x)?;
        let error = ((ours(&x)? - &expected)?.norm(..)? / expected.norm(..)?)?.item::<f32>()?;
        assert!(error < 1e-5, "the two forms of `{name}` differ by {error}");

        let forward = |product: Product| product(&x).map(|it| vec![it]);
        let backward = |product: Product| grad(&x, |x| product(x)?.square()?.sum(..));
        print!("{name:18}");
        for step in [&forward as &dyn Fn(Product) -> Result<Vec<Tensor>>, &backward] {
            let turns = (0..rounds).map(|_| turn(seconds, &|side| step([ours, by_hand][side])));
            let turns = turns.collect::<Result<Vec<_>>>()?;
            let ratios: Vec<f64> = turns.iter().map(|[ours, by_hand]| ours / by_hand).collect();
            let (least, most) = ratios.iter().fold((f64::MAX, 0.0), |(a, b), it| (it.min(a), it.max(b)));
            let time = median(turns.iter().map(|it| it[1]).collect());
            print!(" {time:9.4} {:.3} ({least:.3}-{most:.3})", median(ratios));
        }
        println!();
    }
    Ok(())
}

/// The median milliseconds of each side. They alternate call by call, so that other work slows both alike.
fn turn(seconds: f64, step: &dyn Fn(usize) -> Result<Vec<Tensor>>) -> Result<[f64; 2]> {
    let (start, mut times) = (Instant::now(), [Vec::new(), Vec::new()]);
    while times[0].is_empty() || start.elapsed().as_secs_f64() < seconds {
        for (side, times) in times.iter_mut().enumerate() {
            let before = Instant::now();
            black_box(step(side)?);
            times.push(before.elapsed().as_secs_f64() * 1e3);
        }
    }
    Ok(times.map(median))
}
