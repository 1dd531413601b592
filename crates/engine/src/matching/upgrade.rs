//! Making a plain receive retractable after it was posted, so that only those which need it pay.

use tagwire_transport::SpanMut;

use super::receive::{PostedRecv, Receive, RecvStage};
use super::receiver::Origin;
use crate::internal::Habits;
use crate::request::Op;
use crate::{EndpointId, Engine, OpId, Report, Target, Wanted};

impl Engine {
    /// Turns `op`, which [`Engine::recv`] made of the other arguments, into a
    /// [`Target::Retractable`] receive with the same place in the order. `None` if it has completed.
    /// No other receive may have its report.
    #[doc(hidden)]
    pub fn make_retractable(
        &mut self,
        op: OpId,
        (endpoint, wanted): (EndpointId, Wanted),
        into: SpanMut,
        report: Report,
    ) -> Option<OpId> {
        let (target, habits) = (Target::Retractable(into.into()), Habits::default());
        let (stage, used, landing, block) = (RecvStage::Searching, 0, 0, None);
        let receive =
            Receive { endpoint, wanted, target, habits, report, stage, used, landing, block };
        let channel =
            &mut self.endpoints.get_mut(endpoint)?.matching.channels[wanted.channel as usize];
        if let Op::Posted(_, _, place) = op.0
            && let Some(posted) = channel.posted.get_mut(place)
        {
            let key =
                self.receives.table.insert(Receive { stage: RecvStage::Posted(place), ..receive });
            *posted = PostedRecv::Special(key);
            return Some(OpId(Op::Receive(key)));
        }
        let is_it = |it: &Report| it.queue == report.queue && it.context == report.context;
        let (transfer, ..) = self.landing(endpoint).into_iter().find(|it| is_it(&it.2))?;
        let stage = RecvStage::Matched(Some(transfer));
        let key = self.receives.table.insert(Receive { stage, ..receive });
        self.receiver_of(transfer).expect("it is landing").origin = Origin::Retractable(key);
        Some(OpId(Op::Receive(key)))
    }
}
