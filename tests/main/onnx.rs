//! Export to ONNX. `.ci/checks/onnx.sh` runs what goes through `export_with_runs` in ONNX Runtime.

use layers_core::prelude::*;

use crate::checkpoint_support::{TiedPair, conv_model, scratch};
use crate::common::assert_fails;
use crate::onnx_support::{
    GraphProto, TensorProto, export_into, export_with_runs, exported, kept_in, read_graph,
};

/// Exports a layer of one input, to be run on random inputs of these sizes.
fn export_layer<Out: Tensors>(
    name: &str,
    mut model: impl Forward<Tensor, Out>,
    shape: Shape,
    runs: &[&[usize]],
) -> Result<()> {
    seed(0);
    model.eval();
    let runs = runs.iter().map(|&sizes| Tensor::randn(sizes)).collect::<Result<Vec<_>>>()?;
    export_with_runs(name, &model, &Tensor::symbolic(shape), &runs, &OnnxOptions::new())
}

fn count(graph: &GraphProto, operator: &str) -> usize {
    graph.nodes.iter().filter(|node| node.operator == operator).count()
}

/// Gives its inputs back, one of them twice, with their sum and a constant.
#[derive(Cell)]
struct Passes;

impl Forward<(Tensor, Tensor), [Tensor; 5]> for Passes {
    fn forward(&self, (a, b): &(Tensor, Tensor)) -> Result<[Tensor; 5]> {
        let sum = (a.sum(..)? + b.sum(..)?)?;
        Ok([a.clone(), b.clone(), sum.clone(), sum, Tensor::scalar(7_i64)])
    }
}

#[test]
fn nodes_have_paths_and_weights_have_keys() -> Result<()> {
    let model = sequential![stem: conv_model(), flat: Flatten, tied: TiedPair::new(3)];
    let weights = model.state_dict()?;
    let graph = exported(model, &Tensor::symbolic([1, 2, 3, 3]), &OnnxOptions::new())?;
    let nodes: Vec<_> = graph.nodes.iter().map(|node| &node.name).collect();
    let expected = [
        "stem.0/Conv",
        "stem.1/Relu",
        "stem.2/BatchNormalization",
        "flat/Reshape",
        "tied.first/Gemm",
        "tied.second/Gemm",
    ];
    assert_eq!(nodes, expected);
    assert_eq!((&*graph.inputs[0].name, &*graph.outputs[0].name), ("input", "output"));

    let mut keys = Vec::new();
    for TensorProto { name, data, .. } in
        graph.initializers.iter().filter(|it| !it.name.starts_with("constant"))
    {
        assert!(
            weights[name].to_vec::<f32>()?.iter().flat_map(|it| it.to_le_bytes()).eq(data.iter().copied())
        );
        keys.push(name);
    }
    assert_eq!((keys.len(), &**keys[6]), (7, "tied.first.weight"));
    Ok(())
}

#[test]
fn inputs_outputs_and_their_axes_are_named() -> Result<()> {
    let input = (Tensor::symbolic(shape!["batch", "_"]), Tensor::symbolic(shape!["_"]));
    let named = OnnxOptions::new().input_names(["a", "b"]).output_names(["p", "q", "r", "s", "t"]);
    let graph = exported(Passes, &input, &named)?;
    assert!(
        graph.inputs.iter().chain(&graph.outputs).map(|it| &it.name).eq(["a", "b", "p", "q", "r", "s", "t"])
    );
    let types: Vec<_> = graph.outputs.iter().map(|it| String::from_utf8_lossy(&it.value_type)).collect();
    assert!(types[0].contains("batch") && types[0].contains("a_axis_1") && types[1].contains("b_axis_0"));
    let run = |a, b| Ok::<_, Error>((Tensor::randn([a, 2])?, Tensor::randn([b])?));
    export_with_runs("passes", &Passes, &input, &[run(1, 3)?, run(4, 0)?], &named)?;

    let refused = |options: OnnxOptions, parts| assert_fails(exported(Passes, &input, &options), parts);
    refused(OnnxOptions::new().input_names(["a"]), &["2 tensors", "input_names"]);
    refused(named.clone().input_names(["a", "p"]), &["\"p\""]);
    refused(named.input_names(["a", ""]), &["empty"]);
    Ok(())
}

#[test]
fn computed_sizes_become_arithmetic() -> Result<()> {
    let heads = Lambda::new(|x| {
        let [n, width] = x.dims()?;
        x.reshape(shape![n, 2, width / 2])?.transpose(1, 2)?.repeat([1, 2, 1])?.flatten(0, 1)? * (width * n)
    });
    export_layer("sizes.heads", heads, shape!["n", "width"], &[&[3, 4], &[1, 10], &[0, 2]])?;
    let rounding = Lambda::new(|x| {
        let n = x.dim(0)?;
        (x + (n - 9) / 4)? + (n / (2 - n * 3) + n.div_ceil(3).min(2) + (n - 3).max(1) * n)
    });
    export_layer("sizes.rounding", rounding, shape!["n"], &[&[1], &[4], &[5], &[14]])?;
    export_layer("sizes.repeat_none", Lambda::new(|x| x.repeat([0, 1])), shape![1, 2], &[&[1, 2]])?;
    let none_of_each = Lambda::new(|x| Tensor::cat(&[x.repeat_interleave(0, 1)?, x.clone()], 1));
    export_layer("sizes.repeat_none_of_each", none_of_each, shape!["n", 1], &[&[3, 1]])?;
    export_layer("sizes.roll", Lambda::new(|x| x.roll(1, 1)), shape![2, "t"], &[&[2, 1], &[2, 5]])?;
    for mode in ["nearest", "bilinear"] {
        let slightly = Upsample::scale_factor(1.05).mode(mode);
        let runs: &[&[usize]] = &[&[1, 2, 7, 10], &[1, 2, 21, 3]];
        export_layer(&format!("sizes.unchanged-{mode}"), slightly, shape![1, 2, "h", "w"], runs)?;
    }
    let solved = Lambda::new(|x| x.narrow(1, 0, (x.dim(1)? - x.dim(0)?) / 2));
    let (n, k) = (Dim::from("n"), Dim::from("k"));
    export_layer("sizes.solved", solved, shape![n, 2 * k + n + 1], &[&[1, 6], &[3, 14]])?;

    let graph = exported(Linear::new(4, 1), &Tensor::symbolic(shape!["width"]), &OnnxOptions::new())?;
    assert_eq!(graph.doc, "Assumes width == 4.");
    Ok(())
}

#[test]
fn ceil_mode_holds_at_every_size() -> Result<()> {
    let sizes: Vec<[usize; 4]> = (3..10).map(|size| [1, 2, size, 12 - size]).collect();
    let runs: Vec<&[usize]> = sizes.iter().map(|it| &it[..]).collect();
    for (kernel, stride, padding) in [(2, 2, 0), (2, 2, 1), (3, 2, 1), (3, 3, 1), (1, 3, 0)] {
        let max = MaxPool2d::new(kernel).stride(stride).padding(padding).ceil_mode(true);
        let average = || AvgPool2d::new(kernel).stride(stride).padding(padding).ceil_mode(true);
        let pools = sequential![max: max, mean: average(), own: average().count_include_pad(false)];
        for (kind, pool) in pools.keys().zip(pools.iter()) {
            let name = format!("ceil.{kind}-{kernel}-{stride}-{padding}");
            let graph =
                exported(pool.share(), &Tensor::symbolic(shape![1, 2, "h", "w"]), &OnnxOptions::new())?;
            assert!(!graph.doc.contains("=="), "{name} holds at some sizes only: {}", graph.doc);
            // Runtimes agree on `ceil_mode` only for a maximum whose last window cannot start in the padding.
            let is_agreed = kind == "max" && padding + stride <= kernel;
            let pools = graph.nodes.iter().filter(|node| node.operator.ends_with("Pool"));
            let rounds_up = pools.map(|node| node.integer("ceil_mode") == Some(1)).max();
            assert_eq!(rounds_up, Some(is_agreed), "{name}");
            export_layer(&name, pool.share(), shape![1, 2, "h", "w"], &runs)?;
            export_layer(&format!("{name}-known"), pool.share(), runs[2].into(), &runs[2..3])?;
        }
    }
    Ok(())
}

#[test]
fn narrow_types_export() -> Result<()> {
    // The numbers are those of ONNX's `TensorProto.DataType`.
    for (dtype, number) in [(DType::F16, 10), (DType::BF16, 16), (DType::U8, 2), (DType::Bool, 9)] {
        let through = Lambda::new(move |x| {
            let x = (x * 40)?.abs()?.round()?.to_dtype(dtype)?;
            let mixed = x.gt(30)?.where_cond(&x, x.flip(0)?)?.maximum(x.new_full([1], 1.0)?)?;
            Tensor::cat(&[mixed.max_keepdim(0)?.expand([2, 3])?, mixed], 0)?.to_dtype(DType::F32)
        });
        let graph = exported(through.share(), &Tensor::symbolic(shape!["n", 3]), &OnnxOptions::new())?;
        let casts = graph.nodes.iter().filter(|node| node.operator == "Cast");
        let targets: Vec<_> = casts.filter_map(|node| node.integer("to")).collect();
        assert!(targets.contains(&number), "{dtype} is cast to {targets:?}");
        export_layer(&format!("dtype.{dtype}"), through, shape!["n", 3], &[&[2, 3], &[5, 3]])?;
    }
    let out_of_range = Lambda::new(|x| (x * 400)?.round()?.to_dtype(DType::U8)?.to_dtype(DType::F32));
    export_layer("dtype.saturated", out_of_range, shape!["n", 3], &[&[2, 3], &[5, 3]])
}

#[test]
fn random_numbers_export_and_unused_work_does_not() -> Result<()> {
    let noisy = Lambda::new(|x| {
        x.exp()?;
        (x + (Tensor::randn(x.shape())? * 0)?)? + Tensor::rand(x.shape())?.floor()?
    });
    let graph = exported(noisy.share(), &Tensor::symbolic([2]), &OnnxOptions::new())?;
    assert!(
        graph.nodes.iter().any(|it| it.name == "RandomNormalLike")
            && graph.nodes.iter().all(|it| it.name != "Exp")
    );
    export_layer("random", noisy, shape!["n"], &[&[2], &[7]])
}

#[test]
fn a_gradient_in_forward_exports() -> Result<()> {
    #[derive(Cell)]
    struct Forces(Sequential);
    impl Forward for Forces {
        fn forward(&self, positions: &Tensor) -> Result<Tensor> {
            grad(positions, |positions| self.0.call(positions)?.sum(..))
        }
    }
    seed(0);
    let model = Forces(sequential![Linear::new(3, 8), Tanh, Linear::new(8, 5), Gelu, Linear::new(5, 1)]);
    let graph = exported(model.share(), &Tensor::symbolic(shape!["n", 3]), &OnnxOptions::new())?;
    assert_eq!(graph.outputs[0].value_type, graph.inputs[0].value_type);
    // Three products lead back. Of those that lead forward, the last is only needed for the energy.
    assert_eq!(count(&graph, "Gemm") + count(&graph, "MatMul"), 5);
    export_layer("gradient.mlp", model, shape!["n", 3], &[&[1, 3], &[4, 3]])
}

#[test]
fn detach_keeps_the_value_and_stops_the_gradient() -> Result<()> {
    let value = Lambda::new(|x| x.sin()?.detach() * x);
    let slope = Lambda::new(|x| grad(x, |x| (x.sin()?.detach() * x)?.sum(..)));
    for (name, model) in [("detach.value", value), ("detach.gradient", slope)] {
        let graph = exported(model.share(), &Tensor::symbolic(shape!["n"]), &OnnxOptions::new())?;
        assert_eq!([count(&graph, "Sin"), count(&graph, "Cos")], [1, 0], "{name}");
        export_layer(name, model, shape!["n"], &[&[2], &[7]])?;
    }
    Ok(())
}

#[test]
fn weights_can_go_to_a_second_file() -> Result<()> {
    let ((folder, _), mut model) = (scratch(), sequential![Linear::new(33, 20), Linear::new(20, 40)]);
    let (input, external) = (Tensor::symbolic(shape!["n", 33]), OnnxOptions::new().external_data(true));
    model.eval();
    model.export_onnx_with(&input, folder.path().join("net.onnx"), &external)?;
    let size = |name| folder.path().join(name).metadata().unwrap().len();
    assert!(size("net.onnx") < 1024 && size("net.onnx.data") == 4096 + 20 * 40 * 4);
    export_with_runs(
        "external",
        &model,
        &input,
        &[Tensor::randn([1, 33])?, Tensor::randn([3, 33])?],
        &external,
    )
}

#[test]
#[ignore = "it writes 2 GB; .ci/checks/onnx.sh runs it"]
fn a_model_over_2_gb_gets_a_second_file() -> Result<()> {
    #[derive(Cell)]
    struct Tables(Vec<Param>);
    impl Forward for Tables {
        fn forward(&self, rows: &Tensor) -> Result<Tensor> {
            let parts = self.0.iter().map(|table| table.tensor()?.index_select(0, rows));
            Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 1)
        }
    }
    let mut model =
        Tables((0..17).map(|value| Param::new([1 << 22, 8], Init::constant(value.into()))).collect());
    model.eval();
    let rows = Tensor::symbolic(shape!["n"]).to_dtype(DType::I64)?;
    let (scratch, _) = scratch();
    let folder = kept_in().unwrap_or_else(|| scratch.path().into());
    export_into(
        &folder,
        "large",
        &model,
        &rows,
        &[Tensor::arange(1)?, Tensor::arange(3)?],
        &OnnxOptions::new(),
    )?;

    assert_eq!(folder.join("large.onnx.data").metadata()?.len(), 17 * (1 << 22) * 8 * 4);
    let graph = read_graph(&std::fs::read(folder.join("large.onnx"))?);
    let tables: Vec<_> = graph.initializers.iter().filter(|it| !it.name.starts_with("constant")).collect();
    assert_eq!(tables.len(), 17);
    assert!(tables.iter().all(|it| it.data.is_empty() && it.external_data[0].value == "large.onnx.data"));
    Ok(())
}

#[test]
fn training_mode_is_refused() {
    let ((_folder, path), x) = (scratch(), Tensor::symbolic([1, 2, 3, 3]));
    let mut model = conv_model();
    assert_fails(model.export_onnx(&x, &path), &["the model is in training mode", "eval()"]);
    model.eval();
    model.push(Dropout::new(0.5));
    assert_fails(model.export_onnx(&x, &path), &["`3` is in training mode"]);

    let inline = Lambda::new(|x| x.apply(&Dropout::new(0.5)));
    assert_fails(inline.export_onnx(&x, &path), &["Dropout", "make it a field"]);
    let total = Buffer::new([1], Init::zeros());
    let counting = Lambda::new(move |x| total.update(&x.sum(..)?.unsqueeze(0)?).map(|()| x.clone()));
    assert_fails(counting.export_onnx(&x, &path), &["updates a buffer"]);
    assert_fails(Relu.export_onnx(&x, path.join("")), &["is a folder"]);
    assert!(!path.exists());
}

#[test]
fn what_cannot_be_exported_is_named_with_its_path() {
    struct Opaque;
    impl Operation for Opaque {
        const NAME: &str = "opaque";
        fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
            Ok(inputs[0].clone())
        }
        fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
            Ok(inputs[0].clone())
        }
        fn backward(&self, _: &[Tensor], _: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>> {
            Ok(vec![Some(gradient.clone())])
        }
    }
    let mut hidden = Linear::new(2, 2);
    hidden.freeze();
    for (layer, parts) in [
        (Lambda::new(|x| Tensor::custom(Opaque, &[x])), ["`opaque`", "no ONNX operator"]),
        (Lambda::new(|x| x.narrow(0, 0, x.dim(0)?.map("isqrt", usize::isqrt))), ["`slice`", "isqrt(n)"]),
        (Lambda::new(|x| x.narrow(0, 0, "k")), ["`k`", "cannot be read from the inputs"]),
        (Lambda::new(move |x| hidden.call(x)), ["`linear`", "must be a field"]),
        (Lambda::new(|x| x * x.sum(..)?.item::<f32>()?), ["item", "symbolic"]),
    ] {
        let result = exported(
            sequential![body: sequential![odd: layer]],
            &Tensor::symbolic(shape!["n", 2]),
            &OnnxOptions::new(),
        );
        assert_fails(result, &["body.odd", parts[0], parts[1]]);
    }
}
