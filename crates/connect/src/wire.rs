//! The messages that precede a link's frames: `tw`, a kind, a 16-bit length and a body.

const MAGIC: [u8; 2] = *b"tw";
const HEADER_LEN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Hello = 1,
    Refusal = 2,
    Challenge = 3,
    Proof = 4,
    Answer = 5,
    Greeting = 6,
    Joined = 7,
    Declined = 8,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        let kinds = [Hello, Refusal, Challenge, Proof, Answer, Greeting, Joined, Declined];
        kinds.into_iter().find(|&kind| kind as u8 == byte)
    }
}

pub(crate) fn message(kind: Kind, body: &[u8]) -> Vec<u8> {
    [&MAGIC[..], &[kind as u8], &(body.len() as u16).to_le_bytes(), body].concat()
}

/// The bytes are no message, or too long a one.
#[derive(Debug)]
pub(crate) struct Junk;

/// Gathers one message at a time, and never takes a byte of what follows.
#[derive(Debug, Default)]
pub(crate) struct Reader(Vec<u8>);

impl Reader {
    /// How many bytes are sure to belong to the current message.
    pub(crate) fn wanted(&self) -> usize {
        HEADER_LEN + self.body_len() - self.0.len()
    }

    /// Takes bytes off the front of `input`, up to the end of a message.
    pub(crate) fn read(
        &mut self,
        input: &mut &[u8],
        max_body: usize,
    ) -> Result<Option<(Kind, Vec<u8>)>, Junk> {
        while !input.is_empty() {
            let (taken, rest) = input.split_at(self.wanted().min(input.len()));
            self.0.extend(taken);
            *input = rest;
            if self.0.iter().zip(&MAGIC).any(|(a, b)| a != b) || self.body_len() > max_body {
                return Err(Junk);
            }
            if self.wanted() == 0 {
                let message = std::mem::take(&mut self.0);
                let kind = Kind::from_byte(message[2]).ok_or(Junk)?;
                return Ok(Some((kind, message[HEADER_LEN..].into())));
            }
        }
        Ok(None)
    }

    fn body_len(&self) -> usize {
        match self.0[..] {
            [_, _, _, low, high, ..] => u16::from_le_bytes([low, high]).into(),
            _ => 0,
        }
    }
}

/// Takes fields off the front of some bytes.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn slice(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.slice(N)?.try_into().ok()
    }

    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn short(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }
}
