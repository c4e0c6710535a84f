//! When certificates end, and by whose clock.
//!
//! A gateway's own clock may be decades out, so TLS judges no dates. The hello does, by the coordinator's time.

use std::time::{Duration, Instant};

use garua_record::time::{self, DAY, SECOND};
use parking_lot::Mutex;
use rustls::{
    pki_types::{CertificateDer, UnixTime},
    time_provider::TimeProvider,
};

/// Of a node's certificate, in microseconds. It is renewed once a third of that has passed.
pub(crate) const CERTIFICATE_LIFE: i64 = 365 * DAY;
/// The start of 2020.
pub const EARLIEST_SET_CLOCK: i64 = 18_262 * DAY;

/// The first moment at which every certificate is valid.
#[derive(Debug)]
pub(crate) struct StoppedClock;

impl TimeProvider for StoppedClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(1)))
    }
}

/// The coordinator's time, as last told; until then the machine's own.
#[derive(Default)]
pub(crate) struct ClusterClock(Mutex<Option<(Instant, i64)>>);

impl ClusterClock {
    pub(crate) fn set(&self, now: i64) {
        *self.0.lock() = Some((Instant::now(), now));
    }

    pub(crate) fn now(&self) -> i64 {
        self.0
            .lock()
            .map_or_else(time::now, |(at, told)| told.saturating_add(at.elapsed().as_micros() as i64))
    }
}

/// In microseconds since 1970, or 0 if it is no certificate. webpki tells this only of one that has expired.
pub(crate) fn end_of(certificate: &[u8]) -> i64 {
    let (certificate, never) = (CertificateDer::from(certificate), UnixTime::since_unix_epoch(Duration::MAX));
    let verdict = webpki::EndEntityCert::try_from(&certificate).and_then(|it| {
        it.verify_for_usage(&[], &[], &[], never, webpki::KeyUsage::client_auth(), None, None).map(drop)
    });
    match verdict {
        Err(webpki::Error::CertExpired { not_after, .. }) => not_after.as_secs() as i64 * SECOND,
        _ => 0,
    }
}

/// One that ends too late is from a clock that was ahead. A clock that was never set must not replace a good one.
pub(crate) fn is_due_for_renewal(ends_at: i64, now: i64) -> bool {
    now >= EARLIEST_SET_CLOCK
        && !(CERTIFICATE_LIFE / 3 * 2..=CERTIFICATE_LIFE + DAY).contains(&ends_at.saturating_sub(now))
}
