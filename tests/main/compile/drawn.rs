//! Seeded random graphs, compiled and eager. `DRAWS` sets how many.

use layers_core::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{steps, trained_norm, written};

const LAYERS: usize = 6;

/// The choice of an operation, of two earlier results, and of a layer or a constant.
type Draw = [usize; 4];

/// Every result is `[n, channels, h, channels]`, so that any two can be combined and a wrong axis still fits.
fn apply(
    layers: &Sequential,
    constants: &[Tensor],
    [op, _, _, pick]: Draw,
    a: &Tensor,
    b: &Tensor,
) -> Result<Tensor> {
    let constant = &constants[pick % constants.len()];
    match op {
        0..=5 => a.apply(&layers[pick % LAYERS]),
        6 | 7 => a + b,
        8 => a * b.sigmoid()?,
        9 => a.relu(),
        10 => a.gelu(),
        11 => a.leaky_relu(0.3),
        12 => a.apply(&Hardswish),
        13 => a * constant,
        14 => constant + a,
        15 => constant - a,
        16 => (a / 1.5)? - constant,
        17 => a.gt(b)?.where_cond(a, b * 0.5)?.maximum(b),
        18 => a.transpose(1, 3),
        19 => (a.matmul(&b.transpose(-2, -1)?)? * 0.2)?.softmax(-1)?.matmul(a),
        20 => a - b.mean_keepdim(2)?,
        21 => a.roll(1, 2)? + (Tensor::arange(a.dim(2)?)?.unsqueeze(1)? / a.dim(2)?),
        22 => Tensor::cat(&a.chunk(2, -1)?, -1),
        _ => a.matmul(&constants[0].expand([a.dim(1)?, a.dim(1)?])?)? / a.dim(1)?,
    }
}

#[test]
fn drawn_graphs_give_the_same_outputs_compiled() -> Result<()> {
    let count = std::env::var("DRAWS").map_or(150, |it| it.parse().expect("DRAWS is a number"));
    for case in 0..count {
        seed(case);
        let mut random = StdRng::seed_from_u64(case);
        let (width, length) = ([2, 6, 16][random.random_range(0..3)], random.random_range(1..=12));
        // Mostly on the latest result, so that there are runs to fuse.
        let mut draw = |at: usize| -> Draw {
            let first = if random.random_bool(0.7) { at } else { random.random_range(0..=at) };
            [random.random_range(0..24), first, random.random_range(0..=at), random.random_range(0..60)]
        };
        let draws: Vec<Draw> = (0..length).map(&mut draw).collect();
        let shapes: [&[usize]; 4] = [&[width], &[width, 1, 1], &[], &[1, width, 1, width]];
        let constants = shapes.into_iter().map(|it| Tensor::rand(it)? + 0.5).collect::<Result<Vec<_>>>()?;
        let block = || {
            let conv = |kernel| Conv2d::new(width, width, kernel).padding(kernel / 2);
            let linear = || Linear::new(width, width);
            let layers = sequential![
                linear(),
                linear().bias(false),
                conv(3),
                conv(1),
                conv(3).groups(width),
                trained_norm(width)?
            ];
            let (draws, constants) = (draws.clone(), constants.clone());
            Ok(written(layers, move |layers, x| {
                let mut results = vec![x.clone()];
                for &draw in &draws {
                    results.push(apply(layers, &constants, draw, &results[draw[1]], &results[draw[2]])?);
                }
                // A result that grew from block to block would amplify the rounding.
                (&results[draws.len()] + &results[draws.len() / 2])? * 0.25
            }))
        };
        let model: Vec<_> = (0..random.random_range(1..=3)).map(|_| block()).collect::<Result<_>>()?;
        let symbolic =
            if case % 3 == 0 { shape![2, width, 5, width] } else { shape!["n", width, "h", width] };
        let runs: [&[usize]; 2] = [&[2, width, 5, width], &[1, width, 1, width]];
        steps(&model, symbolic, &runs[..if case % 3 == 0 { 1 } else { 2 }])
            .map_err(|error| error.context(format_args!("case {case}, {draws:?}")))?;
    }
    Ok(())
}
