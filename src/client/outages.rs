//! Going on with `--follow` and `--wait` when the coordinator restarts, as plans and operations do.

use std::time::{Duration, Instant};

use garua_coordinator::api::Role;
use garua_coordinator::client::ClientError;

use super::{POLL, Session};
use crate::terminal;

const MAX_OUTAGE: Duration = Duration::from_secs(120);

impl Session {
    /// For a request that changes nothing, to a coordinator that has answered before.
    pub(super) fn patiently<T>(&self, ask: impl Fn() -> Result<T, ClientError>) -> Result<T, ClientError> {
        loop {
            match ask() {
                Err(error) if is_outage(&error) && self.outlasts(&error) => {}
                outcome => return outcome,
            }
        }
    }

    fn outlasts(&self, outage: &ClientError) -> bool {
        terminal::note(&format!("warning: {outage}; trying again for up to {MAX_OUTAGE:?}"));
        let began = Instant::now();
        while began.elapsed() < MAX_OUTAGE {
            std::thread::sleep(POLL);
            if self.client.health().is_ok_and(|health| health.role == Role::Active) {
                return true;
            }
        }
        false
    }
}

fn is_outage(error: &ClientError) -> bool {
    matches!(error, ClientError::Unreachable { .. }) || error.status() == Some(503)
}
