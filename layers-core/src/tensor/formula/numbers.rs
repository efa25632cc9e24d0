//! Telling from its digits whether a plain number was typed, or computed from a batch's length.

use super::counts::was_length_read;
use crate::tensor::Tensor;

/// Whether a sum's `divisor` looks computed from the `length` of its batch. If it `is_inverted`, the user wrote a
/// factor, and one of few digits may as well have been typed.
pub(crate) fn follows_length(divisor: f64, is_inverted: bool, length: f64) -> bool {
    let (divisor, factor) = (divisor.abs(), divisor.abs().recip());
    if !is_inverted {
        return is_multiple(divisor, length);
    }
    let is_rounder = digits(factor * length) <= 2 && digits(factor) > 3 && digits(divisor) > 3;
    digits(factor) > 2 && (is_multiple(divisor, length) || is_percent(factor, length) || is_rounder)
}

/// Whether a sum's `divisor` may be the `length` of its batch times a constant, as `n * ln 2` is: it has too many digits
/// to have been typed, or has fewer without the length. A whole one may count pairs, or a share of the elements.
pub(crate) fn may_hold_length(divisor: f64, is_inverted: bool, length: f64) -> bool {
    let (written, without) =
        if is_inverted { (divisor.recip(), length / divisor) } else { (divisor, divisor / length) };
    let is_whole = |number: f64| is_multiple(number.abs(), 1.0);
    let is_typed = digits(written) <= 3 || is_whole(written.recip());
    if !is_inverted && is_whole(written) {
        return 2.0 * written == length || (2.0 * written > length && digits(written) > 1);
    }
    let is_usual = is_whole(written) || (is_inverted && digits(written) <= 2);
    !is_usual && (!is_typed || digits(without) < digits(written))
}

/// Whether the plain numbers in `operand` may have been computed from the `length` of the batch.
pub(super) fn has_odd_coefficient(operand: &Tensor, length: f64) -> bool {
    let number = operand.coefficient().abs();
    let is_rounder = number == length || digits(number / length) < digits(number);
    digits(number) > 2 || (length > 2.0 && is_multiple(number, length) && is_rounder)
}

/// The significant digits of `number`, where 4 stands for any more.
fn digits(number: f64) -> i32 {
    let unit = |digits: i32| 10_f64.powf(number.abs().log10().floor() + f64::from(1 - digits));
    (1..4).find(|&digits| number == 0.0 || is_multiple(number.abs(), unit(digits))).unwrap_or(4)
}

/// Whether `factor` is 100 over `length`.
pub(crate) fn is_percent(factor: f64, length: f64) -> bool {
    (factor * length - 100.0).abs() < 1e-4
}

/// Whether `number` counts the same number of things for each of `length` samples, allowing for rounding.
pub(crate) fn is_multiple(number: f64, length: f64) -> bool {
    let each = number / length;
    each > 0.5 && (each - each.round()).abs() < 1e-6 * each.min(1e3)
}

/// Whether the closure has read the `length` of its batch, and this round `factor` may be over that: a square, as in
/// distillation, or the size of the dataset.
pub(super) fn may_be_over_length(factor: f64, length: usize) -> bool {
    (is_multiple((factor * length as f64).sqrt(), 1.0) || factor.abs() > 100.0) && was_length_read()
}

/// Whether a program may hold `number` by chance.
pub(in crate::tensor) fn may_be_typed(number: f64) -> bool {
    number.fract() == 0.0 || digits(number) <= 3
}
