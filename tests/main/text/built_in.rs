//! The texts of the built-in layers.

use layers_core::prelude::*;
use proptest::prelude::*;

use super::{assert_reads_back, parse};
use crate::checkpoint_catalogue::{additions, catalogue};
use crate::checkpoint_support::values;
use crate::common::{assert_fails, seeded};

#[test]
fn every_layer_reads_back() {
    catalogue().iter().chain(&additions()).for_each(|layer| drop(assert_reads_back(layer)));
}

/// Each option alone must change the text and read back, and so must all together.
macro_rules! options {
    ($($layer:expr => $($setter:ident($value:expr) $getter:ident($shown:expr)),+;)*) => {$(
        $(
            let changed = $layer.$setter($value);
            assert_ne!(assert_reads_back(&changed), $layer.cell_init_args());
            assert_eq!(changed.$getter(), $shown, stringify!($getter));
        )+
        assert_reads_back(&$layer$(.$setter($value))+);
    )*};
}

#[test]
fn every_option_is_shown_and_has_a_getter() {
    options! {
        Linear::new(2, 3) => bias(false) get_bias(false);
        Conv2d::new(2, 4, 3) => stride((1, 2)) get_stride([1, 2]), padding(1) get_padding(Padding::Sizes(vec![1, 1])),
            padding("same") get_padding(Padding::Named("same".into())), dilation(2) get_dilation([2, 2]),
            groups(2) get_groups(2), bias(false) get_bias(false), padding_mode("reflect") get_padding_mode("reflect");
        ConvTranspose1d::new(2, 4, 3) => stride(2) get_stride([2]), padding(1) get_padding([1]), groups(2) get_groups(2),
            output_padding(1) get_output_padding([1]), dilation(2) get_dilation([2]), bias(false) get_bias(false);
        MaxPool2d::new(2) => stride(1) get_stride([1, 1]), padding(1) get_padding([1, 1]), dilation(2) get_dilation([2, 2]),
            ceil_mode(true) get_ceil_mode(true);
        AvgPool1d::new(2) => stride(1) get_stride([1]), padding(1) get_padding([1]), ceil_mode(true) get_ceil_mode(true),
            count_include_pad(false) get_count_include_pad(false), divisor_override(3) get_divisor_override(Some(3));
        BatchNorm2d::new(2) => eps(0.5) get_eps(0.5), momentum(None) get_momentum(None), affine(false) get_affine(false),
            track_running_stats(false) get_track_running_stats(false);
        InstanceNorm1d::new(2) => affine(true) get_affine(true), track_running_stats(true) get_track_running_stats(true);
        GroupNorm::new(1, 2) => eps(1e-12) get_eps(1e-12), affine(false) get_affine(false);
        LayerNorm::new([2, 3]) => eps(0.1) get_eps(0.1), elementwise_affine(false) get_elementwise_affine(false),
            bias(false) get_bias(false);
        RmsNorm::new(2) => eps(0.1) get_eps(Some(0.1)), elementwise_affine(false) get_elementwise_affine(false);
        Embedding::new(3, 2) => padding_idx(-1) get_padding_idx(Some(-1));
        Rnn::new(2, 3) => num_layers(2) get_num_layers(2), nonlinearity("relu") get_nonlinearity("relu"),
            bias(false) get_bias(false), bidirectional(true) get_bidirectional(true), dropout(0.5) get_dropout(0.5);
        Lstm::new(2, 3) => dropout(0.5) get_dropout(0.5), proj_size(1) get_proj_size(1);
        RnnCell::new(2, 3) => nonlinearity("relu") get_nonlinearity("relu"), bias(false) get_bias(false);
        Bilinear::new(1, 2, 3) => bias(false) get_bias(false);
        EmbeddingBag::new(3, 2) => mode("sum") get_mode("sum"), include_last_offset(true) get_include_last_offset(true),
            padding_idx(1) get_padding_idx(Some(1));
        Fold::new(4, 2) => stride(2) get_stride([2, 2]), padding(1) get_padding([1, 1]), dilation(2) get_dilation([2, 2]);
        Transformer::new(2, 1) => num_encoder_layers(1) get_num_encoder_layers(1), num_decoder_layers(7) get_num_decoder_layers(7),
            dim_feedforward(3) get_dim_feedforward(3), dropout(0.0) get_dropout(0.0), layer_norm_eps(0.1) get_layer_norm_eps(0.1),
            norm_first(true) get_norm_first(true), bias(false) get_bias(false), tgt_is_causal(true) get_tgt_is_causal(true);
        MultiheadAttention::new(4, 2) => dropout(0.5) get_dropout(0.5), bias(false) get_bias(false), kdim(3) get_kdim(3),
            vdim(5) get_vdim(5), is_causal(true) get_is_causal(true), add_bias_kv(true) get_add_bias_kv(true),
            add_zero_attn(true) get_add_zero_attn(true);
        TransformerEncoderLayer::new(4, 2) => dim_feedforward(3) get_dim_feedforward(3), dropout(0.0) get_dropout(0.0),
            layer_norm_eps(0.1) get_layer_norm_eps(0.1), norm_first(true) get_norm_first(true), bias(false) get_bias(false),
            is_causal(true) get_is_causal(true);
        TransformerDecoderLayer::new(4, 2) => is_causal(true) get_is_causal(true), bias(false) get_bias(false);
        RotaryEmbedding::new(2) => base(5.0) get_base(5.0), interleaved(true) get_interleaved(true);
        Upsample::size([2]) => mode("linear") get_mode("linear"), align_corners(true) get_align_corners(true);
        Flatten => start_dim(0) get_start_dim(0), end_dim(-2) get_end_dim(-2);
        Gelu => approximate("tanh") get_approximate("tanh");
        PRelu::new(2) => init(0.5) get_init(0.5);
        LeakyRelu => negative_slope(0.2) get_negative_slope(0.2);
        Elu => alpha(2.0) get_alpha(2.0);
        Softplus => beta(2.0) get_beta(2.0), threshold(f64::INFINITY) get_threshold(f64::INFINITY);
        Hardtanh => min_val(f64::NEG_INFINITY) get_min_val(f64::NEG_INFINITY), max_val(2.0) get_max_val(2.0);
        CrossEntropyLoss::new() => ignore_index(0) get_ignore_index(0), label_smoothing(0.1) get_label_smoothing(0.1),
            reduction("sum") get_reduction("sum");
        HuberLoss::new() => delta(2.0) get_delta(2.0);
        KlDivLoss::new() => log_target(true) get_log_target(true);
    }
}

#[test]
fn a_stack_shows_its_layer() {
    let stack = |width| TransformerEncoder::new(TransformerEncoderLayer::new(width, 2).activation(Gelu), 2);
    assert_ne!(assert_reads_back(&stack(8)), assert_reads_back(&stack(512)));
    assert!(
        assert_reads_back(&stack(8).norm(RmsNorm::new(8)))
            .contains("activation=Gelu(approximate=None)), norm=RmsNorm(")
    );
}

#[test]
fn a_text_may_be_written_as_in_python() -> Result<()> {
    seed(2);
    let expected = sequential![
        Conv2d::new(1, 2, 3).padding("same").bias(false),
        MaxPool2d::new(2),
        Relu,
        LayerNorm::new(4)
    ];
    let text = "\u{feff}Sequential(  # the stem\r\n\tConv2d(1, 2, kernel_size=3, padding='same', bias=False),\r\n\
                MaxPool2d((2, 2)).stride(2), Relu,\u{a0}LayerNorm(4),\r\n)\r\n";
    seed(2);
    let read = parse(text)?;
    assert_eq!((read.fingerprint(), values(&read)), (expected.fingerprint(), values(&expected)));
    assert_eq!(parse("Upsample(scale_factor=2)")?.fingerprint(), Upsample::scale_factor(2.0).fingerprint());
    Ok(())
}

#[test]
fn weights_that_no_text_can_give_are_refused() -> Result<()> {
    let weighted = CrossEntropyLoss::new().weight(&Tensor::ones([3])?)?;
    assert_fails(CrossEntropyLoss::from_init_args(&weighted.cell_init_args()), &["weight", "no text form"]);
    let tied = Linear::new(2, 2);
    assert_fails(
        parse(&sequential![tied.share(), Relu, sequential![tied]].cell_init_args()),
        &["shares its weights"],
    );
    assert_fails(
        parse(&Lambda::new(Tensor::relu).cell_init_args()),
        &["`Lambda` skips its field `function`"],
    );
    Ok(())
}

#[test]
fn a_model_stands_in_a_config() -> Result<()> {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Config {
        #[serde(with = "layers_core::as_text")]
        model: Box<dyn Forward>,
        #[serde(with = "layers_core::as_text")]
        loss: HuberLoss,
    }
    let json = r#"{"model":"Dropout(p=0.5)","loss":"HuberLoss(delta=2.0, reduction=\"mean\")"}"#;
    let mut config: Config = serde_json::from_str(json).unwrap();
    assert_eq!((config.loss.get_delta(), serde_json::to_string(&config).unwrap().as_str()), (2.0, json));
    config.model = Box::new(Lambda::new(Tensor::relu));
    assert_fails(serde_json::to_string(&config).map_err(Error::other), &["Lambda"]);

    assert_eq!(
        serde_json::from_str::<Vec<Box<dyn Forward>>>(r#"["Linear(1, 1)"]"#).unwrap().parameter_count(),
        2
    );
    assert_fails(
        serde_json::from_str::<Box<dyn Forward>>(r#""Linaer(1, 1)""#).map_err(Error::other),
        &["`Linear`"],
    );
    Ok(())
}

/// What a model is drawn as, since a model has no `Clone`.
#[derive(Clone, Debug)]
enum Plan {
    Leaf(u8, usize, f64),
    Wrapped(u8, Vec<(String, Plan)>),
}

fn made(plan: &Plan) -> Box<dyn Forward> {
    match *plan {
        Plan::Leaf(0, size, _) => Box::new(Linear::new(size, 2).bias(size % 2 == 0)),
        Plan::Leaf(1, size, _) => Box::new(Conv2d::lazy(size, (1, size)).padding(size)),
        Plan::Leaf(2, _, number) => Box::new(LeakyRelu.negative_slope(number)),
        Plan::Leaf(3, size, number) => Box::new(Gru::new(1, 2).num_layers(size).dropout(number)),
        Plan::Leaf(..) => Box::new(None::<Box<dyn Forward>>),
        Plan::Wrapped(kind, ref inner) => {
            let mut layers = Sequential::new();
            inner.iter().for_each(|(key, plan)| drop(layers.push_named(key, made(plan))));
            match kind {
                0 => Box::new(layers),
                1 => Box::new(Residual::new(layers)),
                2 => Box::new(Parallel::concat(-1, layers)),
                3 => Box::new(Parallel::sum(layers)),
                4 => Box::new(Recompute::new(layers)),
                _ => Box::new(inner.iter().map(|(_, plan)| made(plan)).collect::<Vec<_>>()),
            }
        }
    }
}

pub(super) fn texts() -> impl Strategy<Value = (String, u64)> {
    let leaf =
        (0..5_u8, 0..4_usize, any::<f64>()).prop_map(|(kind, size, number)| Plan::Leaf(kind, size, number));
    let key = prop_oneof!["\\PC{1,4}", "[0-9\"'\\\\\n#=,)_]{1,3}", "layers|None|init_args|dim"];
    let plan = leaf.prop_recursive(3, 12, 4, move |inner| {
        (0..6_u8, prop::collection::vec((key.clone(), inner), 0..4))
            .prop_map(|(kind, all)| Plan::Wrapped(kind, all))
    });
    plan.prop_map(|plan| made(&plan)).prop_map(|model| (model.cell_init_args(), model.fingerprint()))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_model_of_them_reads_back((text, fingerprint) in texts()) {
        let read = parse(&text).unwrap();
        prop_assert_eq!((read.cell_init_args(), read.fingerprint()), (text, fingerprint));
    }
}
