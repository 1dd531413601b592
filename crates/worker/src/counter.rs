//! Counters.

use std::borrow::BorrowMut;
use std::time::Duration;

use crate::{Counted, CounterId, Endpoint, Error, ErrorKind, Result, Worker};

/// What a counter has counted.
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// let counter = endpoint.open_counter();
/// endpoint.set_counter(counter, 5)?;
/// endpoint.add_to_counter_errors(counter, 1)?;
/// assert!(matches!(endpoint.count(counter)?, Count { value: 5, errors: 1, .. }));
///
/// let error = endpoint.wait_counter(counter, 6, None).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::CountedError);
/// endpoint.set_counter_errors(counter, 0)?;
/// endpoint.close_counter(counter)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// Operations that succeeded. Thresholds refer to this.
    pub value: u64,
    /// Operations that failed.
    pub errors: u64,
}

impl Worker {
    /// Opens a counter at zero.
    ///
    /// ```
    /// use tagwire::{Counted, Endpoint, SendOptions, Tag};
    ///
    /// let mut endpoint = Endpoint::open()?;
    /// let own = endpoint.insert(&endpoint.address()?)?;
    /// let (gate, sent) = (endpoint.open_counter(), endpoint.open_counter());
    /// endpoint.bind_counter(Counted::Send, sent)?;
    ///
    /// endpoint.post_send(own, SendOptions::tagged(Tag(1)).after(gate, 2).silent(), vec![0u8])?;
    /// endpoint.add_to_counter(gate, 2)?;
    /// assert_eq!(endpoint.wait_counter(sent, 1, None)?.value, 1);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn open_counter(&mut self) -> CounterId {
        self.runtime.engine_mut().open_counter()
    }

    /// Closes a counter that no triggered operation waits for. What was bound to it stops counting.
    pub fn close_counter(&mut self, counter: CounterId) -> Result<()> {
        self.runtime.engine_mut().close_counter(counter)
    }

    /// Reads a counter, without making progress.
    pub fn count(&self, counter: CounterId) -> Result<Count> {
        let (value, errors) = self.runtime.engine().counter(counter)?;
        Ok(Count { value, errors })
    }

    /// Adds to a counter's value, and starts what that triggers.
    pub fn add_to_counter(&mut self, counter: CounterId, amount: u64) -> Result<()> {
        self.change_counter(counter, |value, _| *value = value.wrapping_add(amount))
    }

    /// Sets a counter's value, and starts what that triggers.
    pub fn set_counter(&mut self, counter: CounterId, new: u64) -> Result<()> {
        self.change_counter(counter, |value, _| *value = new)
    }

    /// Adds to a counter's errors.
    pub fn add_to_counter_errors(&mut self, counter: CounterId, amount: u64) -> Result<()> {
        self.change_counter(counter, |_, errors| *errors = errors.wrapping_add(amount))
    }

    /// Sets a counter's errors.
    pub fn set_counter_errors(&mut self, counter: CounterId, new: u64) -> Result<()> {
        self.change_counter(counter, |_, errors| *errors = new)
    }

    /// Waits until a counter's value reaches `threshold`. While it is below that, any counted error
    /// ends the wait with `CountedError`, since the threshold may now be out of reach; set the
    /// errors to zero to wait on.
    pub fn wait_counter(
        &mut self,
        counter: CounterId,
        threshold: u64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Count> {
        self.wait_for(timeout, |worker| worker.counter_outcome(counter, threshold))?
    }

    /// How a wait for `threshold` ends, if it ends now.
    pub(crate) fn counter_outcome(
        &self,
        counter: CounterId,
        threshold: u64,
    ) -> Option<Result<Count>> {
        match self.count(counter) {
            Ok(count) if count.value < threshold => (count.errors > 0).then(|| {
                let text = "a counted operation has failed; its completion says why";
                Err(Error::fixed(ErrorKind::CountedError, text))
            }),
            reached_or_closed => Some(reached_or_closed),
        }
    }

    fn change_counter(
        &mut self,
        counter: CounterId,
        change: impl FnOnce(&mut u64, &mut u64),
    ) -> Result<()> {
        self.runtime.parts()?.0.change_counter(counter, change)?;
        self.runtime.pump();
        Ok(())
    }
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Counts this endpoint's operations of one kind on `counter`, in place of any other. One
    /// counter can take several kinds and endpoints.
    pub fn bind_counter(&mut self, counted: Counted, counter: CounterId) -> Result<()> {
        let id = self.id;
        self.runtime.engine_mut().bind_counter(id, counted, counter)
    }
}
