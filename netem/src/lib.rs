//! Models of wide-area links, and two ways to impose them.
//!
//! A [`Network`] describes sites, nodes and links. An [`Emulation`] runs it, under QUIC or in network
//! namespaces.
//!
//! ```
//! use garua_netem::{Backend, Emulation, Network};
//! use std::time::{Duration, Instant};
//!
//! let text = "default_link = { delay = '20ms' }\n[sites.milan]\n[sites.paris]";
//! let emulation = Emulation::start(Network::from_toml(text, "two.toml")?, Backend::Emulator)?;
//! let (milan, paris) = (emulation.bind("milan")?, emulation.bind("paris")?);
//!
//! let start = Instant::now();
//! milan.send_to(b"ciao", paris.address()?)?;
//! assert_eq!(paris.receive(Duration::from_secs(60))?, Some((b"ciao".to_vec(), milan.address()?)));
//! assert!(start.elapsed() >= Duration::from_millis(20));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod change;
mod counters;
mod description;
mod emulation;
mod emulator;
mod error;
mod link;
mod matrix;
mod measure;
mod model;
mod name;
mod namespaces;
mod network;
mod pump;
mod socket;

pub use change::Change;
pub use counters::{Tally, Traffic};
pub use description::{Item, apply_written, read_node, read_settings};
pub use emulation::{Backend, Emulation, Host, Shaping};
pub use emulator::Tunnel;
pub use error::Error;
pub use link::{Direction, Link, LinkSettings};
pub use matrix::RttMatrix;
pub use measure::Measurement;
pub use network::{COORDINATOR, Nat, Network, Node, Route, Site};
pub use socket::HostSocket;
