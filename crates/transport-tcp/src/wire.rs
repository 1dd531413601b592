//! What travels: a greeting, then frames.
//!
//! A frame is a little-endian 32-bit word, the header, a gap, the body, and padding to a multiple
//! of 16 bytes. The word holds the length of the body in its low 28 bits, and that of the gap in
//! its high 4. Gap and padding are zeros.
//!
//! They exist because the kernel's copies (`rep movsb`) run at under half speed on AMD processors
//! unless source and destination agree modulo 16. The padding keeps the kernel's buffers in step
//! with the stream, and the gap puts a long body in step with the memory that it comes from.

use tagwire_transport::internal::check_version;
use tagwire_transport::{Frame, Greeting, Header, LinkError, SetupError, Span, View};

const MAGIC: [u8; 3] = *b"tcp";
const VERSION: u8 = 1;

pub(crate) const MAX_BODY: usize = 1 << 20;
pub(crate) const ALIGN: usize = 16;
const GAP_SHIFT: u32 = 28;
/// The word and the header.
pub(crate) const PREFIX: usize = 4 + size_of::<Header>();

pub(crate) fn greeting() -> Greeting {
    Greeting { bytes: [&MAGIC[..], &[VERSION]].concat(), descriptors: Vec::new() }
}

pub(crate) fn check_greeting(theirs: &Greeting) -> Result<(), SetupError> {
    check_version("tcp", &theirs.bytes, &MAGIC, VERSION)?;
    match theirs.bytes.strip_prefix(&MAGIC) {
        Some([VERSION]) if theirs.descriptors.is_empty() => Ok(()),
        _ => Err(SetupError::new("the peer's greeting is not that of the tcp transport")),
    }
}

/// What goes around a frame's body.
pub(crate) struct Wrapping {
    head: [u8; PREFIX + ALIGN],
    gap: usize,
}

impl Wrapping {
    #[inline]
    pub(crate) fn new(frame: &Frame<'_>) -> Self {
        // Where the body would start if its longer part lay in place.
        let origin = if frame.lent.len() >= frame.bytes.len() {
            frame.lent.as_ptr().addr().wrapping_sub(frame.bytes.len())
        } else {
            frame.bytes.as_ptr().addr()
        };
        let is_long = frame.body_len() > Header::WHOLE_BODY;
        let gap = if is_long { origin.wrapping_sub(PREFIX) % ALIGN } else { 0 };
        let word = (frame.body_len() | gap << GAP_SHIFT) as u32;
        let ([first, second], mut head) = (frame.header.to_words(), [0; PREFIX + ALIGN]);
        head[..4].copy_from_slice(&word.to_le_bytes());
        head[4..12].copy_from_slice(&first.to_le_bytes());
        head[12..PREFIX].copy_from_slice(&second.to_le_bytes());
        Self { head, gap }
    }

    #[inline]
    pub(crate) fn around<'a>(&'a self, frame: &Frame<'a>) -> Parts<'a> {
        let padding = View::from(&[0; ALIGN][..]).take(padding(self.gap, frame.body_len()));
        let head = View::from(&self.head[..]).take(PREFIX + self.gap);
        Parts { head, bytes: frame.bytes.into(), lent: frame.lent, padding }
    }
}

/// A frame as it travels, or what is left of one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts<'a> {
    pub(crate) head: View<'a>,
    pub(crate) bytes: View<'a>,
    pub(crate) lent: Span,
    pub(crate) padding: View<'a>,
}

impl<'a> Parts<'a> {
    #[inline]
    pub(crate) fn in_order(self) -> [View<'a>; 4] {
        [self.head, self.bytes, self.lent, self.padding]
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.head.len() + self.bytes.len() + self.lent.len() + self.padding.len()
    }

    #[inline]
    pub(crate) fn copy_to(self, room: &mut [u8]) {
        let mut filled = self.head.copy_to(room);
        filled += self.bytes.copy_to(&mut room[filled..]);
        filled += self.lent.copy_to(&mut room[filled..]);
        self.padding.copy_to(&mut room[filled..]);
    }

    /// What follows the first `count` bytes.
    pub(crate) fn skip(self, count: usize) -> Self {
        let of_bytes = count.saturating_sub(self.head.len());
        let of_lent = of_bytes.saturating_sub(self.bytes.len());
        Self {
            head: self.head.skip(count),
            bytes: self.bytes.skip(of_bytes),
            lent: self.lent.skip(of_lent),
            padding: self.padding.skip(of_lent.saturating_sub(self.lent.len())),
        }
    }
}

#[inline]
fn padding(gap: usize, body_len: usize) -> usize {
    (PREFIX + gap + body_len).wrapping_neg() % ALIGN
}

/// What the start of a frame says.
pub(crate) struct Head {
    pub(crate) header: Header,
    pub(crate) body_len: usize,
    pub(crate) padding: usize,
}

/// Takes everything before a body off the front, if all of it is there.
#[inline]
pub(crate) fn decode(bytes: &mut View<'_>) -> Result<Option<Head>, LinkError> {
    let (Some(word), Some(header)) = (bytes.read::<u32>(), bytes.read::<Header>()) else {
        return Ok(None);
    };
    let (gap, body_len) = (word as usize >> GAP_SHIFT, word as usize % (1 << GAP_SHIFT));
    if body_len > MAX_BODY || header.kind >= Header::FIRST_PRIVATE_KIND {
        return Err(malformed(header, body_len));
    }
    let head = Head { header, body_len, padding: padding(gap, body_len) };
    let is_whole = bytes.len() >= gap;
    *bytes = bytes.skip(gap);
    Ok(is_whole.then_some(head))
}

#[cold]
fn malformed(header: Header, len: usize) -> LinkError {
    LinkError::Protocol(if len > MAX_BODY {
        format!("it sent a frame of {len} bytes, and the limit is {MAX_BODY}")
    } else {
        format!("it sent a frame of the reserved kind {:#04x}", header.kind)
    })
}
