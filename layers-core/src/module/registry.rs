//! The types that a checkpoint can put in a box, by name.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::any::{Any, TypeId};
use std::collections::BTreeSet;
use std::sync::LazyLock;

use parking_lot::RwLock;

use super::info::{origin, qualified};
use super::node::{NodeId, RECOMPUTED};
use super::rebuild::{BuildFn, Builder};
use super::{Forward, Module};
use crate::error::{Result, did_you_mean, ensure};
use crate::tensor::{Tensor, Tensors};

/// What the derive submits for each cell that is not generic.
pub struct Derived {
    name: &'static str,
    module_path: &'static str,
    recipes: fn() -> Vec<Recipe>,
}

impl Derived {
    pub const fn new(name: &'static str, module_path: &'static str, recipes: fn() -> Vec<Recipe>) -> Self {
        Self { name, module_path, recipes }
    }
}

inventory::collect!(Derived);

/// How to build one type into one kind of box.
pub struct Recipe {
    cell_type: TypeId,
    box_type: TypeId,
    build: BuildFn<Box<dyn Any>>,
}

impl Recipe {
    pub(super) fn module<T: Module>() -> Self {
        fn build<T: Module>(node: NodeId, builder: &mut Builder<'_>) -> Result<Box<dyn Any>> {
            Ok(Box::new(Box::new(T::field_build(node, builder)?) as Box<dyn Module>))
        }
        Self { cell_type: TypeId::of::<T>(), box_type: TypeId::of::<Box<dyn Module>>(), build: build::<T> }
    }

    /// For a `Box<dyn Module>` and a `Box<dyn Forward<In, Out>>`.
    pub(super) fn layer<T: Forward<In, Out>, In: Tensors, Out: Tensors>() -> Vec<Self> {
        let build: BuildFn<Box<dyn Any>> = |node, builder| {
            Ok(Box::new(Box::new(T::field_build(node, builder)?) as Box<dyn Forward<In, Out>>))
        };
        let box_type = TypeId::of::<Box<dyn Forward<In, Out>>>();
        vec![Self::module::<T>(), Self { cell_type: TypeId::of::<T>(), box_type, build }]
    }
}

struct Entry {
    name: String,
    /// The crate that derived the type, unless it is built in or generic.
    origin: Option<&'static str>,
    /// Whether `register` chose this type for the name.
    is_chosen: bool,
    recipe: Recipe,
}

static REGISTRY: LazyLock<RwLock<Vec<Entry>>> = LazyLock::new(|| {
    let derived = inventory::iter::<Derived>().map(|it| (it.name, it.module_path, (it.recipes)()));
    // What `into_boxed` makes of an `Option` or a list of layers.
    let containers = [
        ("Option", module_path!(), Recipe::layer::<Option<Box<dyn Forward>>, Tensor, Tensor>()),
        ("Vec", module_path!(), Recipe::layer::<Vec<Box<dyn Forward>>, Tensor, Tensor>()),
    ];
    let entries = |(name, path, recipes): (&'static str, &'static str, Vec<Recipe>)| {
        let entry = move |recipe| Entry {
            name: qualified(name, path),
            origin: origin(path),
            is_chosen: false,
            recipe,
        };
        recipes.into_iter().map(entry)
    };
    RwLock::new(derived.chain(containers).flat_map(entries).collect())
});

/// Lets checkpoints rebuild one instance of a generic layer inside a `Box<dyn Forward>`, such as a
/// [`Sequential`](crate::nn::Sequential) holds. Call it before saving and before loading, with one `name`.
///
/// Layers that are not generic are registered by their derive. Where several have one name, and a file does not
/// tell them apart by their crate, `register::<my_crate::Block>("Block")` says which is meant.
pub fn register<T: Forward>(name: &str) -> Result<()> {
    register_with::<T, Tensor, Tensor>(name)
}

/// As [`register`], for any cell inside a `Box<dyn Forward<In, Out>>` whose input or output is not one tensor.
pub fn register_with<T: Forward<In, Out>, In: Tensors, Out: Tensors>(name: &str) -> Result<()> {
    let mut registry = REGISTRY.write();
    let (own, others): (Vec<_>, Vec<_>) = registry
        .iter_mut()
        .filter(|it| it.name == name)
        .partition(|it| it.recipe.cell_type == TypeId::of::<T>());
    let is_free = others.iter().all(|other| !own.is_empty() && !other.is_chosen);
    ensure!(is_free, Value, "cannot register a type as `{name}`: another type has that name");

    let origin = own.first().and_then(|it| it.origin);
    let mut recipes = Recipe::layer::<T, In, Out>();
    for entry in own {
        entry.is_chosen = true;
        recipes.retain(|recipe| recipe.box_type != entry.recipe.box_type);
    }
    registry.extend(recipes.into_iter().map(|recipe| Entry {
        name: name.into(),
        origin,
        is_chosen: true,
        recipe,
    }));
    Ok(())
}

/// The entries that a file may mean by `name`. Its crate only decides among several, so that a cell can move.
fn meant<'a>(registry: &'a [Entry], name: &str, origin: Option<&str>) -> Vec<&'a Entry> {
    let mut entries: Vec<&Entry> = registry.iter().filter(|it| it.name == name).collect();
    let preferences: [&dyn Fn(&&Entry) -> bool; 2] =
        [&|it| origin.is_some() && it.origin == origin, &|it| it.is_chosen];
    for is_preferred in preferences {
        if entries.iter().any(is_preferred) {
            entries.retain(is_preferred);
        }
    }
    entries
}

/// The name that rebuilds `cell_type` into `box_type`, or the end of a sentence on why none does.
pub(super) fn name_of(
    cell_type: TypeId,
    origin: Option<&str>,
    box_type: TypeId,
) -> Result<String, &'static str> {
    let registry = REGISTRY.read();
    let fits = |entry: &&Entry| entry.recipe.box_type == box_type;
    let mut own = registry.iter().filter(fits).filter(|it| it.recipe.cell_type == cell_type).peekable();
    if own.peek().is_none() {
        return Err(
            "is not registered; call `register` for a generic layer, or `register_with` for one whose input or output is not one tensor",
        );
    }
    let reads_back = |entry: &&Entry| {
        meant(&registry, &entry.name, origin)
            .into_iter()
            .filter(fits)
            .map(|it| it.recipe.cell_type)
            .eq([cell_type])
    };
    let name = own.find(reads_back).map(|entry| entry.name.clone());
    name.ok_or("shares its name with another type of its crate; give one of them `#[cell(name = \"..\")]`")
}

/// Builds the box at `node`. `recomputed` puts its content in a `Recompute`, if it was saved in one.
pub(super) fn build_boxed<Boxed: Any>(
    node: NodeId,
    builder: &mut Builder<'_>,
    recomputed: fn(Boxed) -> Boxed,
) -> Result<Boxed> {
    let (name, content) = builder.boxed(node)?;
    let (origin, inside) =
        (builder.type_of(content).map(|it| it.origin.as_str()), name.strip_prefix(RECOMPUTED));
    let build = builder_of(inside.unwrap_or(&name), origin, TypeId::of::<Boxed>());
    let built = builder.child("", content, build.map_err(|why| builder.error(why))?)?;
    let built = *built.downcast().expect("the registry is keyed by the type of box");
    Ok(if inside.is_some() { recomputed(built) } else { built })
}

fn builder_of(name: &str, origin: Option<&str>, box_type: TypeId) -> Result<BuildFn<Box<dyn Any>>, String> {
    let registry = REGISTRY.read();
    let named = meant(&registry, name, origin);
    match &named.iter().filter(|it| it.recipe.box_type == box_type).collect::<Vec<_>>()[..] {
        [only] => Ok(only.recipe.build),
        [] if named.is_empty() => Err(format!(
            "the cell `{name}` is unknown to this program, which must define it, or `register` it if it is generic{}",
            did_you_mean(name, registry.iter().map(|it| it.name.as_str()))
        )),
        [] => Err(format!(
            "the cell `{name}` is not registered as a layer with this input and output; load it by its type, or call `register_with`"
        )),
        several => {
            let origins: BTreeSet<_> = several.iter().filter_map(|it| it.origin).collect();
            Err(format!(
                "the cell `{name}` shares its name with another type (in `{}`); say which is meant before loading, \
                 with `register::<path::to::Type>({name:?})`",
                Vec::from_iter(origins).join("` and `")
            ))
        }
    }
}
