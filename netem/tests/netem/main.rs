//! Tests of descriptions, and of both back ends on real sockets.

mod backends;
mod description;
mod matrix;
mod namespaces;
mod quic;

use std::time::{Duration, Instant};

use garua_netem::{Backend, Emulation, Error, Network};

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn network(text: &str) -> Network {
    Network::from_toml(text, "net.toml").unwrap()
}

/// `None`, with a word of why, if this machine cannot run the back end.
fn start(text: &str, backend: Backend) -> Option<Emulation> {
    match Emulation::start(network(text), backend) {
        Err(Error::Unavailable(reason)) => {
            println!("skipped: {reason}");
            None
        }
        started => Some(started.unwrap()),
    }
}

fn on_both_backends(text: &str, test: impl Fn(Emulation)) {
    for emulation in [Backend::Emulator, Backend::Namespaces].into_iter().filter_map(|b| start(text, b)) {
        println!("{}", emulation.shaping());
        test(emulation);
    }
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "the condition never held");
        std::thread::sleep(ms(5));
    }
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
