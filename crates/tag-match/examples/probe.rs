//! Receives a message of unknown size, as `MPI_Mprobe` and `MPI_Mrecv` do, then cancels a receive.

use tagwire_tag_match::{Envelope, Ignore, Matcher, Outcome, Pattern, Tag};

fn main() {
    let mut matcher = Matcher::<u32, &str, &str>::new();
    for (source, tag, text) in [(1, 10, "a greeting"), (2, 20, "some results"), (2, 21, "more")] {
        let outcome = matcher.arrive(Envelope { source, tag: Tag(tag) }, text);
        assert!(matches!(outcome, Outcome::Queued(_)));
    }

    let from_rank_2 = Pattern { source: Some(2), tag: Tag(0), ignore: Ignore::ALL };
    while let Some((key, envelope, text)) = matcher.peek(from_rank_2) {
        println!("rank {} sent {} bytes with tag {}", envelope.source, text.len(), envelope.tag.0);
        let (_, text) = matcher.claim(key).expect("the message was just seen");
        println!("claimed {text:?}");
    }

    if let Outcome::Queued(key) = matcher.post(from_rank_2, "one receive too many") {
        println!("cancelled {:?}", matcher.cancel(key));
    }
}
