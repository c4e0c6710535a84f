//! The target's side of one instance's moves, as a state machine.

/// Requests may come late, twice or out of order, so each names the step of its move.
pub(crate) struct Arrival<Loaded> {
    /// Of the latest move heard of.
    step: u64,
    state: State<Loaded>,
}

enum State<Loaded> {
    Copying,
    /// It stays so until the host speaks: the host may have handed over already.
    Loaded(Loaded),
    Arrived,
    Cancelled,
}

/// The request belongs to a move that was cancelled or overtaken, or that this node never knew.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Stale;

impl<Loaded> Default for Arrival<Loaded> {
    fn default() -> Self {
        Self { step: 0, state: State::Cancelled }
    }
}

impl<Loaded> Arrival<Loaded> {
    pub(super) fn prepare(&mut self, step: u64) -> Result<(), Stale> {
        if step > self.step {
            *self = Self { step, state: State::Copying };
        }
        self.expect_chunks(step)
    }

    pub(super) fn expect_chunks(&self, step: u64) -> Result<(), Stale> {
        if step == self.step && matches!(self.state, State::Copying) { Ok(()) } else { Err(Stale) }
    }

    pub(super) fn load(&mut self, step: u64, loaded: Loaded) -> Result<(), Stale> {
        self.expect_chunks(step)?;
        self.state = State::Loaded(loaded);
        Ok(())
    }

    /// Gives the instance to run, the first time.
    pub(super) fn hand_over(&mut self, step: u64) -> Result<Option<Loaded>, Stale> {
        // A later move here shows that this one was completed: nobody else could have had the instance.
        if step < self.step {
            return Ok(None);
        }
        if step > self.step || matches!(self.state, State::Copying | State::Cancelled) {
            return Err(Stale);
        }
        match std::mem::replace(&mut self.state, State::Arrived) {
            State::Loaded(loaded) => Ok(Some(loaded)),
            _ => Ok(None),
        }
    }

    pub(super) fn cancel(&mut self, step: u64) {
        if step > self.step || step == self.step && !matches!(self.state, State::Arrived) {
            *self = Self { step, state: State::Cancelled };
        }
    }
}
