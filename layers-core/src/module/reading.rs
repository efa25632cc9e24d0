//! Building cells from their text: by `new` and its setters where those are recorded, and else field by field.

#![allow(missing_docs, reason = "only generated code names these items")]

use serde::de::DeserializeOwned;

use super::describe::describe;
use super::field::{Field, View};
use super::info::CellInfo;
use super::matching::{call_of, fields_of, is_unrecorded, plan, variant_of};
use super::node::NodeId;
use super::parameters::{check_parameters, parameter_list};
use super::rebuild::{Builder, Nodes, too_large};
use super::steps::{Arguments, Steps, receiver};
use super::syntax::{Argument, Call, Form, Mistake, Parsed, Syntax, mistake, parse};
use super::text_value::{self, choices};
use super::walk::{count_parts, unwrapped};
use crate::error::{Result, err};

/// The `T` that `text` describes.
pub(super) fn from_text<T: Field>(text: &str) -> Result<T> {
    let mut no_weights = |_: &str| Err(err!(Value, "a text holds no weights"));
    let mut builder = Builder::of_text(text, &mut no_weights);
    let root = builder.add(builder.checked(parse(text))?);
    T::field_build(root, &mut builder)
}

pub fn read_as<T: Field>(text: &str) -> Option<Box<dyn Field>> {
    Some(Box::new(from_text::<T>(text).ok()?))
}

/// The argument `name` in the `text` of a cell: that of the last call that has one.
pub(super) fn argument<T: DeserializeOwned>(text: &str, name: &str) -> Result<T> {
    let value = parse(text).and_then(|syntax| argument_in(&syntax, name));
    value.and_then(|value| text_value::read(&value, text)).map_err(|mistake| mistake.in_text(text))
}

fn argument_in(syntax: &Syntax, name: &str) -> Parsed<Syntax> {
    let Form::Call(call) = &syntax.form else { return syntax.is_not("a cell") };
    let mut all = Vec::new();
    for call in [&**call].into_iter().chain(&call.setters) {
        all.extend(call.arguments.iter().filter_map(|it| Some((it.name.as_deref()?, &it.value))));
    }
    let known: Vec<&str> = all.iter().map(|it| it.0).collect();
    let message = format!("`{}` shows no argument `{name}`{}", call.name, choices(name, &known));
    all.iter().rfind(|it| it.0 == name).map(|it| it.1.clone()).ok_or(Mistake { at: None, message })
}

impl Builder<'_> {
    /// Whether `node` is text that a constructor should read.
    pub fn is_constructed(&self, node: NodeId) -> bool {
        self.text_at(node)
            .is_some_and(|syntax| !matches!(&syntax.form, Form::Call(call) if is_unrecorded(call)))
    }

    pub fn construct<T: Field>(&mut self, node: NodeId, steps: Steps<T>) -> Result<T> {
        let (steps, mut cell) = (steps(), None);
        let signatures: Vec<_> = steps.iter().map(|step| (step.name, step.parameters)).collect();
        self.run_steps(node, T::field_infos(), &signatures, &mut |step, arguments| {
            let made = (steps[step].run)(cell.take(), arguments)?;
            Ok(Made::of(cell.insert(made)))
        })?;
        Ok(receiver(cell))
    }

    fn run_steps(
        &mut self,
        node: NodeId,
        infos: &'static [CellInfo],
        signatures: &[(&'static str, &'static [&'static str])],
        run: &mut dyn FnMut(usize, &mut Arguments<'_, '_>) -> Result<Made>,
    ) -> Result<()> {
        let (syntax, before) = (self.take_text(node)?, self.reading.parts);
        let call = self.checked(call_of(&syntax, infos))?;
        let is_built_in = infos.iter().all(|info| info.origin().is_none());
        let mut last = None;
        for (step, at, values) in self.checked(plan(call, infos, signatures, is_built_in))? {
            let outer = std::mem::replace(&mut self.reading.takes_one_for_all, is_built_in);
            let made = run(step, &mut Arguments { builder: self, values: values.into_iter(), at });
            self.reading.takes_one_for_all = outer;
            let made = last.insert(made?);
            // Each step counts a little even if it adds nothing, or a text could repeat one without end.
            self.reading.parts = (self.reading.parts + made.parts / 8).max(before + made.parts);
            if self.is_exhausted() {
                return self.checked(mistake(call.at, too_large()));
            }
        }
        last.iter().try_for_each(|made| self.checked(made.check(call, self.reading.text.unwrap_or_default())))
    }

    /// The fields of a cell whose text lists them.
    pub(super) fn cell_of_text(&mut self, syntax: &Syntax, infos: &'static [CellInfo]) -> Result<Nodes> {
        let call = self.checked(call_of(syntax, infos))?;
        let variant = self.checked(variant_of(call, infos))?;
        let values = self.checked(fields_of(call, &infos[variant]))?;
        let by_name = values.into_iter().map(|(name, value)| (name.to_owned(), self.add(value))).collect();
        Ok(Nodes { variant, by_name, parameters: call.parameters.clone().map(|text| (call.at, text)) })
    }
}

/// What must be checked of a cell that a step has given.
struct Made {
    parts: usize,
    info: Option<&'static CellInfo>,
    parameters: String,
    /// Its own text, if that shows fields in place of the constructor's arguments.
    of_attrs: Option<String>,
}

impl Made {
    fn of(cell: &dyn Field) -> Self {
        let info = if let View::Cell(cell) = unwrapped(cell).field_view() { Some(cell.info) } else { None };
        let of_attrs = info.filter(|it| it.attrs.is_some() && it.origin().is_some()).map(|_| describe(cell));
        Self { parts: count_parts(cell), info, parameters: parameter_list(cell), of_attrs }
    }

    fn check(&self, call: &Call, text: &str) -> Parsed<()> {
        let own = self.of_attrs.as_deref().unwrap_or_default();
        for Argument { at, name, value } in call.arguments.iter().filter(|_| !own.is_empty()) {
            let Some((name, made)) =
                name.as_ref().and_then(|name| Some((name, argument_in(&parse(own).ok()?, name).ok()?)))
            else {
                continue;
            };
            let [given, made] =
                [&text[value.at.clone()], &own[made.at]].map(|it| it.replace(char::is_whitespace, ""));
            if given != made && given.parse::<f64>().ok().is_none_or(|given| Ok(given) != made.parse()) {
                return mistake(
                    *at,
                    format_args!(
                        "`attrs` shows the field `{name}`, which is not the argument of `new`: from {given:.40} that makes {made:.40}; remove `attrs`"
                    ),
                );
            }
        }
        if let Some((named, info)) = call.more.first().zip(self.info)
            && let Some(made) = info.variant.filter(|_| named != "new" && !info.is_variant(Some(named)))
        {
            return mistake(
                call.at,
                format_args!("`new` makes the variant `{made}` of these arguments, not `{named}`"),
            );
        }
        check_parameters(call.parameters.as_deref().map(|text| (call.at, text)), &self.parameters)
    }
}
