use std::array::from_fn;

use super::{FINISHES, Random, assert_close, check, doubles, indices};
use crate::Finish;
use crate::conv::{Conv, Method};
use crate::pool::{Pool, Window};

fn pixel(image: usize, [z, y, x]: [usize; 3], [depth, height, width]: [usize; 3]) -> usize {
    ((image * depth + z) * height + y) * width + x
}

/// Any convolution in the last `dims` dimensions.
fn random_conv(random: &mut Random, dims: usize, groups: usize, [ins, outs]: [usize; 2]) -> Conv {
    let most = [12, 4, 2][dims - 1];
    let mut sizes = |low, high| from_fn(|dim| if dim < 3 - dims { low } else { random.size(low..=high) });
    let (kernel, stride, dilation, padding) = (sizes(1, most.min(3)), sizes(1, 3), sizes(1, 2), sizes(0, 2));
    let reach: [usize; 3] = from_fn(|dim| (kernel[dim] - 1) * dilation[dim] + 1);
    let spare: [usize; 3] = sizes(0, most);
    let input: [usize; 3] = from_fn(|dim| reach[dim].saturating_sub(2 * padding[dim]).max(1) + spare[dim]);
    let output = from_fn(|dim| (input[dim] + 2 * padding[dim] - reach[dim]) / stride[dim] + 1);
    let (batch, in_channels, out_channels) = (random.size(1..=2), groups * ins, groups * outs);
    Conv { batch, in_channels, out_channels, groups, input, output, kernel, stride, dilation, padding }
}

/// The input, the weight, the bias and the gradient of the output.
fn operands(random: &mut Random, conv: Conv) -> [Vec<f32>; 4] {
    println!("{conv:?}");
    let Conv { batch, in_channels, out_channels, groups, input, output, kernel, .. } = conv;
    let weights = out_channels * in_channels / groups * kernel.iter().product::<usize>();
    [
        pixel(batch, [0; 3], input) * in_channels,
        weights,
        out_channels,
        pixel(batch, [0; 3], output) * out_channels,
    ]
    .map(|len| random.floats(len))
}

fn check_conv(random: &mut Random, conv: Conv) {
    let mut operands = operands(random, conv);
    compare(conv, &operands);
    let spoilt = &mut operands[[0, 1, 3][random.size(0..=2)]];
    let at = random.size(0..=spoilt.len() - 1);
    spoilt[at] = [f32::NEG_INFINITY, f32::INFINITY, f32::NAN][random.size(0..=2)];
    compare(conv, &operands);
}

/// Checks the output and both gradients against the direct sum, in which the padding is zeros.
fn compare(conv: Conv, [x, weight, bias, grad]: &[Vec<f32>; 4]) {
    let Conv { batch, in_channels, out_channels, groups, input, output, kernel, .. } = conv;
    let (ins, outs, taps) = (in_channels / groups, out_channels / groups, kernel.iter().product::<usize>());
    let mut y = doubles(bias).repeat(grad.len() / out_channels);
    let (mut dx, mut dw) = (vec![0.0; x.len()], vec![0.0; weight.len()]);
    for [image, z, row, col] in indices([batch, output[0], output[1], output[2]]) {
        for (tap, offset) in indices(kernel).enumerate() {
            let reach = |dim: usize| [z, row, col][dim] * conv.stride[dim] + offset[dim] * conv.dilation[dim];
            let at: [usize; 3] = from_fn(|dim| reach(dim).wrapping_sub(conv.padding[dim]));
            let from = (0..3).all(|dim| at[dim] < input[dim]).then(|| pixel(image, at, input) * in_channels);
            let to = pixel(image, [z, row, col], output) * out_channels;
            for pair in 0..out_channels * ins {
                let from = from.map(|from| from + pair / ins / outs * ins + pair % ins);
                let (to, tap, x) =
                    (to + pair / ins, pair * taps + tap, from.map_or(0.0, |from| f64::from(x[from])));
                y[to] += x * f64::from(weight[tap]);
                dw[tap] += x * f64::from(grad[to]);
                if let Some(from) = from {
                    dx[from] += f64::from(grad[to]) * f64::from(weight[tap]);
                }
            }
        }
    }
    assert_close(&conv.forward(x, Some(weight), &conv.filter(weight), Some(bias), Finish::default()), &y);
    let residual: Vec<f32> = (0..y.len()).map(|at| (at % 7) as f32 / 4.0 - 0.5).collect();
    for (activation, naive) in FINISHES {
        let finish = Finish { residual: Some(&residual), activation };
        let expected: Vec<f64> = y.iter().zip(doubles(&residual)).map(|(y, more)| naive(y + more)).collect();
        assert_close(&conv.forward(x, None, &conv.lasting_filter(weight), Some(bias), finish), &expected);
    }
    assert_close(&conv.input_gradient(grad, weight), &dx);
    assert_close(&conv.weight_gradient(x, grad), &dw);
}

/// A 3×3 convolution that keeps the size of its image, by Winograd's method.
pub(super) const SAME: Conv = Conv {
    batch: 1,
    in_channels: 32,
    out_channels: 32,
    groups: 1,
    input: [1, 4, 4],
    output: [1, 4, 4],
    kernel: [1, 3, 3],
    stride: [1; 3],
    dilation: [1; 3],
    padding: [0, 1, 1],
};

#[test]
fn winograd_adds_no_nan_to_infinite_or_huge_values() {
    check(3, |random| {
        assert_eq!(SAME.method(), Method::Winograd);
        for spoilt in [0, 1, 3] {
            let mut operands = operands(random, SAME);
            operands[spoilt][5 * 32] = f32::NEG_INFINITY;
            compare(SAME, &operands);
            // The sum of two such values overflows, but no direct sum does. One sign keeps terms from cancelling.
            operands.iter_mut().flatten().for_each(|value| *value = value.abs() * 1e-4);
            operands[spoilt].fill(3e38);
            compare(SAME, &operands);
        }
    });
}

#[test]
fn convolutions_match() {
    check(24, |random| {
        let (dims, groups) = (random.size(1..=3), [1, 1, 2, 9][random.size(0..=3)]);
        let channels = [random.size(1..=(7 / groups).max(1)), random.size(1..=19 / groups)];
        let conv = random_conv(random, dims, groups, channels);
        check_conv(random, conv);
    });
}

#[test]
fn depthwise_convolutions_match() {
    check(12, |random| {
        let (dims, groups) = (random.size(1..=3), random.size(16..=35));
        let conv = random_conv(random, dims, groups, [1, 1]);
        assert_eq!(conv.method(), Method::Depthwise);
        check_conv(random, conv);
    });
}

#[test]
fn winograd_convolutions_match() {
    check(12, |random| {
        let [height, width] = [(); 2].map(|()| random.size(3..=7));
        let padding = [0, random.size(0..=height / 2), random.size(0..=width / 2)];
        let conv = Conv {
            batch: random.size(1..=2),
            in_channels: random.size(16..=19),
            out_channels: random.size(16..=21),
            groups: 1,
            input: [1, height + 2 - 2 * padding[1], width + 2 - 2 * padding[2]],
            output: [1, height, width],
            kernel: [1, 3, 3],
            stride: [1; 3],
            dilation: [1; 3],
            padding,
        };
        assert_eq!(conv.method(), Method::Winograd);
        check_conv(random, conv);
    });
}

#[test]
fn pooling_matches() {
    check(12, |random| {
        let (batch, channels) = (random.size(1..=3), random.size(1..=20));
        let input = [random.size(1..=2), random.size(1..=5), random.size(1..=6)];
        let windows = input.map(|size| {
            let window = |_| {
                let (start, step) = (random.size(0..=size - 1), random.size(1..=2));
                Window {
                    start,
                    step,
                    count: random.size(1..=(size - start).div_ceil(step)),
                    divisor: random.size(1..=3),
                }
            };
            (0..size.div_ceil(2)).map(window).collect::<Vec<_>>()
        });
        // Few distinct values, so that there are ties.
        let values = [-1.0, 0.0, 0.5, 2.0, f32::NEG_INFINITY];
        let mut x: Vec<f32> =
            (0..pixel(batch, [0; 3], input) * channels).map(|_| values[random.size(0..=4)]).collect();
        x[0] = f32::NAN;
        let sizes = [batch, windows[0].len(), windows[1].len(), windows[2].len(), channels];
        let grad = random.floats(sizes.iter().product());
        let other = random.floats(x.len());

        let (mut maxima, mut means, mut picked) = (Vec::new(), Vec::new(), Vec::new());
        let (mut from_maxima, mut from_means) = (vec![0.0; x.len()], vec![0.0; x.len()]);
        for ([image, z, row, col, channel], grad) in indices(sizes).zip(doubles(&grad)) {
            let window = [windows[0][z], windows[1][row], windows[2][col]];
            let place = |at: [usize; 3]| from_fn(|dim| window[dim].start + at[dim] * window[dim].step);
            let covered = indices(window.map(|each| each.count));
            let covered: Vec<usize> =
                covered.map(|at| pixel(image, place(at), input) * channels + channel).collect();
            let best = covered
                .iter()
                .fold(covered[0], |best, &at| if x[at] > x[best] || x[at].is_nan() { at } else { best });
            maxima.push(f64::from(x[best]));
            picked.push(other[best]);
            from_maxima[best] += grad;
            let divisor = window.iter().map(|each| each.divisor as f64).product::<f64>();
            means.push(covered.iter().map(|&at| f64::from(x[at])).sum::<f64>() / divisor);
            covered.iter().for_each(|&at| from_means[at] += grad / divisor);
        }
        let pool = Pool { channels, input, windows };
        let [x, grad, other] = [&x, &grad, &other].map(|it| crate::Floats::from(&it[..]));
        let (y, winners) = pool.max(x, true);
        assert_close(&y, &maxima);
        assert_close(&pool.max(x, false).0, &maxima);
        assert_close(&pool.backward(grad, winners.as_ref()), &from_maxima);
        assert_eq!(*pool.linear(other, winners.as_ref()), picked);
        assert_close(&pool.linear(x, None), &means);
        assert_close(&pool.backward(grad, None), &from_means);
    });
}
