//! The host's side of a move, as a state machine.

/// What the host does next. Each action but the last three is answered by an [`Answer`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Ask the target to prepare.
    Prepare,
    /// Stop the instance between two batches.
    Freeze,
    /// Send its chunks, and have the target load them.
    Copy,
    /// Give the instance up, if that is not done yet, and tell the target to run it.
    HandOver,
    /// The target runs it.
    Finish,
    /// Let the instance run again, and tell the target to forget it.
    Cancel(String),
    /// Nobody has the instance any more.
    Mourn(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Done,
    Refused(String),
    /// It is not known whether it was done.
    Silence(String),
}

impl Action {
    pub(super) fn next(self, answer: Answer) -> Self {
        match (self, answer) {
            (ended @ (Self::Finish | Self::Cancel(_) | Self::Mourn(_)), _) => ended,
            (Self::Prepare, Answer::Done) => Self::Freeze,
            (Self::Freeze, Answer::Done) => Self::Copy,
            (Self::Copy, Answer::Done) => Self::HandOver,
            (Self::HandOver, Answer::Done) => Self::Finish,
            // The target may be running it already, so there is no way back.
            (Self::HandOver, Answer::Silence(_)) => Self::HandOver,
            (Self::HandOver, Answer::Refused(cause)) => Self::Mourn(cause),
            (_, Answer::Refused(cause) | Answer::Silence(cause)) => Self::Cancel(cause),
        }
    }
}
