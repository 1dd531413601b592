//! Reads completions and checks each against the model.

use tagwire_engine::{Channel, Completion, Detail, Error, ErrorKind, OpKind};

use crate::coverage::Case;
use crate::memory::{BLANK, is_all, noise, overlap};
use crate::model::{Life, OUTBOUND, RECEIVE, Receipt, Shape, signature};
use crate::world::World;

impl World {
    /// Empties a node's queues. Returns whether they held anything.
    pub(crate) fn collect(&mut self, node: usize) -> bool {
        let mut any = false;
        for queue in self.nodes[node].queues {
            while let Some(entry) = self.nodes[node].engine.pop(queue) {
                self.note(format_args!("{node} reads {entry:?}"));
                match entry {
                    Ok(completion) => self.complete(node, completion, None),
                    Err(failure) => self.complete(node, failure.completion, Some(&failure.error)),
                }
                any = true;
            }
        }
        self.check_barriers();
        any
    }

    fn complete(&mut self, node: usize, completion: Completion, error: Option<&Error>) {
        let (detail, index) = (completion.detail, completion.detail.context as usize);
        let source = completion.source.map(|peer| self.nodes[node].names[&peer]);
        match (detail.cookie, detail.kind, source) {
            (OUTBOUND, kind, _) => {
                let op = &self.outbound[index];
                let expected = (op.life.node, op.kind, Some(op.to), op.len);
                assert_eq!((node, kind, source, detail.len), expected, "{op:?}");
                assert!(!op.silent || error.is_some(), "the silent {op:?} was reported");
                self.end_outbound(index, error);
            }
            (RECEIVE, ..) => {
                let receive = &self.receives[index];
                assert_eq!((node, detail.channel), (receive.life.node, receive.wanted.channel));
                assert!(receive.life.ended.is_none(), "{receive:?} completed again");
                self.complete_receive(index, source, &detail, error);
            }
            (_, OpKind::RemoteWrite | OpKind::RemoteRead, Some(from)) => {
                self.remote_access_seen(node, from, &detail)
            }
            _ => panic!("nothing explains {detail:?}"),
        }
    }

    /// Whether an operation that names `other` may fail with `error`.
    fn may_fail(&self, life: &Life, other: Option<usize>, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::Cancelled => life.cancelled.is_some(),
            ErrorKind::TimedOut => life.timed_out,
            ErrorKind::Aborted if !self.nodes[life.node].alive => true,
            _ => other.is_some_and(|other| {
                error.peer() == Some(self.nodes[life.node].peers[&other])
                    && self.explains(life.node, other, error)
            }),
        }
    }

    pub(crate) fn check_triggered(&self, life: &Life) {
        let at = &self.nodes[life.node];
        let early = |it: tagwire_engine::Trigger| at.counter(it.counter).0 < it.threshold;
        assert!(at.crashed || !life.trigger.is_some_and(early), "it ran before its trigger");
    }

    pub(crate) fn end_outbound(&mut self, index: usize, error: Option<&Error>) {
        let refused = self.end_access(index, error);
        let (now, op) = (self.tick(), &self.outbound[index]);
        assert!(op.life.ended.is_none(), "{op:?} completed again");
        let source = op.life.buffers[0].contents();
        assert!(op.inject || *source == *noise(index, source.len()), "{op:?} changed its source");
        match error {
            Some(error) => {
                let explained = refused || self.may_fail(&op.life, Some(op.to), error);
                assert!(explained, "{op:?} failed: {error:?}");
            }
            None => self.check_triggered(&op.life),
        }
        let op = &mut self.outbound[index];
        (op.life.ended, op.life.succeeded) = (Some(now), error.is_none());
        op.life.void = error.is_some_and(|error| error.kind() == ErrorKind::Cancelled);
        for buffer in &mut op.life.buffers {
            self.net.check_let_go(op.life.node, buffer.span());
            buffer.poison();
        }
        if error.is_none() && (op.fence || op.kind == OpKind::Flush) {
            self.barriers.push(index);
        }
    }

    /// What a fence or a flush waited for has completed by the time that it has.
    fn check_barriers(&mut self) {
        for barrier in std::mem::take(&mut self.barriers) {
            let barrier = &self.outbound[barrier];
            for op in self.nodes[barrier.life.node].outbound.iter().map(|&it| &self.outbound[it]) {
                let earlier = op.life.posted.zip(barrier.life.posted).is_some_and(|(a, b)| a < b);
                let awaited =
                    earlier && op.to == barrier.to && (barrier.fence || op.access.is_some());
                let open = op.life.ended.is_none() && !op.silent;
                assert!(!(awaited && open), "{barrier:?} overtook {op:?}");
            }
        }
    }

    fn complete_receive(
        &mut self,
        index: usize,
        source: Option<usize>,
        detail: &Detail,
        error: Option<&Error>,
    ) {
        let receive = &self.receives[index];
        let (node, is_many) = (receive.life.node, matches!(receive.shape, Shape::Many { .. }));
        assert_eq!(detail.kind != OpKind::Recv, is_many, "{receive:?} gave {detail:?}");
        let failure = error.filter(|error| error.kind() != ErrorKind::Truncated);
        if let Some(error) = failure {
            let given_up = |from| {
                let mut ops = self.nodes[node].incoming.iter().map(|&it| &self.outbound[it]);
                ops.any(|op| op.life.node == from && op.life.timed_out && receive.accepts(op))
            };
            let explained = error.kind() == ErrorKind::Withdrawn && source.is_some_and(given_up)
                || self.may_fail(&receive.life, source, error);
            assert!(explained, "{receive:?} failed: {error:?}");
            // Only an error that ends a match names a peer.
            let was_given_up = matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::TimedOut);
            if was_given_up && error.peer().is_some() {
                self.receives[index].gave_up_landing = true;
                self.net.coverage.count(Case::GaveUpLanding);
            }
        } else if detail.kind == OpKind::Release {
            let used = receive.parts.iter().map(|part| part.end).max().unwrap_or(0);
            assert!((used..=receive.life.buffers[0].len()).contains(&detail.len));
        } else {
            self.take_message(index, source.expect("a message has a source"), detail, error);
        }
        let (now, receive) = (self.tick(), &mut self.receives[index]);
        let settles_later = receive.holding.is_some();
        if detail.kind != OpKind::Release && detail.channel != Channel::Private && !settles_later {
            self.nodes[node].received[usize::from(error.is_some())] += 1;
        }
        if detail.kind != OpKind::RecvPart {
            (receive.life.ended, receive.life.succeeded) = (Some(now), failure.is_none());
            receive.life.void = error.is_some_and(|error| error.kind() == ErrorKind::Cancelled);
            self.net.check_let_go(node, receive.life.buffers[0].span());
            if !settles_later {
                receive.life.buffers[0].poison();
            }
        }
    }

    /// The message that a receive's completion describes.
    fn sent(&self, from: usize, to: usize, detail: &Detail) -> usize {
        let key = (from, to, signature(detail.channel, detail.tag, detail.len, detail.data()));
        *self.messages.get(&key).unwrap_or_else(|| panic!("nobody sent {detail:?}"))
    }

    fn take_message(&mut self, index: usize, from: usize, detail: &Detail, cut: Option<&Error>) {
        let (now, node) = (self.tick(), self.receives[index].life.node);
        let sized = matches!(self.receives[index].shape, Shape::Sized { .. })
            .then(|| self.nodes[node].engine.take_sized(detail).expect("it has a buffer"));
        let message = self.sent(from, node, detail);
        let (op, receive) = (&self.outbound[message], &self.receives[index]);
        assert!(op.receipt.is_none(), "{op:?} was received twice");
        assert!(receive.accepts(op), "{receive:?} matched {op:?}");
        assert!(receive.promised.is_none_or(|it| it == message), "{receive:?} got {op:?}");
        assert!(cut.is_none_or(|error| error.message_len() == Some(op.len)));
        self.check_triggered(&op.life);
        self.check_triggered(&receive.life);
        self.check_reply(op, receive);
        if receive.habits.only_whole {
            self.net.coverage.count(Case::WholeTaken);
        }

        let buffer = &receive.life.buffers[0];
        let offset = if detail.kind == OpKind::RecvPart { detail.offset } else { 0 };
        let contents = buffer.contents();
        let bytes = sized.as_deref().unwrap_or(&contents[offset..]);
        if buffer.layout.is_some() {
            self.net.coverage.count(Case::StridedReceive);
        }
        let fits = op.len.min(receive.capacity() - offset);
        let kept = cut.and_then(Error::received_len).unwrap_or(fits);
        // A receive that is given up while it cuts its message short leaves only a beginning.
        assert!(kept == fits || kept < fits && op.may_be_cut, "{receive:?} got {kept} of {op:?}");
        let is_cut = kept < op.len && receive.shape != Shape::Discard;
        assert_eq!(cut.is_some(), is_cut, "{receive:?} kept {kept} bytes of {op:?}");
        // The buffer that the engine makes for a future shows when it is settled.
        if !matches!(receive.shape, Shape::RetractableSized { .. }) {
            assert!(
                bytes[..kept] == *noise(message, kept),
                "{receive:?} has wrong bytes of {op:?}"
            );
        }
        if detail.kind == OpKind::RecvPart {
            assert!(offset == 0 || fits == op.len, "a message was cut to fit behind another");
            assert!(!receive.parts.iter().any(|part| overlap(part, &(offset..offset + kept))));
            self.net.check_let_go(node, buffer.span().skip(offset).take(kept));
        } else {
            let rest = bytes.get(fits..).unwrap_or_default();
            assert!(is_all(rest, BLANK), "{receive:?} was written beyond its message");
        }

        self.outbound[message].receipt = Some(Receipt { receive: index, offset, at: now });
        let receive = &mut self.receives[index];
        receive.parts.push(offset..offset + kept);
        if receive.is_retractable() {
            receive.holding = Some((message, cut.is_none()));
        }
    }
}
