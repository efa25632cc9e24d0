//! The strings that a file has in fields which are skipped by now. An argument that it recorded with one is secret too.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::init_args::Argument;
use super::value::Arg;

#[derive(Default)]
pub(super) struct Dropped {
    strings: Vec<String>,
    arguments: Vec<Arc<Argument>>,
}

impl Dropped {
    pub(super) fn add_value(&mut self, value: &ciborium::Value) {
        self.strings.extend(value.as_text().filter(|it| !it.is_empty()).map(|it| it.text()));
        self.arguments.iter().for_each(|it| self.mark(it));
    }

    pub(super) fn add_argument(&mut self, argument: &Arc<Argument>) {
        self.mark(argument);
        self.arguments.push(Arc::clone(argument));
    }

    fn mark(&self, argument: &Argument) {
        if self.strings.iter().any(|it| argument.text.current.contains(it)) {
            argument.was_secret.store(true, Relaxed);
        }
    }
}
