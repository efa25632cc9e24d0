//! The macros of Layers. Use them through `layers-core`, which documents them.

mod attribute;
mod cell;
mod cell_init;
mod errors;
mod formula;
mod forward;
mod grouping;
mod index;
mod located;
mod pattern;
mod sequential;
mod shapes;
mod tensors;
mod types;

use grouping::kept;
use proc_macro::TokenStream;

/// Makes a struct or an enum a cell.
///
/// # Fields
///
/// A field is classified by its type's traits, so aliases and type parameters work. Any other type is a compile error, so
/// no layer is left untrained in silence.
///
/// | type | role |
/// |---|---|
/// | a cell, `Box<dyn Forward>`, `Box<dyn Module>` | a part with a path |
/// | `Param` | a weight that is trained. Read it with `tensor()` |
/// | `Buffer` | a weight that is saved but not trained. Change it in `forward` with `update_with`, or `update` |
/// | `DerivedBuffer` | a table that `get_or_init` computes from plain values, and keeps while they stay the same. It follows the model's dtype and device, and is not saved |
/// | `Mode` | `is_training()`, set by `train` and `eval` |
/// | `RandomStream` | the cell's own random numbers, saved with it |
/// | `InitArgs` | what `#[cell_init]` recorded |
/// | `LazySize` | a size that may be inferred |
/// | numbers, `bool`, `char`, strings, `PathBuf`, `DType`, `Init`, `Dim`, `Shape` | an argument |
/// | `Option`, `Box`, `Vec`, `VecDeque`, arrays, tuples up to 8, `BTreeMap`, `IndexMap` of those | items get their position or key in the path |
///
/// A `HashMap` has no stable order, and an `Arc` would hide a tie, so neither can hold layers. A map's keys need
/// `Display` and `FromStr`. A cell cannot borrow. For a choice among your own layers, use an enum: a box of your own
/// trait cannot be rebuilt.
///
/// # Attributes
///
/// | on a type | effect |
/// |---|---|
/// | `#[cell(chain)]` | writes `forward`: each field in turn. On an enum, the fields of the current variant. `InitArgs` and `Mode`, and `arg` and `skip` fields, are passed over. A skipped layer is an error |
/// | `#[cell(residual)]` | writes `forward`: `x + chain(x)`, which must have one shape |
/// | `#[cell(delegate)]` | on an enum with one layer in each variant: calls it, for any input and output that all have |
/// | `#[cell(attrs(a, b))]`, `attrs = "a"` | the fields that `cell_init_args` shows, in order. On an enum it goes on a variant. An `Option<Param>` shows as `true` or `false` |
/// | `#[cell(name = "Block")]` | the name in text and files: for two types of one name. It may follow from a const parameter: `name = ["Up1d", "Up2d"][N - 1]` |
/// | `#[cell(alias = "Old")]`, `#[cell(removed(a))]` | older files have this name, or this field. `alias` also goes on a field or a variant |
/// | `#[cell(bound = "L: Module")]` | replaces the inferred bounds, for generic cells that contain each other |
/// | `#[cell(crate = path)]` | where `layers-core` is, if it was renamed. `#[cell_init]` and `#[tensors]` take it too |
///
/// | on a field | effect |
/// |---|---|
/// | `#[cell(arg)]` | an argument of any type with serde's `Serialize` and `Deserialize` |
/// | `#[cell(skip)]` | for caches and secrets: not walked, shown or saved. See below |
/// | `#[cell(rename = "a.b")]` | its name in paths and files. It may contain dots. On a variant, its name in files |
/// | `#[cell(flatten)]` | leaves its name out of paths. The one field of a variant like `Basic(Block)` is flattened already |
/// | `#[cell(default)]`, `default = value` | the value for files that lack the field, or for a skipped one |
///
/// The derive leaves `Debug` and `Display` to you. `tree()` prints a model as PyTorch does.
///
/// # Skipped fields
///
/// Loading gives a skipped field its default. So `save` refuses one that holds anything else, unless it says that this
/// may be lost, with `#[cell(skip, default)]` or `default = value`. Copies keep the value. If its type cannot be copied
/// they get the default, and `share` and `duplicate` panic if that is seen to lose a value.
///
/// `skip` does not freeze. Calling or saving a model is an error if a skipped field holds weights that are not frozen.
/// Frozen ones, such as a teacher's, are left out of every file.
#[proc_macro_derive(Cell, attributes(cell))]
pub fn derive_cell(input: TokenStream) -> TokenStream {
    let input = kept(input).into();
    cell::derive(&syn::parse_macro_input!(input)).into()
}

/// Lets a struct or an enum be a cell's input or output.
#[proc_macro_derive(Tensors, attributes(tensors))]
pub fn derive_tensors(input: TokenStream) -> TokenStream {
    let input = kept(input).into();
    tensors::derive(&syn::parse_macro_input!(input)).into()
}

/// Records a constructor's arguments in the local variable `init_args`, or a chained setter's call in the cell's own.
/// A cell's text runs `new`, and the setters in its `impl`.
///
/// Put it on every constructor and setter, since the text follows no other edit. It records the arguments as they were
/// passed, whether cells, serde values, anything with `Debug`, or an `impl Into` of those. A setter takes `self` and
/// gives `Self` or `Result<Self>`.
///
/// An argument that goes into a skipped field, such as a token, is left out, and so is one named in
/// `#[cell_init(skip(a))]`. That holds for a cell around this one too. A secret that a constructor only uses, and that no
/// cell keeps or skips, must be named there. A file keeps what it recorded before that: construct the model and call `load_weights`.
///
/// A `new` in the `impl` of a trait, or beside a `from_init_args` of your own, needs `#[cell_init(no_text)]`.
#[proc_macro_attribute]
pub fn cell_init(options: TokenStream, item: TokenStream) -> TokenStream {
    cell_init::expand(kept(options), kept(item)).into()
}

/// Implements `Forward` from a method `forward` with ordinary arguments. It goes on the cell's own `impl` block.
///
/// The input is the owned form of the one argument, or a tuple of them: `&T` is `T`, `&[T]` is `Vec<T>` and `&str` is
/// `String`, also inside an `Option` or a tuple. The cell gains a method `run` with the signature and the
/// visibility of `forward`, which is `call` with those arguments: it runs hooks and puts the path in errors.
///
/// | option | effect |
/// |---|---|
/// | `run = name` | another name for `run`, as a second `#[forward]` block of one cell needs |
/// | `crate = path` | where `layers-core` is, if it was renamed |
#[proc_macro_attribute]
pub fn forward(options: TokenStream, item: TokenStream) -> TokenStream {
    forward::expand(kept(options), kept(item)).into()
}

/// Checks the shapes of a function's arguments and output, and lists them in its documentation:
/// `#[shapes(x: [n, t, self.width], mask: [n, t] -> [n, self.width])]`.
///
/// The function returns a `Result`. On unknown sizes, what only data can settle becomes a `Condition`.
///
/// | in a pattern | matches |
/// |---|---|
/// | `n` | one size throughout the contract, or the value of the argument `n` if that has no pattern |
/// | `3`, `self.width`, `self.fc.out_features()`, `WIDTH`, `{ any Rust }` | that size, read before the body runs |
/// | `2 * d`, `t + 1` | `+ - * / %` of those. Division rounds down |
/// | `_` | any one axis |
/// | `..`, `..batch` | any number of axes, which are the same wherever they have one name |
///
/// A pattern fits a `Tensor`, a `Param` or a `Buffer`, an `Option` of one if it is `Some`, and each item of a list.
/// A tuple takes a tuple of patterns, with `_` for a part that is not checked. `batch.image: [..]` checks a part of
/// an argument. `crate = path` among the arguments says where `layers-core` is, if it was renamed.
#[proc_macro_attribute]
pub fn shapes(contract: TokenStream, item: TokenStream) -> TokenStream {
    shapes::expand(kept(contract), kept(item)).into()
}

/// Inside `layers-core`, gives a function's errors its caller's line. On an `impl` or a trait, it does so for each
/// public function with a body and a `Result`.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn located(_: TokenStream, item: TokenStream) -> TokenStream {
    located::expand(item.into()).into()
}

/// The body of `layers_core::formula!`, which passes its own crate's path first.
#[doc(hidden)]
#[proc_macro]
pub fn formula(input: TokenStream) -> TokenStream {
    formula::expand(kept(input)).into()
}

/// The body of `layers_core::sequential!`, which passes its own crate's path and the chained type first.
#[doc(hidden)]
#[proc_macro]
pub fn sequential(input: TokenStream) -> TokenStream {
    sequential::expand(kept(input)).into()
}

/// The body of `layers_core::rearrange!`.
#[doc(hidden)]
#[proc_macro]
pub fn rearrange(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Rearrange, kept(input)).into()
}

/// The body of `layers_core::reduce!`.
#[doc(hidden)]
#[proc_macro]
pub fn reduce(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Reduce, kept(input)).into()
}

/// The body of `layers_core::repeat!`.
#[doc(hidden)]
#[proc_macro]
pub fn repeat(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Repeat, kept(input)).into()
}

/// The body of `layers_core::einsum!`.
#[doc(hidden)]
#[proc_macro]
pub fn einsum(input: TokenStream) -> TokenStream {
    pattern::expand(pattern::Kind::Einsum, kept(input)).into()
}

/// The body of `layers_core::index!`.
#[doc(hidden)]
#[proc_macro]
pub fn index(input: TokenStream) -> TokenStream {
    index::expand(kept(input)).into()
}
