//! The texts of users' cells.

use std::collections::BTreeMap;

use layers_core::prelude::*;
use serde::{Deserialize, Serialize};

use super::{assert_reads_back, parse};
use crate::common::{assert_fails, reloaded};

#[derive(Cell)]
#[cell(chain)]
struct Excite {
    body: Sequential,
    #[cell(skip, default)]
    token: String,
    init_args: InitArgs,
}

impl Excite {
    #[cell_init]
    fn gate(mut self, layer: impl Forward) -> Self {
        self.body.set(-1, layer).unwrap();
        self
    }

    #[cell_init]
    fn new(channels: usize, ratio: usize) -> Self {
        let body = sequential![Linear::new(channels, channels / ratio), Identity];
        Self { body, token: String::new(), init_args }.gate(Sigmoid)
    }

    #[cell_init]
    fn wide(channels: usize, ratio: usize) -> Self {
        Self { init_args, ..Self::new(channels * 2, ratio) }
    }

    #[cell_init]
    fn hard(self) -> Self {
        self.gate(Hardsigmoid)
    }

    #[cell_init]
    fn extra(self, count: usize, p: Option<f64>) -> Result<Self> {
        let Self { body, token, init_args } = self;
        let body = sequential![
            ..body,
            for _ in 0..count {
                p.map(Dropout::new)
            }
        ];
        (count < 9).then_some(Self { body, token, init_args }).ok_or_else(|| Error::other("too many"))
    }

    #[cell_init]
    fn token(self, token: &str) -> Self {
        Self { token: token.into(), ..self }
    }
}

#[test]
fn recorded_setters_are_shown_saved_and_run_again() -> Result<()> {
    assert_eq!(assert_reads_back(&Excite::new(4, 2)), "Excite(channels=4, ratio=2)");
    let cell = Excite::new(4, 2).hard().extra(1, Some(0.5))?.extra(2, None)?;
    let text = "Excite(channels=4, ratio=2).hard().extra(count=1, p=0.5).extra(count=2, p=None)";
    assert_eq!(assert_reads_back(&cell), text);
    assert_eq!(reloaded(&cell)?.cell_init_args(), text);
    assert!(cell.tree().ends_with("\n).hard().extra(count=1, p=0.5).extra(count=2, p=None)"));
    assert_eq!(parse("Excite(4, 2, gate=Tanh)")?.fingerprint(), Excite::new(4, 2).gate(Tanh).fingerprint());
    assert_reads_back(&reloaded(&Excite::from_init_args("Excite(4, 2).gate(Recompute(Tanh))")?)?);

    assert_fails(parse("Excite(4, 2).extra(9, None)"), &["column 14", "too many"]);
    assert_fails(parse("Excite(4, 2).hrad()"), &["column 14", "did you mean `hard`"]);
    assert_fails(parse("Excite(4, 2).extra(1)"), &["needs the argument `p`"]);
    Ok(())
}

#[test]
fn a_text_that_leaves_something_out_is_refused() -> Result<()> {
    let refused =
        |cell: &dyn Module, parts| assert_fails(cell.cell_init_args().parse::<Box<dyn Module>>(), parts);
    refused(&Excite::wide(4, 2), &["constructor `wide`"]);
    refused(&reloaded(&Excite::wide(4, 2))?, &["constructor `wide`"]);
    let secret = Excite::new(4, 2).token("hunter2");
    assert_eq!(secret.cell_init_args(), "Excite(channels=4, ratio=2).token()");
    refused(&secret, &["needs the argument `token`", "skipped field"]);

    #[derive(Cell)]
    struct Placed(InitArgs);
    impl Placed {
        #[cell_init(skip(_place))]
        fn new(_place: Option<u8>) -> Self {
            Self(init_args)
        }
    }
    refused(&Placed::new(Some(1)), &["skips its argument `_place`"]);

    #[derive(Debug)]
    enum Plain {
        Word,
        Struct { _a: u8 },
    }
    #[derive(Cell)]
    struct Opaque(InitArgs);
    impl Opaque {
        #[cell_init]
        fn new(_value: Plain) -> Self {
            Self(init_args)
        }
    }
    refused(&Opaque::new(Plain::Word), &["`_value` has no text form", "Deserialize"]);
    refused(&Opaque::new(Plain::Struct { _a: 1 }), &["no text form", "Deserialize"]);

    #[derive(Cell)]
    struct Weighted {
        width: usize,
        #[cell(default)]
        gain: Option<Param>,
    }
    refused(
        &Weighted { width: 1, gain: Some(Param::new([1], Init::ones())) },
        &["`gain`", "#[cell_init] fn new"],
    );

    #[derive(Cell)]
    #[cell(attrs(width))]
    struct Partial {
        width: usize,
        #[cell(default)]
        depth: usize,
    }
    refused(&Partial { width: 1, depth: 2 }, &["`attrs`", "`depth`"]);

    #[derive(Cell)]
    struct Pair(Linear, Linear, InitArgs);
    impl Pair {
        #[cell_init]
        fn new(first: Linear, second: Linear) -> Self {
            Self(first, second, init_args)
        }

        #[cell_init]
        fn second(mut self, layer: Linear) -> Self {
            self.1 = layer;
            self
        }
    }
    let (tied, tied_again) = (Linear::new(1, 1), Linear::new(1, 1));
    refused(&Pair::new(tied.share(), tied), &["shares its weights"]);
    refused(&Pair::new(tied_again.share(), Linear::new(1, 1)).second(tied_again), &["shares its weights"]);

    #[derive(Cell)]
    #[cell(attrs(hidden))]
    struct Scaled {
        hidden: usize,
        init_args: InitArgs,
    }
    impl Scaled {
        #[cell_init]
        fn new(hidden: usize) -> Self {
            Self { hidden: hidden.next_multiple_of(4) / 2, init_args }
        }
    }
    refused(&Scaled::new(12), &["from 6 that makes 4", "remove `attrs`"]);
    assert_reads_back(&Scaled::new(3));
    assert_reads_back(&Scaled { hidden: 7, init_args: InitArgs::default() });

    let mut edited = Excite::new(4, 2);
    edited.body.push(Relu);
    let written = layers_core::as_text::serialize(&edited, serde_json::value::Serializer);
    assert_fails(written.map_err(Error::other), &["another model"]);

    let literal = Pair(Linear::new(1, 2), Linear::new(2, 1), InitArgs::default());
    assert!(assert_reads_back(&literal).ends_with("init_args=None)"));
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Gating {
    None,
    Scaled(f32),
    Between(i8, i8),
    Wide { by: Option<Option<u128>> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Meters(f64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Settings {
    gates: Vec<Option<Gating>>,
    names: BTreeMap<u8, (char, String)>,
    length: Meters,
    #[serde(default)]
    extra: serde_json::Value,
    start: Init,
    shape: Shape,
}

fn settings() -> Settings {
    let gates =
        [Gating::None, Gating::Scaled(7.038531e-26), Gating::Between(-1, 1), Gating::Wide { by: Some(None) }];
    Settings {
        gates: gates
            .map(Some)
            .into_iter()
            .chain([None, Some(Gating::Wide { by: Some(Some(u128::MAX)) })])
            .collect(),
        names: [(1, ('\'', "a \"b\"\n\u{1}7_\u{200b}#".into()))].into(),
        length: Meters(-0.1),
        extra: serde_json::json!({"a": [1, -2, 0.5, true]}),
        start: Init::xavier_normal(2.0),
        shape: shape![-1, "n", 3],
    }
}

#[derive(Cell)]
struct Everything(Sequential, InitArgs);

impl Everything {
    #[cell_init]
    fn new<L: Forward>(
        settings: &Settings,
        label: &str,
        sizes: &[usize],
        shape: impl Into<Shape>,
        layer: L,
        spare: Option<&Linear>,
        kernel: [usize; 2],
    ) -> Result<Self, String> {
        let mut layers = sequential![
            layer,
            spare.map(Linear::duplicate),
            Unflatten::new(0, shape),
            MaxPool2d::new(kernel)
        ];
        layers
            .push_named(label, Linear::new(sizes.len(), settings.gates.len()))
            .map_err(|error| error.to_string())?;
        Ok(Self(layers, init_args))
    }
}

#[test]
fn arguments_of_any_type_read_back() -> Result<()> {
    let cell =
        Everything::new(&settings(), "end", &[1, 2], [2, 3], Elu, Some(&Linear::new(1, 2)), [1, 2]).unwrap();
    let text = assert_reads_back(&cell);
    for cell in [&cell, &reloaded(&cell)?] {
        assert_eq!(cell.init_arg::<Settings>("settings")?, settings());
        assert_eq!(cell.init_arg::<Vec<usize>>("sizes")?, [1, 2]);
        assert_eq!(
            cell.init_arg::<Box<dyn Forward>>("spare")?.downcast_ref().map(Linear::out_features),
            Some(2)
        );
    }
    assert_eq!(Linear::new(2, 3).init_arg::<usize>("out_features")?, 3);
    assert_fails(cell.init_arg::<u8>("lable"), &["did you mean `label`"]);
    assert_fails(cell.init_arg::<u8>("label"), &["expected a whole number"]);
    assert_fails(Everything::from_init_args(&text.replace("length=", "lenght=")), &["did you mean `length`"]);
    assert_fails(
        Everything::from_init_args(&text.replace("Scaled(7", "Scald(7")),
        &["did you mean `Scaled`"],
    );
    assert_fails(Everything::from_init_args(&text.replace("kernel=[1, 2]", "kernel=1")), &["a list of 2"]);
    Ok(())
}

#[test]
fn a_cell_without_a_constructor_is_filled_by_its_fields() {
    #[derive(Cell)]
    enum Part {
        Plain(Linear),
        Named {
            #[cell(arg)]
            gate: Gating,
            #[cell(rename = "x.y")]
            pair: (usize, Option<Relu>),
            mode: Mode,
            stream: RandomStream,
        },
        Empty,
    }
    #[derive(Cell)]
    struct Whole {
        parts: Vec<Part>,
        #[cell(flatten)]
        heads: BTreeMap<u8, Box<dyn Module>>,
        #[cell(default = 3)]
        depth: usize,
    }
    let named = Part::Named {
        gate: Gating::None,
        pair: (1, Some(Relu)),
        mode: Mode::default(),
        stream: RandomStream::new(),
    };
    let heads = [(7, Box::new(MseLoss::new()) as _)].into();
    assert_reads_back(&Whole {
        parts: vec![Part::Plain(Linear::new(1, 1)), named, Part::Empty],
        heads,
        depth: 1,
    });
    assert_eq!(Whole::from_init_args("Whole(parts=[])").unwrap().depth, 3);
    assert_fails(Part::from_init_args("Part::Plane(Linear(1, 1))"), &["did you mean `Plain`"]);
}

#[test]
fn a_branch_that_gives_another_call_keeps_its_setters() {
    #[derive(Cell)]
    struct Delegating(usize, bool, InitArgs);
    impl Delegating {
        #[cell_init]
        fn new(width: usize) -> Self {
            if width == 0 { Self::new(64).smooth() } else { Self(width, false, init_args) }
        }

        #[cell_init]
        fn smooth(self) -> Self {
            Self(self.0, true, self.2)
        }
    }
    assert_eq!(assert_reads_back(&Delegating::new(0)), "Delegating(width=64).smooth()");
}
