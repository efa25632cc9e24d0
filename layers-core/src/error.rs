//! The one error type.

use std::fmt;
use std::panic::Location;
use std::path::Path;

use crate::line::Line;
use crate::printable::printable_lines;

/// The result of anything in Layers that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, where in the model, and at which line of your code.
///
/// `Debug` prints the same message as `Display`, so an error returned from `main` is readable.
pub struct Error(Box<Details>);

/// The broad cause of an [`Error`], for code that reacts to some failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "mpi", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, size or axis does not fit.
    Shape,
    /// An element type does not fit.
    DType,
    /// A device is absent, or tensors are on different ones.
    Device,
    /// An option, index, key or label is not allowed.
    Value,
    /// Data was asked of a symbolic tensor, or a number of an unknown size.
    Symbolic,
    /// A gradient is missing or cannot be computed.
    Gradient,
    /// A dataset or one of its samples cannot be read.
    Data,
    /// A model or its weights cannot be saved or loaded.
    Checkpoint,
    /// The operating system refused a file operation.
    Io,
    /// An allocation is larger than the machine allows.
    Memory,
    /// Anything else.
    Other,
}

struct Details {
    kind: ErrorKind,
    /// The grammatical subject of `message`, when a tensor operation failed.
    operation: Option<&'static str>,
    message: String,
    /// A mend that is likely, but not certain.
    advice: Option<String>,
    place: Option<Place>,
    /// The point of a training run that `message` ends with.
    moment: Option<String>,
    line: Line,
    /// If the backward pass of the call at `line` failed, the user's innermost line in that pass.
    backward: Option<Line>,
    source: Option<Source>,
    /// Whether it stands for all the rest of a stream, and not for one sample.
    ends_stream: bool,
}

/// The innermost cell whose call failed.
pub(crate) struct Place {
    pub(crate) path: String,
    /// That of its type.
    pub(crate) name: String,
    pub(crate) cell: String,
    pub(crate) inputs: String,
}

impl Error {
    /// An error with your own message.
    #[track_caller]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            operation: None,
            message: message.into(),
            advice: None,
            place: None,
            moment: None,
            line: Line::of_caller(),
            backward: None,
            source: None,
            ends_stream: false,
        }))
    }

    /// Wraps another library's error, or a message: `.map_err(Error::other)`. One of Layers' own stays as it is.
    #[track_caller]
    pub fn other(error: impl Into<Source>) -> Self {
        match error.into().downcast() {
            Ok(own) => *own,
            Err(source) => Self::new(ErrorKind::Other, source.to_string()).caused_by(source),
        }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The path of the cell that failed, such as `head.fc`, or `""` for the model itself.
    pub fn path(&self) -> Option<&str> {
        self.0.place.as_ref().map(|place| place.path.as_str())
    }

    /// The innermost call in your code that failed, or whose backward pass did.
    ///
    /// It is `None` if no call of yours was running on the thread, as when a data worker reads a file.
    ///
    /// | what fails | the line |
    /// |---|---|
    /// | an operation, a loss, or a layer that your `forward` calls | that call |
    /// | a layer in a `Sequential`, a `#[cell(chain)]` or a built-in layer | your nearest call around it, and the path says which layer |
    /// | a `formula!` | the operator or the call that failed |
    /// | a `#[shapes]` contract | the call of that function or layer |
    /// | the backward pass, or a gradient that cannot be found | the forward call. A failing line in your own `backward` is printed too |
    /// | your own `Error::new`, or `?` on an I/O error | that line. A function passed by name, as in `map_err(Error::other)`, has none of its own: call it in a closure |
    /// | another rank | this rank's call. The rank that failed has its own line |
    /// | Layers' own work on a data worker's thread, an iterator's `next`, or `parse` | any call of yours that is running on that thread, or `None` |
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.line.0
    }

    /// What `Display` prints before the [`location`](Self::location). It stays the same when your code moves.
    pub fn message(&self) -> String {
        let help = self.0.advice.as_ref().map(|it| format!("\n  help: {it}")).unwrap_or_default();
        // Messages quote keys, labels and paths from files, which must not steer the terminal.
        printable_lines(&format!("{}{help}", fmt::from_fn(|f| self.write_message(f))))
    }

    /// Puts `context: ` before the message.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        let operation = self.0.operation.take().map(|name| format!("{name} ")).unwrap_or_default();
        self.0.message = format!("{context}: {operation}{}", self.0.message);
        self
    }

    /// Puts `operation: ` before a message that does not name one yet.
    pub(crate) fn about(self, operation: &'static str) -> Self {
        if self.0.operation.is_some() { self } else { self.context(operation) }
    }

    /// Puts `(at moment)` after the message, where it reads well whether or not a cell is named.
    pub(crate) fn during(mut self, moment: fmt::Arguments<'_>) -> Self {
        let moment = moment.to_string();
        // An error that came from another rank has it already.
        if self.0.moment.as_ref() != Some(&moment) {
            self.0.message += &format!(" (at {moment})");
            self.0.moment = Some(moment);
        }
        self
    }

    /// Adds a line of help below the message.
    pub(crate) fn advising(mut self, advice: impl Into<Option<String>>) -> Self {
        self.0.advice = advice.into();
        self
    }

    pub(crate) fn ending_stream(mut self, ends_stream: bool) -> Self {
        self.0.ends_stream = ends_stream;
        self
    }

    pub(crate) fn ends_stream(&self) -> bool {
        self.0.ends_stream
    }

    /// Points at the call at `forward`, unless a backward pass inside this one has found its own.
    pub(crate) fn in_backward_of(mut self, forward: Line) -> Self {
        if self.0.backward.is_none() && forward.0.is_some() {
            self.0.backward = Some(std::mem::replace(&mut self.0.line, forward));
        }
        self
    }

    /// A failure of `operation`, where `predicate` finishes the sentence: "expects ...".
    pub(crate) fn of(kind: ErrorKind, operation: &'static str, predicate: String) -> Self {
        let mut error = Self::new(kind, predicate);
        error.0.operation = Some(operation);
        error
    }

    /// A failure to `action` ("read", "write") the file at `path`.
    pub(crate) fn io(action: &str, path: &Path, error: std::io::Error) -> Self {
        let message = format!("cannot {action} {}: {error}", path.display());
        Self::new(ErrorKind::Io, message).caused_by(error.into())
    }

    pub(crate) fn place_mut(&mut self) -> &mut Option<Place> {
        &mut self.0.place
    }

    fn caused_by(mut self, source: Source) -> Self {
        self.0.source = Some(source);
        self
    }
}

/// What one rank tells the others of its error: the kind, the message, its moment and the advice.
#[cfg(feature = "mpi")]
pub(crate) type Report = (ErrorKind, String, Option<String>, Option<String>);

#[cfg(feature = "mpi")]
impl Error {
    pub(crate) fn report(&self) -> Report {
        let message = fmt::from_fn(|f| self.write_message(f)).to_string();
        (self.kind(), message, self.0.moment.clone(), self.0.advice.clone())
    }

    pub(crate) fn of_rank(rank: usize, (kind, message, moment, advice): Report) -> Self {
        let mut error = Self::new(kind, format!("rank {rank} failed: {message}"));
        error.0.moment = moment;
        error.advising(advice)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message())?;
        let Some(line) = self.location() else { return Ok(()) };
        match self.0.backward {
            None => write!(f, "\n  at {line}"),
            Some(Line(Some(inner))) if inner != line => {
                write!(f, "\n  at {inner}\n  in the backward pass of {line}")
            }
            Some(_) => write!(f, "\n  in the backward pass of {line}"),
        }
    }
}

impl Error {
    fn write_message(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { operation, message, place, .. } = &*self.0;
        if let Some(Place { path, name, cell, inputs }) = place {
            if !path.is_empty() {
                write!(f, "{path}: ")?;
            }
            // `Linear(..) expects` says all that `Linear(..): linear expects` would.
            if operation.is_some_and(|operation| is_named_after(name, operation)) {
                write!(f, "{cell} {message}")?;
                return if message.contains(inputs) { Ok(()) } else { write!(f, " (input {inputs})") };
            }
            write!(f, "{cell} failed on {inputs}: ")?;
        }
        match operation {
            Some(name) => write!(f, "{name} {message}"),
            None => f.write_str(message),
        }
    }
}

/// Whether `cell` is the layer of `operation`, as `MaxPool2d` is of `max_pool`.
fn is_named_after(cell: &str, operation: &str) -> bool {
    let name = cell.to_lowercase();
    let rest = name.strip_prefix(&operation.replace('_', ""));
    matches!(rest, Some("" | "1d" | "2d" | "3d"))
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<std::io::Error> for Error {
    #[track_caller]
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string()).caused_by(error.into())
    }
}

/// Builds an [`Error`]: `err!(Value, "p is {p}")`, or `err!(Shape, "matmul" => "expects {n}")` for
/// the failure of an operation.
macro_rules! err {
    ($kind:ident, $operation:expr => $($predicate:tt)+) => {
        $crate::Error::of($crate::ErrorKind::$kind, $operation, format!($($predicate)+))
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns the error that [`err!`] builds.
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error::err!($($error)+)) };
}

/// Returns the error that [`err!`] builds unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($error)+);
        }
    };
}

pub(crate) use {bail, ensure, err};

/// `"; did you mean `x`?"` for the candidate nearest to a mistyped `name`, or nothing.
pub(crate) fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let scored = candidates.into_iter().map(|it| (strsim::normalized_damerau_levenshtein(name, it), it));
    let nearest = scored.filter(|(score, _)| *score >= 0.5).min_by(|a, b| b.0.total_cmp(&a.0));
    nearest.map(|(_, it)| format!("; did you mean `{it}`?")).unwrap_or_default()
}
