//! Rendezvous messages, and every other transfer that takes more than a frame.
//!
//! The sender's `LONG` is the request to send (RTS). The receiver then gets the data itself with zero
//! copies, by an RDMA read or by cross-memory attach (CMA), and says `DONE` (FIN). Or it says `FETCH`,
//! the clear to send (CTS), and gets `DATA`.

mod arrivals;
mod early_fetch;
mod give_up;
mod receive;
mod send;
mod takeover;
mod transfer;

pub(crate) use self::arrivals::Arrivals;
pub(crate) use self::early_fetch::Fetchables;
pub(crate) use self::transfer::{Inbound, Purpose};
