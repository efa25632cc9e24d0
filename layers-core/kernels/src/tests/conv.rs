use std::array::from_fn;

use super::{Random, assert_close, check, doubles, indices};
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

fn check_conv(random: &mut Random, conv: Conv) {
    println!("{conv:?}");
    let Conv { batch, in_channels, out_channels, groups, input, output, kernel, .. } = conv;
    let (ins, outs, taps) = (in_channels / groups, out_channels / groups, kernel.iter().product::<usize>());
    let mut x = random.floats(pixel(batch, [0; 3], input) * in_channels);
    if random.size(0..=3) == 0 {
        let at = random.size(0..=x.len() - 1);
        x[at] = f32::NAN;
    }
    let (weight, bias) = (random.floats(out_channels * ins * taps), random.floats(out_channels));
    let grad = random.floats(pixel(batch, [0; 3], output) * out_channels);

    let mut y = doubles(&bias).repeat(grad.len() / out_channels);
    let (mut dx, mut dw) = (vec![0.0; x.len()], vec![0.0; weight.len()]);
    for [image, z, row, col] in indices([batch, output[0], output[1], output[2]]) {
        for (tap, offset) in indices(kernel).enumerate() {
            let reach = |dim: usize| [z, row, col][dim] * conv.stride[dim] + offset[dim] * conv.dilation[dim];
            let at: [usize; 3] = from_fn(|dim| reach(dim).wrapping_sub(conv.padding[dim]));
            if (0..3).any(|dim| at[dim] >= input[dim]) {
                continue;
            }
            let (from, to) =
                (pixel(image, at, input) * in_channels, pixel(image, [z, row, col], output) * out_channels);
            for pair in 0..out_channels * ins {
                let (from, to, tap) =
                    (from + pair / ins / outs * ins + pair % ins, to + pair / ins, pair * taps + tap);
                y[to] += f64::from(x[from]) * f64::from(weight[tap]);
                dx[from] += f64::from(grad[to]) * f64::from(weight[tap]);
                dw[tap] += f64::from(grad[to]) * f64::from(x[from]);
            }
        }
    }
    assert_close(&conv.forward(&x, &conv.filter(&weight), Some(&bias)), &y);
    assert_close(&conv.input_gradient(&grad, &weight), &dx);
    if x.iter().all(|x| x.is_finite()) {
        assert_close(&conv.weight_gradient(&x, &grad), &dw);
    }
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

        let (mut maxima, mut means) = (Vec::new(), Vec::new());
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
            from_maxima[best] += grad;
            let divisor = window.iter().map(|each| each.divisor as f64).product::<f64>();
            means.push(covered.iter().map(|&at| f64::from(x[at])).sum::<f64>() / divisor);
            covered.iter().for_each(|&at| from_means[at] += grad / divisor);
        }
        let pool = Pool { channels, input, windows };
        let (y, winners) = pool.max(&x, true);
        assert_close(&y, &maxima);
        assert_close(&pool.max(&x, false).0, &maxima);
        assert_close(&pool.backward(&grad, winners.as_deref()), &from_maxima);
        assert_close(&pool.average(&x), &means);
        assert_close(&pool.backward(&grad, None), &from_means);
    });
}
