//! A `DerivedBuffer` gives what its function would give now.

use layers_core::prelude::*;

use crate::common::{assert_fails, values};

#[test]
fn a_table_follows_the_size_of_the_input() -> Result<()> {
    #[derive(Cell)]
    struct Causal(DerivedBuffer);
    impl Forward for Causal {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            let mask = self.0.get_or_init(x.dim(-1)?, |t| Tensor::ones([t, t])?.triu(1)?.gt(0))?;
            x.masked_fill(&mask, f64::NEG_INFINITY)?.softmax(-1)
        }
    }
    let (model, square) = (Causal(DerivedBuffer::new()), Tensor::ones([2, 2])?);
    assert_eq!(values(&model.call(&Tensor::ones([1, 1])?)?), [1.0]);
    assert_eq!(model.call(&Tensor::symbolic(shape!["t", "t"]))?.shape(), shape!["t", "t"]);
    assert_eq!(values(&model.call(&square)?), [1.0, 0.0, 0.5, 0.5]);
    Ok(())
}

#[test]
fn a_table_follows_its_function() -> Result<()> {
    let table = DerivedBuffer::new();
    assert_eq!(values(&table.get_or_init([1], Tensor::zeros)?), [0.0]);
    assert_eq!(values(&table.get_or_init([1], Tensor::ones)?), [1.0]);
    Ok(())
}

#[test]
fn a_table_is_neither_random_nor_rounded() -> Result<()> {
    assert_fails(DerivedBuffer::new().get_or_init([2], Tensor::randn), &["random numbers", "`Buffer`"]);
    let product = |value| Tensor::full([1, 1], value)?.matmul(&Tensor::ones([1, 1])?);
    let table = autocast(DType::BF16, || DerivedBuffer::new().get_or_init(1001.0, product))?;
    assert_eq!(values(&table), [1001.0]);
    Ok(())
}

#[test]
fn a_table_must_fit_the_dtype_of_its_model() -> Result<()> {
    #[derive(Cell)]
    struct Shift(f32, DerivedBuffer);
    impl Forward for Shift {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + self.1.get_or_init(self.0, |by| Tensor::from_vec(vec![by], [1]))?
        }
    }
    let (mut model, x) = (Shift(2.0, DerivedBuffer::new()), Tensor::zeros([1])?.to_dtype(DType::F16)?);
    model.set_dtype(DType::F16)?;
    assert_eq!(model.call(&Tensor::symbolic([1]).to_dtype(DType::F16)?)?.dtype(), DType::F16);
    model.0 = 1e5;
    assert_fails(model.call(&x), &["infinite in f16"]);
    Ok(())
}

#[test]
fn each_of_two_tables_is_checked_by_its_names() -> Result<()> {
    #[derive(Cell)]
    struct TwoTowers(Columns, Columns);
    impl Forward<(Tensor, Tensor)> for TwoTowers {
        fn forward(&self, (user, item): &(Tensor, Tensor)) -> Result<Tensor> {
            user * item
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let read = |header: &str| {
        std::fs::write(folder.path().join(header), format!("{header}\n1,2\n")).unwrap();
        let table = Csv::new(folder.path().join(header)).read()?;
        Ok::<_, Error>((table.columns().clone(), table.features().next()?.unwrap()))
    };
    let ((users, user), (items, item)) = (read("age,income")?, read("price,kg")?);
    let model = TwoTowers(users, items);
    assert_fails(model.call(&(read("income,age")?.1, item.clone())), &["`with_columns`"]);
    model.call(&(user, item)).map(drop)
}

#[test]
fn a_label_does_not_stand_in_for_a_feature_of_another_case() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let csv = |text: &str| std::fs::write(&file, text).map(|()| Csv::new(&file)).unwrap();
    let train = csv("t,b,T\n1,2,3\n").label("T").read()?;
    assert_fails(csv("b,T\n2,3\n").with_columns(train.columns()).read(), &["`T` would stand for two"]);
    csv("B,t\n2,3\n").with_columns(train.columns()).read().map(drop)
}

#[test]
fn dropping_rows_loses_no_whole_class() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("region,y\n{}", "NA,a\nEU,b\nAS,c\n".repeat(9))).unwrap();
    let csv = || Csv::new(&file).label("y").categorical(["region"]).drop_missing();
    assert_fails(csv().read(), &["all 9 rows of the class `a`", "`fill_missing`"]);
    assert_eq!(
        [csv().fill_missing(0.0).read()?.dropped(), csv().with_classes(["b", "c"]).read()?.dropped()],
        [0, 9]
    );
    Ok(())
}
