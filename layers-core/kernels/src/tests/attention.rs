use super::{Random, assert_close, check, dot, doubles, indices};
use crate::attention::{Attention, Heads, Sizes};

/// An array of heads whose axes lie in one of three orders.
struct Array {
    data: Vec<f32>,
    strides: [usize; 4],
}

impl Array {
    fn new(random: &mut Random, [batch, heads, time, width]: [usize; 4]) -> Self {
        let inner = [[time * width, width, 1], [width, heads * width, 1], [time * width, 1, time]];
        let [a, b, c] = inner[random.size(0..=2)];
        Self { data: random.floats(batch * heads * time * width), strides: [heads * time * width, a, b, c] }
    }

    fn heads(&self) -> Heads<'_> {
        Heads { data: self.data[..].into(), strides: self.strides }
    }

    fn row(&self, [batch, head, time]: [usize; 3], width: usize) -> Vec<f64> {
        let start = dot([batch, head, time, 0], self.strides);
        doubles(&(0..width).map(|col| self.data[start + col * self.strides[3]]).collect::<Vec<_>>())
    }
}

fn inner(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn attention_matches() {
    check(36, |random| {
        let most_queries = if random.flip() { 14 } else { 2 };
        let [batch, shared, group, queries, keys, key_width, value_width] =
            [2, 2, 3, most_queries, 20, 9, 18].map(|most| random.size(1..=most));
        let heads = shared * group;
        let [query, key, value, grad] = [
            (heads, queries, key_width),
            (shared, keys, key_width),
            (shared, keys, value_width),
            (heads, queries, value_width),
        ]
        .map(|(heads, time, width)| Array::new(random, [batch, heads, time, width]));
        let (causal, masked, scale) = (random.flip().then(|| random.size(0..=keys)), random.flip(), 0.7);
        let mut mask =
            Array { data: random.floats(batch * queries * keys), strides: [queries * keys, 0, keys, 1] };
        mask.data.iter_mut().filter(|value| **value < -0.5).for_each(|value| *value = f32::NEG_INFINITY);
        mask.data[..keys].fill(f32::NEG_INFINITY);

        let sizes = [(queries, value_width), (queries, key_width), (keys, key_width), (keys, value_width)];
        let mut expected = sizes.map(|(time, width)| vec![0.0; batch * time * heads * width]);
        for at @ [b, h, i] in indices([batch, heads, queries]) {
            let (q, g, shifts) = (query.row(at, key_width), grad.row(at, value_width), mask.row(at, keys));
            let seen = 0..causal.map_or(keys, |first| keys.min(first + i + 1));
            let (k, v): (Vec<_>, Vec<_>) = seen
                .clone()
                .map(|j| (key.row([b, h / group, j], key_width), value.row([b, h / group, j], value_width)))
                .unzip();
            let weights: Vec<f64> = seen
                .clone()
                .map(|j| (inner(&q, &k[j]) * scale + if masked { shifts[j] } else { 0.0 }).exp())
                .collect();
            let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            let mean: f64 = seen.clone().map(|j| weights[j] / total * inner(&g, &v[j])).sum();
            for j in seen {
                let share = weights[j] / total;
                let slope = share * (inner(&g, &v[j]) - mean) * scale;
                let terms = [(i, share, &v[j]), (i, slope, &k[j]), (j, slope, &q), (j, share, &g)];
                for ((sums, (time, width)), (row, factor, values)) in
                    expected.iter_mut().zip(sizes).zip(terms)
                {
                    let sums = &mut sums[((b * time + row) * heads + h) * width..];
                    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
                }
            }
        }
        let attention = Attention {
            sizes: Sizes { batch, heads, group, queries, keys, key_width, value_width },
            query: query.heads(),
            key: key.heads(),
            value: value.heads(),
            mask: masked.then(|| mask.heads()),
            causal,
            scale: scale as f32,
            blind_weight: 0.0,
        };
        assert_close(&attention.forward(), &expected[0]);
        for (found, expected) in attention.backward(grad.heads()).iter().zip(&expected[1..]) {
            assert_close(found, expected);
        }
    });
}
