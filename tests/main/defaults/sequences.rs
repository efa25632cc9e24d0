//! The mask of a padded batch, and attention's two meanings of a mask.

use layers_core::data::{Pad, Padded};
use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails};
use crate::sequence_support::assert_close;

fn batch(lengths: &[usize]) -> Result<Padded> {
    seed(0);
    Tensor::collate_padded(lengths.iter().map(|&it| Tensor::randn([it, 4])).collect::<Result<_>>()?, 9.0)
}

fn sequence(x: &Tensor, index: usize, length: usize) -> Result<Tensor> {
    x.select(0, index)?.narrow(0, 0, length)
}

#[test]
fn a_mask_that_would_hide_the_data_is_refused() -> Result<()> {
    let attention = MultiheadAttention::new(4, 2);
    let encoder = TransformerEncoderLayer::new(4, 2);
    for lengths in [[3, 1], [3, 3]] {
        let padded = batch(&lengths)?;
        let rebuilt = padded.map_tensors(&mut |it| (it * it).unwrap());
        let symbolic =
            padded.map_tensors(&mut |it| Tensor::symbolic(it.shape()).to_dtype(it.dtype()).unwrap());
        let mask = padded.mask();
        let joined = Tensor::cat(&[mask.new_full([2, 1], 1.0)?, mask.slice(1, ..-1)?], 1)?;
        for mask in [
            mask,
            padded.to_device(crate::common::device())?.to_device(Device::Cpu)?.mask(),
            rebuilt.mask(),
            symbolic.mask(),
            &mask.detach(),
            &joined,
            &mask.to_dtype(DType::F32)?,
            &mask.logical_not()?.to_dtype(DType::F32)?,
        ] {
            let masked = Masked::new(padded.values()).key_padding_mask(mask);
            assert_fails(attention.call(&masked), &["padded.mask().logical_not()"]);
            assert_fails(encoder.call(&masked), &["padded.mask().logical_not()"]);
        }

        let (x, spread) = (padded.values(), mask.unsqueeze(1)?);
        let for_heads = spread.expand([2, 3, 3])?.repeat_interleave(2, 0)?;
        assert_fails(attention.call(&Masked::new(x).attn_mask(&for_heads)), &["logical_not"]);
        for wrong in [spread.logical_not()?, spread.to_dtype(DType::F32)?] {
            let result = x.scaled_dot_product_attention(x, x, AttentionOptions::new().attn_mask(&wrong));
            assert_fails(result, &["give it `padded.mask()`"]);
        }
    }
    Ok(())
}

#[test]
fn each_sequence_gets_what_it_would_alone_even_beside_an_empty_one() -> Result<()> {
    let (lengths, attention) = ([3, 0, 2], MultiheadAttention::new(4, 2));
    let padded = batch(&lengths)?;
    let (x, mask) = (padded.values(), padded.mask());
    let by_hand = Tensor::arange(3)?.ge(Tensor::from_vec(vec![3_i64, 0, 2], [3, 1])?)?;
    let additive = mask.to_dtype(DType::F32)?.log()?;
    for hidden in [mask.logical_not()?, mask.eq(0)?, by_hand, additive] {
        let attend =
            |attention: &MultiheadAttention| attention.call(&Masked::new(x).key_padding_mask(&hidden));
        let y = attend(&attention)?;
        for index in [0, 2] {
            let alone = sequence(x, index, lengths[index])?.apply(&attention)?;
            assert_close(&sequence(&y, index, lengths[index])?, &alone, 1e-5);
        }
        assert_eq!(as_f64(&y.select(0, 1)?), [0.0; 12]);
        let (_, grads) = attention.value_and_grad(|attention| attend(attention)?.square()?.sum(..))?;
        assert!(grads.iter().all(|(_, grad)| as_f64(grad).iter().all(|it| it.is_finite())));
    }

    let y = x.scaled_dot_product_attention(x, x, AttentionOptions::new().attn_mask(&mask.unsqueeze(1)?))?;
    let last = sequence(x, 2, 2)?;
    let alone = last.scaled_dot_product_attention(&last, &last, AttentionOptions::new())?;
    assert_close(&sequence(&y, 2, 2)?, &alone, 1e-5);
    assert_close(&(x * mask.unsqueeze(-1)?)?.sum(1)?.select(0, 2)?, &last.sum(0)?, 1e-6);
    Ok(())
}

#[test]
fn padding_is_not_scored_as_a_class() -> Result<()> {
    let padded = |value| Vec::<i64>::collate_padded(vec![vec![0, 1, 2], vec![0, 2]], value);
    let (zeros, ignored, logits) = (padded(0.0)?, padded(-100.0)?, Tensor::randn([2, 3, 3])?);
    let (labels, mend) =
        (zeros.values(), &["padding", "`labels.masked_fill(&padded.mask().logical_not()?, -100)?`"]);
    assert_fails(cross_entropy(&logits, labels), mend);
    assert_fails(accuracy(&logits, labels), mend);
    assert_fails(nll_loss(&Tensor::randn([4, 3])?, &labels.narrow(1, 1, 2)?.reshape([4])?), mend);
    let mended = labels.masked_fill(&zeros.mask().logical_not()?, -100)?;
    let loss = |labels: &Tensor| cross_entropy(&logits, labels)?.item::<f32>();
    assert_eq!(loss(&mended)?, loss(ignored.values())?);

    // Each of these leaves the padding out, or to its caller.
    cross_entropy(&logits.narrow(2, 0, 2)?, &labels.narrow(1, 0, 2)?)?;
    let weightless = CrossEntropyLoss::new().weight(&Tensor::from_vec(vec![0_f32, 1.0, 1.0], [3])?)?;
    for loss in
        [CrossEntropyLoss::new().ignore_index(0), CrossEntropyLoss::new().reduction("none"), weightless]
    {
        loss.call(&(logits.clone(), labels.clone()))?;
    }
    Ok(())
}

#[test]
fn a_float_mask_of_zeros_and_ones_is_refused() -> Result<()> {
    let (x, layer) = (Tensor::randn([1, 3, 4])?, MultiheadAttention::new(4, 2));
    let attend = |mask: Result<Tensor>| layer.call(&Masked::new(&x).attn_mask(&mask?));
    let future = Tensor::ones([3, 3])?.triu(1)?;
    assert_fails(attend(Ok(future.clone())), &["zeros and ones", "mask.ne(0)"]);
    for bias in
        [&future - 1, &future * -1e9, future.zeros_like(), Tensor::linspace(0.0, 1.0, 9)?.reshape([3, 3])]
    {
        let _: Tensor = attend(bias)?;
    }
    Ok(())
}

#[test]
fn time_is_not_taken_for_the_classes() -> Result<()> {
    let labels = Tensor::zeros([2, 5])?.to_dtype(DType::I64)?;
    let logits = (Tensor::randn([2, 6, 3])?.apply(&Linear::new(3, 5))?.narrow(1, 0, 5)? / 0.7)?;
    assert_fails(cross_entropy(&logits, &labels), &["axis 1", "flatten(0, -2)"]);
    assert_fails(nll_loss(&logits.log_softmax(-1)?, &labels), &["axis 1"]);
    assert_fails(accuracy(&logits, &labels), &["axis 1"]);
    let shorter = logits.narrow(1, 0, 4)?;
    assert_fails(cross_entropy(&shorter, &shorter.softmax(-1)?), &["axis 1"]);

    let one_column = Tensor::ones([4, 1])?;
    assert_fails(cross_entropy(&one_column, &one_column), &["binary_cross_entropy_with_logits"]);

    let flat = cross_entropy(&logits.flatten(0, -2)?, &labels.flatten(0, -1)?)?;
    let turned = cross_entropy(&logits.transpose(1, 2)?, &labels)?;
    assert!((flat - turned)?.abs()?.item::<f32>()? < 1e-6);
    Ok(())
}

#[test]
fn the_samples_of_a_padding_mask_are_not_taken_for_queries() -> Result<()> {
    let sequences = vec![Tensor::randn([2, 4])?, Tensor::randn([3, 4])?, Tensor::randn([1, 4])?];
    let padded = InMemory::new(sequences).batch(3).collate_padded(0.0).next()?.expect("a batch");
    let (x, mask) = (padded.values(), padded.mask());
    let attend =
        |mask: &Tensor| x.scaled_dot_product_attention(x, x, AttentionOptions::new().attn_mask(mask));
    assert_fails(attend(mask), &["for queries or heads", "axes of size 1"]);
    assert_eq!(attend(&mask.unsqueeze(1)?)?.sizes()?, [3, 3, 4]);
    let masked = Masked::new(x).attn_mask(&mask.logical_not()?);
    assert_fails(MultiheadAttention::new(4, 2).call(&masked), &["key_padding_mask"]);
    Ok(())
}

#[test]
fn a_mask_of_rows_does_not_select_columns() -> Result<()> {
    let (x, mask) = (Tensor::arange(9)?.reshape([3, 3])?, Tensor::arange(3)?.eq(0)?);
    assert_fails(x.masked_select(&mask), &["x.flatten(0, 0)?.index_select(0", "`expand` the mask"]);
    let rows = x.flatten(0, 0)?.index_select(0, &mask.flatten(0, -1)?.nonzero()?.squeeze(1)?)?;
    assert_eq!(rows.to_vec::<i64>()?, [0, 1, 2]);
    assert_eq!(x.masked_select(&mask.expand([3, 3])?)?.to_vec::<i64>()?, [0, 3, 6]);
    Ok(())
}

#[test]
fn padded_ids_keep_their_padding_through_edits() -> Result<()> {
    let ids = vec![Tensor::from_vec(vec![1_i64, 2, 3], [3])?, Tensor::from_vec(vec![2_i64], [1])?];
    let padded = InMemory::new(ids).batch(2).collate_padded(0.0).next()?.expect("a batch");
    let (ids, x, layer) = (padded.values(), Tensor::randn([2, 3, 4])?, MultiheadAttention::new(4, 2));
    let attend = |mask: Tensor| -> Result<Tensor> { layer.call(&Masked::new(&x).key_padding_mask(&mask)) };
    assert_fails(attend(ids.ne(0)?), &["see only the padding"]);
    assert_eq!(as_f64(&attend(ids.eq(0)?)?), as_f64(&attend(padded.mask().logical_not()?)?));

    let (logits, padding) = (Tensor::randn([2, 4, 3])?, padded.mask().logical_not()?);
    for labels in [ids.roll(-1, 1)?, ids.masked_fill(&ids.eq(1)?, -100)?] {
        assert_fails(cross_entropy(&logits, &labels), &["the padding of its labels"]);
    }
    for labels in [ids.masked_fill(&padding, -100)?.roll(-1, 1)?, ids.masked_fill(&padding, 3)?] {
        let plain = Tensor::from_vec(labels.to_vec::<i64>()?, [2, 3])?;
        assert_eq!(as_f64(&cross_entropy(&logits, &labels)?), as_f64(&cross_entropy(&logits, &plain)?));
    }
    Ok(())
}

#[test]
fn a_transformer_is_reset_to_its_own_distribution() -> Result<()> {
    seed(0);
    let mut model = Transformer::new(32, 2).num_encoder_layers(1).num_decoder_layers(1).dim_feedforward(256);
    model.reset_parameters();
    let spread: f64 = model.state_dict()?["encoder.layers.0.linear2.weight"].std(.., 0)?.item()?;
    assert!((spread / (2.0_f64 / (32.0 + 256.0)).sqrt() - 1.0).abs() < 0.03, "{spread}");
    Ok(())
}

#[test]
fn a_layers_attention_has_one_output_without_a_cache() -> Result<()> {
    let layer = TransformerEncoderLayer::new(4, 2).dim_feedforward(2);
    let (_, seen) = layer.capture(&Tensor::ones([1, 3, 4])?, ["self_attn"])?;
    assert_eq!(seen.len(), 1);
    Ok(())
}
