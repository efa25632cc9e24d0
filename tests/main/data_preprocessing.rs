//! What a model holds to predict from raw input, and what moves with an image.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use layers_core::data::{Random, read_image, write_image};
use layers_core::prelude::*;
use prost::Message;

use crate::common::{as_f64, assert_near, reloaded};
use crate::data_support::{all, assert_fails, fixture, numbers, write};
use crate::onnx_support::{export_with_runs, exported};

#[test]
fn standardize_has_the_statistics_of_scikit_learn() -> Result<()> {
    let values = vec![1e9 + 1.0, 0.1, 2.0, 1e9 + 301.0, 0.1, f64::NAN, 1e9 + 1201.0, 0.1, 6.0];
    let rows = Tensor::from_vec(values, [3, 3])?;
    let samples = from_tensors(&rows, &Tensor::zeros([3])?)?;
    let batches = samples.clone().batch(2).collate();
    for scale in
        [Standardize::fit(&samples)?, Standardize::fit(&batches)?, Standardize::fit(&InMemory::new([rows]))?]
    {
        let mut scale = reloaded(&scale)?;
        scale.reset_parameters();
        assert_near("std", &as_f64(&scale.std().tensor()?), &[260_000_f64.sqrt(), 1.0, 2.0], 1e-4);
        assert_eq!(scale.mean().tensor()?.to_vec::<f32>()?, [(1e9 + 501.0) as f32, 0.1, 4.0]);
        let x = Tensor::from_vec(vec![1e9_f32, 1.1, 8.0], [3])?;
        assert_near("output", &as_f64(&scale.call(&x)?)[1..], &[1.0, 2.0], 1e-6);
        assert_near("inverse", &as_f64(&scale.inverse(&scale.call(&x)?)?), &as_f64(&x), 1e-6);
        assert_fails(scale.call(&Tensor::zeros([3, 1])?), &["3 features"]);
    }
    let images = InMemory::new([Tensor::from_vec(vec![0f32, 2.0, 5.0, 9.0], [2, 1, 2])?]);
    let scale = Standardize::fit_along(&images, -3)?;
    assert_eq!(as_f64(&scale.call(&all(&mut images.clone().batch(1).collate())[0])?), [-1.0, 1.0, -1.0, 1.0]);
    assert_eq!(Standardize::from_init_args(&scale.cell_init_args())?.fingerprint(), scale.fingerprint());

    assert_fails(Standardize::fit_along(&images, 0), &["from the end"]);
    assert_fails(Standardize::fit(&images.clone().take(0)), &["no data"]);
    assert_fails(Standardize::fit(&images.cycle()), &["never end"]);
    assert_fails(Standardize::fit(&InMemory::new([Tensor::full([2, 1], f64::INFINITY)?])), &["feature 0"]);
    Ok(())
}

#[test]
fn a_vocabulary_numbers_names_and_gives_them_back() -> Result<()> {
    let words = reloaded(&Vocabulary::fit("b c a c b d c a".split(' '), 2))?;
    assert!(words.names().eq(["<pad>", "<unk>", "c", "a", "b"]));
    assert_eq!(words.encode(["b", "d"])?.to_vec::<i64>()?, [4, 1]);
    let classes = Vocabulary::new(["elm", "ash"])?;
    assert_eq!(classes.decode(&classes.encode(["ash", "elm"])?)?, ["ash", "elm"]);
    assert_fails(classes.id("ashh"), &["`unknown`", "did you mean `ash`"]);
    assert_fails(classes.decode(&Tensor::from_vec(vec![-1_i64], [1])?), &["no id -1"]);
    assert_fails(classes.decode(&Tensor::zeros([2])?), &["argmax"]);
    assert_eq!(classes.unknown("other").id("oak")?, 2);
    assert_fails(Vocabulary::new(["a", "a"]), &["twice"]);
    Ok(())
}

fn prepare() -> ImageTransform {
    ImageTransform::new()
        .resize_shorter(5)
        .pad(2)
        .center_crop(6, 8)
        .normalize(&[0.1, 0.2, 0.3], &[0.5])
        .grayscale()
}

/// The kept file holds this.
fn preprocessing() -> Result<Sequential> {
    let folder = tempfile::tempdir()?;
    let path = write(folder.path(), "t.csv", "id,a,b,c,y\nq,1,u,v,p\nr,3,w,v,n\n");
    let table =
        Csv::new(path).id("id").categorical(["b"]).ordinal(["c"]).label("y").fill_missing(0.5).read()?;
    Ok(sequential![
        image: prepare().resize(2, 4),
        columns: table.columns().clone(),
        scale: Standardize::fit(&table.features())?,
        classes: Vocabulary::new(["n", "p\""])?.unknown("n"),
    ])
}

#[test]
fn preprocessing_is_saved_with_the_model() -> Result<()> {
    let (model, image) = (preprocessing()?, read_image(fixture("images/rgb.png"))?);
    let kept = fixture("../checkpoint/v1-preprocessing.safetensors");
    for loaded in [reloaded(&model)?, Sequential::load(kept)?] {
        assert_eq!(loaded.fingerprint(), model.fingerprint());
        assert_eq!(as_f64(&loaded.call(&image)?), as_f64(&model.call(&image)?));
    }
    Ok(())
}

#[test]
fn a_transform_as_a_layer_gives_what_the_pipeline_does() -> Result<()> {
    let images = Tensor::rand([2, 3, 9, 14])?;
    for steps in [prepare(), ImageTransform::new().resize(17, 14), ImageTransform::new().resize(9, 3)] {
        let expected = steps.apply(&images.select(0, 1)?, &mut Random::new(0))?;
        let found = steps.call(&images)?.select(0, 1)?;
        assert_eq!(found.shape(), expected.shape());
        assert_near("layer", &as_f64(&found), &as_f64(&expected), 1e-5);
    }
    assert_fails(ImageTransform::new().random_crop(2, 2).call(&images), &["no random step"]);
    assert_fails(prepare().call(&Tensor::symbolic(shape!["n", 3, "h", "w"])), &["needs numbers"]);
    assert_fails(prepare().call(&Tensor::zeros([8, 8, 3])?), &["channels last"]);
    Ok(())
}

#[test]
fn onnx_keeps_the_names_as_metadata() -> Result<()> {
    #[derive(Message)]
    struct Model {
        #[prost(btree_map = "string, string", tag = "14")]
        metadata: std::collections::BTreeMap<String, String>,
    }
    let (folder, model) = (tempfile::tempdir()?, preprocessing()?);
    let (path, input) = (folder.path().join("m.onnx"), Tensor::symbolic(shape!["n", 3, 9, 14]));
    model.export_onnx(&input, &path)?;
    let metadata = Model::decode(&std::fs::read(path)?[..]).unwrap().metadata;
    assert!(metadata.keys().eq(["classes", "columns", "image"]));
    assert_eq!(metadata["classes"], r#"["n","p\""]"#);
    let columns: serde_json::Value = serde_json::from_str(&metadata["columns"]).unwrap();
    assert_eq!(
        columns["features"][1],
        serde_json::json!({"name": "b", "encoding": "one_hot", "categories": ["u", "w"]})
    );
    export_with_runs(
        "preprocessing",
        &model,
        &input,
        &[Tensor::rand([1, 3, 9, 14])?, Tensor::rand([2, 3, 9, 14])?],
        &OnnxOptions::new(),
    )
}

#[test]
fn onnx_names_its_ends_after_fields() -> Result<()> {
    #[derive(Tensors)]
    struct Inner {
        r#type: Tensor,
    }
    #[derive(Tensors)]
    struct Query {
        image: Tensor,
        absent: Option<Tensor>,
        views: Vec<Tensor>,
        meta: Inner,
    }
    #[derive(Tensors)]
    struct Answer {
        logits: Tensor,
        image: Tensor,
    }
    #[derive(Cell)]
    struct Net;
    impl Forward<(Query, Tensor), Answer> for Net {
        fn forward(&self, (query, x): &(Query, Tensor)) -> Result<Answer> {
            let sum = (&query.image + x)?;
            Ok(Answer { logits: sum.clone(), image: sum })
        }
    }
    let x = Tensor::symbolic(shape!["n"]);
    let query = Query {
        image: x.clone(),
        absent: None,
        views: vec![x.clone(); 2],
        meta: Inner { r#type: x.clone() },
    };
    let graph = exported(Net, &(query, x), &OnnxOptions::new())?;
    assert!(graph.inputs.iter().map(|it| &it.name).eq([
        "image",
        "views_0",
        "views_1",
        "meta_type",
        "input_4"
    ]));
    assert!(graph.outputs.iter().map(|it| &it.name).eq(["logits", "output_image"]));
    Ok(())
}

#[test]
fn a_derived_buffer_follows_the_model_and_is_in_no_file() -> Result<()> {
    static COMPUTED: AtomicUsize = AtomicUsize::new(0);
    #[derive(Cell)]
    struct Thirds {
        width: usize,
        table: DerivedBuffer,
    }
    impl Forward for Thirds {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + self.table.get_or_init(self.width, |width| {
                COMPUTED.fetch_add(1, SeqCst);
                Tensor::arange(width)?.to_dtype(DType::F64)? / 3.0
            })?
        }
    }
    let (mut model, x) = (Thirds::from_init_args("Thirds(width=2)")?, Tensor::zeros([2])?);
    assert_eq!(model.call(&Tensor::symbolic([2]))?.dtype(), DType::F32);
    for _ in 0..3 {
        assert_eq!(model.call(&x)?.to_vec::<f32>()?, [0.0, 1.0 / 3.0]);
    }
    assert_eq!(COMPUTED.load(SeqCst), 2);
    assert_eq!(as_f64(&model.compile(&x)?.call(&x)?), as_f64(&model.call(&x)?));
    assert_eq!(exported(model.share(), &x, &OnnxOptions::new())?.initializers.len(), 1);

    let (shared, copy) = (model.share(), model.duplicate());
    model.set_dtype(DType::F64)?;
    for model in [&model, &shared, &reloaded(&model)?] {
        assert_eq!(model.call(&x)?.to_vec::<f64>()?, [0.0, 1.0 / 3.0]);
    }
    assert_eq!(copy.call(&x)?.dtype(), DType::F32);
    model.set_device(crate::common::device())?;
    assert_eq!(model.table.get_or_init([1], Tensor::zeros)?.device(), crate::common::device());

    let folder = tempfile::tempdir()?;
    model.save(folder.path().join("m"))?;
    assert!(read_tensors(folder.path().join("m"))?.is_empty());
    Ok(())
}

#[test]
fn an_image_is_moved_with_its_mask_and_boxes() -> Result<()> {
    let inside = |at: usize| (2..5).contains(&(at / 10)) && (1..7).contains(&(at % 10));
    let mask = Tensor::from_vec((0..80).map(|at| 7 * i64::from(inside(at))).collect(), [8, 10])?;
    let image = mask.to_dtype(DType::F32)?.unsqueeze(0)?;
    let boxes = Boxes(Tensor::from_vec(vec![1_i64, 2, 7, 5], [1, 4])?);
    let steps =
        ImageTransform::new().pad(2).random_crop(7, 9).random_horizontal_flip(0.5).random_vertical_flip(0.5);
    let data = InMemory::new(vec![(image, (boxes, mask)); 40]);
    for (image, (Boxes(boxes), mask)) in all(&mut data.clone().transform(steps.normalize(&[0.0], &[7.0]), 0))
    {
        let [left, top, right, bottom] = as_f64(&boxes)[..] else { panic!("{boxes:?}") };
        let is_boxed = |at: usize| {
            (top..bottom).contains(&((at / 9) as f64)) && (left..right).contains(&((at % 9) as f64))
        };
        assert_eq!(as_f64(&image), Vec::from_iter((0..63).map(|at| f64::from(u8::from(is_boxed(at))))));
        assert_eq!(mask.to_vec::<i64>()?, Vec::from_iter(as_f64(&image).iter().map(|it| 7 * *it as i64)));
    }
    let (_, (boxes, masks)) =
        all(&mut data.transform(ImageTransform::new().resize(4, 15), 0).batch(40).collate()).remove(0);
    assert_eq!((&as_f64(&boxes)[..4], masks.sizes()?), (&[1.5, 1.0, 10.5, 2.5][..], vec![40, 4, 15]));

    // PyTorch's `nearest-exact`.
    let row = Tensor::from_vec(vec![0f32, 10.0, 20.0, 30.0, 40.0], [1, 1, 5])?;
    for (width, expected) in [(2, &[10.0, 30.0][..]), (7, &[0.0, 10.0, 10.0, 20.0, 30.0, 30.0, 40.0])] {
        let mut resized =
            InMemory::new([(row.clone(), row.clone())]).transform(ImageTransform::new().resize(1, width), 0);
        assert_eq!(as_f64(&all(&mut resized)[0].1), expected);
    }
    Ok(())
}

fn flipped<L: Tensors + Clone + Send + Sync>(label: L) -> Result<L> {
    let flip = ImageTransform::new().random_horizontal_flip(1.0);
    Ok(InMemory::new([(Tensor::ones([1, 2, 3])?, label)]).transform(flip, 0).next()?.unwrap().1)
}

#[test]
fn masks_and_boxes_move_wherever_they_are_in_a_label() -> Result<()> {
    #[derive(Clone, Tensors)]
    struct Target {
        name: String,
        boxes: Vec<Boxes>,
        mask: Option<Tensor>,
        kept: Unmoved,
    }
    let mask = Tensor::from_vec(Vec::from_iter(0..6_i64), [2, 3])?;
    let boxes = vec![Boxes(Tensor::from_vec(vec![0f32, 0.0, 1.0, 2.0], [1, 4])?)];
    let target =
        flipped(Target { name: "a".into(), boxes, mask: Some(mask.clone()), kept: Unmoved(mask.clone()) })?;
    assert_eq!((&*target.name, as_f64(&target.boxes[0].0)), ("a", vec![2.0, 0.0, 3.0, 2.0]));
    assert_eq!(as_f64(&target.kept.0), as_f64(&mask));
    for moved in [
        target.mask.unwrap(),
        flipped((mask.clone(), std::path::PathBuf::new()))?.0,
        flipped((1_usize, 1f32, mask.clone()))?.2,
        flipped((mask.clone(), mask.clone(), mask.clone()))?.2,
        flipped(vec![mask.clone()])?.remove(0),
    ] {
        assert_eq!(moved.to_vec::<i64>()?, [2, 1, 0, 5, 4, 3]);
    }
    Ok(())
}

#[test]
fn a_label_that_may_have_to_move_is_not_left_behind() -> Result<()> {
    let corners = Tensor::from_vec(vec![0f32, 0.0, 1.0, 2.0], [1, 4])?;
    assert_eq!(flipped(Boxes(Tensor::zeros([0, 4])?))?.0.sizes()?, [0, 4]);
    for sizes in [vec![], vec![4], vec![7], vec![1, 7], vec![1, 1]] {
        let label = Tensor::rand(sizes)?;
        assert_eq!(as_f64(&flipped(label.clone())?), as_f64(&label));
    }
    for sizes in [vec![1, 4], vec![1, 4, 6], vec![3, 2], vec![5, 5]] {
        assert_fails(flipped((0_i64, Tensor::zeros(sizes)?)), &["`Boxes(label)`", "`Unmoved(label)`"]);
    }
    for flat in [Tensor::arange(6)?, Tensor::rand([1, 6])?] {
        assert_fails(flipped(flat), &["a number for each pixel", "`Unmoved(label)`"]);
    }
    assert_eq!(as_f64(&flipped(Tensor::full([6], -0.5)?)?), [-0.5; 6]);
    assert_fails(flipped(Boxes((&corners / 4.0)?)), &["expects pixels", "width, 3"]);
    assert_fails(flipped(Boxes(corners.flip(1)?)), &["left, top, right and bottom"]);
    assert_fails(flipped(Tensor::zeros([2, 3, 1])?), &["channels last"]);
    Ok(())
}

#[test]
fn standardize_refuses_an_axis_that_holds_no_features() -> Result<()> {
    let (y, images) = (Tensor::rand([6])?, Tensor::rand([6, 3, 4, 4])?);
    let (targets, images) = (from_tensors(&y, &y)?, from_tensors(&images, &y)?);
    assert_fails(Standardize::fit(&InMemory::new([y.clone()])), &["one row", "`unsqueeze(-1)`"]);
    assert_fails(Standardize::fit(&targets), &["`unsqueeze(-1)`"]);
    assert_fails(Standardize::fit(&targets.batch(3).collate()), &["`unsqueeze(-1)`"]);
    assert_fails(Standardize::fit(&images), &["`fit_along(&data, -3)`"]);
    assert_fails(Standardize::fit(&images.clone().batch(2).collate()), &["`fit_along(&data, -3)`"]);
    assert_eq!(Standardize::fit_along(&images, -1)?.mean().shape(), shape![4]);
    let windows = from_tensors(&Tensor::rand([9, 5])?, &Tensor::zeros([9])?)?.forecast(4, 1);
    assert_eq!(Standardize::fit(&windows.batch(3).collate())?.mean().shape(), shape![5]);
    Ok(())
}

#[test]
fn standardize_passes_over_padding() -> Result<()> {
    let series = [Tensor::from_vec(vec![10f32, 10.0, 12.0], [3, 1])?, Tensor::full([1, 1], 12.0)?];
    let scale = Standardize::fit(&InMemory::new(series.map(|it| (it, 0_i64))).batch(2).collate_padded(0.0))?;
    assert_eq!([scale.mean(), scale.std()].map(|it| as_f64(&it.tensor().unwrap())), [[11.0], [1.0]]);
    Ok(())
}

#[test]
fn standardize_keeps_the_digits_of_large_numbers() -> Result<()> {
    let expected = [-(1.5_f64.sqrt()), 0.0, 1.5_f64.sqrt()];
    for (start, dtype) in [
        (1.7e9, DType::F64),
        (1.7e9, DType::I64),
        (1.7e12, DType::F64),
        (2019.0, DType::F32),
        (1e5, DType::F32),
    ] {
        let x = Tensor::from_vec(vec![start, start + 10.0, start + 20.0], [3, 1])?.to_dtype(dtype)?;
        let mut model = sequential![Standardize::fit(&InMemory::new([x.clone()]))?];
        assert_near("f32", &as_f64(&model.call(&x)?), &expected, 1e-6);
        for half in [DType::BF16, DType::F16] {
            model.set_dtype(half)?;
            let found = reloaded(&model)?.call(&x)?;
            let rounded = Tensor::from_vec(expected.to_vec(), [3])?.to_dtype(half)?;
            assert_eq!((found.dtype(), as_f64(&found)), (half, as_f64(&rounded)));
        }
    }
    Ok(())
}

#[test]
fn a_written_image_reads_back() -> Result<()> {
    let (folder, image) = (tempfile::tempdir()?, read_image(fixture("images/rgb.png"))?);
    let bytes = (&image * 255.0)?.round()?.to_dtype(DType::U8)?;
    let rgba = Tensor::cat(&[image.clone(), Tensor::ones([1, 8, 12])?], 0)?;
    let (grey, as_rgb) = (image.select(0, 1)?, image.narrow(0, 1, 1)?.repeat([3, 1, 1])?);
    for name in ["a.png", "b.BMP"] {
        let path = folder.path().join(name);
        for (written, expected) in [(&image, &image), (&bytes, &image), (&rgba, &image), (&grey, &as_rgb)] {
            write_image(written, &path)?;
            assert_eq!(as_f64(&read_image(&path)?), as_f64(expected), "{name}");
        }
    }
    let path = folder.path().join("a.png");
    let strokes = image.narrow(0, 0, 1)?.gt(0.5)?.to_dtype(DType::F32)?;
    for ink in [0.0, 0.2, 1.0] {
        write_image(&Tensor::cat(&[image.new_full(image.shape(), ink)?, strokes.clone()], 0)?, &path)?;
        assert_fails(read_image(&path), &["a.png", "transparency"]);
    }
    let path = folder.path().join("c.png");
    assert_fails(write_image(&(&image + 1.0)?, &path), &["c.png", "`clamp(0, 1)`"]);
    assert_fails(write_image(&Tensor::full([1, 1], f64::NAN)?, &path), &["NaN"]);
    assert_fails(write_image(&image.permute([1, 2, 0])?, &path), &["`permute([2, 0, 1])`"]);
    assert_fails(write_image(&Tensor::zeros([0, 3])?, &path), &["pixels"]);
    assert_fails(write_image(&image, folder.path().join("c.gif")), &["`.png`"]);
    assert_eq!(folder.path().read_dir()?.count(), 2);
    Ok(())
}

#[test]
fn padding_may_be_a_whole_number() -> Result<()> {
    let batch =
        numbers(2).map(|count| Ok(vec![7_i64; count as usize + 1])).batch(2).collate_padded(0).next()?;
    assert_eq!(batch.unwrap().values().to_vec::<i64>()?, [7, 0, 7, 7]);
    Ok(())
}

#[test]
fn padded_labels_of_any_dtype_are_not_scored_without_their_mask() -> Result<()> {
    let logits = Tensor::randn([2, 3, 2])?;
    for dtype in [DType::I64, DType::U8, DType::F32] {
        let batches =
            from_fn(2, move |at| Tensor::arange(at + 1)?.to_dtype(dtype)).batch(2).collate_padded(0);
        let labels = all(&mut batches.map(|it| it.values().to_dtype(DType::I64))).remove(0);
        assert_fails(cross_entropy(&logits, &labels), &["padding"]);
    }
    Ok(())
}

#[test]
fn a_mean_that_is_set_replaces_all_of_the_fitted_one() -> Result<()> {
    let scale = Standardize::fit(&InMemory::new([Tensor::from_vec(vec![1e7_f32, 2e7, 4e7], [3, 1])?]))?;
    let zero = Tensor::zeros([1])?;
    scale.mean().set(&zero)?;
    scale.std().set(&Tensor::ones([1])?)?;
    assert_eq!((scale.call(&zero)?.item::<f32>()?, scale.inverse(&zero)?.item::<f32>()?), (0.0, 0.0));
    Ok(())
}
