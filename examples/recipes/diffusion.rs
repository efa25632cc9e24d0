//! A diffusion model that draws whichever digit it is asked for. It learns to take noise out of 8×8 handwritten digits.
//!
//! `cargo run --release --example diffusion` writes `diffusion.png`: a column of new drawings for each digit.

use layers_core::data::write_image;
use layers_core::prelude::*;

const WIDTH: usize = 256;
const SAMPLING_STEPS: usize = 30;

/// From a noisy image, its label and its level of noise, guesses the clean image.
#[derive(Cell)]
struct Denoiser {
    label: Embedding,
    time: Sequential,
    image: Linear,
    body: Sequential,
}

#[forward]
impl Denoiser {
    fn forward(&self, noisy: &Tensor, label: &Tensor, time: &Tensor) -> Result<Tensor> {
        ((noisy.apply(&self.image)? + label.apply(&self.label))? + time.apply(&self.time))?.apply(&self.body)
    }
}

/// The shares of image and of noise at a `time` from 0 to 1.
fn shares(time: &Tensor) -> Result<(Tensor, Tensor)> {
    let angle = (time * std::f64::consts::FRAC_PI_2)?;
    Ok((angle.cos()?, angle.sin()?))
}

/// All images, from -1 to 1, and their labels. A line has a label, and 64 pixels in base 17.
fn digits() -> Result<(Tensor, Tensor)> {
    let numbers: Vec<i64> =
        include_str!("../train/digits.txt").chars().filter_map(|it| it.to_digit(17)).map(i64::from).collect();
    let table = Tensor::from_vec(numbers, [1797, 65])?;
    Ok((((table.narrow(1, 1, 64)? / 8)? - 1)?, table.select(1, 0)?))
}

fn main() -> Result<()> {
    seed(0);
    let (images, labels) = digits()?;
    let block =
        || Residual::new(sequential![LayerNorm::new(WIDTH), Linear::lazy(WIDTH), Silu, Linear::lazy(WIDTH)]);
    let mut model = Denoiser {
        label: Embedding::new(10, WIDTH),
        time: sequential![Linear::lazy(WIDTH), Silu, Linear::lazy(WIDTH)],
        image: Linear::lazy(WIDTH),
        body: sequential![block(), block(), block(), Linear::lazy(64)],
    };
    let batches = from_tensors(&images, &labels)?.shuffle(0).batch(64).collate().repeat(20);
    Trainer::new(&mut model, AdamW::new(2e-3).warm_up(100), batches, |model, (clean, label)| {
        let time = Tensor::rand([clean.dim(0)?, 1.into()])?;
        let (image, noise) = shares(&time)?;
        mse_loss(
            &model.call(&(((clean * image)? + clean.randn_like()? * noise)?, label.clone(), time))?,
            clean,
        )
    })
    .ema(Ema::new(0.995))
    .epochs(6)
    .fit()?;

    // Each step keeps the noise that the guess leaves, at a lower level.
    let (asked, mut x) = (Tensor::arange(10)?.repeat([20])?, Tensor::randn([200, 64])?);
    for pair in Tensor::linspace(1.0, 0.0, SAMPLING_STEPS + 1)?.unsqueeze(1)?.unbind(0)?.windows(2) {
        let ((image, noise), (next_image, next_noise)) = (shares(&pair[0])?, shares(&pair[1])?);
        let clean = model.call(&(x.clone(), asked.clone(), pair[0].clone()))?.clamp(-1, 1)?;
        x = ((&clean * next_image)? + (x - &clean * image)? * (next_noise / noise))?;
    }
    let framed = x.narrow(0, 0, 40)?.reshape([4, 10, 8, 8])?.pad([1; 4], -1.0)?;
    let sheet = rearrange!(framed, "row digit h w -> (row h) (digit w)")?;
    write_image(
        &((1.0 - sheet.clamp(-1, 1)?)? / 2)?.repeat_interleave(4, 0)?.repeat_interleave(4, 1)?,
        "diffusion.png",
    )?;

    // A drawing should be nearest to a real digit of its kind, and yet be no copy of it.
    let distances = x.cdist(&images, 2.0)?;
    let right = labels
        .index_select(0, &distances.argmin(1)?)?
        .eq(&asked)?
        .to_dtype(DType::F32)?
        .mean(..)?
        .item::<f64>()?;
    let apart = distances.min(1)?.mean(..)?.item::<f64>()?;
    println!("nearest to the digit asked for: {right:.3}, at a mean distance of {apart:.2}");
    if right >= 0.9 && apart >= 1.0 { Ok(()) } else { Err(Error::other("the drawings are wrong, or copies")) }
}
