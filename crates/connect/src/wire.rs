//! The messages that precede a link's frames: `tw`, a kind, a 16-bit length and a body.

const MAGIC: [u8; 2] = *b"tw";
const HEADER_LEN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind(u8);

impl Kind {
    pub(crate) const HELLO: Self = Self(1);
    pub(crate) const REFUSAL: Self = Self(2);
    pub(crate) const CHALLENGE: Self = Self(3);
    pub(crate) const PROOF: Self = Self(4);
    pub(crate) const ANSWER: Self = Self(5);
    pub(crate) const GREETING: Self = Self(6);
    pub(crate) const JOINED: Self = Self(7);
    pub(crate) const DECLINED: Self = Self(8);
}

pub(crate) fn message(kind: Kind, body: &[u8]) -> Vec<u8> {
    [&MAGIC[..], &[kind.0], &(body.len() as u16).to_le_bytes(), body].concat()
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
                return Ok(Some((Kind(message[2]), message[HEADER_LEN..].into())));
            }
        }
        Ok(None)
    }

    fn body_len(&self) -> usize {
        self.0.get(3..).and_then(|rest| Fields(rest).short()).map_or(0, usize::from)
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
