//! Summaries, diagrams, hooks, gradient checks and custom operations.

use layers_core::prelude::*;

use crate::common::{assert_fails, values};

#[derive(Cell)]
#[cell(residual)]
struct Block {
    up: Linear,
    act: Relu,
    down: Linear,
}

fn block(width: usize) -> Block {
    Block { up: Linear::new(width, 2 * width), act: Relu, down: Linear::new(2 * width, width) }
}

#[derive(Cell)]
struct Net {
    embed: Linear,
    blocks: Vec<Block>,
    head: Linear,
    spare: Linear,
}

impl Forward for Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.blocks.iter().try_fold(x.apply(&self.embed)?, |x, block| x.apply(block))?.apply(&self.head)
    }
}

fn net(width: usize, depth: usize) -> Net {
    let embed = Linear::new(width, width);
    Net {
        head: embed.share(),
        embed,
        blocks: (0..depth).map(|_| block(width)).collect(),
        spare: Linear::new(1, 1),
    }
}

#[test]
fn a_summary_folds_runs_and_counts_ties_once() -> Result<()> {
    let mut net = net(16, 6);
    net.freeze_matching("embed")?;
    let summary = net.summary(&Tensor::symbolic(shape!["n", 16]))?;
    let table = summary.to_string();
    let lines = table.lines().filter(|line| !line.starts_with('─'));
    let lines: Vec<String> =
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "path cell output parameters multiply-adds",
        "(model) Net() [n, 16] (272 frozen) 6,706 6656 * n",
        "embed Linear(16, 16) [n, 16] (frozen) 272 256 * n",
        "blocks List() 6,432 6144 * n",
        "blocks.0 × 6 Block() [n, 16] 1,072 1024 * n",
        "blocks.0.up Linear(16, 32) [n, 32] 544 512 * n",
        "blocks.0.act Relu() [n, 32]",
        "blocks.0.down Linear(32, 16) [n, 16] 528 512 * n",
        "head Linear(16, 16) [n, 16] tied 256 * n",
        "spare Linear(1, 1) 2",
        "input: [n, 16]",
        "parameters: 6,706 (6,434 trainable, 272 frozen)",
        "weight memory: 26.2 KiB",
        "multiply-adds: 6656 * n",
    ];
    assert_eq!(lines, expected);
    assert_eq!(summary.parameter_count(), net.parameter_count());
    assert_eq!(summary.multiply_adds(), Dim::from("n") * (2 * 16 * 16 + 6 * 2 * 16 * 32));

    let json = serde_json::to_value(&summary).map_err(Error::other)?;
    assert_eq!(json["rows"][3]["repeats"], 6);
    assert_eq!(json["rows"][3]["outputs"], serde_json::json!([["n", 16]]));
    Ok(())
}

#[test]
fn a_summary_keeps_the_open_conditions() -> Result<()> {
    let net = sequential![conv: Conv2d::new(1, 64, 3).padding(1), pool: MaxPool2d::new(4), flat: Flatten, fc: Linear::new(3136, 10)];
    let input = shape!["n", 1, "h", "w"];
    let summary = net.summary(&Tensor::symbolic(&input))?;
    assert!(summary.to_string().contains("64 * (h / 4) * (w / 4) == 3136, for fc"), "{summary}");
    assert!(
        summary
            .conditions()
            .map(|(path, it)| format!("{path}: {it}"))
            .take(2)
            .eq(["pool: h >= 4", "pool: w >= 4"])
    );
    let all_hold = |sizes: [usize; 4]| {
        summary.conditions().all(|(_, condition)| condition.holds(&input.bind(sizes).unwrap()).unwrap())
    };
    assert!(all_hold([1, 1, 28, 30]) && !all_hold([1, 1, 28, 32]));
    assert_eq!(summary.rows()[1].multiply_adds(), input.numel() * 64 * 9);
    assert_eq!(net.summary(&Tensor::zeros([2, 1, 28, 28])?)?.conditions().len(), 0);
    Ok(())
}

#[test]
fn blocks_that_differ_do_not_fold() -> Result<()> {
    let net =
        sequential![MaxPool2d::new(2), MaxPool2d::new(2), Relu, Relu, Dropout::new(0.1), Dropout::new(0.2)];
    let summary = net.summary(&Tensor::symbolic([1, 8, 8]))?;
    assert!(summary.rows().iter().map(|row| (row.path(), row.repeats())).eq([
        ("", 1),
        ("0", 1),
        ("1", 1),
        ("2", 2),
        ("4", 1),
        ("5", 1)
    ]));
    Ok(())
}

#[test]
fn a_summary_of_a_model_larger_than_memory_fills_nothing() -> Result<()> {
    let summary = net(1 << 20, 32).summary(&Tensor::symbolic(shape!["n", 1 << 20]))?;
    assert!(summary.weight_bytes() > 500 << 40, "{summary}");
    Ok(())
}

#[test]
fn a_diagram_nests_cells_and_labels_edges() -> Result<()> {
    let net = sequential![block: block(2), "a \"b\"": Tanh, idle: Identity];
    let diagram = net.diagram(&Tensor::symbolic(shape!["n", 2]))?;
    let expected = r#"flowchart TD
  n0(["input"])
  subgraph n1["block: Block"]
    n2["up: Linear"]
    n3["act: Relu"]
    n4["down: Linear"]
    n6("add")
  end
  n5["a #34;b#34;: Tanh"]
  n7(["output"])
  n0 -->|"[n, 2]"| n2
  n2 -->|"[n, 4]"| n3
  n3 -->|"[n, 4]"| n4
  n0 -->|"[n, 2]"| n6
  n4 -->|"[n, 2]"| n6
  n6 -->|"[n, 2]"| n5
  n5 -->|"[n, 2]"| n7
"#;
    assert_eq!(diagram.to_mermaid(), expected);
    let dot = diagram.to_dot();
    assert!(
        ["subgraph cluster_1 {", r#"label="a \"b\": Tanh""#, r#"n2 -> n3 [label=" [n, 4]"]"#]
            .iter()
            .all(|it| dot.contains(it)),
        "{dot}"
    );
    let shallow = diagram.max_depth(1).to_mermaid();
    assert!(
        shallow.contains(r#"n1["block: Block"]"#)
            && !shallow.contains("subgraph")
            && !shallow.contains("add"),
        "{shallow}"
    );
    Ok(())
}

#[test]
fn hooks_match_patterns_and_replace_values() -> Result<()> {
    let (net, x) = (net(2, 2), Tensor::randn([3, 2])?);
    let mut seen = Vec::new();
    let y = Hooks::new()
        .before("blocks.*.u*", |path, _| {
            seen.push(path.to_owned());
            Ok(())
        })
        .after("**.down", |_, outputs| outputs[0].zeros_like().map(|zeros| outputs[0] = zeros))
        .run(&net, || net.call(&x))?;
    assert_eq!(seen, ["blocks.0.up", "blocks.1.up"]);
    assert_eq!(values(&y), values(&x.apply(&net.embed)?.apply(&net.head)?));
    assert_ne!(values(&y), values(&net.call(&x)?));
    Ok(())
}

#[test]
fn gradients_flow_through_hooks() -> Result<()> {
    let (fc, x) = (Linear::new(1, 1), Tensor::ones([1])?);
    let mut hooks = Hooks::new().before("", |_, inputs| (&inputs[0] * 5).map(|scaled| inputs[0] = scaled));
    let (_, grads) = hooks.run(&fc, || fc.value_and_grad(|fc| fc.call(&x)))?;
    assert_eq!(values(&grads["weight"]), [5.0]);
    Ok(())
}

#[test]
fn a_hook_that_cannot_fire_says_why() -> Result<()> {
    let (net, x) = (net(2, 1), Tensor::ones([2])?);
    assert_fails(net.capture(&x, ["blocks.0.akt"]), &["matches no cell", "did you mean `blocks.0.act`"]);
    assert_fails(net.capture(&x, ["up"]), &["`**.up`"]);
    assert_fails(net.capture(&x, ["spare"]), &["never fired", "`spare` was not called"]);
    let failing =
        Hooks::new().after("blocks.0.up", |_, _| Err(Error::other("too big"))).run(&net, || net.call(&x));
    assert_fails(failing, &["blocks.0.up: Linear(", "in a hook: too big"]);
    Ok(())
}

#[derive(Cell)]
struct Double;

impl Forward for Double {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x * 2
    }
}

#[test]
fn unit_layers_have_their_own_paths() -> Result<()> {
    #[derive(Cell)]
    struct Units {
        first: Relu,
        second: Relu,
        a: Box<Double>,
        b: Box<Double>,
        list: Sequential,
    }
    impl Forward for Units {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            let x = x.apply(&self.second)?.apply(&self.a)?.apply(&self.b)?.apply(&self.first)?;
            x.apply(&self.list)?.apply(&self.list)?.apply(&Double)
        }
    }
    let net = Units {
        first: Relu,
        second: Relu,
        a: Box::new(Double),
        b: Box::new(Double),
        list: sequential![Double, Double],
    };
    let (_, taps) = net.capture(&Tensor::ones([1])?, ["first", "second", "a", "b", "list.*", "list.1"])?;
    let taps: Vec<_> = taps.iter().map(|(path, tap)| (path.as_str(), values(tap)[0])).collect();
    let expected = [
        ("second", 1.0),
        ("a", 2.0),
        ("b", 4.0),
        ("first", 4.0),
        ("list.0", 8.0),
        ("list.1", 16.0),
        ("list.0#1", 32.0),
        ("list.1#1", 64.0),
    ];
    assert_eq!(taps, expected);
    Ok(())
}

#[test]
fn the_first_nan_is_blamed_on_the_cell_that_made_it() -> Result<()> {
    #[derive(Cell)]
    struct Logs(Tanh);
    impl Forward for Logs {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.log()?.apply(&self.0)
        }
    }
    let net = sequential![fine: Tanh, inner: sequential![logs: Logs(Tanh)], bn: BatchNorm1d::new(1)];
    assert_eq!(net.find_nan(&Tensor::full([2, 1], 1.0)?)?, None);
    assert_eq!(net.find_nan(&Tensor::full([2, 1], -1.0)?)?.as_deref(), Some("inner.logs"));
    assert_eq!(values(&net.state_dict()?["bn.running_mean"]), [0.0]);
    assert_fails(net.find_nan(&Tensor::full([2, 1], f64::NAN)?), &["input"]);
    Ok(())
}

/// `a * b`, with a backward pass that is right for `factor` 1.
#[derive(Clone, Copy, Cell)]
struct Product {
    factor: f64,
    gradients: usize,
}

impl Operation for Product {
    const NAME: &str = "product";

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        (inputs[0] == inputs[1])
            .then(|| inputs[0].clone())
            .ok_or_else(|| Error::new(ErrorKind::Shape, "the shapes differ"))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (a, b) = (inputs[0].to_vec::<f64>()?, inputs[1].to_vec::<f64>()?);
        Tensor::from_vec(a.iter().zip(b).map(|(a, b)| a * b).collect(), inputs[0].shape())
    }

    fn backward(&self, inputs: &[Tensor], _: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>> {
        Ok([Some((gradient * &inputs[1])?), Some(((gradient * &inputs[0])? * self.factor)?)]
            [..self.gradients]
            .to_vec())
    }
}

impl Forward<(Tensor, Tensor)> for Product {
    fn forward(&self, (a, b): &(Tensor, Tensor)) -> Result<Tensor> {
        Tensor::custom(*self, &[a, b])
    }
}

#[test]
fn a_custom_operation_has_a_rule_and_a_checked_backward_pass() -> Result<()> {
    let (right, pair) =
        (Product { factor: 1.0, gradients: 2 }, (Tensor::randn([3, 2])?, Tensor::randn([3, 2])?));
    right.check_gradients(&pair)?;
    let wrong = Product { factor: 1.01, ..right }.check_gradients(&pair).unwrap_err().to_string();
    assert!(wrong.contains("input 1") && !wrong.contains("input 0"), "{wrong}");
    assert_fails(
        Product { gradients: 1, ..right }.check_gradients(&pair),
        &["backward pass of product", "1 gradients for 2 inputs"],
    );

    let any = Tensor::symbolic(shape!["n", 2]);
    assert_eq!(right.call(&(any.clone(), any.clone()))?.shape(), any.shape());
    assert_fails(right.call(&(any, pair.0)), &["Product(", "([n, 2], [3, 2])", "the shapes differ"]);
    Ok(())
}

#[test]
fn the_gradient_check_copes_with_noise_and_state_and_finds_a_detach() -> Result<()> {
    seed(5);
    let x = Tensor::randn([6, 3])?;
    let noise = Lambda::new(|x| x * Tensor::randn(x.shape())?);
    let net =
        sequential![block(3), BatchNorm1d::new(3), Dropout::new(0.3), noise, Lambda::new(|x| x.softmax(-1))];
    net.check_gradients(&x)?;
    assert_eq!(values(&net.state_dict()?["1.running_mean"]), [0.0; 3]);
    assert_fails(Lambda::new(|x| (x - (x.detach() * 2)?)? * 1e-6).check_gradients(&x), &["input 0"]);
    let leaky = sequential![fc: Linear::new(3, 3), half: Lambda::new(|x| x * x.detach())];
    assert_fails(leaky.check_gradients(&x), &["`fc.weight`", "`fc.bias`", "input 0"]);
    Ok(())
}

#[test]
fn many_inputs_each_get_their_gradient() -> Result<()> {
    let parts: Vec<Param> = (0..40).map(|_| Param::new([1], Init::ones())).collect();
    let (_, grads) = parts.value_and_grad(|parts| {
        let parts = parts.iter().map(|part| part.tensor()?.exp()?.log()).collect::<Result<Vec<_>>>()?;
        (Tensor::cat(&parts, 0)? * Tensor::arange(40)?)?.sum(..)
    })?;
    assert!(
        grads.iter().zip(0..).all(|((_, gradient), i)| (values(gradient)[0] - i as f32).abs() < 1e-4)
            && grads.len() == 40
    );
    Ok(())
}

#[test]
fn a_gradient_check_sees_a_small_output_and_passes_over_masked_elements() -> Result<()> {
    #[derive(Cell)]
    struct WithSideLoss(Linear);
    impl Forward<Tensor, (Tensor, Tensor)> for WithSideLoss {
        fn forward(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
            let y = x.apply(&self.0)?;
            Ok(((&y * 640)?, ((y.detach() * &y)?.mean(..)? * 0.01)?))
        }
    }
    seed(0);
    let x = Tensor::randn([8, 4, 4])?;
    assert_fails(WithSideLoss(Linear::new(4, 4)).check_gradients(&x), &["`0.bias`", "float output 1"]);
    #[derive(Cell)]
    struct Cancelling;
    impl Forward<Tensor, (Tensor, Tensor)> for Cancelling {
        fn forward(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
            Ok(((x * 3.7)?, (((x * 3.7)? / 3.7)? - x)?))
        }
    }
    (0..5).try_for_each(|_| Cancelling.check_gradients(&(Tensor::randn([4, 4])? * 255)?))?;
    for fill in [-1e9, f64::NEG_INFINITY] {
        Lambda::new(move |x| x.masked_fill(&Tensor::ones([4, 4])?.triu(1)?.gt(0)?, fill))
            .check_gradients(&x)?;
    }
    Ok(())
}

#[test]
fn looking_for_nan_uses_up_no_masks() -> Result<()> {
    let ([mut model, mut untouched], x) = ([0.5; 2].map(Dropout::new), Tensor::ones([64])?);
    model.reseed(0);
    untouched.reseed(0);
    model.find_nan(&x)?;
    assert_eq!(model.call(&x)?.to_vec::<f32>()?, untouched.call(&x)?.to_vec::<f32>()?);
    Ok(())
}
