//! The part of libfabric's ABI that the provider uses, under its C names.
//!
//! Structures are declared as libfabric 1.17 has them. Later versions only append to them.

#![allow(non_camel_case_types)]

mod atomics;
mod constants;
#[cfg(test)]
mod header_check;
mod structures;
mod tables;

pub(crate) use atomics::*;
pub(crate) use constants::*;
pub(crate) use structures::*;
pub(crate) use tables::*;

/// Declares constants, and lists them for the comparison with the headers.
macro_rules! declare_constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub(crate) const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u64)] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

/// Declares structures, and lists their layouts as `$list` for the comparison with the headers.
macro_rules! declare_structures {
    ($list:ident: $($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default)]
            #[repr(C)]
            pub(crate) struct $name { $(pub(crate) $field: $type,)* }
        )*

        #[cfg(test)]
        pub(super) const $list: &[super::header_check::Layout] = &[$(super::header_check::Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
            )*],
        },)*];
    };
}

use {declare_constants, declare_structures};

/// Room for any attribute structure. Later libfabrics have longer ones, and copy them whole.
pub(crate) const BLOCK_LEN: usize = 512;

/// `FI_VERSION`.
pub(crate) const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
