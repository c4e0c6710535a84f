//! Carries TCP connections from this machine's loopback to a namespace's.
//!
//! So the machine needs no device, address or route of ours, and a server that speaks plain HTTP only on
//! loopback can go on doing so.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread::{self, JoinHandle},
    time::Duration,
};

use socket2::SockRef;

use super::namespace::Namespace;

/// Further connections are closed at once.
const MAX_CONNECTIONS: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub(super) struct Forwarder {
    pub(super) address: SocketAddr,
    listener: TcpListener,
    thread: Option<JoinHandle<()>>,
}

impl Forwarder {
    pub(super) fn start(namespace: Arc<Namespace>, port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, accepting) = (listener.local_addr()?, listener.try_clone()?);
        let thread = thread::Builder::new()
            .name("netem-forward".to_owned())
            .spawn(move || accept(&accepting, &namespace, (Ipv4Addr::LOCALHOST, port).into()))?;
        Ok(Self { address, listener, thread: Some(thread) })
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        // This makes a blocked `accept` fail with `InvalidInput`.
        _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn accept(listener: &TcpListener, namespace: &Namespace, target: SocketAddr) {
    let connections = Arc::new(());
    loop {
        match listener.accept() {
            Ok((client, _)) if Arc::weak_count(&connections) < MAX_CONNECTIONS => {
                let place: Weak<()> = Arc::downgrade(&connections);
                if let Ok(server) = namespace.enter(|| TcpStream::connect_timeout(&target, CONNECT_TIMEOUT)) {
                    _ = thread::Builder::new().spawn(move || {
                        relay(&client, &server);
                        drop(place);
                    });
                }
            }
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
        }
    }
}

/// Ends with the server's side, so that an idle client keeps no namespace alive.
fn relay(client: &TcpStream, server: &TcpStream) {
    let copy = |mut from: &TcpStream, mut to: &TcpStream, then: Shutdown| {
        _ = to.set_nodelay(true);
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(then);
    };
    thread::scope(|scope| {
        if thread::Builder::new().spawn_scoped(scope, || copy(client, server, Shutdown::Write)).is_ok() {
            copy(server, client, Shutdown::Both);
        }
    });
}
