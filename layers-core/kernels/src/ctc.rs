//! Connectionist temporal classification: the total probability of all paths through a row of states.
//!
//! A path starts in one of the first two states and ends in one of the last two. At each step it stays, moves on by
//! one, or where the state allows it by two. All probabilities are logarithms in `f64`.

use super::real::{self, select};
use super::simd::vectorized;
use super::{Buffer, threads};

/// A batch of sequences.
#[derive(Clone, Copy)]
pub struct Paths<'a> {
    /// The logarithm of each state's probability at each step: `[batch, time, states]`.
    pub scores: &'a [f32],
    /// `[batch, states]`, 1 where a state can be reached from the second before it.
    pub skips: &'a [u8],
    /// `[batch, 2]`: how many of the steps and of the states each sequence uses.
    pub lengths: &'a [i64],
}

impl Paths<'_> {
    /// Each sequence's negative logarithm of the total, and if asked its gradient for `scores`. That is 0 where no
    /// path exists.
    pub fn losses(self, with_gradient: bool) -> (Vec<f32>, Buffer) {
        let batch = self.lengths.len() / 2;
        let (states, each) = (self.skips.len() / batch, self.scores.len() / batch);
        assert!(
            each > 0 && each * batch == self.scores.len() && each.is_multiple_of(states),
            "each state has a score"
        );
        let mut gradient = Buffer::new(if with_gradient { self.scores.len() } else { 0 });
        gradient.fill(0.0);
        let mut slopes = gradient.chunks_mut(each);
        let mut results: Vec<(f32, Option<&mut [f32]>)> = (0..batch).map(|_| (0.0, slopes.next())).collect();
        threads::for_rows(&mut results, 1, 32 * each, &|first, results| {
            for (at, (loss, slopes)) in (first..).zip(results) {
                let [steps, used] = [0, 1].map(|part| self.lengths[2 * at + part] as usize);
                let rows =
                    self.scores[at * each..][..each][..steps * states].chunks(states).map(|row| &row[..used]);
                let slopes = slopes.as_mut().map(|it| it.chunks_mut(states).collect());
                *loss =
                    sequence(&rows.collect::<Vec<_>>(), &self.skips[at * states..][..used], slopes) as f32;
            }
        });
        (results.iter().map(|it| it.0).collect(), gradient)
    }
}

const NEVER: f64 = f64::NEG_INFINITY;

fn sequence(scores: &[&[f32]], skips: &[u8], slopes: Option<Vec<&mut [f32]>>) -> f64 {
    let (count, width) = (skips.len(), skips.len() + 2);
    // Each row has two states that nothing reaches before its own. The first row is where all paths stand at the start.
    let start = |state| if state == 2 { 0.0 } else { NEVER };
    let mut reached: Vec<f64> = (0..width * (scores.len() + 1)).map(start).collect();
    for (step, scores) in scores.iter().enumerate() {
        let (before, row) = reached[step * width..].split_at_mut(width);
        advance(before, skips, &mut row[2..width]);
        row[2..].iter_mut().zip(*scores).for_each(|(sum, &score)| *sum += f64::from(score));
    }
    let mut total = [0.0];
    advance(&reached[reached.len() - 3..], &[0], &mut total);
    let Some(mut slopes) = slopes.filter(|_| total[0] != NEVER) else { return -total[0] };

    // The way back is the same walk, with the states in reverse order.
    let skips: Vec<u8> = (0..count).map(|back| skips.get(count + 1 - back).copied().unwrap_or(0)).collect();
    let (mut after, mut remaining): (Vec<f64>, _) = ((0..width).map(start).collect(), vec![0.0; count]);
    for (step, scores) in scores.iter().enumerate().rev() {
        advance(&after, &skips, &mut remaining);
        shares(&reached[(step + 1) * width + 2..][..count], &remaining, total[0], slopes[step]);
        for ((after, sum), &score) in after[2..].iter_mut().zip(&remaining).zip(scores.iter().rev()) {
            *after = sum + f64::from(score);
        }
    }
    -total[0]
}

vectorized!(
    /// The total of the ways into each state, from a row that has two more before them.
    fn advance<V>(before: &[f64], skips: &[u8], out: &mut [f64]) {
        let sources = before.iter().zip(&before[1..]).zip(&before[2..]);
        for ((out, &skip), ((&far, &near), &same)) in out.iter_mut().zip(skips).zip(sources) {
            let far = select(skip != 0, far, NEVER);
            let largest = far.max(near).max(same).max(f64::MIN);
            let sum = real::decay::<V>(far - largest)
                + real::decay::<V>(near - largest)
                + real::decay::<V>(same - largest);
            *out = largest + real::log::<V, f64>(sum);
        }
    }
);

vectorized!(
    /// Minus the share of the `total` that passes through each state. `remaining` is in reverse order.
    fn shares<V>(reached: &[f64], remaining: &[f64], total: f64, out: &mut [f32]) {
        for ((out, reached), remaining) in out.iter_mut().zip(reached).zip(remaining.iter().rev()) {
            *out = -real::exp::<V, f32>((reached + remaining - total) as f32);
        }
    }
);
