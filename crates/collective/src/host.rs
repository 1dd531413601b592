//! How a call reaches the driver and waits: as the worker's owner, or through a shared endpoint.

use std::ptr::NonNull;
use std::time::Duration;

use tagwire::internal::{Demand, TaskPort, with_task};
use tagwire::{EndpointId, Peer, RecvOptions, Result, SendOptions, SharedEndpoint, Worker};

use crate::Collective;
use crate::driver::{Driver, Handle};

/// A blocking call reads neither its notices nor its timers for so many waits of at most this long.
const BRIEF_WAIT: Duration = Duration::from_millis(5);
const BRIEF_WAITS: u32 = 24;

pub(crate) type Lent = NonNull<Collective<'static>>;

pub(crate) trait Host: Sized {
    /// `action` must not wait.
    fn visit<R>(&mut self, action: impl FnOnce(&mut Driver, &mut TaskPort<'_>) -> R) -> Result<R>;

    /// Waits for what `find` finds, which must be something that the driver announces.
    fn wait<R>(
        &mut self,
        timeout: Option<Duration>,
        find: impl FnMut(&mut Driver, &mut TaskPort<'_>) -> Option<R>,
    ) -> Result<R>;

    /// Comes before an operation, which through cells may make no progress call. It sees to it
    /// that the endpoint's other work goes on, unless a thread does.
    fn keep_up(&mut self) {}

    fn send(&mut self, to: (EndpointId, Peer), options: SendOptions, data: &[u8]) -> Result<()>;

    fn recv_vec(&mut self, at: EndpointId, wanted: RecvOptions, limit: usize) -> Result<Vec<u8>>;

    /// Submits the operation and waits for it. Unless that succeeds, it may still be lent.
    ///
    /// # Safety
    /// As for [`Driver::submit`].
    unsafe fn carry_out(
        &mut self,
        group: &Handle,
        operation: Lent,
        timeout: Option<Duration>,
    ) -> Result<()>;

    #[inline(always)]
    fn run(&mut self, group: &Handle, operation: &mut Collective<'_>) -> Result<()> {
        let timeout = operation.timeout;
        let loan = Loan { host: self, group, operation: NonNull::from(operation).cast() };
        // SAFETY: it is borrowed until it has succeeded or the loan has been dropped.
        match unsafe { loan.host.carry_out(group, loan.operation, timeout) } {
            Ok(()) => {
                std::mem::forget(loan);
                Ok(())
            }
            Err(error) => {
                drop(loan);
                let panic = self.visit(|driver, _| driver.member(group).ok()?.panic.take());
                panic.ok().flatten().map_or(Err(error), |panic| std::panic::resume_unwind(panic))
            }
        }
    }
}

/// Takes a blocking call's operation back when it is dropped, on a panic too.
struct Loan<'a, H: Host> {
    host: &'a mut H,
    group: &'a Handle,
    operation: Lent,
}

impl<H: Host> Drop for Loan<'_, H> {
    #[cold]
    fn drop(&mut self) {
        // In a forked child nothing runs that could touch the memory.
        let _forked =
            self.host.visit(|driver, port| driver.take_back(port, self.group, self.operation));
    }
}

impl Host for Worker {
    #[inline(always)]
    fn visit<R>(&mut self, action: impl FnOnce(&mut Driver, &mut TaskPort<'_>) -> R) -> Result<R> {
        Ok(with_task(self, action))
    }

    fn wait<R>(
        &mut self,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut Driver, &mut TaskPort<'_>) -> Option<R>,
    ) -> Result<R> {
        let mut found = None;
        self.wait_until(timeout, |worker| {
            found = with_task(worker, &mut find);
            found.is_some()
        })?;
        Ok(found.expect("the wait has ended for that"))
    }

    #[inline(always)]
    fn keep_up(&mut self) {
        TaskPort::new(self).keep_up();
    }

    fn send(&mut self, to: (EndpointId, Peer), options: SendOptions, data: &[u8]) -> Result<()> {
        self.endpoint(to.0)?.send(to.1, options, data)
    }

    fn recv_vec(&mut self, at: EndpointId, wanted: RecvOptions, limit: usize) -> Result<Vec<u8>> {
        Ok(self.endpoint(at)?.recv_vec(wanted, limit)?.1)
    }

    #[inline(never)]
    unsafe fn carry_out(
        &mut self,
        group: &Handle,
        operation: Lent,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.keep_up();
        let brief = timeout.map_or(BRIEF_WAIT, |it| BRIEF_WAIT.min(it / BRIEF_WAITS));
        let mut waits = 0..BRIEF_WAITS;
        let wait = |port: &mut TaskPort<'_>| {
            let mut ended = None;
            let find = |worker: &mut Worker| {
                TaskPort::new(worker).pop().map(|it| ended = Some(it)).is_some()
            };
            // A lasting error comes again in the long wait.
            waits.next().and_then(|_| port.worker().wait_until(brief, find).ok()).and(ended)
        };
        let waiting = with_task(self, |driver: &mut Driver, port| {
            // SAFETY: the same contract.
            let number = unsafe { driver.submit(port, group, (operation, None), wait) }?;
            if driver.member(group)?.has_succeeded(number) {
                return Ok(None);
            }
            driver.attend(port);
            Ok::<_, tagwire::Error>(Some(number))
        })?;
        let Some(number) = waiting else { return Ok(()) };
        Host::wait(self, None, |driver, _| driver.outcome(group, number))?
    }
}

impl Host for &SharedEndpoint {
    fn visit<R>(&mut self, action: impl FnOnce(&mut Driver, &mut TaskPort<'_>) -> R) -> Result<R> {
        // SAFETY: this crate never waits in it or replaces the worker, and a reduction cannot reach it.
        unsafe { self.visit_worker(|worker| with_task(worker, action)) }
    }

    fn wait<R>(
        &mut self,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut Driver, &mut TaskPort<'_>) -> Option<R>,
    ) -> Result<R> {
        // SAFETY: as for `visit`.
        unsafe { self.watch_task(timeout, |worker| with_task(worker, &mut find)) }
    }

    fn send(&mut self, to: (EndpointId, Peer), options: SendOptions, data: &[u8]) -> Result<()> {
        SharedEndpoint::send(self, to.1, options, data)
    }

    fn recv_vec(&mut self, _: EndpointId, wanted: RecvOptions, limit: usize) -> Result<Vec<u8>> {
        Ok(SharedEndpoint::recv_vec(self, wanted, limit)?.1)
    }

    unsafe fn carry_out(
        &mut self,
        group: &Handle,
        operation: Lent,
        _: Option<Duration>,
    ) -> Result<()> {
        let mut submitted = None;
        // Within the wait, so that the progress thread is not roused for a quick one.
        Host::wait(self, None, |driver, port| {
            let number = submitted.get_or_insert_with(|| {
                // SAFETY: the same contract.
                let number = unsafe { driver.submit(port, group, (operation, None), |_| None) };
                if driver.has_work() {
                    port.demand(Demand::Busy);
                }
                number
            });
            match number {
                Ok(number) => driver.outcome(group, *number),
                Err(error) => Some(Err(error.clone())),
            }
        })?
    }
}
