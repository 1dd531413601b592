use tagwire::{Endpoint, Plain};
use tagwire_collective::{
    Element, Group, Op, all_gather, all_reduce, bf16, exclusive_scan, f16, scan,
};
use tagwire_testkit::watchdog;
use zerocopy::IntoBytes;

use crate::{join, ranks_on};

/// Whole vectors and a tail, for every type.
const COUNT: usize = 300;
const SIZE: usize = 3;

/// Also as bytes at an odd address, with the type given at run time.
fn agrees<T: Plain + Copy>(
    (endpoint, group): &mut (Endpoint, Group),
    (element, op): (Element, Op),
    value: impl Fn(usize, usize) -> T,
    fold: impl Fn([T; SIZE]) -> T,
) {
    let own = Vec::from_iter((0..COUNT).map(|index| value(group.rank(), index)));
    let expected =
        Vec::from_iter((0..COUNT).map(|index| fold([0, 1, 2].map(|it| value(it, index)))));
    let (mut typed, mut bytes) = (own.clone(), [&[0], own.as_bytes()].concat());
    group.run(endpoint, all_reduce(&mut bytes[1..], op).element(element)).unwrap();
    assert_eq!(&bytes[1..], expected.as_bytes(), "{op:?} of {element:?}");
    if element != Element::Bool {
        group.run(endpoint, all_reduce(&mut typed, op)).unwrap();
        assert_eq!(typed.as_bytes(), expected.as_bytes(), "{op:?} of {element:?}");
    }
}

#[test]
fn every_reduction_is_right_for_every_type() {
    let _watchdog = watchdog();
    ranks_on("shm", SIZE).run(|rank| {
        let joined = &mut join(rank);
        macro_rules! integers {
            ($($type:ty: $element:ident),*) => {$({
                let value = |rank: usize, index: usize| {
                    (0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835u128.wrapping_mul((3 * index + rank) as u128)) as $type
                };
                let folds: [(Op, fn([$type; 3]) -> $type); 8] = [
                    (Op::Sum, |[a, b, c]| a.wrapping_add(b).wrapping_add(c)),
                    (Op::Average, |[a, b, c]| a.wrapping_add(b).wrapping_add(c) / 3),
                    (Op::Product, |[a, b, c]| a.wrapping_mul(b).wrapping_mul(c)),
                    (Op::Min, |[a, b, c]| a.min(b).min(c)),
                    (Op::Max, |[a, b, c]| a.max(b).max(c)),
                    (Op::BitAnd, |[a, b, c]| a & b & c),
                    (Op::BitOr, |[a, b, c]| a | b | c),
                    (Op::BitXor, |[a, b, c]| a ^ b ^ c),
                ];
                folds.into_iter().for_each(|(op, fold)| agrees(joined, (Element::$element, op), value, fold));
            })*};
        }
        integers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128);
        integers!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128);
        macro_rules! floats {
            ($($type:ty: $element:ident, $from:expr);*) => {$({
                let value = |rank: usize, index: usize| match (index % 50, rank == index % 3) {
                    (7, true) => -<$type>::NAN,
                    _ => $from(((rank + 2) * (index + 5) % 23) as f32 * 0.37 - 4.1),
                };
                let folds: [(Op, fn([$type; 3]) -> $type); 5] = [
                    (Op::Sum, |[a, b, c]| a + b + c),
                    (Op::Average, |[a, b, c]| (a + b + c) / $from(3.0f32)),
                    (Op::Product, |[a, b, c]| a * b * c),
                    (Op::Min, |[a, b, c]| a.min(b).min(c)),
                    (Op::Max, |[a, b, c]| a.max(b).max(c)),
                ];
                for (op, fold) in folds {
                    let fold = |all: [$type; 3]| if all.iter().any(|it| it.is_nan()) { <$type>::NAN } else { fold(all) };
                    agrees(joined, (Element::$element, op), value, fold);
                }
            })*};
        }
        floats!(f16: F16, f16::from_f32; bf16: Bf16, bf16::from_f32; f32: F32, f32::from; f64: F64, f64::from);
        let truth = |rank: usize, index: usize| (index & 1 << rank) as u8;
        let any = |all: [u8; 3]| u8::from(all != [0; 3]);
        let every = |all: [u8; 3]| u8::from(!all.contains(&0));
        for (or, and) in [(Op::Sum, Op::Product), (Op::Max, Op::Min), (Op::BitOr, Op::BitAnd)] {
            agrees(joined, (Element::Bool, or), truth, any);
            agrees(joined, (Element::Bool, and), truth, every);
        }
        agrees(joined, (Element::Bool, Op::BitXor), truth, |[a, b, c]| (a | b | c).count_ones() as u8 % 2);

        let (endpoint, group) = joined;
        let mut means = [[6.0 * group.rank() as f32]; 2];
        group.run(endpoint, scan(&mut means[0], Op::Average)).unwrap();
        group.run(endpoint, exclusive_scan(&mut means[1], Op::Average)).unwrap();
        assert_eq!(means, [[[0.0], [0.0]], [[3.0], [0.0]], [[6.0], [3.0]]][group.rank()]);
    });
}

#[test]
fn every_rank_and_every_run_gets_the_same_bits() {
    let _watchdog = watchdog();
    ranks_on("shm", 6).run(|rank| {
        let (mut endpoint, group) = join(rank);
        for count in [100, 20_000] {
            let value = |index: usize| {
                (1.0 + (index * 7 + group.rank() * 13) as f32).sin()
                    * 1e3f32.powi(group.rank() as i32 % 3)
            };
            let input = Vec::from_iter((0..count).map(value));
            let mut runs = vec![0.0f32; 2 * count];
            for (run, sum) in runs.chunks_mut(count).enumerate() {
                // The ranks arrive in opposite orders.
                let turn = if run == 0 { group.rank() } else { 5 - group.rank() };
                std::thread::sleep(std::time::Duration::from_millis(2 * turn as u64));
                group.run(&mut endpoint, all_reduce(sum, Op::Sum).input(&input)).unwrap();
            }
            let mut all = vec![0.0f32; 6 * runs.len()];
            group.run(&mut endpoint, all_gather(&mut all).input(&runs)).unwrap();
            assert!(all.chunks(count).all(|it| it.as_bytes() == runs[..count].as_bytes()));
        }
    });
}
