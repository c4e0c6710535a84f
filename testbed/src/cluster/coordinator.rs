//! The coordinator's process, which comes back on the ports that it first had.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use garua_netem::{COORDINATOR, Host};
use rustix::process::Signal;
use socket2::{Domain, Socket, Type};

use super::check_starting;
use super::folder::Folder;
use super::process::{Arguments, Process};
use crate::error::{Error, Result};

pub(super) struct Coordinator {
    /// `None` while it is dead.
    pub(super) process: Option<Process>,
    pub(super) listen: SocketAddr,
    pub(super) api: SocketAddr,
    pub(super) presence: Presence,
    starting_since: Option<Instant>,
    is_frozen: bool,
    /// Keep its ports from others while it is dead.
    held_ports: Vec<Socket>,
}

/// Whether the coordinator can be asked, for any thread. It counts each leaving and each return.
#[derive(Clone, Default)]
pub(crate) struct Presence(Arc<AtomicU64>);

impl Presence {
    /// `None` while it is away, and another number after each return.
    pub(crate) fn stay(&self) -> Option<u64> {
        Some(self.0.load(Ordering::SeqCst)).filter(|count| count.is_multiple_of(2))
    }

    fn set(&self, is_present: bool) {
        self.0.fetch_add((self.stay().is_some() != is_present).into(), Ordering::SeqCst);
    }
}

impl Coordinator {
    pub(super) fn unstarted(host: &Host) -> Self {
        Self {
            process: None,
            listen: SocketAddr::new(host.ip, 0),
            api: (Ipv4Addr::LOCALHOST, 0).into(),
            presence: Presence::default(),
            starting_since: None,
            is_frozen: false,
            held_ports: Vec::new(),
        }
    }

    /// Kills it if it runs. [`Self::has_started`] tells when it serves.
    pub(super) fn start(&mut self, host: &Host, folder: &Folder) -> Result<()> {
        self.kill();
        folder.forget_coordinator_address()?;
        let arguments = Arguments::new(["coordinator"])
            .with("data", [folder.coordinator()])
            .with("api", [self.api.to_string()])
            .with("listen", [self.listen.to_string()])
            .with("tunnel", host.tunnel.iter().map(ToString::to_string));
        self.held_ports.clear();
        self.process = Some(Process::start(Some(host), &[], arguments, &folder.log(COORDINATOR))?);
        self.starting_since = Some(Instant::now());
        Ok(())
    }

    /// It is an error if it has ended or takes too long.
    pub(super) fn has_started(&mut self, folder: &Folder) -> Result<bool> {
        let process = self.process.as_mut().ok_or_else(not_running)?;
        let Some(since) = self.starting_since else { return Ok(true) };
        check_starting("the coordinator", process, since)?;
        let address = |name| folder.coordinator_file(name)?.rsplit('/').next()?.parse().ok();
        let Some((api, listen)) = address("api.url").zip(address("listen.address")) else { return Ok(false) };
        (self.api, self.listen, self.starting_since) = (api, listen, None);
        self.presence.set(!self.is_frozen);
        Ok(true)
    }

    pub(super) fn kill(&mut self) {
        self.presence.set(false);
        self.is_frozen = false;
        // In a namespace of its own, nobody else could take the ports.
        if self.process.take().is_some() && self.listen.ip().is_loopback() {
            self.held_ports =
                hold(self.listen, Type::DGRAM).into_iter().chain(hold(self.api, Type::STREAM)).collect();
        }
    }

    pub(super) fn set_frozen(&mut self, frozen: bool) -> Result<()> {
        let process = self.process.as_mut().ok_or_else(not_running)?;
        self.is_frozen = frozen;
        self.presence.set(!frozen && self.starting_since.is_none());
        process.signal(if frozen { Signal::STOP } else { Signal::CONT });
        Ok(())
    }
}

/// It does not listen, so clients are refused as if nothing were there.
fn hold(address: SocketAddr, kind: Type) -> Option<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None).ok()?;
    socket.set_reuse_address(kind == Type::STREAM).ok()?;
    socket.bind(&address.into()).ok().map(|()| socket)
}

fn not_running() -> Error {
    Error::Failed("the coordinator is not running".to_owned())
}
