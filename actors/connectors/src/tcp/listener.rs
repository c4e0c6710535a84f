//! Listening for connections.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use garua_stage::StageError;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Sleep, sleep};

use super::address::without_lookup;

/// Connections that wait in the kernel to be accepted.
const BACKLOG: i32 = 1024;

/// An error such as a lack of descriptors would only repeat if `accept` were tried again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    address: String,
    socket: Listening,
    pause: Option<Pin<Box<Sleep>>>,
}

enum Listening {
    /// A stage may be opened outside the runtime, so its socket joins the runtime when first polled.
    Soon(Pin<Box<dyn Future<Output = io::Result<TcpListener>> + Send>>),
    Now(TcpListener),
    Never(StageError),
}

impl Listener {
    /// Binds at once, unless a name must be looked up first.
    pub(super) fn open(address: &str) -> Result<Self, StageError> {
        let Some(known) = without_lookup(address) else {
            let socket = Listening::Soon(Box::pin(TcpListener::bind(address.to_owned())));
            return Ok(Self { address: address.to_owned(), socket, pause: None });
        };
        let bound = bind(known).map_err(|error| bind_error(address, &error))?;
        Ok(Self {
            address: bound.local_addr().unwrap_or(known).to_string(),
            socket: Listening::Soon(Box::pin(async { TcpListener::from_std(bound) })),
            pause: None,
        })
    }

    pub(super) fn address(&self) -> &str {
        &self.address
    }

    /// The outer error is for good; the inner one concerns one connection.
    pub(super) fn poll_accept(
        &mut self,
        task: &mut Context<'_>,
    ) -> Poll<Result<io::Result<TcpStream>, StageError>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(task));
            self.pause = None;
        }
        let listener = loop {
            match &mut self.socket {
                Listening::Now(listener) => break listener,
                Listening::Never(error) => return Poll::Ready(Err(error.clone())),
                Listening::Soon(binding) => {
                    self.socket = match ready!(binding.as_mut().poll(task)) {
                        Ok(listener) => Listening::Now(listener),
                        Err(error) => Listening::Never(bind_error(&self.address, &error)),
                    };
                }
            }
        };
        // The kernel is asked first, because the runtime learns of a connection only on its next turn.
        let accepted = match SockRef::from(&*listener).accept() {
            Ok((socket, _)) => socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket.into())),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                ready!(listener.poll_accept(task)).map(|(stream, _)| stream)
            }
            Err(error) => Err(error),
        };
        self.pause = accepted.is_err().then(|| Box::pin(sleep(PAUSE_AFTER_ERROR)));
        Poll::Ready(Ok(accepted))
    }
}

fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn bind_error(address: &str, error: &io::Error) -> StageError {
    let fix = match error.kind() {
        ErrorKind::AddrInUse => "stop what listens there, or choose another port",
        ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "use an address of this machine, or 0.0.0.0 for all of them",
    };
    StageError(format!("cannot listen on {address}: {error}; {fix}"))
}
