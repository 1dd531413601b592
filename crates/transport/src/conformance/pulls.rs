//! Cases on offers and pulls. Side 0 offers.

use super::End;
use super::buffer::{LONGEST, holds_only, lend, payload, scribble};
use crate::{LinkId, Offer, PullId, SpanMut, Transport};

const MIB: usize = 1 << 20;
const UNTOUCHED: u8 = 0x5a;

fn offer<T: Transport>(end: &mut End<'_, T>, link: LinkId, source: SpanMut) -> Option<Offer> {
    let offer = end.transport().offer(link, source.view());
    assert!(offer.is_some() || !end.offers || source.len() < MIB, "a large offer was declined");
    offer
}

fn announce<T: Transport>(end: &mut End<'_, T>, offer: Option<Offer>) {
    end.tell(offer.is_some().into());
    offer.iter().flat_map(|offer| offer.0).for_each(|word| end.tell(word));
}

fn hear_offer<T: Transport>(end: &mut End<'_, T>) -> Option<Offer> {
    (end.hear() == 1).then(|| Offer([(); 3].map(|()| end.hear_idle())))
}

/// Whether the pull was started and is complete.
fn pull<T: Transport>(end: &mut End<'_, T>, link: LinkId, offer: Offer, into: SpanMut) -> bool {
    let id = PullId(u64::MAX - into.len() as u64);
    if !end.transport().pull(link, id, offer, into) {
        return false;
    }
    end.until("the pull ends", |end| {
        let record = end.record(link);
        !record.pulled.is_empty() || record.ended.is_some()
    });
    let pulled = std::mem::take(&mut end.record(link).pulled);
    assert!(pulled.len() <= 1 && pulled.iter().all(|(reported, _)| *reported == id));
    pulled == [(id, true)]
}

/// Offers and pulls various parts of `memory`, which is `LONGEST` bytes.
fn transfers<T: Transport>(end: &mut End<'_, T>, link: LinkId, memory: SpanMut) {
    let whole = [1, 4097, 65_536, 300_001, MIB, LONGEST - 100].map(|len| (len, len));
    let short = [1, 5000, MIB - 1].map(|len| (2 * MIB, len));
    for (seed, (offered, wanted)) in (0..).zip(whole.into_iter().chain(short)) {
        let (before, rest) = (memory.take(seed as usize), memory.skip(seed as usize));
        if end.leads {
            rest.fill_from(payload(seed, offered).into());
            let offer = offer(end, link, rest.take(offered));
            announce(end, offer);
            end.hear();
            offer.into_iter().for_each(|offer| end.transport().revoke(link, offer));
            continue;
        }
        scribble(memory, UNTOUCHED);
        if let Some(offer) = hear_offer(end) {
            if pull(end, link, offer, rest.take(wanted)) {
                let found = rest.view().take(wanted).to_vec();
                assert!(found == payload(seed, wanted), "a pull of {wanted} bytes is corrupt");
            } else {
                assert!(!end.offers, "a pull of {wanted} of {offered} bytes did not complete");
            }
            let around = [before, rest.skip(wanted)];
            assert!(around.iter().all(|part| holds_only(part.view(), UNTOUCHED)), "a pull overran");
        }
        end.tell(0);
    }
    still_carries_frames(end, link);
}

pub(super) fn still_carries_frames<T: Transport>(end: &mut End<'_, T>, link: LinkId) {
    end.send(link, 7, 100);
    end.expect(link, 7, 100);
    end.meet();
}

/// Whole and short pulls, at odd addresses, write what they should and nothing else.
pub fn pulls_copy_the_front_of_an_offer<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    transfers(&mut end, link, lend(&vec![0; LONGEST]));
}

/// The same within pinned memory, and again after the pin is dropped.
pub fn pinned_memory_is_pulled_alike<T: Transport>(mut end: End<'_, T>) {
    let (link, memory) = (end.open(0), lend(&vec![0; LONGEST]));
    let pin = end.transport().pin(memory);
    transfers(&mut end, link, memory);
    drop(pin);
    transfers(&mut end, link, memory);
}

/// A pull after a revocation is not complete, and one that races with it has the old bytes if it is.
pub fn a_revoked_offer_is_not_pulled<T: Transport>(mut end: End<'_, T>) {
    for (number, races) in (0..).zip([false, true, true, true]) {
        // A link need not outlive a refused access.
        let (link, memory) = (end.open(number), lend(payload(number.into(), LONGEST)));
        if end.leads {
            let offer = offer(&mut end, link, memory);
            if races {
                announce(&mut end, offer);
                std::thread::sleep(std::time::Duration::from_micros(300) * number);
            }
            offer.into_iter().for_each(|offer| end.transport().revoke(link, offer));
            scribble(memory, 0xee);
            if !races {
                announce(&mut end, offer);
            }
        } else if let Some(offer) = hear_offer(&mut end) {
            scribble(memory, UNTOUCHED);
            if pull(&mut end, link, offer, memory) {
                assert!(races, "a revoked offer was pulled");
                let intact = memory.view().to_vec() == payload(number.into(), LONGEST);
                assert!(intact, "a complete pull read memory after its revocation");
            }
        }
        end.meet();
        end.close(link);
    }
}

/// Neither an offer that nobody made nor more than was offered can be pulled.
pub fn a_false_offer_is_not_pulled<T: Transport>(mut end: End<'_, T>) {
    let memory = lend(&vec![0; 2 * MIB]);
    for (number, made_up) in (0..).zip([None, Some(Offer([0; 3])), Some(Offer([u64::MAX; 3]))]) {
        let link = end.open(number);
        if end.leads {
            let offer = made_up.or_else(|| offer(&mut end, link, memory.take(MIB)));
            announce(&mut end, offer);
        } else if let Some(offer) = hear_offer(&mut end) {
            assert!(!pull(&mut end, link, offer, memory), "{offer:?} gave what it did not hold");
        }
        end.meet();
        end.close(link);
    }
}

/// After `abandon` or `close`, the destination never changes and the pull is never reported.
pub fn an_abandoned_pull_stops_writing<T: Transport>(mut end: End<'_, T>) {
    let (link, memory) = (end.open(0), lend(payload(1, LONGEST)));
    for (progress_first, closes) in [(false, false), (true, false), (true, true)] {
        if end.leads {
            let offer = offer(&mut end, link, memory);
            announce(&mut end, offer);
            end.hear();
            offer.into_iter().for_each(|offer| end.transport().revoke(link, offer));
        } else {
            if let Some(offer) = hear_offer(&mut end)
                && end.transport().pull(link, PullId(1), offer, memory)
            {
                if progress_first {
                    end.progress();
                }
                let reported = end.record(link).pulled.pop().is_some();
                if closes {
                    end.close(link);
                } else if !reported {
                    end.transport().abandon(link, PullId(1));
                }
                scribble(memory, UNTOUCHED);
                end.linger();
                assert!(holds_only(memory.view(), UNTOUCHED), "an abandoned pull went on writing");
                assert!(end.record(link).pulled.is_empty(), "an abandoned pull was reported");
            }
            end.tell(0);
        }
        if !closes {
            still_carries_frames(&mut end, link);
        }
    }
    end.meet();
}
