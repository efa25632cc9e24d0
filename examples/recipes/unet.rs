//! A U-Net that tells discs, squares and background apart, pixel by pixel, in noisy pictures that it generates.
//!
//! `cargo run --release --example unet` writes `unet.png`: pictures, their true masks, and the predicted ones.

use layers_core::data::write_image;
use layers_core::prelude::*;

const SIDE: usize = 32;

/// A level of the network, with the next one inside it at half the size.
#[derive(Cell)]
struct Level {
    before: Sequential,
    inner: Box<dyn Forward>,
    after: Sequential,
}

impl Forward for Level {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let skipped = x.apply(&self.before)?;
        Tensor::cat(&[skipped.apply(&self.inner)?, skipped], 1)?.apply(&self.after)
    }
}

fn block(width: usize) -> Sequential {
    sequential![Conv2d::lazy(width, 3).padding(1).bias(false), BatchNorm2d::lazy(), Relu]
}

fn level(width: usize, inner: impl Forward) -> Level {
    let inner = sequential![MaxPool2d::new(2), inner, ConvTranspose2d::lazy(width, 2).stride(2)];
    Level { before: sequential![block(width), block(width)], inner: Box::new(inner), after: block(width) }
}

/// A picture with a disc and a square of any colours, and its mask of 0, 1 and 2.
fn sample(seed: u64) -> Result<(Tensor, Tensor)> {
    let (random, axis) = (RandomStream::seeded(seed), Tensor::linspace(0.0, 1.0, SIDE)?);
    let points = Tensor::stack(&Tensor::meshgrid([&axis, &axis], "ij")?, -1)?;
    let mut mask = Tensor::zeros([SIDE, SIDE])?.to_dtype(DType::I64)?;
    for (class, p) in [(1, 2.0), (2, f64::INFINITY)] {
        let (centre, radius) = ((random.rand([2])? * 0.6)? + 0.2, (random.rand([1])? * 0.1)? + 0.12);
        mask = mask.masked_fill(&(&points - centre)?.vector_norm(p, -1)?.lt(radius)?, class)?;
    }
    let colours = (random.rand([3, 3])? * 0.6)? + (Tensor::arange(3)?.gt(0)? * 0.4)?;
    Ok(((colours?.index_select(1, &mask)? + random.randn([3, SIDE, SIDE])? * 0.1)?, mask))
}

fn main() -> Result<()> {
    seed(0);
    let batches =
        |seeds: std::ops::Range<u64>| InMemory::new(seeds).map(sample).shuffle(0).batch(16).collate();
    let mut model = sequential![level(12, level(24, sequential![block(48), block(48)])), Conv2d::lazy(3, 1)];
    let optimizer = AdamW::new(1e-2).schedule(OneCycleLr::new(4 * 128));
    let history = Trainer::new(&mut model, optimizer, batches(0..2048), |model, (x, mask)| {
        let logits = model.call(x)?;
        Ok(Scores::new(cross_entropy(&logits, mask)?).metric("iou", iou(&logits, mask, "macro")?))
    })
    .validation(batches(10_000..10_256))
    .epochs(4)
    .fit()?;

    let (x, mask) = batches(20_000..20_008).next()?.expect("there is a batch");
    let palette = Tensor::from_vec(vec![0.95f32, 0.95, 0.95, 0.9, 0.6, 0.1, 0.1, 0.4, 0.7], [3, 3])?;
    let paint = |mask: Tensor| rearrange!(palette.index_select(0, &mask)?, "n h w c -> n c h w");
    let rows = Tensor::stack(&[x.clamp(0, 1)?, paint(mask)?, paint(model.call(&x)?.argmax(1)?)?], 0)?;
    write_image(&rearrange!(rows, "row n c h w -> c (row h) (n w)")?, "unet.png")?;

    let score = history.epochs()[3]["val_iou"];
    println!("mean IoU: {score:.3}");
    if score >= 0.9 { Ok(()) } else { Err(Error::other("that is below 0.9")) }
}
