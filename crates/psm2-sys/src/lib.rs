#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod calls;
mod constants;
#[cfg(test)]
mod header_check;
mod types;

pub use calls::{ActiveCalls, Calls, Family, LoadError, WideCalls};
pub use constants::*;
pub use types::{
    AmArg, AmCompletion, AmHandler, Ep, EpAddr, EpId, EpOpenOpts, ErrHandler, Error, Mq, MqReq,
    MqStatus, MqStatus2, MqTag, OptKey,
};
