//! Reading a buffer's format, in the syntax of Python's `struct` module.

use tagwire_collective::Element;

/// Whether the elements hold references to Python objects, which other bytes must never replace.
pub(crate) fn has_objects(format: &[u8]) -> bool {
    // Field names stand between colons.
    format.split(|&it| it == b':').step_by(2).any(|codes| codes.contains(&b'O'))
}

/// What a buffer's elements are made of: `parts` numbers, or if they are no numbers, bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Item {
    pub(crate) number: Option<Element>,
    pub(crate) parts: usize,
}

impl Item {
    pub(crate) const BYTE: Self = Self { number: Some(Element::U8), parts: 1 };

    #[inline]
    pub(crate) fn new(format: &[u8], size: usize) -> Self {
        let native_order = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let format = match format {
            [order, rest @ ..] if [b'@', b'=', native_order].contains(order) => rest,
            format => format,
        };
        match format {
            [code] => number(*code, size).map(|it| (it, 1)),
            [b'Z', code] => number(*code, size).map(|it| (it, 2)),
            _ => None,
        }
        .map_or(Self { number: None, parts: size }, |(it, parts)| Self { number: Some(it), parts })
    }
}

#[inline]
fn number(code: u8, size: usize) -> Option<Element> {
    Some(match (code, size) {
        (b'?', _) => Element::Bool,
        (b'b', _) => Element::I8,
        (b'B' | b'c', _) => Element::U8,
        (b'h', _) => Element::I16,
        (b'H', _) => Element::U16,
        (b'i', _) | (b'l' | b'n', 4) => Element::I32,
        (b'I', _) | (b'L' | b'N', 4) => Element::U32,
        (b'q', _) | (b'l' | b'n', 8) => Element::I64,
        (b'Q', _) | (b'L' | b'N', 8) => Element::U64,
        (b'e', _) => Element::F16,
        // See `BFLOAT16` in `_memory.py`.
        (b'E', _) => Element::Bf16,
        (b'f', _) => Element::F32,
        (b'd', _) => Element::F64,
        _ => return None,
    })
}
