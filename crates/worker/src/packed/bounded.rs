//! Bounds what hostile bytes can make a deserializer do.
//!
//! Postcard alone follows a recursive type until the stack overflows, and believes any count of
//! elements that take no bytes. [`Bounded`] wraps each of serde's roles to stop both.

use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

const MAX_DEPTH: u32 = 128;
const SPARE_ELEMENTS: usize = 1 << 16;

/// Deserializes a value of `len` bytes, or says why not.
pub(super) fn deserialize<'de, T: Deserialize<'de>>(
    source: impl Deserializer<'de>,
    len: usize,
) -> Result<T, String> {
    // An element that is not empty has at least one byte that no other element accounts for.
    let (elements, excess) = (&Cell::new(len.saturating_add(SPARE_ELEMENTS)), &Cell::new(None));
    T::deserialize(Bounds { elements, excess, depth: 0, is_collection: false }.on(source))
        .map_err(|error| excess.get().map_or_else(|| error.to_string(), str::to_owned))
}

#[derive(Clone, Copy)]
struct Bounds<'a> {
    /// How many the value may still have.
    elements: &'a Cell<usize>,
    /// Postcard's errors carry no text, so the reason is kept here.
    excess: &'a Cell<Option<&'static str>>,
    depth: u32,
    /// The data, and not the type, says how many elements there are.
    is_collection: bool,
}

impl<'a> Bounds<'a> {
    fn on<T>(self, inner: T) -> Bounded<'a, T> {
        Bounded { inner, bounds: self }
    }

    fn exceeded<E: Error>(self, how: &'static str) -> E {
        self.excess.set(Some(how));
        E::custom(how)
    }

    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(self.exceeded("it nests too deeply"));
        }
        Ok(Self { depth: self.depth + 1, is_collection: false, ..self })
    }

    fn count<T, E: Error>(self, element: Option<T>) -> Result<Option<T>, E> {
        if self.is_collection && element.is_some() {
            let left = self.elements.get().checked_sub(1);
            let too_many = || self.exceeded("it has far more elements than bytes");
            self.elements.set(left.ok_or_else(too_many)?);
        }
        Ok(element)
    }
}

/// A deserializer, visitor, seed or accessor that passes its bounds on to all that it meets.
struct Bounded<'a, T> {
    inner: T,
    bounds: Bounds<'a>,
}

/// Values without parts need no bounds.
macro_rules! leaves {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method(visitor)
        }
    )*};
}

macro_rules! compounds {
    (is_collection: $flag:literal; $($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method<V: Visitor<'de>>(
            self,
            $($argument: $type,)*
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            let bounds = Bounds { is_collection: $flag, ..self.bounds.deeper::<Self::Error>()? };
            self.inner.$method($($argument,)* bounds.on(visitor))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Bounded<'_, D> {
    type Error = D::Error;

    // Postcard refuses the last three.
    leaves! {
        deserialize_bool deserialize_char deserialize_unit deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_any deserialize_identifier deserialize_ignored_any
    }

    compounds! {
        is_collection: true;
        deserialize_seq();
        deserialize_map();
    }

    compounds! {
        is_collection: false;
        deserialize_option();
        deserialize_unit_struct(name: &'static str);
        deserialize_newtype_struct(name: &'static str);
        deserialize_tuple(len: usize);
        deserialize_tuple_struct(name: &'static str, len: usize);
        deserialize_struct(name: &'static str, fields: Names);
        deserialize_enum(name: &'static str, variants: Names);
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Bounded<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.bounds.on(content))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.bounds.on(content))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.bounds.on(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.bounds.on(entries))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, choice: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.bounds.on(choice))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Bounded<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.bounds.on(source))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Bounded<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.bounds.count(self.inner.next_element_seed(self.bounds.on(seed))?)
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint().filter(|&len| len <= self.bounds.elements.get())
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Bounded<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.bounds.count(self.inner.next_key_seed(self.bounds.on(seed))?)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.bounds.on(seed))
    }

    // No hint: postcard passes a map's claimed length on unchecked.
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Bounded<'a, A> {
    type Error = A::Error;
    type Variant = Bounded<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        self.inner.variant_seed(seed).map(|(which, content)| (which, self.bounds.on(content)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Bounded<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.bounds.on(seed))
    }

    compounds! {
        is_collection: false;
        tuple_variant(len: usize);
        struct_variant(fields: Names);
    }
}
