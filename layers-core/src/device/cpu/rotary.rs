//! Rotary positions, on sequences that lie with their heads inside their time, as a projection leaves them.

use layers_kernels::rotary::Rotary;

use super::{Dense, Format};
use crate::device::{DType, Fused, Raw};

pub(crate) fn rotary(
    [x, positions]: [&Raw; 2],
    frequencies: &[f64],
    gain: f64,
    interleaved: bool,
) -> Option<Fused> {
    let (sizes, time) = (x.tunable()?.sizes(), x.rank() - 2);
    let (batch, heads) = (usize::from(time > 0), sizes[time.min(1)..time].iter().product());
    let format = Format::new(sizes, (0..batch).chain([time]).chain(batch..time).chain([time + 1]));
    let listed = positions.cast(DType::F32).reshape(&[positions.numel() / sizes[time], sizes[time]]);
    let positions = Dense::of(&listed.expand(&[sizes[..batch].iter().product(), sizes[time]]))?;
    let frequencies: Vec<f32> = frequencies.iter().map(|&it| it as f32).collect();
    let turn = move |x: Raw, frequencies: &[f32]| {
        format.raw(Rotary { frequencies, gain: gain as f32, interleaved }.turn(
            &format.arrange(x),
            &positions,
            heads,
        ))
    };
    Some(Fused::once(turn(x.clone(), &frequencies), move |gradient| {
        vec![Some(turn(gradient, &Vec::from_iter(frequencies.iter().map(|it| -it))))]
    }))
}
