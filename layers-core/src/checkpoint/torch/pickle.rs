//! Python's pickles as a graph of data. A call is noted as a node, and never made.
//!
//! `repugnant-pickle` parses the instructions. Its own evaluation, like that of `serde-pickle`, copies what a pickle
//! shares, which a cycle does not survive.

use std::collections::HashMap;
use std::io::{self, Read};

use repugnant_pickle::ops::{PickleOp, p_op};
use repugnant_pickle::parsers::parse_op;

use super::ALWAYS_ALLOWED_BYTES;

/// A longer text is data, such as a NumPy array, rather than a name.
const MAX_NAME_BYTES: usize = 4096;
const MAX_NODES: usize = 1 << 24;
/// A deflated pickle can be longer than its file.
const ALWAYS_ALLOWED_INSTRUCTIONS: u64 = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Value {
    /// `None`, a float, or other data that describes no tensor.
    #[default]
    Other,
    /// Also a `bool`.
    Int(i64),
    Node(usize),
}

enum Node {
    Text(Box<str>),
    /// A class or function, as `module.name`.
    Global(Box<str>),
    /// The id of something that is stored outside the pickle.
    Persistent(Value),
    Object(Box<Object>),
}

/// A container, or the result of a call, which may be a container too.
#[derive(Default)]
pub(super) struct Object {
    pub(super) callee: Value,
    pub(super) arguments: Value,
    pub(super) items: Vec<Value>,
    /// Each key, and then its value.
    pub(super) pairs: Vec<Value>,
    /// Its attributes, as a rule.
    pub(super) state: Value,
}

/// The values of all the pickles of one file.
pub(super) struct Pickle {
    nodes: Vec<Node>,
    file_size: u64,
    instructions: u64,
}

impl Pickle {
    pub(super) fn new(file_size: u64) -> Self {
        Self { nodes: Vec::new(), file_size, instructions: 0 }
    }

    /// The value of the pickle that `input` begins with, and its length. It may read beyond that.
    pub(super) fn read(&mut self, input: &mut dyn Read) -> io::Result<(Value, u64)> {
        let mut input = input.take(self.file_size.max(ALWAYS_ALLOWED_BYTES));
        let (mut buffer, mut dropped, mut at) = (Vec::new(), 0, 0);
        let mut machine =
            Machine { pickle: self, stack: Vec::new(), marks: Vec::new(), memo: HashMap::new() };
        loop {
            buffer.get_mut(at).into_iter().for_each(text_as_bytes);
            match parse_op::<()>(&buffer[at..]) {
                Ok((rest, PickleOp::STOP)) => {
                    let value = machine.pop().ok_or_else(|| invalid("its pickle holds nothing"))?;
                    return Ok((value, dropped + (buffer.len() - rest.len()) as u64));
                }
                Ok((rest, instruction)) => {
                    machine.pickle.count_instruction()?;
                    let start = dropped + at as u64;
                    (machine.step(instruction))
                        .ok_or_else(|| invalid(format!("its pickle makes no sense at byte {start}")))?;
                    at = buffer.len() - rest.len();
                }
                // Only an instruction that states its length can be long.
                Err(error) if error.is_incomplete() || buffer.len() - at < MAX_NAME_BYTES => {
                    let more = (buffer.len() - at).max(buffer.len().clamp(128, 1 << 16) * 2);
                    buffer.drain(..at);
                    (dropped, at) = (dropped + at as u64, 0);
                    if (&mut input).take(more as u64).read_to_end(&mut buffer)? == 0 {
                        return Err(invalid("its pickle has no end"));
                    }
                }
                Err(_) => {
                    return Err(invalid(format!("its pickle is unreadable at byte {}", dropped + at as u64)));
                }
            }
        }
    }

    fn count_instruction(&mut self) -> io::Result<()> {
        self.instructions += 1;
        if self.instructions > self.file_size.max(ALWAYS_ALLOWED_INSTRUCTIONS) || self.nodes.len() > MAX_NODES
        {
            return Err(invalid("its pickle holds too many Python objects; save the `state_dict()` alone"));
        }
        Ok(())
    }

    pub(super) fn instructions(&self) -> u64 {
        self.instructions
    }

    fn node(&self, value: Value) -> Option<&Node> {
        if let Value::Node(index) = value { self.nodes.get(index) } else { None }
    }

    pub(super) fn text(&self, value: Value) -> Option<&str> {
        if let Node::Text(text) = self.node(value)? { Some(text) } else { None }
    }

    /// A text, or a number as one.
    pub(super) fn name(&self, value: Value) -> Option<String> {
        if let Value::Int(number) = value {
            Some(number.to_string())
        } else {
            self.text(value).map(Into::into)
        }
    }

    pub(super) fn global(&self, value: Value) -> Option<&str> {
        if let Node::Global(name) = self.node(value)? { Some(name) } else { None }
    }

    pub(super) fn persistent_id(&self, value: Value) -> Option<Value> {
        if let Node::Persistent(id) = self.node(value)? { Some(*id) } else { None }
    }

    pub(super) fn persistent_ids(&self) -> impl Iterator<Item = Value> {
        (0..self.nodes.len()).filter_map(|index| self.persistent_id(Value::Node(index)))
    }

    pub(super) fn object(&self, value: Value) -> Option<&Object> {
        if let Node::Object(object) = self.node(value)? { Some(object) } else { None }
    }

    /// Of a tuple or a list. Any other value has none.
    pub(super) fn items(&self, value: Value) -> &[Value] {
        self.object(value).map_or(&[], |it| &it.items)
    }

    /// The value that a dictionary has for `key`.
    pub(super) fn get(&self, dictionary: Value, key: &str) -> Option<Value> {
        let (pairs, _) = self.object(dictionary)?.pairs.as_chunks();
        pairs.iter().find(|[own, _]| self.text(*own) == Some(key)).map(|[_, value]| *value)
    }
}

impl Value {
    pub(super) fn size(self) -> Option<u64> {
        if let Self::Int(number) = self { number.try_into().ok() } else { None }
    }
}

pub(super) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// The parser wants UTF-8, which a Python text is not if it has half of a surrogate pair, as a file's name may.
fn text_as_bytes(opcode: &mut u8) {
    *opcode = match *opcode {
        p_op::SHORT_BINUNICODE => p_op::SHORT_BINBYTES,
        p_op::BINUNICODE => p_op::BINBYTES,
        p_op::BINUNICODE8 => p_op::BINBYTES8,
        other => other,
    };
}

struct Machine<'a> {
    pickle: &'a mut Pickle,
    stack: Vec<Value>,
    /// The height of the stack at each mark.
    marks: Vec<usize>,
    memo: HashMap<usize, Value>,
}

impl Machine<'_> {
    /// `None` if the stack lacks what the instruction needs.
    fn step(&mut self, instruction: PickleOp<'_>) -> Option<()> {
        use PickleOp as Op;
        match instruction {
            Op::PROTO(_) | Op::FRAME(_) | Op::READONLY_BUFFER => {}
            Op::MARK => self.marks.push(self.stack.len()),
            Op::POP if self.marks.last() == Some(&self.stack.len()) => drop(self.marked()?),
            Op::POP => _ = self.pop()?,
            Op::POP_MARK => drop(self.marked()?),
            Op::PUT(index) => self.remember(index.parse().ok()?)?,
            Op::BINPUT(index) => self.remember(index.into())?,
            Op::LONG_BINPUT(index) => self.remember(index as usize)?,
            Op::MEMOIZE => self.remember(self.memo.len())?,
            Op::APPEND => self.last(1).and_then(|items| self.top().map(|it| it.items.extend(items)))?,
            Op::APPENDS | Op::ADDITEMS => {
                self.marked().and_then(|items| self.top().map(|it| it.items.extend(items)))?
            }
            Op::SETITEM => self.last(2).and_then(|pair| self.top().map(|it| it.pairs.extend(pair)))?,
            Op::SETITEMS => self.marked().and_then(|pairs| self.top().map(|it| it.pairs.extend(pairs)))?,
            Op::BUILD => self.pop().and_then(|state| self.top().map(|it| it.state = state))?,
            other => self.value(other).map(|value| self.stack.push(value))?,
        }
        Some(())
    }

    fn value(&mut self, instruction: PickleOp<'_>) -> Option<Value> {
        use PickleOp as Op;
        Some(match instruction {
            Op::DUP => *self.stack.last()?,
            Op::GET(index) => *self.memo.get(&index.parse().ok()?)?,
            Op::BINGET(index) => *self.memo.get(&index.into())?,
            Op::LONG_BINGET(index) => *self.memo.get(&(index as usize))?,
            Op::NEWFALSE => Value::Int(0),
            Op::NEWTRUE => Value::Int(1),
            Op::BININT(number) => Value::Int(number.into()),
            Op::BININT1(number) => Value::Int(number.into()),
            Op::BININT2(number) => Value::Int(number.into()),
            Op::INT(digits) | Op::LONG(digits) => {
                digits.trim_end_matches('L').parse().map_or(Value::Other, Value::Int)
            }
            Op::LONG1(bytes) | Op::LONG4(bytes) if bytes.len() <= 8 => {
                let sign = bytes.last().map_or(0, |last| i64::from(last.cast_signed() >> 7));
                Value::Int(bytes.iter().rfold(sign, |number, byte| number << 8 | i64::from(*byte)))
            }
            Op::UNICODE(text) => self.text(text.as_bytes()),
            Op::STRING(quoted) => self.text(quoted.trim_matches('\'').as_bytes()),
            Op::BINSTRING(bytes)
            | Op::SHORT_BINSTRING(bytes)
            | Op::BINBYTES(bytes)
            | Op::SHORT_BINBYTES(bytes)
            | Op::BINBYTES8(bytes) => self.text(bytes),
            Op::GLOBAL(module, name) => self.add(Node::Global(format!("{module}.{name}").into())),
            Op::STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                // Both may come from the memo, so their length is not paid for in the file.
                let name = format!("{:.100}.{:.100}", self.pickle.text(module)?, self.pickle.text(name)?);
                self.add(Node::Global(name.into()))
            }
            Op::PERSID(id) => {
                let id = self.text(id.as_bytes());
                self.add(Node::Persistent(id))
            }
            Op::BINPERSID => self.pop().map(|id| self.add(Node::Persistent(id)))?,
            Op::EMPTY_TUPLE | Op::EMPTY_LIST | Op::EMPTY_DICT | Op::EMPTY_SET => self.list(Vec::new()),
            Op::TUPLE1 => self.last(1).map(|items| self.list(items))?,
            Op::TUPLE2 => self.last(2).map(|items| self.list(items))?,
            Op::TUPLE3 => self.last(3).map(|items| self.list(items))?,
            Op::TUPLE | Op::LIST | Op::FROZENSET => self.marked().map(|items| self.list(items))?,
            Op::DICT => self.marked().map(|pairs| self.object(Object { pairs, ..Object::default() }))?,
            // Instances of Python 2's old classes.
            Op::INST(..) | Op::OBJ => self.marked().map(|_| self.list(Vec::new()))?,
            Op::REDUCE | Op::NEWOBJ => self.call()?,
            Op::NEWOBJ_EX => self.pop().and_then(|_keywords| self.call())?,
            _ => Value::Other,
        })
    }

    fn call(&mut self) -> Option<Value> {
        let (arguments, callee) = (self.pop()?, self.pop()?);
        Some(self.object(Object { callee, arguments, ..Object::default() }))
    }

    fn text(&mut self, bytes: &[u8]) -> Value {
        if bytes.len() > MAX_NAME_BYTES {
            return Value::Other;
        }
        self.add(Node::Text(String::from_utf8_lossy(bytes).into()))
    }

    fn list(&mut self, items: Vec<Value>) -> Value {
        self.object(Object { items, ..Object::default() })
    }

    fn object(&mut self, object: Object) -> Value {
        self.add(Node::Object(object.into()))
    }

    fn add(&mut self, node: Node) -> Value {
        self.pickle.nodes.push(node);
        Value::Node(self.pickle.nodes.len() - 1)
    }

    fn remember(&mut self, index: usize) -> Option<()> {
        self.memo.insert(index, *self.stack.last()?);
        Some(())
    }

    fn top(&mut self) -> Option<&mut Object> {
        let Value::Node(index) = *self.stack.last()? else { return None };
        if let Node::Object(object) = &mut self.pickle.nodes[index] { Some(object) } else { None }
    }

    fn pop(&mut self) -> Option<Value> {
        self.stack.pop()
    }

    fn last(&mut self, count: usize) -> Option<Vec<Value>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    /// All since the last mark.
    fn marked(&mut self) -> Option<Vec<Value>> {
        let mark = self.marks.pop()?;
        self.last(self.stack.len().checked_sub(mark)?)
    }
}
