//! Messages that lie in blocks at regular distances.

use std::time::Duration;

use tagwire::{ErrorKind, RecvOptions, Strided, Tag};
use tagwire_conformance::{Node, Side, on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LONG, TAG, fails};

const BLANK: u8 = 0xee;

/// A layout of bytes, and a plain model of it.
#[derive(Clone, Debug)]
struct Shape {
    offset: usize,
    block: usize,
    /// Counts and strides, from the innermost.
    levels: Vec<(usize, usize)>,
}

impl Shape {
    fn new(offset: usize, block: usize, levels: &[(usize, usize)]) -> Self {
        Self { offset, block, levels: levels.to_vec() }
    }

    /// Its blocks do not overlap. Some touch, and the levels come in any order.
    fn random(random: &mut fastrand::Rng) -> Self {
        let block = random.choice([1, 2, 3, 4, 7, 8, 16, 24, 33, 64, 100, 2049]).unwrap();
        let (mut spanned, mut levels) = (block, Vec::new());
        for _ in 0..random.usize(1..=3) {
            let (count, stride) = (random.usize(1..9), spanned + random.usize(..3));
            levels.push((count, stride));
            spanned = if random.bool() { count * stride } else { spanned + (count - 1) * stride };
        }
        if random.bool() {
            random.shuffle(&mut levels);
        }
        Self { offset: random.usize(..10), block, levels }
    }

    fn layout(&self) -> Strided<u8> {
        let ((count, stride), outer) = (self.levels[0], &self.levels[1..]);
        let inner = Strided::new(count, self.block, stride).at(self.offset);
        outer.iter().fold(inner, |layout, &(count, stride)| layout.repeat(count, stride))
    }

    fn starts(&self) -> Vec<usize> {
        self.levels.iter().fold(vec![self.offset], |inner, &(count, stride)| {
            (0..count).flat_map(|step| inner.iter().map(move |it| it + step * stride)).collect()
        })
    }

    fn len(&self) -> usize {
        self.levels.iter().map(|level| level.0).product::<usize>() * self.block
    }

    /// The shortest array that holds it, with as much of `message` as fits in its blocks.
    fn spread(&self, message: &[u8]) -> Vec<u8> {
        let starts = self.starts();
        let mut array = vec![BLANK; starts.iter().max().map_or(0, |last| last + self.block)];
        for (start, block) in starts.into_iter().zip(message.chunks(self.block)) {
            array[start..][..block.len()].copy_from_slice(block);
        }
        array
    }

    fn filled(&self, seed: u64) -> Vec<u8> {
        self.spread(&pattern(self.len(), seed))
    }
}

/// Random ones, and one for each way that a long message can travel.
fn shapes() -> Vec<Shape> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut shapes = Vec::from_iter((0..40).map(|_| Shape::random(&mut random)));
    shapes.extend([
        Shape::new(5, 8, &[(0, 16)]),
        Shape::new(0, 8, &[(9000, 16)]),
        Shape::new(3, 7, &[(41, 9), (13, 400), (60, 5300)]),
        Shape::new(0, 100, &[(100, 11_000), (110, 100)]),
        Shape::new(1, 9001, &[(30, 10_000)]),
        Shape::new(0, LONG / 2, &[(3, LONG / 2 + 1)]),
        Shape::new(9, 4097, &[(300, 4097)]),
    ]);
    shapes
}

#[test]
fn layouts_of_every_shape_travel_in_every_style() {
    on_pairs(
        |a, b| {
            for shape in shapes() {
                let (layout, array) = (shape.layout(), shape.filled(1));
                a.send_strided(b, TAG, &array, layout).unwrap();
                a.scoped(|scope| scope.send_strided(b, TAG, &array, layout).map(drop)).unwrap();
                a.post_send_strided(b, TAG, array, layout).unwrap();
                assert_eq!(a.success().len(), shape.len());
            }
        },
        |b, _| {
            for shape in shapes() {
                let (layout, blank, expected) =
                    (shape.layout(), shape.spread(&[]), shape.filled(1));
                b.post_recv_strided(TAG, blank.clone(), layout).unwrap();
                let done = b.success();
                assert!(done.buffers()[0].as_bytes() == expected, "{shape:?}");
                assert_eq!(done.values::<u8>().is_ok(), shape.len() == 0);

                let mut array = blank.clone();
                assert_eq!(b.recv_strided(TAG, &mut array, layout).unwrap().len, shape.len());
                assert!(array == expected, "{shape:?}");

                array = blank;
                let waited = b.scoped(|scope| {
                    let ticket = scope.recv_strided(TAG, &mut array, layout)?;
                    scope.wait(ticket)
                });
                assert!(waited.unwrap().1 == expected, "{shape:?}");
            }
        },
    );
}

#[test]
fn layouts_match_plain_buffers_of_any_length() {
    on_pairs(
        |a, b| {
            for shape in shapes() {
                a.send_strided(b, TAG, &shape.filled(1), shape.layout()).unwrap();
                a.send_strided(b, TAG, &shape.filled(1), shape.layout()).unwrap();
                a.send(b, TAG, &pattern(shape.len() / 3, 2)).unwrap();
                a.send(b, TAG, &pattern(shape.len() + 1, 3)).unwrap();
            }
        },
        |b, _| {
            for shape in shapes() {
                let (len, layout, mut array) = (shape.len(), shape.layout(), shape.spread(&[]));
                b.expect(TAG, len, 1);
                let mut half = vec![0; len / 2];
                assert_eq!(b.recv(TAG, &mut half).is_ok(), len == 0);
                check(&half, 1);

                // These are in the unexpected queue by the time of their receives.
                b.peek(RecvOptions::tagged(TAG).timeout(Duration::MAX)).unwrap();
                b.recv_strided(TAG, &mut array, layout).unwrap();
                assert!(array == shape.spread(&pattern(len / 3, 2)), "{shape:?}");
                b.peek(RecvOptions::tagged(TAG).timeout(Duration::MAX)).unwrap();
                let error = fails(b.recv_strided(TAG, &mut array, layout), ErrorKind::Truncated);
                assert_eq!((error.message_len(), error.received_len()), (Some(len + 1), Some(len)));
                assert!(array == shape.filled(3), "{shape:?}");
            }
        },
    );
}

#[test]
fn a_bad_layout_is_refused_with_its_reason() {
    const HUGE: usize = usize::MAX / 2 + 1;
    let (beyond, overflow) = ("and the buffer has 12", "too large");
    let bad = [
        (Strided::new(4, 1, 4), "spans 13 elements"),
        (Strided::new(3, 1, 4).at(4), beyond),
        (Strided::new(1, 13, 0), beyond),
        (Strided::new(2, 1, 2).repeat(2, 5).repeat(2, 5), beyond),
        (Strided::new(2, 1, HUGE), beyond),
        (Strided::new(3, 1, HUGE), overflow),
        (Strided::new(2, 1, HUGE).repeat(2, HUGE), overflow),
        (Strided::new(1, HUGE, 0), overflow),
        (Strided::new(HUGE / 4, 1, 0), overflow),
        (Strided::new(1 << 32, 1, 0).repeat(1 << 32, 0), overflow),
        (Strided::new(1, 1, 1).at(usize::MAX), overflow),
        (Strided::new(1, 1, 1).repeat(1, 1).repeat(1, 1).repeat(1, 1), "three levels"),
    ];
    let overlapping = [
        (Strided::new(2, 2, 1), &[0, 1, 1, 2][..]),
        (Strided::new(3, 1, 0).at(5), &[5, 5, 5]),
        (Strided::new(2, 1, 3).repeat(2, 3), &[0, 3, 3, 6]),
    ];
    on_pairs(
        |a, b| {
            let mut array = Vec::from_iter(0..12u32);
            let receives = overlapping.map(|(layout, _)| (layout, "overlap"));
            for (layout, reason) in bad.into_iter().chain(receives) {
                let mut rejected = a.post_recv_strided(TAG, array.clone(), layout).unwrap_err();
                assert_eq!(rejected.take_buffer().unwrap().as_slice::<u32>().unwrap(), array);
                let mut outcomes = vec![
                    Err(rejected.into()),
                    a.recv_strided(TAG, &mut array, layout).map(drop),
                    a.scoped(|scope| scope.faces(&mut array).recv(TAG, layout).map(drop)),
                ];
                if reason != "overlap" {
                    outcomes.extend([
                        a.send_strided(b, TAG, &array, layout),
                        a.post_send_strided(b, TAG, array.clone(), layout)
                            .map(drop)
                            .map_err(Into::into),
                        a.scoped(|scope| scope.faces(&mut array).send(b, TAG, layout).map(drop)),
                    ]);
                }
                for outcome in outcomes {
                    let error = fails(outcome, ErrorKind::InvalidInput).to_string();
                    assert!(error.contains(reason), "{layout:?}: {error}");
                }
            }
            fails(
                a.post_recv_strided(TAG, b"text", Strided::<u8>::new(2, 1, 2)),
                ErrorKind::InvalidInput,
            );
            overlapping.iter().for_each(|it| a.send_strided(b, TAG, &array, it.0).unwrap());
        },
        |b, _| {
            for (_, expected) in overlapping {
                let mut got = vec![0u32; expected.len()];
                b.recv(TAG, &mut got).unwrap();
                assert_eq!(got, expected);
            }
        },
    );
}

#[test]
fn a_ring_of_ranks_exchanges_the_faces_of_one_grid() {
    // A face is too long to leave before it is matched.
    const SIDE: usize = 190;
    const DEPTH: usize = 4;
    let face =
        |x: usize| Strided::new(SIDE, 4, DEPTH * 4).repeat(SIDE, (SIDE + 1) * DEPTH * 4).at(x * 4);
    let value = |rank: usize, at: usize| (rank << 32 | at) as u64;
    on_lanes(3, |node| {
        let (own, left, right) = (node.index(), (node.index() + 2) % 3, (node.index() + 1) % 3);
        let mut grid = Vec::from_iter((0..SIDE * (SIDE + 1) * DEPTH * 4).map(|at| value(own, at)));
        let [to_left, to_right] = [left, right].map(|rank| node.peers[rank]);
        let exchanged = node.scoped(|scope| {
            let mut faces = scope.faces(&mut grid);
            faces.send(to_left, Tag(1), face(1))?;
            faces.send(to_right, Tag(2), face(2))?;
            faces.recv((to_left, Tag(2)), face(0))?;
            faces.recv((to_right, Tag(1)), face(3))?;
            Ok(())
        });
        exchanged.unwrap();
        for (at, found) in grid.into_iter().enumerate() {
            let expected = match (at / (DEPTH * 4) % (SIDE + 1), at / 4 % DEPTH) {
                (..SIDE, 0) => value(left, at + 8),
                (..SIDE, 3) => value(right, at - 8),
                _ => value(own, at),
            };
            assert_eq!(found, expected, "element {at}");
        }
    });
}

#[test]
fn a_strided_message_outlasts_a_stalled_receiver_and_a_receive_that_gives_up() {
    // More than a link holds.
    let shape = Shape::new(1, 500, &[(200, 503), (200, 101_000)]);
    on_pairs(
        |a, b| {
            a.post_send_strided(b, TAG, shape.filled(1), shape.layout()).unwrap();
            a.meet();
            a.stall();
            fails(a.wait(5 * BRIEFLY), ErrorKind::TimedOut);
            a.release();
            a.stall();
            a.wait(None).unwrap().check().unwrap();
        },
        |b, a| {
            let (mut first, mut second) = (shape.spread(&[]), shape.spread(&[]));
            b.meet();
            let Side { node: Node { endpoint, peers, rank, .. }, .. } = b;
            let other = peers.iter().position(|&peer| peer == a).unwrap();
            let given_up = endpoint.scoped(|scope| {
                scope.recv_strided(TAG, &mut first, shape.layout())?;
                fails(scope.wait_all(BRIEFLY), ErrorKind::TimedOut);
                rank.tell(other, &[]);
                rank.hear(other);
                scope.wait_all(BRIEFLY)
            });
            fails(given_up, ErrorKind::TimedOut);
            let landed = first.clone();
            b.release();
            b.recv_strided(TAG, &mut second, shape.layout()).unwrap();
            assert!(second == shape.filled(1) && first == landed);
        },
    );
}
