//! What a symbolic call assumes, and what an export leaves on the disk. `.ci/checks/onnx.sh` shows that ONNX Runtime
//! refuses each input that is listed as refused here.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use layers_core::prelude::*;

use crate::common::{assert_fails, values};
use crate::onnx_support::{export_with_runs, exported, read_graph, refuses};

type Pair = (Tensor, Tensor);

type Run = fn(&Tensor, &Tensor) -> Result<Tensor>;

#[derive(Cell)]
struct Function(#[cell(skip, default = None)] Option<Run>);

impl Forward<Pair> for Function {
    fn forward(&self, (a, b): &Pair) -> Result<Tensor> {
        self.0.expect("it is never loaded")(a, b)
    }
}

fn function(run: Run) -> Function {
    Function(Some(run))
}

fn unknown(a: Shape, b: Shape) -> Pair {
    (Tensor::symbolic(a), Tensor::symbolic(b))
}

fn pair(a: impl Into<Shape>, b: impl Into<Shape>) -> Result<Pair> {
    Ok((Tensor::randn(a)?, Tensor::randn(b)?))
}

fn conditions<In: Tensors, Out: Tensors>(model: &impl Forward<In, Out>, input: &In) -> Result<Vec<String>> {
    Ok(model.summary(input)?.conditions().map(|(_, condition)| condition.to_string()).collect())
}

/// Exports `model`, and gives what its graph checks.
fn checks<In: Tensors, Out: Tensors>(
    name: &str,
    mut model: impl Forward<In, Out>,
    input: &In,
    (runs, refused): (&[In], &[In]),
) -> Result<Vec<String>> {
    let name = format!("checks.{name}");
    model.eval();
    export_with_runs(&name, &model, input, runs, &OnnxOptions::new())?;
    refuses(&name, refused)?;
    let nodes = exported(model, input, &OnnxOptions::new())?.nodes;
    Ok(nodes
        .iter()
        .filter_map(|node| Some(node.name.split_once("assumes(")?.1.rsplit_once(')')?.0.to_owned()))
        .collect())
}

#[test]
fn a_branch_on_unknown_sizes_is_a_condition_and_a_check() -> Result<()> {
    let model = function(|a, b| if a.dim(0)? != b.dim(0)? { a * 2 } else { a + b });
    let input = unknown(shape!["n"], shape!["m"]);
    assert_eq!(conditions(&model, &input)?, ["n != m"]);
    assert_eq!(checks("branch", model, &input, (&[pair([2], [3])?], &[pair([3], [3])?]))?, ["n != m"]);

    let single = function(|a, _| {
        let doubled = (a * 2)?;
        Ok(if a.dim(0)? == 1 { a.clone() } else { doubled })
    });
    assert_eq!(checks("single", single, &input, (&[pair([0], [1])?], &[pair([1], [2])?]))?, ["n != 1"]);

    let listed = function(|a, b| a * i32::from(b.shape().contains(&a.numel())));
    assert_eq!(conditions(&listed, &unknown(shape!["n", 2], shape![7, "m"]))?, ["m != 2 * n"]);
    Ok(())
}

#[test]
fn shapes_that_were_taken_to_differ_may_do_so_on_any_axis() -> Result<()> {
    let model = || function(|a, b| if a.shape() == b.shape() { a + b } else { a.sum(..) });
    let input = unknown(shape!["n", 2, "h"], shape!["m", 2, "w"]);
    let (runs, same) =
        ([pair([1, 2, 3], [1, 2, 4])?, pair([1, 2, 3], [2, 2, 3])?], pair([1, 2, 3], [1, 2, 3])?);
    assert_eq!(checks("shapes", model(), &input, (&runs, &[same]))?, ["n != m or h != w"]);

    let (_, condition) = model().summary(&input)?.conditions().next().unwrap();
    let holds =
        |sizes: [usize; 4]| condition.holds(&shape!["n", "m", "h", "w"].bind(sizes).unwrap()).unwrap();
    assert_eq!([[1, 1, 3, 4], [1, 2, 3, 3], [1, 1, 3, 3]].map(holds), [true, true, false]);

    let n = Dim::from("n");
    for settled in [shape![n, 2], shape!["m", 3], shape!["m"], shape![n + 1, 2]] {
        assert!(conditions(&model(), &unknown(shape![n, 2], settled))?.is_empty());
    }
    Ok(())
}

#[test]
fn a_graph_that_no_input_could_pass_is_refused() {
    let model = function(|a, b| (a + b)? * if a.dim(0)? == b.dim(0)? { 1 } else { 2 });
    let result = exported(model, &unknown(shape!["n"], shape!["m"]), &OnnxOptions::new());
    assert_fails(result, &["n != m", "give them one name"]);

    let opaque = function(|a, _| a * i32::from(a.dim(0)?.map("isqrt", usize::isqrt) == 3));
    let result = exported(opaque, &unknown(shape!["n"], shape!["m"]), &OnnxOptions::new());
    assert_fails(result, &["isqrt(n) != 3", "closure"]);
}

#[test]
fn sizes_that_were_taken_to_agree_are_checked() -> Result<()> {
    let mean = || function(|a, b| (a + b).and_then(|y| y.sum(0)? / y.dim(0)?));
    let (runs, refused) = ([pair([3], [3])?, pair([1], [1])?], [pair([1], [3])?]);
    let n = Dim::from("n");
    assert_eq!(checks("broadcast", mean(), &unknown(shape![n], shape!["m"]), (&runs, &refused))?, ["n == m"]);
    assert_eq!(
        checks("one-name", mean(), &unknown(shape![n], shape![n]), (&runs, &refused))?,
        ["axis 0 of input_1 is n"]
    );

    let by_size = || function(|a, b| a.sum(0)? + (b.dim(0)? % 2 + b.dim(0)?.min(2)));
    let (runs, refused) = ([pair([2], [4])?], [pair([2], [5])?]);
    assert_eq!(checks("double", by_size(), &unknown(shape![n], shape![2 * n]), (&runs, &refused))?.len(), 1);
    let input = unknown(shape!["m"], shape![2 * n + 2]);
    assert_eq!(checks("even", by_size(), &input, (&runs, &[pair([2], [5])?, pair([2], [0])?]))?.len(), 1);

    let cut = function(|a, _| a.narrow(0, 1, 3));
    let input = unknown(shape![n], shape![Dim::from("m") / 2 + n]);
    assert_eq!(checks("narrow", cut, &input, (&[pair([4], [3])?], &[pair([3], [3])?]))?, ["n >= 4"]);
    Ok(())
}

#[test]
fn the_librarys_own_shortcuts_assume_nothing() -> Result<()> {
    let model = function(|a, b| {
        let [n, _, h, w] = a.dims()?;
        let padded = a.pad([w % 2, 0.into()], 0.0)?.repeat([n, 1.into(), 1.into(), 1.into()])?;
        let sorted = padded.slice_by(2, 1.., 2)?.sort(3, true)?.0.reshape(shape![-1])?;
        let seen = KvCache::from_tensors(b, b).attend(
            a,
            a,
            a,
            AttentionOptions::new().is_causal(true).scale(1.0),
        )?;
        (sorted.sum(..)? + (a * a)?.expand([n, 1.into(), h, w])?.sum(..)?)? + seen.0.sum(..)?
    });
    let input = unknown(shape!["n", 1, "h", 4], shape!["n", 1, "past", 4]);
    assert_eq!(conditions(&model, &input)?, [""; 0]);

    let resizing = function(|a, b| {
        let resized = a.interpolate(&b.shape()[2..], "bilinear", false)?;
        resized.sum(..)? + a.apply(&AdaptiveMaxPool2d::new(2))?.sum(..)?
    });
    let input = unknown(shape![1, 1, "h", "w"], shape![1, 1, "y", "x"]);
    let runs = [pair([1, 1, 2, 2], [1, 1, 2, 2])?, pair([1, 1, 1, 4], [1, 1, 3, 1])?];
    assert_eq!(checks("resizing", resizing, &input, (&runs, &[]))?, ["y >= 1", "x >= 1", "h >= 1", "w >= 1"]);

    let plain = sequential![Linear::new(2, 2), Relu];
    assert_eq!(exported(plain, &Tensor::symbolic(shape!["n", 2]), &OnnxOptions::new())?.nodes.len(), 2);
    Ok(())
}

#[test]
fn a_negative_index_fails_in_every_operation() -> Result<()> {
    let indices = |last: i64| Tensor::from_vec(vec![0, last], [2]);
    let tokens = Tensor::symbolic(shape!["t"]).to_dtype(DType::I64)?;
    let found = checks("embedding", Embedding::new(3, 2), &tokens, (&[indices(2)?], &[indices(-1)?]))?;
    assert_eq!(found, ["indices in 0..3"]);

    let input = (Tensor::symbolic(shape!["n"]), tokens);
    let with = |last| Ok::<_, Error>((Tensor::randn([3])?, indices(last)?));
    for (name, model, wrong) in [
        ("index_select", function(|x, at| x.index_select(0, at)), -1),
        ("gather", function(|x, at| x.gather(0, at)), -3),
        ("scatter", function(|x, at| x.scatter(0, at, 1)), -1),
        ("scatter_add", function(|x, at| x.scatter_add(0, at, 1)), -1),
        ("one_hot", function(|x, at| at.one_hot(x.dim(0)?)), -1),
        ("one_hot-above", function(|x, at| at.one_hot(x.dim(0)?)), 3),
        ("cross_entropy", function(|x, at| cross_entropy(&x.expand([at.dim(0)?, x.dim(0)?])?, at)), -1),
        ("nll_loss", function(|x, at| nll_loss(&x.expand([at.dim(0)?, x.dim(0)?])?, at)), -1),
    ] {
        assert_fails(model.call(&with(wrong)?), &["out of the range"]);
        let found = checks(name, model, &input, (&[with(2)?], &[with(wrong)?]))?;
        assert_eq!(found[0], "indices in 0..n", "{name}");
    }

    let x = Tensor::symbolic(shape!["n"]);
    assert_fails(x.index_select(0, &indices(-1)?), &["-1", "0..n"]);
    assert_eq!(conditions(&Lambda::new(move |x| x.index_select(0, &indices(4)?)), &x)?, ["n >= 5"]);
    Ok(())
}

#[test]
fn the_lengths_of_one_batch_are_not_exported() -> Result<()> {
    #[derive(Cell)]
    struct Mean;
    impl Forward<layers_core::data::Padded> for Mean {
        fn forward(&self, padded: &layers_core::data::Padded) -> Result<Tensor> {
            padded.values().sum(..)? / padded.lengths().iter().sum::<usize>()
        }
    }
    let padded = layers_core::data::Pad::collate_padded(vec![vec![1_f32], vec![2.0, 3.0]], 0.0)?;
    assert_eq!((values(&Mean.call(&padded)?), Mean.summary(&padded)?.rows().len()), (vec![2.0], 1));
    assert_fails(exported(Mean, &padded, &OnnxOptions::new()), &["lengths", "mask().sum(1)"]);
    Ok(())
}

/// Exports a layer whose weight, which may go to the second file, and whose bias, which stays, are all `value`.
fn export_filled(path: &Path, value: f64, external: bool) -> Result<()> {
    let mut layer = Linear::new(64, 8);
    let state =
        [("weight".into(), Tensor::full([8, 64], value)?), ("bias".into(), Tensor::full([8], value)?)];
    layer.load_state_dict(&state.into())?;
    layer.eval();
    layer.export_onnx_with(&Tensor::symbolic([1, 64]), path, &OnnxOptions::new().external_data(external))
}

/// The first bytes of the bias and of the weight, unless the model was replaced while they were read.
fn filling(path: &Path) -> Option<[Vec<u8>; 2]> {
    let model = fs::read(path).unwrap();
    let [weight, bias] = &read_graph(&model).initializers[..] else { panic!("a layer has two weights") };
    let data = fs::read(path.with_file_name(&weight.external_data[0].value));
    (fs::read(path).unwrap() == model).then(|| [bias.data[..4].to_vec(), data.unwrap()[..4].to_vec()])
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn at_every_moment_the_model_and_its_data_are_a_pair() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, is_done) = (&folder.path().join("net.onnx"), &AtomicBool::new(false));
    export_filled(path, 0.0, true)?;
    std::thread::scope(|scope| {
        let exporter = |first: u32| {
            scope.spawn(move || (first..first + 30).try_for_each(|it| export_filled(path, it.into(), true)))
        };
        let exporters = [exporter(1), exporter(100)];
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert!(filling(path).is_none_or(|[bias, weight]| bias == weight), "the pair is mixed");
            }
        });
        let results = exporters.map(|it| it.join());
        is_done.store(true, Ordering::Relaxed);
        results.into_iter().try_for_each(Result::unwrap)
    })?;
    assert_eq!(names_in(folder.path()), ["net.onnx", "net.onnx.data"]);
    Ok(())
}

#[test]
fn old_data_goes_and_other_files_stay() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |name| folder.path().join(name);
    let path = file("net.onnx");
    export_filled(&path, 1.0, true)?;
    export_filled(&path, 2.0, false)?;
    assert_eq!(names_in(folder.path()), ["net.onnx"]);

    // What an export leaves if it is killed while the spare pair stands in.
    for (external, left) in [(true, &["net.onnx", "net.onnx.data"][..]), (false, &["net.onnx"])] {
        export_filled(&path, 3.0, true)?;
        export_filled(&file("net.onnx.layers-spare"), 4.0, true)?;
        fs::rename(file("net.onnx.layers-spare"), &path)?;
        export_filled(&path, 5.0, external)?;
        assert_eq!(names_in(folder.path()), left);
        assert!(!external || filling(&path) == Some([5_f32; 2].map(|it| it.to_le_bytes().into())));
    }

    fs::write(file("net.onnx.data"), "notes")?;
    export_filled(&path, 6.0, false)?;
    assert_eq!(fs::read(file("net.onnx.data"))?, b"notes");
    Ok(())
}

#[test]
fn a_forward_that_a_graph_cannot_repeat_is_neither_compiled_nor_exported() -> Result<()> {
    let (folder, input) = (tempfile::tempdir()?, unknown(shape![2], shape![2]));
    let programs: [(Run, &str); 3] = [
        (
            |a, b| if !a.is_symbolic() && a.max(..)?.item::<f32>()? > 1.0 { Ok(b.clone()) } else { a + b },
            "if_real",
        ),
        (|a, _| a + RandomStream::seeded(1).randn([2])?, "Buffer"),
        (
            |a, _| {
                seed(1);
                a.randn_like()
            },
            "Buffer",
        ),
    ];
    for (run, mend) in programs {
        let mut model = function(run);
        model.eval();
        model.summary(&input)?;
        assert_fails(model.compile(&input), &[mend]);
        assert_fails(model.export_onnx(&input, folder.path().join("model.onnx")), &[mend]);
    }

    let checked = function(|a, b| {
        a.if_real(|a| if a.min(..)?.item::<f32>()? < 0.0 { Err(Error::other("negative")) } else { Ok(()) })?;
        a + b
    });
    let (ones, negative) = (Tensor::ones([2])?, Tensor::full([2], -1.0)?);
    assert_eq!(values(&checked.compile(&input)?.call(&(ones.clone(), ones.clone()))?), [2.0, 2.0]);
    assert_fails(checked.call(&(negative, ones)), &["negative"]);
    Ok(())
}

#[test]
fn a_forward_that_remembers_is_neither_compiled_nor_exported() -> Result<()> {
    #[derive(Cell)]
    struct Running {
        reads: bool,
        #[cell(skip, default)]
        last: std::sync::Mutex<Option<Tensor>>,
    }
    impl Forward for Running {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            let last = self.last.lock().unwrap().replace((x * 2)?).filter(|_| self.reads);
            last.map_or_else(|| x + 1, |last| x + last)
        }
    }
    let (folder, x) = (tempfile::tempdir()?, Tensor::symbolic([2]));
    let new = |reads| Running { reads, last: None.into() };
    assert_fails(new(true).compile(&x).map(drop), &["for its next call", "`KvCache`"]);
    assert_fails(new(true).export_onnx(&x, folder.path().join("a.onnx")), &["for its next call"]);
    assert_eq!(new(false).compile(&x)?.call(&Tensor::ones([2])?)?.to_vec::<f32>()?, [2.0; 2]);
    Ok(())
}

#[test]
fn a_branch_on_a_size_that_is_not_known_is_not_exported() -> Result<()> {
    let cropped = Lambda::new(|x: &Tensor| match x.dim(0)?.get_static() {
        Some(length @ 4..) => x.narrow(0, length - 3, 3),
        _ => Ok(x.clone()),
    });
    assert_fails(
        cropped.compile(&Tensor::symbolic(shape!["n"])).map(drop),
        &["`get_static()`", "`t.min(1024)`"],
    );
    assert_eq!(cropped.summary(&Tensor::symbolic(shape!["n"]))?.multiply_adds(), 0);
    assert_eq!(cropped.compile(&Tensor::symbolic([5]))?.call(&Tensor::ones([5])?)?.sizes()?, [3]);
    Ok(())
}

#[test]
fn the_first_or_last_position_of_an_unknown_size_is_broadcast() -> Result<()> {
    let model = Lambda::new(|x: &Tensor| (x - index!(x[:, -1:])?)? * x.slice(1, ..1)?);
    let plan = model.compile(&Tensor::symbolic(shape!["n", "t"]))?;
    assert_eq!(
        plan.call(&Tensor::from_vec(vec![2_f32, 3.0, 5.0], [1, 3])?)?.to_vec::<f32>()?,
        [-6.0, -4.0, 0.0]
    );
    let first_if_any = Lambda::new(|x: &Tensor| x.masked_select(&x.gt(0)?)?.slice(0, ..1));
    assert_eq!(
        first_if_any.compile(&Tensor::symbolic(shape!["n"]))?.call(&Tensor::zeros([3])?)?.sizes()?,
        [0]
    );
    Ok(())
}

#[test]
fn an_unfitted_standardize_has_a_summary_but_no_plan() -> Result<()> {
    let (model, input) = (Standardize::new(3), Tensor::symbolic(shape!["n", 3]));
    model.summary(&input)?;
    assert_fails(model.compile(&input), &["no statistics"]);
    Ok(())
}
