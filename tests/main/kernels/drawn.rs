//! Operations with sizes and options drawn from a seed. `DRAWS=200` tries more of them.

use layers_core::data::Random;
use layers_core::prelude::*;

use super::{check_function, check_layers};

struct Draw(Random);

impl Draw {
    /// From 1 to `most`.
    fn size(&mut self, most: usize) -> usize {
        1 + self.0.below(most)
    }

    fn sizes<const N: usize>(&mut self, most: usize) -> [usize; N] {
        std::array::from_fn(|_| self.size(most))
    }

    /// Kernels take other paths at 1, and at multiples of their vectors and tiles.
    fn width(&mut self) -> usize {
        [1, 2, 3, 4, 5, 8, 12, 16, 17, 32, 33][self.0.below(11)]
    }

    fn shape(&mut self) -> Vec<usize> {
        let mut sizes: Vec<_> = (0..self.size(4)).map(|_| self.size(4)).collect();
        let wide = self.0.below(sizes.len());
        sizes[wide] = self.width() * self.size(3);
        sizes
    }

    fn flag(&mut self) -> bool {
        self.0.below(2) == 1
    }
}

fn each_draw(check: impl Fn(&mut Draw) -> Result<()>) -> Result<()> {
    let count = std::env::var("DRAWS").map_or(2, |count| count.parse().unwrap());
    let passes = |seed| {
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&mut Draw(Random::new(seed)))));
        outcome.is_ok_and(|result| result.inspect_err(|error| println!("{error}")).is_ok())
    };
    let failures: Vec<u64> = (0..count).filter(|&seed| !passes(seed)).collect();
    assert!(failures.is_empty(), "the seeds {failures:?} failed");
    Ok(())
}

macro_rules! convolutions {
    ($test:ident, $axes:literal, $plain:ident, $transposed:ident) => {
        #[test]
        fn $test() -> Result<()> {
            each_draw(|draw| {
                let groups = draw.size(3);
                let [inputs, outputs] = draw.sizes(4).map(|size| size * groups);
                let [kernel, stride, dilation, padding]: [[usize; $axes]; 4] =
                    [3, 4, 2, 3].map(|most| draw.sizes(most));
                let padding = padding.map(|size| size - 1);
                let mut sizes = vec![draw.size(2), inputs];
                sizes.extend(draw.sizes::<$axes>(4).map(|size| size + 4));

                let plain = $plain::new(inputs, outputs, kernel).stride(stride).dilation(dilation);
                check_layers(sequential![plain.padding(padding).groups(groups).bias(draw.flag())], &sizes)?;
                let transposed = $transposed::new(inputs, outputs, kernel).stride(stride).dilation(dilation);
                let extra = stride.map(|stride| draw.size(stride) - 1);
                check_layers(
                    sequential![transposed.padding(padding).output_padding(extra).groups(groups)],
                    &sizes,
                )
            })
        }
    };
}

convolutions!(convolutions_1d, 1, Conv1d, ConvTranspose1d);
convolutions!(convolutions_2d, 2, Conv2d, ConvTranspose2d);
convolutions!(convolutions_3d, 3, Conv3d, ConvTranspose3d);

#[test]
fn pooling() -> Result<()> {
    each_draw(|draw| {
        let (kernel, stride, ceil_mode) = (draw.sizes::<2>(4), draw.sizes::<2>(4), draw.flag());
        let padding = kernel.map(|size| draw.size(size / 2 + 1) - 1);
        let sizes = [draw.size(2), draw.width(), 6 + draw.size(5), 6 + draw.size(5)];
        let max = MaxPool2d::new(kernel).stride(stride).padding(padding).dilation(draw.sizes::<2>(2));
        check_layers(sequential![max.ceil_mode(ceil_mode)], &sizes)?;
        let mean = AvgPool2d::new(kernel).stride(stride).padding(padding).count_include_pad(draw.flag());
        check_layers(sequential![mean.ceil_mode(ceil_mode)], &sizes)?;
        check_layers(sequential![AdaptiveAvgPool2d::new(draw.sizes::<2>(5))], &sizes)
    })
}

#[test]
fn products() -> Result<()> {
    each_draw(|draw| {
        let [rows, inner, columns] = [(); 3].map(|()| draw.width() * draw.size(2));
        let batch = draw.size(3);
        let [left, right] = [(); 2].map(|()| if draw.flag() { batch } else { 1 });
        check_function(&[&[left, rows, inner], &[right, inner, columns]], |x| x[0].matmul(&x[1]))
    })
}

#[test]
fn reductions_and_norms() -> Result<()> {
    each_draw(|draw| {
        let sizes = draw.shape();
        let axis = draw.0.below(sizes.len()) as isize;
        check_function(&[&sizes], |x| (x[0].sum(axis)? + x[0].max(axis)?)? + x[0].mean(..)?)?;
        check_function(&[&sizes], |x| {
            (x[0].softmax(axis)? + x[0].log_softmax(axis)?)? + x[0].cumsum(axis)?
        })?;
        let channels = draw.width();
        check_layers(sequential![BatchNorm2d::new(channels)], &[2, channels, 2 + draw.size(6), draw.width()])
    })
}

#[test]
fn indexing() -> Result<()> {
    each_draw(|draw| {
        let sizes = draw.shape();
        let axis = draw.0.below(sizes.len());
        let (length, axis) = (sizes[axis], axis as isize);
        let (start, step) = (draw.0.below(length) as isize, draw.size(3));
        let mut positions = |count| (0..count).map(|_| draw.0.below(length) as i64).collect::<Vec<_>>();
        let few = Tensor::from_vec(positions(5), [5])?;
        let all = Tensor::from_vec(positions(sizes.iter().product()), &sizes[..])?;
        check_function(&[&sizes], |x| {
            let (x, few, all) = (&x[0], few.to_device(x[0].device())?, all.to_device(x[0].device())?);
            let best = x.argmax(axis)?.unsqueeze(axis)?;
            let parts = [
                x.index_select(axis, &few)?,
                x.gather(axis, &all)?,
                x.gather(axis, &best)?,
                x.scatter_add(axis, &all, x.tanh()?)?,
                x.slice_by(axis, start.., step)?.flip(axis)?,
                x.gt(0)?.where_cond(x, x.roll(1, axis)?)?,
            ];
            Tensor::cat(&parts, axis)
        })
    })
}

#[test]
fn operations_that_have_no_tuned_kernel() -> Result<()> {
    each_draw(|draw| {
        let sizes = draw.shape();
        let axis = draw.0.below(sizes.len()) as isize;
        let broadcast: Vec<usize> = sizes.iter().map(|&size| if draw.flag() { size } else { 1 }).collect();
        check_function(&[&sizes, &broadcast], |x| {
            let (x, y, positive) = (&x[0], &x[1], (x[0].abs()? + 0.5)?);
            let parts = [
                ((x.exp()? + y.sin()?)? + (positive.log()? * positive.sqrt()?)?)?,
                (positive.pow(y.tanh()?)? + x.erf()?.maximum(y)?)?,
                (x.masked_fill(&y.lt(0)?, 2.0)? + x.clamp(-0.5, 0.5)?)?,
                (x.ge(y)?.logical_or(&x.lt(-1)?)?.to_dtype(x.dtype())? * x.sort(axis, true)?.0)?,
                (x.min_keepdim(axis)? + x.logsumexp_keepdim(axis)?)?,
                (x.gt(0)?.sum_keepdim(axis)?.to_dtype(x.dtype())? * x.repeat_interleave(2, axis)?)?,
            ];
            Tensor::cat(&parts, axis)
        })
    })
}
