//! The user's wish to stop, which every wait looks at.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::error::{Error, Result};

/// How often a wait looks at its condition.
pub(crate) const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Polls until there is a value, an error or a request to stop.
    pub fn wait_for<T>(&self, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        while !self.is_requested() {
            if let Some(value) = poll()? {
                return Ok(value);
            }
            std::thread::sleep(POLL);
        }
        Err(Error::Interrupted)
    }
}
