//! A first-in first-out queue whose push always inlines.
//!
//! `VecDeque::push_back` often does not. Its argument is then built on the stack field by field and
//! copied in wider pieces, which stalls the processor for longer than the rest of a receive takes.

pub(crate) struct Fifo<T> {
    /// Outside `head..tail`, nothing that needs dropping.
    slots: Vec<Option<T>>,
    head: usize,
    tail: usize,
}

impl<T> Fifo<T> {
    pub(crate) const fn new() -> Self {
        Self { slots: Vec::new(), head: 0, tail: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.tail - self.head
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        if self.tail >= self.slots.len() {
            self.make_room(1);
        }
        self.slots[self.tail] = Some(value);
        self.tail += 1;
    }

    /// The next `count` slots, and the tail, to be raised by as many as are filled.
    #[inline]
    pub(crate) fn spare(&mut self, count: usize) -> (&mut [Option<T>], &mut usize) {
        if self.slots.len() - self.tail < count {
            self.make_room(count);
        }
        (&mut self.slots[self.tail..][..count], &mut self.tail)
    }

    /// Leaves at least half of the slots free, so that moving costs a constant for each push.
    #[cold]
    fn make_room(&mut self, count: usize) {
        self.slots.rotate_left(self.head);
        (self.head, self.tail) = (0, self.len());
        self.slots.resize_with(self.slots.len().max(2 * self.tail + count).max(8), || None);
    }

    #[inline(always)]
    pub(crate) fn front(&self) -> Option<&T> {
        if self.head == self.tail { None } else { self.slots[self.head].as_ref() }
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        if self.head == self.tail {
            return None;
        }
        let value = self.slots[self.head].take();
        self.advance();
        value
    }

    /// Removes the front without moving it, if `read` makes something of it.
    #[inline(always)]
    pub(crate) fn consume<R>(&mut self, read: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let result = read(self.front()?)?;
        if std::mem::needs_drop::<T>() {
            self.slots[self.head] = None;
        }
        self.advance();
        Some(result)
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.head += 1;
        if self.head == self.tail {
            (self.head, self.tail) = (0, 0);
        }
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        if std::mem::needs_drop::<T>() {
            self.slots[self.head..self.tail].fill_with(|| None);
        }
        (self.head, self.tail) = (0, 0);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots[self.head..self.tail].iter().flatten()
    }
}
