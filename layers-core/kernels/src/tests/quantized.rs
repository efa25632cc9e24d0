use super::stored::Stored;
use super::{assert_close, assert_within, check, doubles, indices};
use crate::Prefix;
use crate::gemm::{self, Addend, Matrix, Output, Right};
use crate::quantized::{BLOCK, Bits, PANEL, Quantized};
use crate::typed::Kind;

/// `x` times the transpose of `weights`, whose rows are as long, plus `bias`.
fn product(x: &[f64], weights: &[f32], bias: &[f32]) -> Vec<f64> {
    let depth = weights.len() / bias.len();
    let sum = |[row, col]: [usize; 2]| {
        (0..depth).map(|at| x[row * depth + at] * f64::from(weights[col * depth + at])).sum::<f64>()
            + f64::from(bias[col])
    };
    indices([x.len() / depth, bias.len()]).map(sum).collect()
}

#[test]
fn quantised_matrices_keep_their_values_and_multiply() {
    check(20, |random| {
        let height = if random.flip() { 1 } else { random.size(2..=21) };
        let (rows, cols) = (random.size(1..=(300 / height).max(50)), BLOCK * random.size(1..=3));
        let (bits, step) = if random.flip() { (Bits::Eight, 0.5 / 127.0) } else { (Bits::Four, 1.0 / 8.0) };
        let values = random.floats(rows * cols);
        let bytes = Quantized::new(bits, values[..].into(), cols).expect("they are small").to_bytes(0..rows);
        let matrix = Quantized::from_bytes(bits, &bytes, [rows, cols]);
        let kept = matrix.expand(rows, &|row| row);
        assert!(kept.iter().zip(&values).all(|(kept, value)| (kept - value).abs() <= step + 1e-3));

        // Each block has a largest value of 127 steps, so that rounding it loses nothing.
        let steps =
            |(at, value): (usize, f32)| if at % BLOCK == 5 { -127.0 } else { (value * 127.0).round() };
        let x = random.floats(height * cols).into_iter().enumerate();
        let x: Vec<f32> = x.map(|it| steps(it) / [64.0, 256.0, 128.0][it.0 / BLOCK % 3]).collect();
        let first = random.size(0..=(rows - 1) / PANEL) * PANEL;
        let (end, mut x) = (random.size(first + 1..=rows), x);
        let bias = random.floats(end - first);
        let expected = product(&doubles(&x), &kept[first * cols..end * cols], &bias);
        assert_close(&matrix.multiply(&x, first..end, Some(&bias)), &expected);
        x[7] = f32::NAN;
        assert!(matrix.multiply(&x, first..end, None)[0].is_nan());
    });
}

#[test]
fn values_that_no_scale_holds_are_not_quantised() {
    for value in [f32::NAN, f32::INFINITY, 1e7] {
        let values: Vec<f32> = (0..BLOCK).map(|at| if at == 9 { value } else { 1.0 }).collect();
        assert!(
            [Bits::Eight, Bits::Four]
                .iter()
                .all(|&bits| Quantized::new(bits, values[..].into(), BLOCK).is_none())
        );
    }
}

#[test]
fn halves_are_a_right_operand() {
    check(9, |random| {
        let (height, depth, cols) = (random.size(1..=14), random.size(1..=45), random.size(1..=70));
        let weights =
            Stored::new(if random.flip() { Kind::F16 } else { Kind::BF16 }, &random.floats(cols * depth));
        let (x, bias, mut out) =
            (random.floats(height * depth), random.floats(cols), vec![0.0; height * cols]);
        let (left, right) = (Matrix::row_major(&x, height, depth), Right::Halves(weights.get(), depth));
        gemm::multiply(&left, right, Addend::Bias(&bias), Output::row_major(&mut out, height, cols));
        assert_within(1e-5, &out, &product(&doubles(&x), &weights.values(), &bias));
    });
}

#[test]
fn only_the_longest_prefix_grows_in_place() {
    let short = Prefix::new([b"ab", b"c"]);
    let long = short.followed_by(b"d").expect("there is room");
    assert_eq!((short.bytes(), long.bytes()), (&b"abc"[..], &b"abcd"[..]));
    assert_eq!(short.bytes().as_ptr(), long.bytes().as_ptr());
    assert!(short.followed_by(b"x").is_none() && long.followed_by(&[0; 100]).is_none());
}
