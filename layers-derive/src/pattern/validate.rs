//! What each macro allows of a pattern.

use super::arguments::{Arguments, Kind};
use super::parse::{Axis, Fault, Pattern, Term, axes};
use crate::errors::{Errors, nearest, suggestion};

/// The faults of the pattern. Those of the other arguments go to `errors`.
pub(super) fn check(pattern: &Pattern<'_>, arguments: &Arguments, errors: &mut Errors) -> Vec<Fault> {
    let (kind, mut faults) = (arguments.kind, Vec::new());
    if let Some(fault) = one_input_for_each_tensor(pattern, arguments) {
        return vec![fault];
    }
    no_repeats(pattern, kind, &mut faults);
    no_ellipsis_is_split(pattern, &mut faults);
    let given: Vec<String> = arguments.sizes.iter().map(|(name, _)| name.to_string()).collect();
    sides_agree(pattern, kind, &given, &mut faults);
    // A misspelt size would otherwise be reported again, as a missing one.
    if sizes_name_axes(pattern, arguments, errors) {
        sizes_follow(pattern, kind, &given, &mut faults);
    }
    faults
}

fn one_input_for_each_tensor(pattern: &Pattern<'_>, arguments: &Arguments) -> Option<Fault> {
    let (described, given) = (pattern.inputs.len(), arguments.tensors.len());
    let message = match arguments.kind {
        _ if described == given => return None,
        Kind::Einsum => format!(
            "expected as many tensors as the pattern has inputs, which commas separate: {described}, but got {given}"
        ),
        kind => format!("`{}` takes one tensor, and spaces separate its axes, not commas", kind.name()),
    };
    let start = pattern.inputs.iter().flatten().next().map_or(0, |term| term.place.start);
    let end = pattern.inputs.iter().flatten().last().map_or(pattern.arrow, |term| term.place.end);
    Some(Fault::new(&(start..end), message))
}

fn no_repeats(pattern: &Pattern<'_>, kind: Kind, faults: &mut Vec<Fault>) {
    let sides = pattern.inputs.iter().map(|terms| (terms, true)).chain([(&pattern.output, false)]);
    for (terms, is_input) in sides {
        for (position, axis) in axes(terms).enumerate() {
            let advice = match kind {
                _ if !axes(terms).take(position).any(|earlier| earlier == axis) => continue,
                _ if axis.is_ellipsis() => "",
                _ if !is_input => "; each axis of the result needs a name of its own",
                Kind::Einsum => continue,
                _ => "; give each axis its own name, or take a diagonal with `einsum!`",
            };
            faults
                .push(Fault::new(&axis.place, format!("`{}` comes twice in one tensor{advice}", axis.text)));
        }
    }
}

fn no_ellipsis_is_split(pattern: &Pattern<'_>, faults: &mut Vec<Fault>) {
    let groups = pattern.inputs.iter().flatten().filter(|term| term.is_group);
    for axis in groups.flat_map(|group| &group.axes).filter(|axis| axis.is_ellipsis()) {
        let message = "`...` can be in a group only on the right, since nothing tells how to split it";
        faults.push(Fault::new(&axis.place, message));
    }
}

/// Only `reduce!` and `einsum!` remove axes, and only `repeat!` adds them.
fn sides_agree(pattern: &Pattern<'_>, kind: Kind, given: &[String], faults: &mut Vec<Fault>) {
    let mut removed: Vec<&Axis<'_>> =
        pattern.left().filter(|&axis| pattern.right().all(|it| it != axis)).collect();
    let describe = |axis: &Axis<'_>, side: &str| match axis.size {
        Some(size) => format!("each number is an axis of its own, so this `{size}` is only on the {side}"),
        None => format!("`{}` is only on the {side}", axis.text),
    };
    for axis in pattern.right().filter(|&axis| pattern.left().all(|it| it != axis)) {
        let names: Vec<&str> = removed.iter().filter(|it| it.is_named()).map(|it| it.text).collect();
        let advice = match nearest(axis.text, &names) {
            _ if axis.is_ellipsis() => "put it on the left too".into(),
            _ if kind == Kind::Repeat && is_given(axis, given) => continue,
            Some(meant) => {
                removed.retain(|it| it.text != meant);
                format!("did you mean `{meant}`?")
            }
            None if kind == Kind::Repeat => format!("give its size, as in `{} = 2`", axis.text),
            None => "to add an axis, use `repeat!`".into(),
        };
        faults.push(Fault::new(&axis.place, format!("{}; {advice}", describe(axis, "right"))));
    }
    if matches!(kind, Kind::Rearrange | Kind::Repeat) {
        for axis in removed {
            let message = format!("{}; to remove an axis, use `reduce!`", describe(axis, "left"));
            faults.push(Fault::new(&axis.place, message));
        }
    }
}

fn sizes_name_axes(pattern: &Pattern<'_>, arguments: &Arguments, errors: &mut Errors) -> bool {
    let named = pattern.left().chain(pattern.right()).filter(|axis| axis.is_named());
    let mut names: Vec<&str> = named.map(|axis| axis.text).collect();
    names.sort_unstable();
    names.dedup();
    let mut are_all_axes = true;
    for (position, (name, _)) in arguments.sizes.iter().enumerate() {
        let text = name.to_string();
        if !names.contains(&text.as_str()) {
            errors.at(name, format_args!("the pattern has no axis `{name}`; {}", suggestion(&text, &names)));
            are_all_axes = false;
        } else if arguments.sizes[..position].iter().any(|(earlier, _)| earlier == name) {
            errors.at(name, format_args!("the size of `{name}` is given twice"));
        }
    }
    are_all_axes
}

/// An input's axis gives one size, once the others in its group are known.
fn sizes_follow(pattern: &Pattern<'_>, kind: Kind, given: &[String], faults: &mut Vec<Fault>) {
    fn unknown<'a>(term: &Term<'a>, given: &[String], found: &[&str]) -> Vec<&'a str> {
        let open = term.axes.iter().filter(|axis| axis.is_named() && !is_given(axis, given));
        open.map(|axis| axis.text).filter(|name| !found.contains(name)).collect()
    }
    let (terms, mut found) = (|| pattern.inputs.iter().flatten(), Vec::new());
    while let Some(only) = terms().map(|term| unknown(term, given, &found)).find(|names| names.len() == 1) {
        found.extend(only);
    }
    for term in terms() {
        let names = unknown(term, given, &found);
        if let [first, ..] = names[..] {
            let (name, list) = (kind.name(), names.join("`, `"));
            let message = format!(
                "`{name}` cannot work out the sizes of `{list}`; give all of them but one, as in `{first} = 2`"
            );
            faults.push(Fault::new(&term.place, message));
            found.extend(names);
        }
    }
}

fn is_given(axis: &Axis<'_>, given: &[String]) -> bool {
    axis.size.is_some() || given.iter().any(|name| name == axis.text)
}
