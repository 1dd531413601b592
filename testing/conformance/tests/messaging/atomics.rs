//! Every atomic on every type, against a plain model.

use std::fmt::Debug;

use tagwire::AtomicOp::{self, *};
use tagwire::{Access, Atomic, ErrorKind, Peer, RemoteKey, RmaOptions};
use tagwire_conformance::{Side, on_lanes, on_pairs};

use crate::fails;

#[rustfmt::skip]
const OPS: [AtomicOp; 19] = [
    Min, Max, Sum, Product, LogicalOr, LogicalAnd, LogicalXor, BitOr, BitAnd, BitXor, Read, Swap,
    CompareSwap, SwapIfNotEqual, SwapIfAtMost, SwapIfLess, SwapIfAtLeast, SwapIfGreater, MaskedSwap,
];

trait Modelled: Atomic + Debug + PartialOrd {
    /// Zero and one come first.
    const SAMPLES: [Self; 6];

    /// The operations that differ between integers and floats; `None` if it is not defined.
    fn calculate(op: AtomicOp, old: Self, operand: Self, mask: Self) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Modelled for $type {
            const SAMPLES: [Self; 6] = [0, 1, 0x5a, !2, Self::MIN | 4, Self::MAX];

            fn calculate(op: AtomicOp, old: Self, operand: Self, mask: Self) -> Option<Self> {
                Some(match op {
                    Sum => old.overflowing_add(operand).0,
                    Product => old.overflowing_mul(operand).0,
                    BitOr => old | operand,
                    BitAnd => old & operand,
                    BitXor => old ^ operand,
                    MaskedSwap => old ^ ((old ^ operand) & mask),
                    _ => return None,
                })
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Modelled for $type {
            const SAMPLES: [Self; 6] = [0.0, 1.0, -0.0, -2.75, Self::MAX, Self::NAN];

            fn calculate(op: AtomicOp, old: Self, operand: Self, _: Self) -> Option<Self> {
                match op {
                    Sum => Some(old + operand),
                    Product => Some(old * operand),
                    _ => None,
                }
            }
        }
    )*};
}

integers!(i8 u8 i16 u16 i32 u32 i64 u64 i128 u128);
floats!(f32 f64);

fn model<T: Modelled>(op: AtomicOp, [old, operand, comparand]: [T; 3]) -> Option<T> {
    let (was_true, is_true) = (old != T::SAMPLES[0], operand != T::SAMPLES[0]);
    let replaces = match op {
        LogicalOr => return Some(T::SAMPLES[usize::from(was_true | is_true)]),
        LogicalAnd => return Some(T::SAMPLES[usize::from(was_true & is_true)]),
        LogicalXor => return Some(T::SAMPLES[usize::from(was_true ^ is_true)]),
        Read => false,
        Swap => true,
        Min => old > operand,
        Max => old < operand,
        CompareSwap => old == comparand,
        SwapIfNotEqual => old != comparand,
        SwapIfAtMost => old >= comparand,
        SwapIfLess => old > comparand,
        SwapIfAtLeast => old <= comparand,
        SwapIfGreater => old < comparand,
        _ => return T::calculate(op, old, operand, comparand),
    };
    Some(if replaces { operand } else { old })
}

/// Bit for bit, except that any NaN stands for another.
#[track_caller]
fn assert_same<T: Modelled>(found: &[T], wanted: &[T], op: AtomicOp) {
    let is_nan = |value: &T| value.partial_cmp(value).is_none();
    assert_eq!(found.len(), wanted.len());
    for (at, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        let same = found.as_bytes() == wanted.as_bytes() || is_nan(found) && is_nan(wanted);
        assert!(same, "{op:?} on {:?} gave {found:?} at {at}, not {wanted:?}", T::SCALAR);
    }
}

/// Runs each operation in its own part of the region, on these old values, operands and comparands.
fn try_every_op<T: Modelled>(a: &mut Side<'_, '_>, b: Peer, key: RemoteKey, cases: &[[T; 3]]) {
    let [old, operands, comparands] =
        [0, 1, 2].map(|column| cases.iter().map(|case| case[column]).collect::<Vec<_>>());
    let forms: Vec<_> = OPS.iter().flat_map(|&op| [(op, true), (op, false)]).collect();
    // The offset of 1 shows that elements need no alignment.
    let place = |index| RmaOptions::new(key, 1 + index * size_of_val(&old[..]));
    let mut region = old.repeat(forms.len());
    a.write(b, place(0), &region).unwrap();

    let (mut expected, mut posted) = (Vec::new(), 0);
    for (index, &(op, fetches)) in forms.iter().enumerate() {
        let at = place(index).context(index as u64);
        let (given, into) = (if op == Read { vec![] } else { operands.clone() }, operands.clone());
        let outcome = match (fetches, op.compares()) {
            (true, true) => a.post_compare_atomic(b, at, op, given, comparands.clone(), into),
            (true, false) => a.post_fetch_atomic(b, at, op, given, into),
            (false, _) => a.post_atomic(b, at, op, given),
        };
        let new: Option<Vec<_>> = cases.iter().map(|&case| model(op, case)).collect();
        let new = new.filter(|_| fetches || !(op == Read || op.compares()));
        let refusal = outcome.err().map(|rejected| rejected.error().kind());
        assert_eq!(refusal, new.is_none().then_some(ErrorKind::InvalidInput), "{op:?}");
        posted += usize::from(new.is_some());
        expected.push(new.unwrap_or_else(|| old.clone()));
    }
    for _ in 0..posted {
        let done = a.success();
        if let (op, true) = forms[done.context() as usize] {
            assert_same(done.values().unwrap(), &old, op);
        }
    }
    a.read(b, place(0), &mut region).unwrap();
    for ((found, wanted), (op, _)) in region.chunks(cases.len()).zip(expected).zip(forms) {
        assert_same(found, &wanted, op);
    }
}

fn try_type<T: Modelled>(a: &mut Side<'_, '_>, b: Peer, key: RemoteKey) {
    let triple = |number: usize| [1, 6, 36].map(|digit| T::SAMPLES[number / digit % 6]);
    let every: Vec<_> = (0..216).map(triple).collect();
    try_every_op(a, b, key, &every);
    try_every_op(a, b, key, &[[T::SAMPLES[3], T::SAMPLES[1], T::SAMPLES[3]]]);
}

#[test]
fn every_operation_on_every_type_agrees_with_the_model() {
    on_pairs(
        |a, b| {
            let key = a.hear_key();
            macro_rules! try_types {
                ($($type:ty)*) => { $(try_type::<$type>(a, b, key);)* };
            }
            try_types!(i8 u8 i16 u16 i32 u32 i64 u64 i128 u128 f32 f64);
        },
        |b, _| _ = b.expose(vec![0u8; 1 + 2 * OPS.len() * 216 * 16], Access::READ_WRITE),
    );
}

#[test]
fn blocking_atomics_return_the_old_values() {
    on_pairs(
        |a, b| {
            let (key, mut old) = (a.hear_key(), [0.0f64; 2]);
            assert_eq!(a.fetch_add(b, key, 0.5f64), Ok(1.0));
            assert_eq!(a.compare_swap(b, (key, 8), 3.0f64, 9.0), Ok(2.0));
            assert_eq!(a.compare_swap(b, (key, 8), 2.0f64, 4.0), Ok(2.0));
            a.atomic(b, key, Product, &[2.0f64, 2.0]).unwrap();
            a.fetch_atomic(b, key, Max, &[5.0f64, 5.0], &mut old).unwrap();
            assert_eq!(old, [3.0, 8.0]);
            a.compare_atomic(b, key, SwapIfLess, &[0.0f64; 2], &[6.0; 2], &mut old).unwrap();
            assert_eq!(old, [5.0, 8.0]);

            fails(a.fetch_atomic(b, key, Sum, &[1.0f64], &mut old), ErrorKind::InvalidInput);
            let outcome = a.compare_atomic(b, key, CompareSwap, &[1.0f64; 2], &[5.0], &mut old);
            fails(outcome, ErrorKind::InvalidInput);
            a.meet();
        },
        |b, _| {
            let region = b.expose(vec![1.0f64, 2.0], Access::READ_WRITE);
            b.meet();
            assert_eq!(b.region::<f64>(region), Ok(&[5.0, 0.0][..]));
        },
    );
}

#[test]
fn atomics_from_every_transport_and_the_owner_lose_no_update() {
    const EACH: u64 = 200;
    on_lanes(3, |node| {
        let (root, key) = (node.peers[0], RemoteKey::from_bits(1));
        node.register_with_key(vec![0u64], Access::READ_WRITE, key).unwrap();
        node.barrier();
        for _ in 0..EACH {
            node.post_fetch_atomic(root, key, Sum, vec![1u64], vec![0]).unwrap();
            node.progress();
        }
        let mut draw = || node.wait(None).unwrap().values::<u64>().unwrap()[0];
        let drawn: Vec<_> = (0..EACH).map(|_| draw()).collect();
        assert!(drawn.is_sorted(), "one endpoint's atomics apply in order");
        node.rest();

        let all = node.rank.all_gather(zerocopy::IntoBytes::as_bytes(&drawn[..])).concat();
        let mut all: Vec<_> = all.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..3 * EACH));
    });
}
