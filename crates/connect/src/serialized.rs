//! An address for `serde`: its text in formats that people read, and else its binary form.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Address;

/// Needs the `serde` feature. A run address holds its secret in either form.
impl Serialize for Address {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { self.to_bytes().serialize(to) }
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let address = match from.is_human_readable() {
            true => String::deserialize(from)?.parse(),
            false => Self::from_bytes(&Vec::deserialize(from)?),
        };
        address.map_err(D::Error::custom)
    }
}
