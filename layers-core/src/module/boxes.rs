//! Building the content of a box, whose type only the file or the text tells.

use std::any::Any;
use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::field::{BoxType, Field};
use super::fingerprint::fingerprint;
use super::info;
use super::node::{NodeId, RECOMPUTED};
use super::rebuild::Builder;
use super::registry::{Entry, Generic, REGISTRY, declaration, fitting, meant, to_paste};
use super::syntax::{Call, Form, Syntax};
use crate::error::{Error, Result, did_you_mean, err};
use crate::sorting::Order;
use crate::tensor::ThreadPosition;

/// Builds the box at `node`. `recomputed` puts its content in a `Recompute`, if it was in one.
pub(super) fn build_boxed<Boxed: Field>(
    node: NodeId,
    builder: &mut Builder<'_>,
    box_type: BoxType,
    recomputed: fn(Boxed) -> Boxed,
) -> Result<Boxed> {
    let (built, is_recomputed) = if builder.text_at(node).is_some() {
        let syntax = builder.take_text(node)?;
        let (mut inner, mut is_recomputed) = (&syntax, false);
        while let Some(block) = inner.inside("Recompute", "block") {
            (inner, is_recomputed) = (block, true);
        }
        let hash = |built: &dyn Any| built.downcast_ref::<Boxed>().map(|it| fingerprint(it));
        (of_text(inner, builder, box_type, &hash)?, is_recomputed)
    } else {
        of_file(node, builder, box_type)?
    };
    let built = *built.downcast().expect("the registry is keyed by the type of box");
    Ok(if is_recomputed { recomputed(built) } else { built })
}

fn of_file(node: NodeId, builder: &mut Builder<'_>, box_type: BoxType) -> Result<(Box<dyn Any>, bool)> {
    let (whole, content) = builder.boxed(node)?;
    let name = whole.strip_prefix(RECOMPUTED).unwrap_or(&whole);
    let registry = REGISTRY.read();
    let origin = builder.type_of(content).map(|it| it.origin.as_str());
    let named = meant(&registry, name, origin);
    // A crate that the program never names is not linked, and declares nothing.
    let absent = origin.filter(|origin| registry.iter().all(|it| it.origin() != Some(origin)));
    let absent = absent
        .map(|name| format!("; if this program depends on its crate, add `use {name} as _;`"))
        .unwrap_or_default();
    let recipes = match &fitting(named.iter().copied(), box_type.id)[..] {
        [only] => only.recipes,
        [] if named.is_empty() && !name.contains('<') => {
            let hint = did_you_mean(name, registry.iter().map(|it| it.name.as_str()));
            return Err(builder.error(format_args!(
                "the cell `{name}` is unknown to this program, which must define it, or `register` it if it is generic{absent}; \
                 if it was renamed, put `#[cell(alias = {name:?})]` on it{hint}"
            )));
        }
        [] => {
            let later = builder.boxed_names().map(|it| it.strip_prefix(RECOMPUTED).unwrap_or(it));
            let unknown =
                later.filter(|it| it.contains('<') && registry.iter().all(|entry| entry.name != *it));
            let line = |name: &str| declaration(name.trim_start_matches("layers."), box_type);
            let lines: IndexSet<String> = [name].into_iter().chain(unknown).map(line).collect();
            let lines = to_paste(lines.iter().map(String::as_str));
            return Err(builder.error(format_args!(
                "the cell `{name}` is not declared for the box that holds it{absent}. {lines}"
            )));
        }
        several => {
            let origins: BTreeSet<_> = several.iter().filter_map(|it| it.origin()).collect();
            return Err(builder.error(format_args!(
                "the cell `{name}` shares its name with another type (in `{}`); say which is meant before loading, \
                 with `register::<path::to::Type>({name:?})`",
                Vec::from_iter(origins).join("` and `")
            )));
        }
    };
    drop(registry);
    Ok((recipes.build_into(box_type.id, content, builder)?, name != whole))
}

/// A text gives no more than a name, so each type of that name is tried, and only one model may come of it.
fn of_text(
    syntax: &Syntax,
    builder: &mut Builder<'_>,
    box_type: BoxType,
    fingerprint: &dyn Fn(&dyn Any) -> Option<u64>,
) -> Result<Box<dyn Any>> {
    let place = (syntax.at.start, box_type.id);
    if let Some(message) = builder.reading.failures.get(&place) {
        return Err(err!(Value, "{message}"));
    }
    let (candidates, is_second_look) =
        (candidates(syntax, builder, box_type)?, builder.reading.is_second_look);
    let start = (candidates.len() > 1).then(ThreadPosition::current);
    let (mut found, mut furthest) = (Vec::new(), None::<(usize, Error)>);
    for entry in &candidates {
        start.iter().for_each(ThreadPosition::restore);
        let (node, before) = (builder.add(syntax.clone()), builder.reading.parts);
        builder.reading.is_second_look |= !found.is_empty();
        let built = entry.recipes.build_into(box_type.id, node, builder);
        builder.reading.is_second_look = is_second_look;
        match built {
            Ok(built) if is_second_look => return Ok(built),
            Ok(built) => found.push((built, entry, start.as_ref().map(|_| ThreadPosition::current()))),
            Err(error) if builder.is_exhausted() => return Err(error),
            Err(error) => {
                let progress = builder.reading.parts - before;
                furthest = furthest.filter(|it| it.0 >= progress).or(Some((progress, error)));
            }
        }
    }
    let Some((built, entry, end)) = found.pop() else {
        let (_, error) = furthest.expect("there is a candidate");
        builder.reading.failures.insert(place, error.message());
        return Err(error);
    };
    end.iter().for_each(ThreadPosition::restore);
    let Form::Call(call) = &syntax.form else { return Ok(built) };

    // Two instances of one generic cell may both give the model, as when one boxes what the other holds.
    let others = found
        .iter()
        .filter(|(other, by, _)| home(by) != home(entry) || fingerprint(&**other) != fingerprint(&*built));
    let could_be = |generic: &&Generic| {
        let is_field = |name: &str| generic.fields.contains(&name);
        call.arguments.iter().all(|it| it.name.as_deref().is_none_or(is_field))
            && candidates.iter().all(|tried| home(tried) != generic.module_path)
    };
    let homes: Vec<_> =
        others.map(|it| home(it.1)).chain(generics(call).filter(could_be).map(|it| it.module_path)).collect();
    if homes.is_empty() {
        return Ok(built);
    }
    let named = |home| format!("`{}.{}`", crate_name(home), call.name);
    let names: BTreeSet<_> = homes.into_iter().chain([home(entry)]).map(named).collect();
    let mend = match names.len() {
        1 => "give one of them `#[cell(name = \"..\")]`, or read it by its type".to_owned(),
        _ => format!("write {}", Vec::from_iter(names).join(" or ")),
    };
    builder.reading.at = call.at;
    Err(builder.error(format_args!(
        "several cells are named `{}`, and this could be more than one; {mend}",
        call.name
    )))
}

fn home(entry: &Entry) -> &'static str {
    entry.recipes.infos.first().map_or("", |info| info.module_path)
}

fn crate_name(module_path: &'static str) -> &'static str {
    info::origin(module_path).unwrap_or("layers")
}

fn is_named(call: &Call, name: &str, module_path: &'static str) -> bool {
    call.name == name && call.origin.as_ref().is_none_or(|origin| origin == crate_name(module_path))
}

fn generics(call: &Call) -> impl Iterator<Item = &'static Generic> {
    inventory::iter::<Generic>().filter(|it| is_named(call, it.name, it.module_path))
}

/// There is at least one.
fn candidates(syntax: &Syntax, builder: &Builder<'_>, box_type: BoxType) -> Result<Vec<Entry>> {
    let registry = REGISTRY.read();
    let title = |entry: &Entry| entry.recipes.infos.first().map_or("", |info| info.name);
    let is_meant = |entry: &&Entry| match &syntax.form {
        Form::List(_) => entry.name == "layers.Vec",
        _ if syntax.word() == Some("None") => entry.name == "layers.Option",
        Form::Call(call) => entry.recipes.infos.first().is_some_and(|info| {
            [info.name].iter().chain(info.aliases).any(|name| is_named(call, name, info.module_path))
        }),
        _ => false,
    };
    let mut found: Vec<Entry> =
        fitting(registry.iter().filter(is_meant), box_type.id).into_iter().cloned().collect();
    found.order_by(|a, b| (home(a), &a.name).cmp(&(home(b), &b.name)));
    let why = match &syntax.form {
        _ if !found.is_empty() => return Ok(found),
        Form::Call(call) if generics(call).next().is_some() => {
            let line = declaration(&format!("{}<..>", call.name), box_type);
            format!(
                "`{}` is generic, so it must be declared with its parameters. {}",
                call.name,
                to_paste([&*line])
            )
        }
        Form::Call(call) if registry.iter().any(|entry| is_meant(&entry)) => {
            let line = declaration(&call.name, box_type);
            format!(
                "`{}` is not known as a layer with this input and output. If it is one: {}",
                call.name,
                to_paste([&*line])
            )
        }
        Form::Call(call) => {
            let (origin, name) =
                (call.origin.as_ref().map(|it| format!("{it:.80}.")).unwrap_or_default(), &call.name);
            let hint =
                did_you_mean(&format!("{name:.80}"), registry.iter().map(title).collect::<BTreeSet<_>>());
            let absent = "; if it is of a crate that the program never names, add `use that_crate as _;`";
            format!(
                "this program has no cell `{origin}{name:.80}`{}",
                if hint.is_empty() { absent } else { &hint }
            )
        }
        _ => return builder.checked(syntax.is_not("a cell")),
    };
    builder.checked(super::syntax::mistake(syntax.at.start, why))
}
