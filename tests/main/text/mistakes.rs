//! Texts that are wrong, too large, or noise.

use layers_core::prelude::*;
use proptest::prelude::*;

use super::built_in::texts;
use super::parse;
use crate::checkpoint_catalogue::catalogue;
use crate::common::{assert_fails, seeded};

#[test]
fn a_mistake_gives_its_place_and_the_mend() {
    let cases: [(&str, &[&str]); 21] = [
        ("Linear(1,024)", &["column 10", "thousands"]),
        ("", &["line 1, column 1", "the text ends"]),
        ("Sequential(\r\n  é=ReLU())", &["line 2, column 5", "no cell `ReLU`", "did you mean `Relu`"]),
        ("Conv2d(1, 2, 3, strides=2)", &["column 17", "did you mean `stride`"]),
        ("Conv2d(1, 2, 3, 4)", &["column 17", "no argument in this position"]),
        ("Conv2d(1, 2)", &["column 1", "needs the argument `kernel_size`"]),
        ("Conv2d(1, 2, [3])", &["column 14", "a list of 2, but found a list of 1"]),
        ("Conv2d(1, 2, 3, padding=true)", &["column 25", "\"same\""]),
        ("Linear(in_features=3)", &["needs the argument `out_features`"]),
        ("Linear(3, 2.5)", &["column 11", "expected a whole number", "2.5"]),
        ("Linear(3, -2)", &["0 or more", "-2"]),
        ("Linear(3, _)", &["lazy size"]),
        ("Linear(3, 2, bias=1)", &["`true` or `false`"]),
        ("Linear(3, 2, in_features=3)", &["column 14", "twice"]),
        ("Linear(out_features=2, 3)", &["cannot follow"]),
        ("Linear(in_features: 3)", &["`name=value`"]),
        ("Gelu(approximate=“tanh”)", &["straight quotes"]),
        ("Gelu(approximate=tanh)", &["in quotes"]),
        ("Sequential(a=Relu, a=Relu)", &["column 20", "twice"]),
        ("Relu() Relu()", &["column 8", "the end of the text"]),
        ("MseLoss()", &["not known as a layer with this input"]),
    ];
    cases.into_iter().for_each(|(text, parts)| assert_fails(parse(text), parts));
    assert_fails(Linear::from_init_args("Relu()"), &["expected `Linear(..)`, but found `Relu(..)`"]);
}

#[test]
fn depth_and_size_have_limits() -> Result<()> {
    let nested = |depth| format!("{}Relu{}", "Sequential(".repeat(depth), ")".repeat(depth));
    assert_eq!(parse(&nested(64))?.call(&Tensor::ones([1])?)?.shape(), shape![1]);
    assert_fails(parse(&nested(65)), &["64 deep"]);
    assert_fails(parse(&"[".repeat(1 << 20)), &["64 deep"]);
    assert_fails(parse(&" ".repeat(5 << 20)), &["4194304 bytes"]);
    let stack = |inner: &str, count| {
        format!("TransformerEncoder(TransformerEncoderLayer(2, 1, activation={inner}), {count})")
    };
    assert_fails(parse(&stack(&stack("Relu", 20), 4096)), &["1000000 cells"]);
    assert_fails(
        parse(&format!("{}{}", stack("Relu", 300), ".norm(Relu)".repeat(100_000))),
        &["1000000 cells"],
    );
    Ok(())
}

const PIECES: [&str; 24] = [
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    "=",
    "\"",
    "'",
    "\\",
    "\\u{",
    ".",
    "::",
    "<",
    ">",
    "_",
    "#",
    "é",
    "None",
    "0",
    "-1",
    "18446744073709551615",
    "1e999",
];

proptest! {
    // `FUZZ=100000 cargo test edited` looks further.
    #![proptest_config(seeded(std::env::var("FUZZ").map_or(1500, |cases| cases.parse().unwrap())))]

    #[test]
    fn an_edited_text_gives_a_model_or_an_error(
        text in prop_oneof![
            texts().prop_map(|it| it.0),
            prop::sample::select(catalogue().iter().map(Module::cell_init_args).collect::<Vec<_>>()),
        ],
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..3_usize, prop::sample::select(&PIECES[..])), 1..3),
    ) {
        let mut pieces: Vec<&str> = text.split_inclusive(['(', '=', '[', ' ']).flat_map(|it| {
            let (word, rest) = it.split_at(it.find([',', ')', ']']).unwrap_or(0));
            [word, rest]
        }).filter(|it| !it.is_empty()).collect();
        for (at, removed, piece) in edits {
            let at = at.index(pieces.len());
            pieces.splice(at..(at + removed).min(pieces.len()), [piece]);
        }
        match pieces.concat().parse::<Box<dyn Module>>() {
            Ok(model) => prop_assert!(!model.cell_init_args().is_empty()),
            Err(error) => prop_assert!(error.to_string().starts_with("at line"), "{error}"),
        }
    }
}
