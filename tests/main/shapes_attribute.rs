//! `#[shapes]`.

use layers_core::prelude::*;

use crate::common::assert_fails;

fn zeros(shape: impl Into<Shape>) -> Tensor {
    Tensor::zeros(shape).unwrap()
}

#[derive(Cell)]
struct Pool {
    width: usize,
}

#[forward]
impl Pool {
    #[shapes(x: [n, t, self.width], query: [n, self.width], mask: [n, t] -> [n, self.width])]
    fn forward(&self, x: &Tensor, query: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        x.select(1, 0)? + query.mean(..)
    }
}

#[derive(Cell)]
struct Net {
    pool: Pool,
}

impl Forward<(Tensor, Tensor)> for Net {
    #[shapes(x: [_, _, _] -> [_, 8])]
    fn forward(&self, (x, query): &(Tensor, Tensor)) -> Result<Tensor> {
        self.pool.run(x, query, None)
    }
}

#[test]
fn an_error_gives_the_path_the_argument_and_the_pattern_filled_in() -> Result<()> {
    let (net, x) = (Net { pool: Pool { width: 8 } }, zeros([3, 5, 8]));
    assert_eq!(net.call(&(x.clone(), zeros([3, 8])))?.shape(), shape![3, 8]);
    let error = net.call(&(x.clone(), zeros([4, 8]))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert_eq!(
        error.message(),
        "pool: Pool(width=8) failed on ([3, 5, 8], [4, 8]): forward expects `query` to be [n, self.width] = [3, 8], \
         but it is [4, 8]: axis 0 is 4, and `n` is 3 in `x`"
    );
    assert_fails(net.call(&(x.clone(), zeros([3, 7]))), &["axis 1 is 7, and `self.width` is 8"]);
    assert_fails(
        net.call(&(zeros([3]), zeros([3]))),
        &["[_, _, _], but it is [3]: the number of axes is 1, not 3"],
    );
    assert_fails(net.pool.run(&x, &zeros([3, 8]), Some(&zeros([3, 4]))), &["`mask` to be [n, t] = [3, 5]"]);
    let narrow = Net { pool: Pool { width: 2 } };
    assert_fails(narrow.call(&(zeros([1, 1, 2]), zeros([1, 2]))), &["its output", "axis 1 is 2, not 8"]);
    Ok(())
}

#[test]
fn unknown_sizes_become_conditions() -> Result<()> {
    let net = Net { pool: Pool { width: 8 } };
    let conditions = |x: Shape, query: Shape| -> Result<Vec<String>> {
        let summary = net.summary(&(Tensor::symbolic(x), Tensor::symbolic(query)))?;
        Ok(summary.conditions().map(|(path, condition)| format!("{path}: {condition}")).collect())
    };
    assert!(conditions(shape!["b", 5, 8], shape!["b", 8])?.is_empty());
    assert_eq!(conditions(shape!["b", 5, 8], shape!["c", "w"])?, ["pool: c == b", "pool: w == 8"]);
    assert_fails(
        conditions(shape!["b", 5, 8], shape![Dim::from("b") + 1, 8]),
        &["= [b, 8]", "`n` is b in `x`"],
    );
    Ok(())
}

#[shapes(x: [..batch, 2 * d] -> ([..batch, d], _, [..batch, d]))]
fn halves(x: &Tensor, is_wrong: bool) -> Result<(Tensor, bool, Tensor)> {
    let half = x.narrow(-1, 0, x.dim(-1)? / 2)?;
    if is_wrong {
        return Ok((half.clone(), true, half.unsqueeze(0)?));
    }
    Ok((half.clone(), false, half))
}

#[test]
fn a_formula_settles_its_name_and_an_early_return_is_checked() -> Result<()> {
    assert_eq!(halves(&zeros([2, 3, 8]), false)?.2.shape(), shape![2, 3, 4]);
    assert_eq!(halves(&zeros([8]), false)?.2.shape(), shape![4]);
    assert_eq!(halves(&Tensor::symbolic(shape!["n", "w"]), false)?.0.shape().to_string(), "[n, w / 2]");
    assert_fails(
        halves(&zeros([3, 7]), false),
        &["halves expects `x`", "axis 1 is 7, which `2 * d` is for no size `d`"],
    );
    assert_fails(halves(&zeros([0; 0]), false), &["the number of axes is 0, not 1 or more"]);
    assert_fails(
        halves(&zeros([3, 8]), true),
        &["its output 2 to be [..batch, d] = [3, 4]", "`..batch` is [1, 3] here, and [3] in `x`"],
    );
    Ok(())
}

#[test]
fn formulas_agree_with_a_search_for_their_names() {
    #[shapes(a: [2 * (n + 1)], b: [7 - m], c: [k - 1, n * m], d: [(n + k) / 2 % 3])]
    fn fits(a: &Tensor, b: &Tensor, c: &Tensor, d: &Tensor) -> Result<()> {
        Ok(())
    }
    let mut fitting = 0;
    for case in 0..7 * 9 * 2 * 5 * 3 {
        let [a, b, rows, columns, d] = [case % 7, case / 7 % 9, case / 63 % 2, case / 126 % 5, case / 630];
        let is_solution = |n, m| [2 * (n + 1), 7 - m, n * m, (n + rows + 1) / 2 % 3] == [a, b, columns, d];
        let expected = (0..8).any(|n| (0..8).any(|m| is_solution(n, m)));
        let found = fits(&zeros([a]), &zeros([b]), &zeros([rows, columns]), &zeros([d]));
        assert_eq!(found.is_ok(), expected, "{a} {b} {rows} {columns} {d}: {found:?}");
        fitting += usize::from(expected);
    }
    assert!(fitting > 20);
}

#[test]
fn a_formula_waits_for_the_names_of_the_output() -> Result<()> {
    #[shapes(x: [h * d] -> [h, d])]
    fn split(x: Tensor, into: [usize; 2]) -> Result<Tensor> {
        drop(x);
        Tensor::zeros(into)
    }
    assert_eq!(split(zeros([6]), [2, 3])?.ndims(), 2);
    assert_fails(split(zeros([6]), [2, 4]), &["`x` to be [h * d] = [8], but it is [6]"]);
    Ok(())
}

#[test]
fn a_size_can_be_an_argument_a_constant_or_code() -> Result<()> {
    const WIDTH: u8 = 2;
    #[shapes(x: [heads, WIDTH, N, fc.out_features(), { heads + 1 }, 6 / parts])]
    fn read<const N: usize>(x: &Tensor, heads: usize, fc: &Linear, parts: &Dim) -> Result<usize> {
        Ok(x.ndims())
    }
    let (x, fc) = (zeros([1, 2, 3, 4, 2, 3]), Linear::new(1, 4));
    assert_eq!(read::<3>(&x, 1, &fc, &2.into())?, 6);
    assert_fails(
        read::<3>(&x, 5, &fc, &2.into()),
        &["= [5, 2, 3, 4, 6, 3]", "axis 0 is 1, and `heads` is 5"],
    );
    assert_fails(read::<9>(&x, 1, &fc, &2.into()), &["`N` is 9"]);
    assert_fails(read::<3>(&x, 1, &fc, &0.into()), &["a division by zero"]);
    assert_fails(read::<{ usize::MAX }>(&x, 1, &fc, &2.into()), &["an overflow"]);
    Ok(())
}

struct Store {
    weight: Param,
    kept: Vec<Tensor>,
}

impl Store {
    #[shapes(self.weight: [d], items: [_, d], state: ([n], ([n, d], _)) -> [_, d])]
    fn keep(&mut self, items: &[Tensor], state: Option<&(Tensor, (Tensor, u8))>) -> Result<&mut Vec<Tensor>> {
        self.kept.extend_from_slice(items);
        Ok(&mut self.kept)
    }

    #[shapes(self.kept: [1, _])]
    fn ranks(&self) -> Result<impl Iterator<Item = usize>, Box<dyn std::error::Error>> {
        let least: usize = "1".parse()?;
        Ok(self.kept.iter().map(move |it| it.ndims().max(least)))
    }
}

#[test]
fn lists_tuples_and_fields_are_checked_before_the_body_runs() -> Result<()> {
    let mut store = Store { weight: Param::new([2], Init::ones()), kept: Vec::new() };
    assert_fails(
        store.keep(&[zeros([1, 2]), zeros([1, 3])], None),
        &["item 1 of `items`", "2 in `self.weight`"],
    );
    assert_fails(
        store.keep(&[], Some(&(zeros([4]), (zeros([5, 2]), 0)))),
        &["`state.1.0`", "4 in `state.0`"],
    );
    assert_eq!(store.keep(&[zeros([1, 2])], None)?.len(), 1);
    assert!(store.ranks().unwrap().eq([2]));
    store.keep(&[zeros([3, 2])], None)?;
    assert!(store.ranks().is_err_and(|error| error.to_string().contains("item 1 of `self.kept`")));
    Ok(())
}
