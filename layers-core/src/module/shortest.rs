//! The shortest text of a built-in layer, for a narrow column.

use super::Module;
use super::describe::describe_briefly;
use super::fingerprint::without_draws;
use super::reading::from_text;
use super::syntax::{Form, parse};

/// `Conv2d(1, 8, [3, 3], stride=[2, 2])`: the required arguments by position, and no option at its default. Only the
/// constructor knows which those are, so it is given more and more arguments until it makes a layer.
pub(crate) fn shortest(text: &str) -> String {
    let Ok(Form::Call(call)) = parse(text).map(|syntax| syntax.form) else { return text.to_owned() };
    let named: Vec<&str> = call.arguments.iter().map(|it| &text[it.at..it.value.at.end]).collect();
    let bare = (0..=named.len()).find_map(|required| {
        let text = format!("layers.{}({})", call.name, named[..required].join(", "));
        let layer = without_draws(|| from_text::<Box<dyn Module>>(&text)).ok()?;
        Some((required, describe_briefly(&layer)))
    });
    let Some((required, bare)) = bare else { return text.to_owned() };
    let is_default = |argument: &str| {
        ["(", " "]
            .iter()
            .any(|start| [",", ")"].iter().any(|end| bare.contains(&[start, argument, end].concat())))
    };
    let by_position = call.arguments[..required].iter().map(|it| &text[it.value.at.clone()]);
    let arguments: Vec<_> =
        by_position.chain(named[required..].iter().copied().filter(|it| !is_default(it))).collect();
    format!("{}({})", call.name, arguments.join(", "))
}
