//! Limits on guessing passwords.
//!
//! The strictest is on one name from one address, so that a stranger's guesses do not lock a user out.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

/// When it is full of recent failures, nobody new may try.
const MAX_COUNTERS: usize = 30_000;
const KEPT_NAME_CHARS: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Counter {
    Both(String, IpAddr),
    Address(IpAddr),
    Name(String),
}

/// For each counter, when all its failures are forgiven.
#[derive(Default)]
pub(crate) struct Attempts(HashMap<Counter, Instant>);

impl Counter {
    fn all(name: &str, address: IpAddr) -> [Self; 3] {
        // One machine has a whole /64 to choose from.
        let address = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let name = String::from_iter(name.chars().take(KEPT_NAME_CHARS)).to_ascii_lowercase();
        [Self::Both(name.clone(), address), Self::Address(address), Self::Name(name)]
    }

    /// How many failures it allows at once, and how long each takes to be forgiven.
    fn limit(&self) -> (u32, Duration) {
        match self {
            Self::Both(..) => (5, Duration::from_secs(60)),
            Self::Address(_) => (30, Duration::from_secs(10)),
            Self::Name(_) => (50, Duration::from_secs(10)),
        }
    }
}

impl Attempts {
    /// Counts a failure in advance, as attempts may come all at once; or else gives how long to wait.
    pub(crate) fn begin(&mut self, name: &str, address: IpAddr, now: Instant) -> Result<(), Duration> {
        let counters = Counter::all(name, address);
        let wait = |counter: &Counter| {
            let (burst, each) = counter.limit();
            self.0
                .get(counter)?
                .saturating_duration_since(now)
                .checked_sub(each * (burst - 1))
                .filter(|it| !it.is_zero())
        };
        counters.iter().filter_map(wait).max().map_or(Ok(()), Err)?;
        if self.0.len() >= MAX_COUNTERS {
            self.0.retain(|_, forgiven_at| *forgiven_at > now);
        }
        if self.0.len() >= MAX_COUNTERS {
            return Err(counters[0].limit().1);
        }
        for counter in counters {
            let each = counter.limit().1;
            let forgiven_at = self.0.entry(counter).or_insert(now);
            *forgiven_at = now.max(*forgiven_at) + each;
        }
        Ok(())
    }

    pub(crate) fn succeed(&mut self, name: &str, address: IpAddr) {
        let [both, others @ ..] = Counter::all(name, address);
        self.0.remove(&both);
        for counter in others {
            let each = counter.limit().1;
            self.0.entry(counter).and_modify(|forgiven_at| *forgiven_at -= each);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_are_limited_by_name_and_by_address_and_spare_the_user_elsewhere() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        let address = |last: u8| IpAddr::from([192, 0, 2, last]);
        let mut allowed = |tries: &mut dyn Iterator<Item = (String, IpAddr)>, now| {
            tries.filter(|(name, address)| attempts.begin(name, *address, now).is_ok()).count()
        };
        let again = || ["ann", "ANN"].into_iter().cycle().take(20).map(|name| (name.into(), address(1)));
        assert_eq!(allowed(&mut again(), now), 5);
        assert_eq!(allowed(&mut [("ann".into(), address(2))].into_iter(), now), 1);
        assert_eq!(allowed(&mut again(), now + Duration::from_secs(60)), 1);
        assert_eq!(allowed(&mut (0..99).map(|n| (format!("user{n}"), address(3))), now), 30);
        assert_eq!(allowed(&mut (100..200).map(|n| ("bob".into(), address(n))), now), 50);
        let one_network = |n| ("eve".into(), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, n, 0, 0, 1).into());
        assert_eq!(allowed(&mut (0..20).map(one_network), now), 5);
    }

    #[test]
    fn signing_in_rightly_never_uses_the_allowance_up() {
        let (mut attempts, now, address) =
            (Attempts::default(), Instant::now(), IpAddr::from([192, 0, 2, 1]));
        for _ in 0..200 {
            assert_eq!(attempts.begin("ann", address, now), Ok(()));
            attempts.succeed("ann", address);
        }
    }
}
