//! Shared heads, windows, soft caps and the cache, against attention that is written out.

use layers_core::prelude::*;

use super::assert_close;
use crate::common::assert_fails;

/// Causal, with two queries' heads to each of the keys'.
fn written_out([q, k, v]: &[Tensor; 3], window: i64, cap: Option<f64>) -> Result<Tensor> {
    let [k, v] = [k, v].map(|it| it.repeat_interleave(2, 1));
    let scores = (q.matmul(&k?.transpose(2, 3)?)? / 4)?;
    let scores = cap.into_iter().try_fold(scores, |it, cap| (it / cap)?.tanh()? * cap)?;
    let age = (Tensor::arange(q.dim(2)?)?.unsqueeze(1)? - Tensor::arange(q.dim(2)?)?)?;
    scores.masked_fill(&age.lt(0)?.logical_or(&age.ge(window)?)?, f64::NEG_INFINITY)?.softmax(-1)?.matmul(&v?)
}

fn operands(time: usize) -> [Tensor; 3] {
    [4, 2, 2].map(|heads| Tensor::randn([2, heads, time, 16]).unwrap())
}

fn grouped() -> AttentionOptions<'static> {
    AttentionOptions::new().enable_gqa(true).is_causal(true)
}

fn step(cache: &KvCache, all: &[Tensor; 3], start: usize, count: usize) -> Result<(Tensor, KvCache)> {
    let [q, k, v] = all.each_ref().map(|it| it.narrow(2, start, count));
    cache.attend(&q?, &k?, &v?, grouped())
}

#[test]
fn shared_heads_windows_and_soft_caps_match_with_their_gradients() -> Result<()> {
    seed(1);
    let all = operands(9);
    for (options, window, cap) in
        [(grouped(), 9, None), (grouped().sliding_window(3), 3, None), (grouped().softcap(0.7), 9, Some(0.7))]
    {
        let fused = |[q, k, v]: &[Tensor; 3]| q.scaled_dot_product_attention(k, v, options.clone());
        let (found, expected) =
            (vjp(&all, &all[0], fused)?, vjp(&all, &all[0], |it| written_out(it, window, cap))?);
        assert_close(&found.0, &expected.0);
        found.1.iter().zip(&expected.1).for_each(|(found, expected)| assert_close(found, expected));
    }
    Ok(())
}

#[test]
fn a_cache_gives_in_pieces_what_one_call_does() -> Result<()> {
    seed(2);
    for (window, dtype) in
        [(None, DType::F32), (None, DType::F16), (Some(5), DType::BF16), (Some(1), DType::F32)]
    {
        let all = operands(230).map(|it| it.to_dtype(dtype).unwrap().to_dtype(DType::F32).unwrap());
        let (mut cache, mut parts) =
            (window.into_iter().fold(KvCache::new().dtype(dtype), KvCache::sliding_window), Vec::new());
        for count in [3, 1, 1, 2, 190, 1, 7].into_iter().chain([1; 25]) {
            let (part, longer) = step(&cache, &all, cache.position().size()?, count)?;
            (cache, _) = (longer, parts.push(part));
        }
        assert_close(&Tensor::cat(&parts, 2)?, &written_out(&all, window.unwrap_or(230) as i64, None)?);
        let held = cache.tensors().expect("it has seen some").0;
        assert_eq!(
            (cache.position(), held.dim(2)?, held.dtype()),
            (230.into(), window.map_or(230, |it| it - 1).into(), dtype)
        );
    }
    Ok(())
}

#[test]
fn branches_of_a_cache_leave_one_another_alone() -> Result<()> {
    seed(3);
    let (first, other) = (operands(6), operands(6));
    let trunk = step(&step(&KvCache::new(), &first, 0, 3)?.1, &first, 3, 1)?.1;
    let (kept, branch) = (step(&trunk, &first, 4, 1)?.1, step(&trunk, &other, 4, 1)?.1);
    let cut = step(&kept.truncate(4)?, &other, 4, 1)?.1;
    assert_close(cut.tensors().unwrap().0, branch.tensors().unwrap().0);
    let last = written_out(&first, 9, None)?.narrow(2, 5, 1)?;
    assert_close(&step(&kept, &first, 5, 1)?.0, &last);

    let order = Tensor::from_vec(vec![1_u32, 1, 0], [3])?;
    let reordered = first.each_ref().map(|it| it.index_select(0, &order).unwrap());
    assert_close(&step(&kept.reorder(&order)?, &reordered, 5, 1)?.0, &last.index_select(0, &order)?);

    assert_fails(kept.truncate(6), &["position 5", "6"]);
    assert_fails(step(&KvCache::new().sliding_window(3), &first, 0, 5)?.1.truncate(4), &["no longer holds"]);
    assert_eq!(KvCache::from_tensors(&first[1], &first[2]).after(2).position(), 8);
    Ok(())
}

#[test]
fn appending_does_not_copy_what_is_cached() -> Result<()> {
    let all = operands(4002);
    let [_, keys, values] = all.each_ref().map(|it| it.narrow(2, 0, 4000).unwrap());
    let older = step(&KvCache::from_tensors(&keys, &values), &all, 4000, 1)?.1;
    let allocated = allocation_counter::measure(|| drop(step(&older, &all, 4001, 1).unwrap()));
    assert!(allocated.bytes_total < 4000 * 64 * 4 / 8, "{allocated:?}");
    Ok(())
}

#[test]
fn cached_padding_is_not_uncovered() -> Result<()> {
    let (x, new) = (Tensor::randn([2, 1, 4, 8])?, Tensor::randn([2, 1, 1, 8])?);
    // The first sample is padded at position 1.
    let shown = Tensor::arange(8)?.ne(1)?.reshape([2, 1, 1, 4])?;
    let attend = |cache: &KvCache, x: &Tensor, mask: Option<&Tensor>| {
        cache.attend(x, x, x, grouped().attn_mask(mask)).map(|it| it.1)
    };
    for mask in [shown.clone(), shown.where_cond(0.0, -1e9)?] {
        let cache = attend(&KvCache::new(), &x, Some(&mask))?;
        assert_fails(attend(&cache, &new, None), &["earlier mask hid", "all 5 keys"]);
        assert_fails(attend(&cache, &new, Some(&mask.narrow(3, 0, 1)?)), &["all 5 keys"]);
        assert_fails(attend(&cache.reorder(&Tensor::arange(2)?)?.truncate(2)?, &new, None), &["all 3 keys"]);

        attend(&cache, &new, Some(&Tensor::cat(&[&mask, &mask.narrow(3, 0, 1)?], 3)?))?;
        attend(&cache.truncate(1)?, &new, None)?;
        attend(&cache.reorder(&Tensor::from_vec(vec![1_i64, 1], [2])?)?, &new, None)?;
        attend(&attend(&KvCache::new().sliding_window(3), &x, Some(&mask))?, &new, None)?;
        assert_fails(
            attend(&attend(&KvCache::new().sliding_window(4), &x, Some(&mask))?, &new, None),
            &["hid"],
        );
    }
    for harmless in [Tensor::ones([4, 4])?.tril(0)?.gt(0)?, Tensor::randn([4, 4])?] {
        attend(&attend(&KvCache::new(), &x, Some(&harmless))?, &new, None)?;
    }

    let (layer, hidden) =
        (MultiheadAttention::new(8, 2).is_causal(true), shown.flatten(1, -1)?.logical_not()?);
    let (_, cache) = layer.call(&(Masked::new(&x.squeeze(1)?).key_padding_mask(&hidden), KvCache::new()))?;
    assert_fails(layer.call(&(Masked::new(&new.squeeze(1)?), cache)), &["earlier mask hid"]);
    Ok(())
}
