//! The tables of functions through which libfabric's inline calls jump.

/// A function in a table. Callers do not check for null, so the default refuses the call.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Slot(pub(crate) *const ());

// SAFETY: it points to code.
unsafe impl Sync for Slot {}

impl Slot {
    pub(crate) const UNSUPPORTED: Self = Self(unsupported as *const ());
}

impl Default for Slot {
    fn default() -> Self {
        Self::UNSUPPORTED
    }
}

/// Stands in for any signature: callers clean up their arguments, and `int` and `ssize_t` return
/// in the same register.
extern "C" fn unsupported() -> isize {
    -super::FI_ENOSYS as isize
}

macro_rules! tables {
    ($($name:ident { $($slot:ident),* })*) => {
        super::declare_structures! { TABLES: $($name { size: usize, $($slot: Slot,)* })* }

        $(impl $name {
            pub(crate) const UNSUPPORTED: Self =
                Self { size: size_of::<Self>(), $($slot: Slot::UNSUPPORTED,)* };
        })*
    };
}

tables! {
    fi_ops {
        close, bind, control, ops_open, tostr, ops_set
    }
    fi_ops_fabric {
        domain, passive_ep, eq_open, wait_open, trywait, domain2
    }
    fi_ops_domain {
        av_open, cq_open, endpoint, scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx,
        query_atomic, query_collective, endpoint2
    }
    fi_ops_mr {
        reg, regv, regattr
    }
    fi_ops_av {
        insert, insertsvc, insertsym, remove, lookup, straddr, av_set
    }
    fi_ops_eq {
        read, readerr, write, sread, strerror
    }
    fi_ops_cq {
        read, readfrom, readerr, sread, sreadfrom, signal, strerror
    }
    fi_ops_cntr {
        read, readerr, add, set, wait, adderr, seterr
    }
    fi_ops_poll {
        poll, poll_add, poll_del
    }
    fi_ops_ep {
        cancel, getopt, setopt, tx_ctx, rx_ctx, rx_size_left, tx_size_left
    }
    fi_ops_cm {
        setname, getname, getpeer, connect, listen, accept, reject, shutdown, join
    }
    fi_ops_msg {
        recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata
    }
    fi_ops_tagged {
        recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata
    }
    fi_ops_rma {
        read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata
    }
    fi_ops_atomic {
        write, writev, writemsg, inject, readwrite, readwritev, readwritemsg, compwrite, compwritev,
        compwritemsg, writevalid, readwritevalid, compwritevalid
    }
    fi_ops_collective {
        barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather,
        msg, barrier2
    }
}

/// A table with the given functions, each named as its slot unless a name follows the slot's.
macro_rules! table {
    ($type:ident { $($slot:ident $(: $function:expr)?),* }) => {{
        let mut table = $type::UNSUPPORTED;
        $(table.$slot = $crate::abi::Slot($crate::abi::table!(@ $slot $($function)?) as *const ());)*
        table
    }};
    (@ $slot:ident) => { $slot };
    (@ $slot:ident $function:expr) => { $function };
}

pub(crate) use table;
