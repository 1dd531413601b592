//! Writes what this crate declares as claims in C, for the compiler to hold against the headers.

use std::ffi::c_void;
use std::mem::offset_of;

use tagwire_testkit::internal::{assert_claims, has_type};

use crate::*;

/// A type's name in C, with `@` for the family's prefix.
pub(crate) trait CType {
    fn spell() -> String;
}

macro_rules! spell {
    ($($type:ty => $name:literal,)*) => {$(
        impl CType for $type {
            fn spell() -> String {
                $name.into()
            }
        }
    )*};
}

spell! {
    c_void => "void", i8 => "char", u8 => "uint8_t", i32 => "int", u32 => "uint32_t",
    i64 => "int64_t", u64 => "uint64_t", [u32; 4] => "uint32_t[4]",
    Ep => "struct @ep", EpAddr => "struct @epaddr", Mq => "struct @mq", MqReq => "struct @mq_req",
    ErrHandler => "@ep_errhandler_t", EpOpenOpts => "struct @ep_open_opts",
    OptKey => "struct @optkey", MqStatus => "@mq_status_t", MqStatus2 => "@mq_status2_t",
    MqTag => "@mq_tag_t", usize => "size_t", AmArg => "@amarg_t",
    AmHandler => "__typeof__(int (*)(void *, @amarg_t *, int, void *, uint32_t, void *))",
    AmCompletion => "__typeof__(void (*)(void *))",
}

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

fn field_type<S, F: CType>(_field: fn(&S) -> &F) -> String {
    F::spell()
}

macro_rules! layout {
    ($type:ty: $($field:ident)*) => {{
        let name = <$type>::spell();
        vec![
            format!("sizeof({name}) == {}", size_of::<$type>()),
            format!("_Alignof({name}) == {}", align_of::<$type>()),
            $(
                format!("offsetof({name}, {}) == {}", stringify!($field), offset_of!($type, $field)),
                has_type(
                    &format!("(({name} *)0)->{}", stringify!($field)),
                    &field_type(|value: &$type| &value.$field),
                ),
            )*
        ]
    }};
}

/// Expressions in C that are true if the declarations are right. `$` is the upper-case prefix.
fn claims(family: Family) -> Vec<String> {
    let (major, minor) = family.version();
    let mut claims = vec![format!("$VERNO_MAJOR == {major} && $VERNO_MINOR >= {minor}")];
    let constants = constants::ALL
        .iter()
        .filter(|(name, _)| family == Family::Psm2 || !name.starts_with("AM_"));
    claims.extend(
        constants.map(|(name, value)| format!("(uint64_t)${name} == {}ull", *value as u64)),
    );
    claims.extend(layout!(ErrHandler:));
    claims.extend(layout!(OptKey: key value));
    claims.extend(layout!(MqStatus: msg_tag msg_length nbytes error_code context));
    claims.extend(layout!(EpOpenOpts: timeout unit affinity shm_mbytes sendbufs_num network_pkey
        port outsl service_id path_res_type senddesc_num imm_size));
    let mut prototypes = Calls::prototypes();
    if family == Family::Psm2 {
        claims.extend(layout!(MqTag: tag));
        claims.extend(layout!(MqStatus2: msg_peer msg_tag msg_length nbytes error_code context));
        claims.extend(layout!(AmArg: u64));
        prototypes.extend(WideCalls::prototypes().into_iter().chain(ActiveCalls::prototypes()));
    }
    claims.extend(prototypes.into_iter().map(|(name, result, arguments)| {
        let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
        has_type(&format!("@{name}"), &format!("{result} ({arguments})"))
    }));
    claims
}

fn check(family: Family) {
    let prefix = family.prefix();
    let mut headers = vec![format!("{}.h", prefix.trim_end_matches('_')), format!("{prefix}mq.h")];
    headers.extend((family == Family::Psm2).then(|| "psm2_am.h".into()));
    let spell = |claim: String| claim.replace('@', prefix).replace('$', &prefix.to_uppercase());
    assert_claims(&headers, None, &Vec::from_iter(claims(family).into_iter().map(spell)));
}

#[test]
#[ignore = "needs a C compiler and psm2.h (libpsm2-dev)"]
fn declarations_match_the_psm2_headers() {
    let _watchdog = tagwire_testkit::watchdog();
    check(Family::Psm2);
}

#[test]
#[ignore = "needs a C compiler and psm.h (libpsm-infinipath1-dev)"]
fn declarations_match_the_psm_headers() {
    let _watchdog = tagwire_testkit::watchdog();
    check(Family::Psm);
}
