//! The language of `cell_init_args`, parsed.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, err};

/// The most bytes in a text.
const MAX_LENGTH: usize = 4 << 20;
/// The most brackets around a value.
const MAX_NESTING: usize = 64;

/// After a cell whose weights an earlier one in the text has too.
pub(super) const SHARED: &str = ".share()";

/// After a cell that is no longer as its constructor and setters made it. Also an entry among its recorded setters.
pub(super) const EDITED: &str = ".<edited>";

/// The argument that tells a cell whose `InitArgs` are empty from one that `new` made.
pub(super) const UNRECORDED: &str = "init_args";

/// A value, and where it is in its text.
#[derive(Clone)]
pub struct Syntax {
    pub(super) at: Range<usize>,
    pub(super) form: Form,
}

#[derive(Clone)]
pub(super) enum Form {
    /// An argument that was left out, with the message for a type that needs it.
    Missing(Arc<str>),
    /// The same, in a cell whose `InitArgs` are said to be empty.
    Unrecorded(Arc<str>),
    /// For a flattened field: the arguments that no other field took, and its value if it is no map.
    Spread(Arc<[(Syntax, Syntax)]>, Arc<Syntax>),
    /// `_`
    Unknown,
    Number(Arc<str>),
    Text(Arc<str>),
    /// In square brackets, or a tuple.
    List(Arc<[Syntax]>),
    Map(Arc<[(Syntax, Syntax)]>),
    /// Also a lone word, such as `true`.
    Call(Arc<Call>),
}

/// `origin.Name::more<parameters>(arguments).setter(..)`
#[derive(Clone, Default)]
pub(super) struct Call {
    pub(super) at: usize,
    pub(super) origin: Option<String>,
    pub(super) name: String,
    /// A variant, a constructor, or both.
    pub(super) more: Vec<String>,
    pub(super) parameters: Option<String>,
    pub(super) has_parentheses: bool,
    pub(super) arguments: Vec<Argument>,
    pub(super) setters: Vec<Call>,
    pub(super) is_edited: bool,
}

#[derive(Clone)]
pub(super) struct Argument {
    pub(super) at: usize,
    pub(super) name: Option<String>,
    pub(super) value: Syntax,
}

/// What is wrong with a text, and at which byte, once that is known.
#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) at: Option<usize>,
    pub(super) message: String,
}

pub(super) type Parsed<T> = Result<T, Mistake>;

pub(super) fn mistake<T>(at: usize, message: impl fmt::Display) -> Parsed<T> {
    Err(Mistake { at: Some(at), message: message.to_string() })
}

impl Mistake {
    pub(super) fn in_text(self, text: &str) -> Error {
        let Some(at) = self.at else { return err!(Value, "{}", self.message) };
        let before = text[..at].trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (line, last) = before.split(['\n', '\r']).enumerate().last().unwrap_or_default();
        err!(
            Value,
            "at line {}, column {} of the model's text: {}",
            line + 1,
            last.chars().count() + 1,
            self.message
        )
    }
}

impl Syntax {
    /// A map's key, as its `FromStr` takes it.
    pub(super) fn key(&self) -> Parsed<&str> {
        match &self.form {
            Form::Text(key) | Form::Number(key) => Ok(key),
            _ => self.word().map_or_else(|| self.is_not("a key"), Ok),
        }
    }

    /// The name, if this is one without parentheses.
    pub(super) fn word(&self) -> Option<&str> {
        match &self.form {
            Form::Call(call) if !call.has_parentheses && call.more.is_empty() && call.origin.is_none() => {
                Some(&call.name)
            }
            _ => None,
        }
    }

    /// The `x` of `name(x)` or `name(key=x)`.
    pub(super) fn inside(&self, name: &str, key: &str) -> Option<&Self> {
        let Form::Call(call) = &self.form else { return None };
        let [only] = &call.arguments[..] else { return None };
        let is_plain = call.setters.is_empty()
            && call.more.is_empty()
            && call.parameters.is_none()
            && only.name.as_ref().is_none_or(|it| it == key);
        (call.name == name && is_plain).then_some(&only.value)
    }

    pub(super) fn is_missing(&self) -> bool {
        matches!(self.form, Form::Missing(_) | Form::Unrecorded(_))
    }

    /// The content of an `Option`, whose `Some` may be left out.
    pub(super) fn option(&self) -> Parsed<Option<&Self>> {
        if self.is_missing() {
            return self.is_not("");
        }
        Ok((self.word() != Some("None")).then(|| self.inside("Some", "").unwrap_or(self)))
    }

    /// The mistake of having this in place of `expected`.
    pub(super) fn is_not<T>(&self, expected: impl fmt::Display) -> Parsed<T> {
        mistake(self.at.start, self.in_place_of(&expected))
    }

    fn in_place_of(&self, expected: &dyn fmt::Display) -> String {
        let found = match &self.form {
            Form::Missing(message) | Form::Unrecorded(message) => return message.to_string(),
            Form::Unknown => "`_`, which stands for a lazy size",
            Form::Number(number) => &format!("the number {number:.40}"),
            Form::Text(_) => "a string",
            Form::List(items) => &format!("a list of {}", items.len()),
            Form::Map(_) | Form::Spread(..) => "a map",
            Form::Call(call) if call.has_parentheses => &format!("`{:.80}(..)`", call.name),
            Form::Call(call) => &format!("`{:.80}`", call.name),
        };
        format!("expected {expected}, but found {found}")
    }
}

/// Whether `key` may stand before `=` without quotes.
pub(super) fn is_plain_key(key: &str) -> bool {
    !key.is_empty() && key.chars().all(is_of_word)
}

fn is_of_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(super) fn parse(text: &str) -> Parsed<Syntax> {
    if text.len() > MAX_LENGTH {
        let message = format!("a model's text may have {MAX_LENGTH} bytes, but this has {}", text.len());
        return Err(Mistake { at: None, message });
    }
    let mut parser = Parser { text, at: 0, depth: 0 };
    let value = parser.value()?;
    if parser.peek().is_some() { parser.unexpected("the end of the text") } else { Ok(value) }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take_while(&mut self, mut is_taken: impl FnMut(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !is_taken(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    /// The next character after any space, byte-order mark and `#` comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.take_while(|c| c.is_whitespace() || c == '\u{feff}');
            if !self.rest().starts_with('#') {
                return self.rest().chars().next();
            }
            self.take_while(|c| !"\r\n".contains(c));
        }
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.peek();
        let is_next = self.rest().starts_with(mark);
        self.at += if is_next { mark.len() } else { 0 };
        is_next
    }

    fn unexpected<T>(&mut self, expected: &str) -> Parsed<T> {
        const OF_DEBUG: &str = "; a value that `Debug` wrote has no text form, so give its type serde's `Serialize` and \
                                `Deserialize`";
        let Some(found) = self.peek() else {
            return mistake(self.at, format_args!("expected {expected}, but the text ends"));
        };
        let hint = match found {
            '“' | '”' | '‘' | '’' | '„' => "; write a string in straight quotes",
            '−' | '–' => "; write a minus sign as `-`",
            ':' => "; write an argument as `name=value`",
            '{' | '<' => OF_DEBUG,
            _ => "",
        };
        mistake(self.at, format_args!("expected {expected}, but found `{}`{hint}", found.escape_debug()))
    }

    fn value(&mut self) -> Parsed<Syntax> {
        let (first, start) = (self.peek(), self.at);
        let form = match first {
            Some('[') => Form::List(self.items("]", Self::value)?.into()),
            Some('(') => Form::List(self.items(")", Self::value)?.into()),
            Some('{') => Form::Map(self.items("}", Self::entry)?.into()),
            Some(quote @ ('"' | '\'')) => Form::Text(self.string(quote)?.into()),
            Some('0'..='9' | '-' | '+' | '.') => {
                let number = self.take_while(|c| is_of_word(c) || "+-.".contains(c)).replace('_', "");
                if matches!(number.as_bytes(), [b'0', b'0'..=b'9', b'0'..=b'9']) && self.peek() != Some(':') {
                    return mistake(
                        start,
                        "a number begins with no 0, and has no comma between its thousands",
                    );
                }
                Form::Number(number.into())
            }
            Some(c) if is_of_word(c) => match self.call()? {
                call if call.name == "_" && !call.has_parentheses => Form::Unknown,
                call => Form::Call(call.into()),
            },
            _ => return self.unexpected("a value"),
        };
        let at = start..self.at;
        if self.eat(SHARED) {
            return mistake(
                start,
                "this shares its weights with another part of the model, which no text can rebuild; `save` the model \
                 and `load` it",
            );
        }
        Ok(Syntax { at, form })
    }

    /// From the opening bracket, which is next, to `close`.
    fn items<T>(&mut self, close: &str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        if self.depth == MAX_NESTING {
            return mistake(self.at, format_args!("brackets may be nested {MAX_NESTING} deep, and no more"));
        }
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.rest().starts_with(close) {
                return self.unexpected(&format!("`,` or `{close}`"));
            }
        }
        self.depth -= 1;
        Ok(items)
    }

    fn entry(&mut self) -> Parsed<(Syntax, Syntax)> {
        let key = self.value()?;
        if self.eat(":") { Ok((key, self.value()?)) } else { self.unexpected("`:`") }
    }

    fn argument(&mut self) -> Parsed<Argument> {
        let (first, at) = (self.peek(), self.at);
        let key = match first {
            Some(quote @ ('"' | '\'')) => Some(self.string(quote)?),
            _ => Some(self.take_while(is_of_word).to_owned()).filter(|key| !key.is_empty()),
        };
        let name = key.filter(|_| self.eat("="));
        if name.is_none() {
            self.at = at;
        }
        Ok(Argument { at, name, value: self.value()? })
    }

    fn name(&mut self) -> Parsed<String> {
        self.peek();
        match self.take_while(is_of_word) {
            "" => self.unexpected("a name"),
            name => Ok(name.to_owned()),
        }
    }

    fn call(&mut self) -> Parsed<Call> {
        let mut call = Call { at: self.at, name: self.name()?, ..Call::default() };
        if call.name.starts_with(char::is_lowercase) && self.rest().starts_with('.') {
            self.at += 1;
            call.origin = Some(std::mem::replace(&mut call.name, self.name()?));
        }
        while self.eat("::") {
            call.more.push(self.name()?);
        }
        if self.rest().starts_with('<') {
            let mut open = 0;
            let parameters = self.take_while(|c| {
                open += i32::from(c == '<') - i32::from(c == '>');
                open > 0
            });
            call.parameters = Some(parameters[1..].to_owned());
            if !self.eat(">") {
                return self.unexpected("`>`");
            }
        }
        self.arguments(&mut call)?;
        while self.peek() == Some('.') && !self.rest().starts_with(SHARED) {
            if self.eat(EDITED) {
                call.is_edited = true;
                continue;
            }
            self.at += 1;
            let mut setter = Call { at: self.at, name: self.name()?, ..Call::default() };
            self.arguments(&mut setter)?;
            call.setters.push(setter);
        }
        Ok(call)
    }

    fn arguments(&mut self, call: &mut Call) -> Parsed<()> {
        if self.peek() == Some('(') {
            (call.has_parentheses, call.arguments) = (true, self.items(")", Self::argument)?);
        }
        Ok(())
    }

    /// With the escapes that `Debug` writes.
    fn string(&mut self, quote: char) -> Parsed<String> {
        let (start, mut string) = (self.at, String::new());
        self.at += 1;
        loop {
            string += self.take_while(|c| c != quote && c != '\\');
            let mut ahead = self.rest().chars();
            match (ahead.next(), ahead.next()) {
                (Some('\\'), Some(letter)) => {
                    let at = self.at;
                    self.at += 1 + letter.len_utf8();
                    let Some(escaped) = self.escaped(letter) else {
                        return mistake(at, "this is no escape; write a backslash as `\\\\`");
                    };
                    string.push(escaped);
                }
                (Some(end), _) if end == quote => {
                    self.at += 1;
                    return Ok(string);
                }
                _ => return mistake(start, "this string has no closing quote"),
            }
        }
    }

    fn escaped(&mut self, letter: char) -> Option<char> {
        match letter {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            '0' => Some('\0'),
            '\\' | '"' | '\'' => Some(letter),
            'u' => {
                let (digits, _) = self.rest().strip_prefix('{')?.split_once('}')?;
                self.at += digits.len() + 2;
                char::from_u32(u32::from_str_radix(digits, 16).ok()?)
            }
            _ => None,
        }
    }
}
