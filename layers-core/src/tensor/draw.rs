//! Filling tensors on several threads with the values that one would draw from a generator.

use parking_lot::Mutex;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::device::Raw;

/// Each value takes one word of the stream, so threads can each start in the middle.
pub(super) fn uniform(sizes: &[usize], generator: &ChaCha8Rng, low: f32, width: f32) -> Raw {
    let fill = |first: usize, values: &mut [f32]| {
        let mut generator = generator.clone();
        generator.set_word_pos(first as u128);
        for values in values.chunks_mut(1024) {
            generator.fill(bytemuck::cast_slice_mut::<_, u32>(values));
            for value in values {
                *value = low + width * ((value.to_bits() >> 8).cast_signed() as f32 / (1 << 24) as f32);
            }
        }
    };
    Raw::generate(sizes, &fill, &|_| ())
}

/// Nearly every value takes two words, and the others take more. So each thread draws from a stretch of two words for
/// each of its places, guessing that a value starts there. Then the gaps are closed, and wrong guesses drawn again.
pub(super) fn normal(sizes: &[usize], generator: &ChaCha8Rng, mean: f32, std: f32) -> Raw {
    // Draws from the word `start` until `end` is reached or `values` are full. Gives their count and the next word.
    let draw = |start: u128, end: u128, values: &mut [f32]| {
        let (mut generator, mut count, mut word) = (generator.clone(), 0, start);
        generator.set_word_pos(start);
        while word < end && count < values.len() {
            // Asking for the position is slow. Stopping short keeps the last value from starting beyond the end.
            let more = ((end - word) / 2 * 7 / 8).saturating_sub(8).clamp(1, (values.len() - count) as u128)
                as usize;
            for value in &mut values[count..][..more] {
                *value = mean + std * generator.sample::<f32, _>(StandardNormal);
            }
            (count, word) = (count + more, generator.get_word_pos());
        }
        (count, word)
    };
    let (word_of, stretches) = (|place: usize| 2 * place as u128, Mutex::new(Vec::new()));
    let fill = |first: usize, values: &mut [f32]| {
        let drawn = draw(word_of(first), word_of(first + values.len()), values);
        stretches.lock().push((first, first + values.len(), drawn));
    };
    let finish = |values: &mut [f32]| {
        let (mut stretches, mut done, mut word) = (stretches.lock(), 0, 0);
        stretches.sort_unstable();
        for &(first, end, mut drawn) in stretches.iter() {
            match word == word_of(first) {
                true => values.copy_within(first..first + drawn.0, done),
                false => drawn = draw(word, word_of(end), &mut values[done..end]),
            }
            (done, word) = (done + drawn.0, drawn.1);
        }
        draw(word, u128::MAX >> 8, &mut values[done..]);
    };
    Raw::generate(sizes, &fill, &finish)
}
