//! Recognises a buffer that is sent again as it was. Only then can its lines be in the cache of the
//! receiver's core.

use tagwire_transport::View;

/// More buffers than this, taken in turn, do not stay in a cache.
const REMEMBERED: usize = 8;
/// The words that are looked at, spread over the inside. A header or a trailer may change freely.
const SAMPLES: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Repeats {
    prints: [u64; REMEMBERED],
    oldest: usize,
}

impl Repeats {
    /// Notes `source`, and guesses whether it was sent lately with the same contents.
    pub(super) fn is_repeat(&mut self, source: View<'_>) -> bool {
        let word = |nth| source.skip(source.len() / (SAMPLES + 1) * nth).read::<u64>();
        let place = source.as_ptr().addr() as u64;
        let print = (1..=SAMPLES).filter_map(word).fold(place, |print, word| {
            (print.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let is_known = self.prints.contains(&print);
        if !is_known {
            self.prints[self.oldest] = print;
            self.oldest = (self.oldest + 1) % REMEMBERED;
        }
        is_known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_buffer_with_the_same_inside_is_a_repeat() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut repeats = Repeats::default();
        let mut buffers = vec![[7u8; 256]; REMEMBERED + 1];
        let mut is_repeat = |buffer: &[u8]| repeats.is_repeat(buffer.into());
        assert!(!is_repeat(&buffers[0]) && is_repeat(&buffers[0]));
        buffers[0][0] = 8;
        assert!(is_repeat(&buffers[0]), "a new header");
        buffers[0].fill(9);
        assert!(!is_repeat(&buffers[0]), "new contents");
        assert!(!buffers[1..].iter().any(|buffer| is_repeat(buffer)), "another place");
        assert!(!is_repeat(&buffers[0]), "too long ago");
    }
}
