//! Writes the declarations as claims in C, for the compiler to hold against the installed headers.

use std::ffi::c_void;
use std::path::Path;

use tagwire_testkit::internal::{assert_claims, has_type};

use super::sys::{self, Unused, ucs_status_t};

/// A type's name in C. It is empty if only the size matters.
pub(super) trait CType {
    fn spell() -> String;
}

macro_rules! spell {
    ($($type:ty => $name:literal),*) => {$(
        impl CType for $type {
            fn spell() -> String {
                $name.into()
            }
        }
    )*};
    ($(fn($($argument:ident)*))*) => {$(
        impl<R: CType, $($argument: CType),*> CType for unsafe extern "C" fn($($argument),*) -> R {
            fn spell() -> String {
                format!("__typeof__({} (*)({}))", R::spell(), [$($argument::spell()),*].join(", "))
            }
        }
    )*};
}

spell! {
    () => "void", c_void => "void", std::ffi::c_char => "char", i32 => "int", u32 => "uint32_t",
    u64 => "uint64_t", usize => "size_t", ucs_status_t => "ucs_status_t"
}
spell! { fn(A) fn(A B) fn(A B C) fn(A B C D) fn(A B C D E) fn(A B C D E F) fn(A B C D E F G) }

impl<T: CType> CType for *mut T {
    fn spell() -> String {
        format!("{} *", T::spell())
    }
}

impl<T: CType> CType for *const T {
    fn spell() -> String {
        format!("{} const *", T::spell())
    }
}

impl<T: CType> CType for Option<T> {
    fn spell() -> String {
        T::spell()
    }
}

impl<const WORDS: usize> CType for Unused<WORDS> {
    fn spell() -> String {
        String::new()
    }
}

/// The size also shows that a struct within another, or in an array, is declared whole.
pub(super) fn field_claims<S: CType, F: CType>(
    name: &str,
    offset: usize,
    _field: fn(&S) -> &F,
) -> Vec<String> {
    let (field, spelt) = (format!("(({} *)0)->{name}", S::spell()), F::spell());
    let place = format!("offsetof({}, {name}) == {offset}", S::spell());
    let size = format!("sizeof({field}) == {}", size_of::<F>());
    [place, size].into_iter().chain((!spelt.is_empty()).then(|| has_type(&field, &spelt))).collect()
}

#[test]
#[ignore = "needs a C compiler and UCX's headers"]
fn declarations_match_the_headers() {
    let _watchdog = tagwire_testkit::watchdog();
    let (major, minor) = sys::VERSION;
    let mut claims = sys::claims();
    claims.extend([
        format!("UCP_API_MAJOR == {major} && UCP_API_MINOR >= {minor}"),
        format!("sizeof(ucs_status_t) == {}", size_of::<ucs_status_t>()),
        has_type("ucm_global_opts", &sys::ucm_global_config_t::spell()),
    ]);
    let library = std::env::var_os("TAGWIRE_UCX_LIBRARY");
    let include = library.map(|library| Path::new(&library).with_file_name("../include"));
    let headers = ["ucm/api/ucm.h", "ucp/api/ucp.h"].map(String::from);
    assert_claims(&headers, include.as_deref(), &claims);
}
