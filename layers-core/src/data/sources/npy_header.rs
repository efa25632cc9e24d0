//! The header of NumPy's `.npy` format, versions 1 to 3.
//!
//! It is a Python dictionary such as `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }`.
//! But for its spelling that is JSON, and the crates that parse Python itself take exponential time on nested brackets.

use std::io::Read;

use serde_json::Value;

use super::array::{Kind, Layout};
use super::store::unreadable;
use crate::error::{Result, bail, ensure, err};

const MAX_HEADER_BYTES: usize = 1 << 16;

pub(super) fn read_header(input: &mut impl Read) -> Result<Layout> {
    let mut start = [0; 8];
    input.read_exact(&mut start).map_err(unreadable)?;
    ensure!(!start.starts_with(b"PK"), Data, "it is a zip archive, not a .npy file; open it with `Npz`");
    ensure!(
        start.starts_with(b"\x93NUMPY"),
        Data,
        "it is not a .npy file: it starts with \"{}\"; write it with `numpy.save`",
        start.escape_ascii()
    );
    let version = start[6];
    ensure!((1..=3).contains(&version), Data, "its format version is {version}, but only 1 to 3 are known");
    let mut length = [0; 4];
    input.read_exact(&mut length[..if version == 1 { 2 } else { 4 }]).map_err(unreadable)?;
    let length = u32::from_le_bytes(length) as usize;
    ensure!(length <= MAX_HEADER_BYTES, Data, "its header has {length} bytes, but the limit is 64 KiB");
    let mut header = vec![0; length];
    input.read_exact(&mut header).map_err(unreadable)?;
    parse(&String::from_utf8_lossy(&header))
}

/// Python's spellings and JSON's, in order. Python 2 wrote `3L`.
const RESPELLINGS: [(&str, &str); 9] = [
    ("'", "\""),
    ("(", "["),
    (")", "]"),
    ("L,", ","),
    ("L]", "]"),
    (",]", "]"),
    (",}", "}"),
    ("True", "true"),
    ("False", "false"),
];

fn parse(header: &str) -> Result<Layout> {
    let compact: String = header.split(|it: char| it.is_whitespace() || it == '\0').collect();
    let json = RESPELLINGS.iter().fold(compact, |text, (python, json)| text.replace(python, json));
    let fields: Value = serde_json::from_str(&json).map_err(|_| {
        err!(
            Data,
            "its header is damaged: {:.200} is no dictionary",
            header.trim().escape_debug().to_string()
        )
    })?;
    ensure!(
        !fields["descr"].is_array(),
        Data,
        "it is a structured array; save each field as an array of plain numbers"
    );
    let damaged = |key: &str| err!(Data, "its header is damaged: it has no valid `{key}`");
    let fortran_order = fields["fortran_order"].as_bool().ok_or_else(|| damaged("fortran_order"))?;
    let size = |size: &Value| size.as_u64()?.try_into().ok();
    let sizes = fields["shape"].as_array().and_then(|it| it.iter().map(size).collect());
    let sizes = sizes.ok_or_else(|| damaged("shape"))?;
    let descr = fields["descr"].as_str().ok_or_else(|| damaged("descr"))?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let kind = match code {
        "b1" => Kind::Bool,
        "u1" | "u2" | "u4" | "u8" => Kind::Unsigned,
        "i1" | "i2" | "i4" | "i8" => Kind::Signed,
        "f2" | "f4" | "f8" => Kind::Float,
        _ => {
            let content = match code.chars().next() {
                Some('O') => "pickled Python objects",
                Some('U' | 'S') => "text",
                Some('c') => "complex numbers",
                Some('M' | 'm') => "dates or times",
                _ => "an unknown type",
            };
            bail!(
                Data,
                "it holds {content} (dtype {descr}), but only booleans, integers and floats of up to \
                 64 bits can be read; convert it with `astype`"
            )
        }
    };
    let width = usize::from(code.as_bytes()[1] - b'0');
    Ok(Layout { kind, width, big_endian: descr.starts_with('>'), fortran_order, sizes })
}
