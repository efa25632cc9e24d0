//! A small classifier for the digits of the `train` example.

use layers_core::data::Random;
use layers_core::prelude::*;

const DIGITS: &str = include_str!("../../train/digits.txt");
/// Made-up strokes as the page sees them, in forms that the data's writers hardly use, such as a 7 with no bar.
const OTHER_FORMS: &str = include_str!("other_forms.txt");
const BATCH: usize = 32;
const EPOCHS: usize = 40;

pub(crate) fn train() -> Result<Sequential> {
    seed(0);
    let block = |channels| sequential![Conv2d::lazy(channels, 3).padding(1), BatchNorm2d::lazy(), Relu];
    let mut model = sequential![
        block(16),
        block(32),
        MaxPool2d::new(2),
        block(32),
        MaxPool2d::new(2),
        Flatten,
        Linear::lazy(32),
        Relu,
        Linear::lazy(10),
    ];
    model.build(&Tensor::symbolic(shape!["n", 1, 8, 8]))?;

    let (train, test) = samples(DIGITS).split(0.1, 0)?;
    let train = train.chain(samples(OTHER_FORMS).repeat(12));
    let train = train.map_seeded(1, |(image, label), random| Ok((distort(&image, random)?, label)));
    let batches = train.shuffle(2).batch(BATCH).collate();
    let steps = EPOCHS * batches.size().unwrap_or_default();
    let optimizer = AdamW::new(3e-3).schedule(CosineAnnealingLr::new(steps));
    Trainer::new(&mut model, optimizer, batches, |model, (images, labels)| {
        let logits = model.call(images)?;
        Ok(Scores::new(cross_entropy(&logits, labels)?).metric("accuracy", accuracy(&logits, labels)?))
    })
    .validation(test.batch(BATCH).collate())
    .epochs(EPOCHS)
    .fit()?;
    model.eval();
    Ok(model)
}

/// Each line is a label and 64 pixels in base 17.
fn samples(text: &'static str) -> Pipeline<(Tensor, i64)> {
    InMemory::new(text.lines()).map(|line| {
        let mut numbers = line.chars().filter_map(|digit| digit.to_digit(17));
        let label = numbers.next().unwrap_or_default();
        Ok((Tensor::from_vec(numbers.map(|it| it as f32 / 16.0).collect(), [1, 8, 8])?, i64::from(label)))
    })
}

/// Moves, stretches, slants and bends an image.
fn distort(image: &Tensor, random: &mut Random) -> Result<Tensor> {
    let pixels: Vec<f32> = image.to_vec()?;
    let [across, down] =
        [0.12, 0.08].map(|spread| [3.5, 1.0, 1.0, 0.4, 0.4, 0.4].map(|it| it * spread * random.normal()));
    let contrast = 1.0 + 0.5 * random.uniform();
    let distorted = (0..64).map(|at| {
        let (x, y) = (f64::from(at % 8) - 3.5, f64::from(at / 8) - 3.5);
        let terms = [1.0, x, y, x * y, x * x - 5.0, y * y - 5.0];
        let shift = |factors: [f64; 6]| factors.iter().zip(terms).map(|(a, b)| a * b).sum::<f64>();
        let ink = interpolate(&pixels, x + 3.5 + shift(across), y + 3.5 + shift(down));
        ((ink - 0.4) * contrast + 0.4).clamp(0.0, 1.0) as f32
    });
    Tensor::from_vec(distorted.collect(), [1, 8, 8])
}

/// The ink at a point between pixels. There is none outside the image.
fn interpolate(pixels: &[f32], x: f64, y: f64) -> f64 {
    let neighbours = |at: f64| {
        let sides = [at.floor(), at.floor() + 1.0].into_iter().filter(|side| (0.0..8.0).contains(side));
        sides.map(move |side| (side as usize, 1.0 - (side - at).abs()))
    };
    let in_row =
        |row: usize| neighbours(x).map(|(col, share)| share * f64::from(pixels[8 * row + col])).sum::<f64>();
    neighbours(y).map(|(row, share)| share * in_row(row)).sum()
}
