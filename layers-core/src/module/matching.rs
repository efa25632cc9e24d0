//! Matching a call in a text to a cell's variant, and to its constructor and setters or else its fields.

use indexmap::IndexMap;

use super::info::{CellInfo, FieldInfo, Kind};
use super::syntax::{Argument, Call, Form, Parsed, Syntax, UNRECORDED, mistake};
use super::text_value::choices;

/// A step's position, where the text calls it, and its values.
type Planned = (usize, usize, Vec<(&'static str, Syntax)>);

pub(super) fn is_unrecorded(call: &Call) -> bool {
    call.arguments.iter().any(|it| it.name.as_deref() == Some(UNRECORDED) && it.value.word() == Some("None"))
}

pub(super) fn call_of<'a>(syntax: &'a Syntax, infos: &[CellInfo]) -> Parsed<&'a Call> {
    let name = infos.first().map_or("", |info| info.name);
    match &syntax.form {
        Form::Call(call) if call.is_edited => mistake(
            call.at,
            format_args!(
                "this `{:.80}` was edited after it was constructed, so its text would make another model; `save` the \
                 model and `load` it, or make the edit in a constructor or a setter with `#[cell_init]`",
                call.name
            ),
        ),
        Form::Call(call) if infos.first().is_some_and(|info| info.is_named(&call.name)) => Ok(call),
        _ => syntax.is_not(format_args!("`{name}(..)`")),
    }
}

fn other_constructor<T>(call: &Call, constructor: &str) -> Parsed<T> {
    let name = &call.name;
    if constructor == "lazy" {
        return mistake(
            call.at,
            "a text is lazy in each size that it leaves out, as in `Linear(out_features=10)`",
        );
    }
    mistake(
        call.at,
        format_args!(
            "this `{name}` was made by the constructor `{constructor:.80}`, and a text can run only `new`"
        ),
    )
}

pub(super) fn variant_of(call: &Call, infos: &[CellInfo]) -> Parsed<usize> {
    let variants: Vec<&str> = infos.iter().filter_map(|info| info.variant).collect();
    match &call.more[..] {
        [] if infos.len() == 1 && variants.is_empty() => Ok(0),
        [constructor] if variants.is_empty() => other_constructor(call, constructor),
        [.., _, constructor] => other_constructor(call, constructor),
        given => {
            let given = given.first().map_or("", String::as_str);
            let message =
                format!("`{}` has no variant `{given:.80}`{}", call.name, choices(given, &variants));
            infos
                .iter()
                .position(|info| info.is_variant(Some(given)))
                .map_or_else(|| mistake(call.at, message), Ok)
        }
    }
}

/// Matches the arguments of `call` to `parameters`, by name or by position. Gives also those that are left.
fn bind<'a>(call: &'a Call, parameters: &[&str]) -> Parsed<(Vec<Option<Syntax>>, Vec<&'a Argument>)> {
    let (mut values, mut left) = (vec![None; parameters.len()], Vec::new());
    let mut names = std::collections::HashSet::new();
    for (position, argument) in call.arguments.iter().enumerate() {
        let index = match argument.name.as_deref() {
            Some(name) => parameters.iter().position(|it| *it == name && !it.is_empty()),
            None if names.is_empty() => (position < parameters.len()).then_some(position),
            None => return mistake(argument.at, "an argument without a name cannot follow one with a name"),
        };
        let is_new = argument.name.as_deref().is_none_or(|name| names.insert(name));
        match index {
            Some(index) if values[index].is_none() => values[index] = Some(argument.value.clone()),
            None if is_new => left.push(argument),
            _ => return mistake(argument.at, "this argument is given twice"),
        }
    }
    Ok((values, left))
}

fn unknown(call: &Call, argument: &Argument, known: &[&str]) -> String {
    match &argument.name {
        Some(name) => format!("`{}` has no argument `{name:.80}`{}", call.name, choices(name, known)),
        None => format!(
            "`{}` has no argument in this position, and an option needs its name{}",
            call.name,
            choices("", known)
        ),
    }
}

fn missing(call: &Call, message: String) -> Syntax {
    Syntax { at: call.at..call.at, form: Form::Missing(message.into()) }
}

pub(super) fn plan(
    call: &Call,
    infos: &[CellInfo],
    signatures: &[(&'static str, &'static [&'static str])],
    is_built_in: bool,
) -> Parsed<Vec<Planned>> {
    if call.more.last().is_some_and(|last| last != "new") {
        variant_of(call, infos)?;
    }
    let may_hide = !is_built_in && infos.iter().flat_map(|info| info.fields).any(|field| field.ty.is_none());
    let hint =
        if may_hide { "; one that goes into a skipped field is left out of a cell's text" } else { "" };
    let filled = |call: &Call, step: usize, values: Vec<Option<Syntax>>| {
        let value = |(name, value): (&&'static str, Option<Syntax>)| {
            let absent = || missing(call, format!("`{}` needs the argument `{name}`{hint}", call.name));
            (*name, value.unwrap_or_else(absent))
        };
        (step, call.at, signatures[step].1.iter().zip(values).map(value).collect())
    };
    let setter = |name: &str| signatures.iter().skip(1).position(|it| it.0 == name).map(|index| index + 1);

    let (values, options) = bind(call, signatures[0].1)?;
    let mut steps = vec![filled(call, 0, values)];
    for option in options {
        let step = option.name.as_deref().and_then(setter).filter(|&step| signatures[step].1.len() == 1);
        let Some(step) = step else {
            let options = signatures[1..].iter().filter(|it| it.1.len() == 1).map(|it| it.0);
            let known: Vec<_> = signatures[0].1.iter().copied().chain(options).collect();
            let hint = if is_built_in { "" } else { ". A text can run no other constructor than `new`" };
            return mistake(option.at, unknown(call, option, &known) + hint);
        };
        steps.push((step, option.at, vec![(signatures[step].0, option.value.clone())]));
    }
    for called in &call.setters {
        let Some(step) = setter(&called.name) else {
            let known: Vec<_> = signatures[1..].iter().map(|it| it.0).collect();
            return no_setter(call, called, &known);
        };
        let (values, left) = bind(called, signatures[step].1)?;
        if let Some(extra) = left.first() {
            return mistake(extra.at, unknown(called, extra, signatures[step].1));
        }
        steps.push(filled(called, step, values));
    }
    Ok(steps)
}

fn no_setter<T>(call: &Call, setter: &Call, known: &[&str]) -> Parsed<T> {
    let (cell, name, hint) = (&call.name, &setter.name, choices(&setter.name, known));
    mistake(
        setter.at,
        format_args!(
            "`{cell}` has no setter `{name:.80}` that a text can run, which is one with `#[cell_init]` in the same `impl` \
             as a `#[cell_init] fn new`{hint}"
        ),
    )
}

fn with_present_names(call: &Call, info: &CellInfo) -> Call {
    let mut call = call.clone();
    call.arguments.retain(|it| it.name.as_deref().is_none_or(|name| !info.removed.contains(&name)));
    for name in call.arguments.iter_mut().filter_map(|it| it.name.as_mut()) {
        let field = info.fields.iter().find(|field| field.aliases.contains(&name.as_str()));
        field.into_iter().for_each(|field| field.ident.clone_into(name));
    }
    call
}

/// The value of each field, by its name in files. One that takes its default has none.
pub(super) fn fields_of(call: &Call, info: &'static CellInfo) -> Parsed<Vec<(&'static str, Syntax)>> {
    const MEND: &str = "give it a `#[cell_init] fn new`, under no bounds that its struct lacks";
    let (title, mut shown, call) = (info.title(), info.shown(), &with_present_names(call, info));
    if let Some(setter) = call.setters.first() {
        return no_setter(call, setter, &[]);
    }
    if let Some(FieldInfo { name, .. }) = info.fields.iter().find(|it| it.ty.is_none() && !it.has_default) {
        let mend = if info.origin().is_some() {
            "if it may be lost, write `#[cell(skip, default)]`"
        } else {
            "write a cell in its place"
        };
        return mistake(
            call.at,
            format_args!("`{title}` skips its field `{name}`, which a text cannot give; {mend}"),
        );
    }
    let is_spread = |&index: &usize| info.fields[index].flatten && !info.fields[index].ident.is_empty();
    let spread = shown
        .iter()
        .copied()
        .find(is_spread)
        .filter(|_| shown.iter().copied().filter(is_spread).count() == 1);
    let known: Vec<&str> =
        shown.iter().map(|&index| info.fields[index].ident).filter(|it| !it.is_empty()).collect();
    shown.retain(|&index| Some(index) != spread);

    let (values, mut left) =
        bind(call, &Vec::from_iter(shown.iter().map(|&index| info.fields[index].ident)))?;
    let mut given: IndexMap<usize, Option<Syntax>> = shown.into_iter().zip(values).collect();
    let has_state = info.fields.iter().any(|field| field.kind() == Some(Kind::State));
    left.retain(|argument| {
        !(has_state && is_unrecorded(call) && argument.name.as_deref() == Some(UNRECORDED))
    });
    let is_whole = |field: &FieldInfo| field.kind().is_some_and(|kind| kind != Kind::State);
    let hint = if info.fields.iter().all(is_whole) {
        String::new()
    } else {
        format!(". To have other arguments than its fields, {MEND}")
    };
    let surplus = |argument: &Argument| unknown(call, argument, &known) + &hint;
    let needed = |name| missing(call, format!("`{title}` needs the argument `{name}`{hint}"));
    if let Some(index) = spread {
        // Only its type tells whether it is a map, whose entries stand among the arguments.
        let ident = info.fields[index].ident;
        let otherwise =
            match left.iter().find(|it| it.name.as_deref().is_some_and(|name| name != ident)).or(left.get(1))
            {
                Some(extra) => Syntax { at: extra.at..extra.at, form: Form::Missing(surplus(extra).into()) },
                None => left.first().map_or_else(|| needed(ident), |only| only.value.clone()),
            };
        let entry = |(position, Argument { at, name, value }): (usize, &Argument)| {
            let key = name.clone().unwrap_or_else(|| position.to_string());
            (Syntax { at: *at..*at, form: Form::Text(key.into()) }, value.clone())
        };
        let form = Form::Spread(left.drain(..).enumerate().map(entry).collect(), otherwise.into());
        given.insert(index, Some(Syntax { at: call.at..call.at, form }));
    }
    if let Some(extra) = left.first() {
        return mistake(extra.at, surplus(extra));
    }
    let value = |(index, field): (usize, &'static FieldInfo)| {
        let (name, is_state) = (field.name, field.kind()? == Kind::State);
        let value = match given.swap_remove(&index) {
            Some(Some(value)) => value,
            Some(None) if field.has_default => return None,
            Some(None) => needed(name),
            None if is_state => {
                let message = format!("the text of `{title}` cannot give its field `{name}`; {MEND}").into();
                let form =
                    if is_unrecorded(call) { Form::Unrecorded(message) } else { Form::Missing(message) };
                Syntax { at: call.at..call.at, form }
            }
            None => missing(
                call,
                format!("the `attrs` of `{title}` leave out its field `{name}`; add it, or {MEND}"),
            ),
        };
        Some((name, value))
    };
    Ok(info.fields.iter().enumerate().filter_map(value).collect())
}
