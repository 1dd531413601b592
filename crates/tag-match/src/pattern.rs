//! What a message says about itself, and what a receive asks for.

use std::hash::{BuildHasher, Hash, Hasher};

/// The label that a sender gives a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u64);

/// The tag bits that a receive does not compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ignore(pub u64);

impl Ignore {
    /// Compare every bit.
    pub const NONE: Self = Self(0);
    /// Accept any tag.
    pub const ALL: Self = Self(u64::MAX);
}

impl From<u64> for Tag {
    #[inline]
    fn from(bits: u64) -> Self {
        Self(bits)
    }
}

impl From<u64> for Ignore {
    #[inline]
    fn from(bits: u64) -> Self {
        Self(bits)
    }
}

/// The part of a message that matching looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Envelope<S> {
    /// Who sent the message.
    pub source: S,
    /// The sender's tag.
    pub tag: Tag,
}

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern<S> {
    /// The one sender to accept, or `None` for any.
    pub source: Option<S>,
    /// The wanted tag. Its ignored bits may hold anything.
    pub tag: Tag,
    /// The tag bits to leave out of the comparison.
    pub ignore: Ignore,
}

impl<S: Copy + Eq> Pattern<S> {
    /// Whether this pattern accepts a message with `envelope`.
    #[inline]
    pub fn matches(&self, envelope: &Envelope<S>) -> bool {
        (self.tag.0 ^ envelope.tag.0) & !self.ignore.0 == 0
            && self.source.is_none_or(|source| source == envelope.source)
    }

    #[inline]
    pub(crate) fn class(&self) -> Class {
        Class { ignore: self.ignore, has_source: self.source.is_some() }
    }

    /// The same pattern in a form that equals every other way to write it.
    #[inline]
    pub(crate) fn canonical(self) -> Self {
        Self { tag: Tag(self.tag.0 | self.ignore.0), ..self }
    }
}

impl<S: Copy + Hash> Pattern<S> {
    /// Hashes a canonical pattern. The mask is left out to fit one multiplication: patterns that
    /// differ in nothing else are of different classes, and those are few.
    #[inline]
    pub(crate) fn hash_with(&self, seed: &impl BuildHasher) -> u32 {
        let mut hasher = seed.build_hasher();
        hasher.write_u64(self.tag.0);
        if let Some(source) = &self.source {
            source.hash(&mut hasher);
        }
        hasher.finish() as u32
    }

    /// Like [`Self::hash_with`], but tags that count up do not collide: multiples of the golden
    /// ratio spread evenly. A sender could pick a few hundred that do, so this is for receives.
    #[inline]
    pub(crate) fn spread_with(&self, seed: &impl BuildHasher) -> u32 {
        let rest = Self { tag: Tag(self.tag.0 >> u16::BITS), ..*self }.hash_with(seed);
        rest.wrapping_add(u32::from(self.tag.0 as u16).wrapping_mul(0x9e37_79b9))
    }
}

/// The patterns that compare the same parts of an envelope. Within a class, matching is equality.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class {
    pub(crate) ignore: Ignore,
    has_source: bool,
}

impl Class {
    /// The only canonical pattern of this class that matches `envelope`.
    #[inline]
    pub(crate) fn pattern_for<S: Copy + Eq>(self, envelope: &Envelope<S>) -> Pattern<S> {
        let source = self.has_source.then_some(envelope.source);
        Pattern { source, tag: envelope.tag, ignore: self.ignore }.canonical()
    }
}
