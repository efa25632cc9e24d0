//! The kernels that work along an axis, and the copies.

use bytemuck::cast_slice;

use super::typed::{Array, KINDS, assert_holds, assert_holds_within, encode, is_float, larger, smaller};
use super::{Random, check, dot, indices};
use crate::typed::Kind::{self, BF16, Bool, F16, F32, F64, I64, U8};
use crate::typed::{self, Along, Fold, Map, Run, Summand, Tap, Taps};

const FLOATS: [Kind; 4] = [F32, F64, F16, BF16];

fn wide(kind: Kind) -> Kind {
    if matches!(kind, F16 | BF16) { F32 } else { kind }
}

impl Array<3> {
    fn along(&self) -> Along<'_> {
        Along { kind: self.kind, bytes: self.bytes(), size: self.sizes[1], inner: self.sizes[2] }
    }

    /// For each of `[outer, inner]`.
    fn lanes(&self) -> Vec<Vec<f64>> {
        let [outer, size, inner] = self.sizes;
        indices([outer, inner]).map(|[o, i]| (0..size).map(|at| self.at([o, at, i])).collect()).collect()
    }
}

impl Random {
    fn among<const N: usize>(&mut self, choices: [usize; N]) -> usize {
        choices[self.size(0..=N - 1)]
    }

    /// Each is on either side of a vector and of a block.
    fn slab_sizes(&mut self) -> [usize; 3] {
        let inner = self.among([1, 1, 1, 2, 3, 16, 19, 67, 170]);
        let (slabs, longest) =
            if inner > 3 { (3, 24) } else { (self.among([2, 36]), self.among([5, 90, 400])) };
        [self.size(1..=slabs), self.size(1..=longest), inner]
    }

    fn positions(&mut self, count: usize, size: usize) -> Vec<i64> {
        (0..count).map(|_| self.size(0..=size - 1) as i64).collect()
    }

    fn run(&mut self, size: usize) -> Run {
        let (start, step) = (self.size(0..=size - 1), self.size(0..=2) as isize - 1);
        let longest = [start + 1, 3, size - start][(step + 1) as usize];
        Run { start: (self.size(0..=3) > 0).then_some(start), step, len: self.size(0..=longest) }
    }
}

#[test]
fn copying_and_joining_match() {
    check(60, |random| {
        for kind in [F32, F64, F16, U8] {
            let mut sizes =
                [random.size(1..=3), random.among([1, 2, 5, 18, 70]), random.among([1, 2, 3, 7, 33, 260])];
            let axis = random.size(0..=2);
            let parts = [sizes[axis], random.size(0..=2), 1].map(|length| {
                sizes[axis] = length;
                Array::strided(random, kind, sizes)
            });
            assert_holds(&typed::dense(&parts[0].sizes, parts[0].view()), kind, parts[0].elements());
            sizes[axis] = parts.iter().map(|part| part.sizes[axis]).sum();
            let places: Vec<_> =
                parts.iter().flat_map(|it| (0..it.sizes[axis]).map(move |at| (it, at))).collect();
            let expected = indices(sizes).map(|mut index| {
                let part;
                (part, index[axis]) = places[index[axis]];
                part.at(index)
            });
            let views = parts.each_ref().map(|part| (part.sizes[axis], part.view()));
            assert_holds(&typed::join(&sizes, axis, &views), kind, expected);
        }
    });
}

#[test]
fn remapping_matches() {
    check(45, |random| {
        for kind in [F32, F64, F16, U8] {
            let sizes = [4, 6, 20].map(|most| random.size(1..=most));
            let x = Array::dense(random, kind, sizes);
            let tables = sizes.map(|size| random.positions(size + 2, size));
            let runs = sizes.map(|size| [(); 3].map(|()| random.run(size)));
            let maps = [0, 1, 2]
                .map(|it| [Map::Same, Map::Table(&tables[it]), Map::Runs(&runs[it])][random.size(0..=2)]);
            let listed = [0, 1, 2].map(|axis| -> Vec<Option<usize>> {
                let of_run = |run: Run| {
                    (0..).take(run.len).map(move |at| Some((run.start? as isize + at * run.step) as usize))
                };
                match maps[axis] {
                    Map::Same => (0..sizes[axis]).map(Some).collect(),
                    Map::Table(table) => table.iter().map(|&at| Some(at as usize)).collect(),
                    Map::Runs(runs) => runs.iter().copied().flat_map(of_run).collect(),
                }
            });
            let element = |[a, b, c]: [usize; 3]| Some(x.at([listed[0][a]?, listed[1][b]?, listed[2][c]?]));
            let expected =
                indices(listed.each_ref().map(Vec::len)).map(|index| element(index).unwrap_or(99.0));
            assert_holds(&typed::remap(kind, x.bytes(), &sizes, &maps, &encode(kind, 99.0)), kind, expected);
        }
    });
}

#[test]
fn gathering_and_scattering_match() {
    check(24, |random| {
        for kind in KINDS {
            let (sizes @ [outer, size, inner], picks) = (random.slab_sizes(), random.size(1..=9));
            let [x, given] = [sizes, [outer, picks, inner]].map(|sizes| Array::dense(random, kind, sizes));
            let each = random.positions(given.values.len(), size);
            let gathered = indices(given.sizes).zip(&each).map(|([o, _, i], &at)| x.at([o, at as usize, i]));
            assert_holds(&typed::gather(x.along(), &each), kind, gathered);
            type Combine = fn(f64, f64) -> f64;
            let folds: [(_, Combine); 4] = [
                (None, |_, new| new),
                (Some(Fold::Sum), |old, new| old + new),
                (Some(Fold::Max), larger),
                (Some(Fold::Min), smaller),
            ];
            for &(fold, combine) in &folds[..if matches!(kind, Bool | F16 | BF16) { 1 } else { 4 }] {
                let mut expected = x.values.clone();
                for (index @ [o, _, i], &at) in indices(given.sizes).zip(&each) {
                    let target = &mut expected[dot([o, at as usize, i], x.strides)];
                    *target = combine(*target, given.at(index));
                }
                let mut target = typed::dense(&sizes, x.view());
                typed::scatter(&mut target.bytes_mut()[..x.bytes().len()], size, &each, given.along(), fold);
                assert_holds(&target, kind, expected);
            }
        }
    });
}

#[test]
fn products_and_searches_match() {
    check(24, |random| {
        // Factors of so few kinds keep every product exact.
        let (sizes @ [outer, size, inner], count) = (random.slab_sizes(), random.size(1..=9));
        let mut draw = |len| Vec::from_iter((0..len).map(|_| random.among([0, 2, 2, 2, 2, 3, 4]) as i64 - 1));
        let [factors, terms, values] =
            [size * inner, size * inner, count * inner].map(|len| draw(outer * len));
        let along = |it| typed::Along { kind: I64, bytes: bytemuck::cast_slice(it), size, inner };
        let read = |it: crate::Buffer| bytemuck::cast_slice::<_, i64>(&it).to_vec();
        for terms in [None, Some(&terms)] {
            let mut expected = terms.unwrap_or(&factors).clone();
            for (at, _) in indices(sizes).enumerate().filter(|(_, [_, step, _])| *step > 0) {
                expected[at] =
                    expected[at - inner].wrapping_mul(factors[at]).wrapping_add(terms.map_or(0, |it| it[at]));
            }
            let found = typed::running_product(along(&factors), terms.map(|it| bytemuck::cast_slice(it)));
            assert_eq!(read(found), expected);
            if terms.is_none() {
                let last = expected.chunks(size * inner).flat_map(|slab| &slab[(size - 1) * inner..]);
                assert_eq!(read(typed::fold(Fold::Product, along(&factors))), Vec::from_iter(last.copied()));
            }
        }
        let mut sorted = factors.clone();
        sorted.chunks_mut(size).for_each(<[i64]>::sort_unstable);
        for right in [false, true] {
            let before = |(at, &value): (usize, &i64)| {
                sorted[at / count * size..][..size]
                    .iter()
                    .filter(|&&it| it < value + i64::from(right))
                    .count() as i64
            };
            let rows = typed::Along { inner: 1, ..along(&sorted) };
            let found = typed::search_sorted(rows, bytemuck::cast_slice(&values), right);
            assert_eq!(read(found), Vec::from_iter(values.iter().enumerate().map(before)));
        }
        let mask = Vec::from_iter(factors.iter().map(|&it| u8::from(it != 1)).chain([1, 0]));
        let expected = Vec::from_iter((0..).zip(&mask).filter(|it| *it.1 == 1).map(|it| it.0));
        assert_eq!(read(typed::list_true(&mask, expected.len())), expected);
    });
}

#[test]
fn a_position_outside_is_found_anywhere() {
    check(30, |random| {
        let (count, size) = (random.size(1..=70), random.size(1..=9));
        let (mut positions, at) = (random.positions(count, size), random.size(0..=count - 1));
        assert!(typed::are_within(&positions, size));
        for outside in [-1, size as i64, i64::MIN, i64::MAX] {
            positions[at] = outside;
            assert!(!typed::are_within(&positions, size));
        }
    });
}

#[test]
fn resampling_and_its_transpose_match() {
    check(30, |random| {
        for kind in FLOATS {
            let (sizes @ [outer, size, inner], len) = (random.slab_sizes(), random.among([1, 3, 11, 200]));
            let (x, mut expected) = (Array::dense(random, kind, sizes), vec![0.0; outer * len * inner]);
            let count = random.size(0..=20);
            let tap = |_| Tap {
                to: random.size(0..=len - 1),
                from: random.size(0..=size - 1),
                weight: random.size(1..=5) as f64 / 4.0,
            };
            let taps: Vec<Tap> = (0..count).map(tap).collect();
            for [o, at, i] in indices([outer, count, inner]) {
                expected[(o * len + taps[at].to) * inner + i] +=
                    taps[at].weight * x.at([o, taps[at].from, i]);
            }
            let swapped = taps.iter().map(|tap| Tap { to: tap.from, from: tap.to, ..*tap }).collect();
            assert_holds(&typed::resample(x.along(), &Taps::new(taps, len), kind), kind, expected.clone());
            let transposed = Taps::new(swapped, size).transposed(len);
            assert_holds(&typed::resample(x.along(), &transposed, wide(kind)), wide(kind), expected);
        }
    });
}

#[test]
fn reductions_match() {
    check(30, |random| {
        for kind in [F32, F64, F16, BF16, I64, U8] {
            let sizes @ [_, _, inner] = random.slab_sizes();
            let x = Array::dense(random, kind, sizes);
            let (lanes, sum): (_, fn(f64, f64) -> f64) = (x.lanes(), |a, b| a + b);
            for (op, combine) in [(Fold::Sum, sum), (Fold::Max, larger), (Fold::Min, smaller)] {
                let folded = || lanes.iter().map(|lane| lane.iter().copied().reduce(combine).unwrap());
                assert_holds(&typed::fold(op, x.along()), wide(kind), folded());
                if op != Fold::Sum {
                    let first = |(lane, best): (&Vec<f64>, f64)| {
                        lane.iter().position(|&it| it == best || it.is_nan()).unwrap() as f64
                    };
                    let found = typed::arg_extreme(x.along(), op == Fold::Max);
                    assert_holds(&found, I64, lanes.iter().zip(folded()).map(first));
                }
            }
            if kind != U8 {
                let running = indices(sizes).map(|[o, at, i]| lanes[o * inner + i][..=at].iter().sum());
                assert_holds(&typed::cumulative_sum(x.along()), kind, running);
            }
            if is_float(kind) {
                let centres = Array::dense(random, wide(kind), [lanes.len()]);
                let exact: fn(f64) -> f64 = |distance| distance * distance;
                for (summand, naive, tolerance) in
                    [(Summand::Square, exact, 0.0), (Summand::Exp, f64::exp, 1e-6)]
                {
                    let sums = lanes
                        .iter()
                        .zip(centres.elements())
                        .map(|(lane, centre)| lane.iter().map(|it| naive(it - centre)).sum());
                    assert_holds_within(
                        tolerance,
                        &typed::sum_about(summand, x.along(), centres.bytes()),
                        wide(kind),
                        sums,
                    );
                }
            }
        }
    });
}

#[test]
fn ordering_is_stable_with_nan_largest() {
    check(30, |random| {
        for kind in [F32, F64, F16, BF16, I64] {
            let ([outer, size, _], largest) = (random.slab_sizes(), random.flip());
            let (x, k) =
                (Array::dense(random, kind, [outer, size, 1]), random.among([1, 3, 4, 9, size]).min(size));
            let first = |lane: Vec<f64>| {
                let key = |&at: &usize| if lane[at].is_nan() { 99 } else { lane[at] as i64 } * if largest { -1 } else { 1 };
                let mut order: Vec<usize> = (0..size).collect();
                order.sort_by_key(key);
                order.into_iter().take(k).map(|at| at as f64)
            };
            assert_holds(
                &typed::arg_top_k(x.along(), k, largest),
                I64,
                x.lanes().into_iter().flat_map(first),
            );
        }
        let edges = [0.0, f64::INFINITY, -f64::NAN, -0.0, f64::NEG_INFINITY, f64::NAN, 1e-40, -1e-40];
        let singles = edges.map(|it| it as f32);
        for (kind, bytes) in [(F64, cast_slice(&edges)), (F32, cast_slice(&singles))] {
            let found = typed::arg_top_k(Along { kind, bytes, size: 8, inner: 1 }, 8, false);
            assert_eq!(cast_slice::<_, i64>(&found), [4, 7, 0, 3, 6, 1, 2, 5]);
        }
    });
}
