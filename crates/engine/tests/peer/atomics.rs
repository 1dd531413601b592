//! Each atomic on each type, from one engine to another, against plain arithmetic.

use tagwire_engine::AtomicOp::{self, *};
use tagwire_engine::{Action, ErrorKind, RemoteKey, Scalar};
use zerocopy::IntoBytes;

use crate::rig::{KEY, Rig, memory};

#[rustfmt::skip]
const ALL: [AtomicOp; 19] = [
    Min, Max, Sum, Product, LogicalOr, LogicalAnd, BitOr, BitAnd, LogicalXor, BitXor, Read, Swap,
    CompareSwap, SwapIfNotEqual, SwapIfAtMost, SwapIfLess, SwapIfAtLeast, SwapIfGreater, MaskedSwap,
];

/// Returns what the region holds afterwards. It lies at an odd offset, and spans several pieces.
fn run(
    op: AtomicOp,
    scalar: Scalar,
    [x, v, c]: [&[u8]; 3],
    fetching: bool,
) -> Result<Vec<u8>, ErrorKind> {
    let (mut initiator, mut target) = (Rig::new(), Rig::new());
    let (there, here) = (initiator.silent_peer(), target.silent_peer());
    let (_, region) = target.register(&[&[0xaa], x, &[0xaa]].concat());
    let results = memory(&vec![0; x.len()]);
    let action = Action::Atomic {
        key: RemoteKey::from_bits(KEY),
        offset: 1,
        op,
        scalar,
        compare: memory(if op.compares() { c } else { &[] }).view().into(),
        fetch: fetching.then(|| results.into()),
    };
    let (source, conduct) = (memory(if op == Read { &[] } else { v }).view(), initiator.conduct());
    let Rig { engine, wire, endpoint, .. } = &mut initiator;
    engine
        .submit(wire, *endpoint, there, action, source.into(), conduct)
        .map_err(|it| it.kind())?;
    let entry = loop {
        initiator.sent(there).into_iter().for_each(|frame| target.arrive(here, frame));
        target.sent(here).into_iter().for_each(|frame| initiator.arrive(there, frame));
        if let Some(entry) = initiator.entries().pop() {
            break entry;
        }
    };
    assert_eq!(entry.unwrap().detail.len, x.len());
    assert!(!fetching || results.view().to_vec() == x, "{op:?} on {scalar:?} fetched other values");
    let after = region.view().to_vec();
    assert_eq!([after[0], after[x.len() + 1]], [0xaa; 2]);
    Ok(after[1..=x.len()].to_vec())
}

/// Tries every triple of `values`. `arithmetic` covers the operations that differ between integers
/// and floats.
macro_rules! check {
    ($type:ty, $scalar:expr, $values:expr, $arithmetic:expr) => {{
        let values: &[$type] = &$values;
        let arithmetic: fn(AtomicOp, $type, $type, $type) -> Option<$type> = $arithmetic;
        let plain = |op, x: $type, v: $type, c: $type| {
            let [x_is_set, v_is_set] = [x, v].map(|it| it != 0 as $type);
            let swaps = match op {
                LogicalOr => return Some(u8::from(x_is_set | v_is_set) as $type),
                LogicalAnd => return Some(u8::from(x_is_set & v_is_set) as $type),
                LogicalXor => return Some(u8::from(x_is_set ^ v_is_set) as $type),
                Min => x > v,
                Max => x < v,
                Read => false,
                Swap => true,
                CompareSwap => x == c,
                SwapIfNotEqual => x != c,
                SwapIfAtMost => x >= c,
                SwapIfLess => x > c,
                SwapIfAtLeast => x <= c,
                SwapIfGreater => x < c,
                _ => return arithmetic(op, x, v, c),
            };
            Some(if swaps { v } else { x })
        };
        let count = values.len();
        let [x, v, c] = [1, count, count * count].map(|stride| {
            (0..count.pow(3)).map(|index| values[index / stride % count]).collect::<Vec<_>>()
        });
        for (op, fetching) in ALL.into_iter().flat_map(|op| [(op, false), (op, true)]) {
            let expected: Option<Vec<_>> =
                (0..x.len()).map(|i| plain(op, x[i], v[i], c[i])).collect();
            let expected =
                expected.filter(|_| fetching || op != Read).ok_or(ErrorKind::InvalidInput);
            let actual = run(op, $scalar, [&x, &v, &c].map(|it| it.as_bytes()), fetching);
            assert!(actual == expected.map(|it| it.as_bytes().to_vec()), "{op:?} on {:?}", $scalar);
        }
    }};
}

#[test]
fn integers() {
    let _watchdog = tagwire_testkit::watchdog();
    macro_rules! each {
        ($($type:ty: $scalar:ident),*) => {$(
            check!(
                $type,
                Scalar::$scalar,
                [0, 1, 2, 0x5a, !0, <$type>::MIN, <$type>::MAX, <$type>::MAX / 2 + 1],
                |op, x, v, c| Some(match op {
                    Sum => x.wrapping_add(v),
                    Product => x.wrapping_mul(v),
                    BitOr => x | v,
                    BitAnd => x & v,
                    BitXor => x ^ v,
                    _ => x ^ ((x ^ v) & c),
                })
            );
        )*};
    }
    each!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64);
    each!(i128: I128, u128: U128);
}

#[test]
fn floats() {
    let _watchdog = tagwire_testkit::watchdog();
    macro_rules! each {
        ($($type:ty: $scalar:ident),*) => {$(
            check!(
                $type,
                Scalar::$scalar,
                [0.0, -0.0, 1.0, -2.5, 0.1, <$type>::MAX, <$type>::INFINITY, <$type>::NAN],
                |op, x, v, _| match op {
                    Sum => Some(x + v),
                    Product => Some(x * v),
                    _ => None,
                }
            );
        )*};
    }
    each!(f32: F32, f64: F64);
}
