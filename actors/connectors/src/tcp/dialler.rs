//! Connecting, with a pause that grows from one attempt to the next.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Dialler {
    address: String,
    attempt: Option<Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>>,
    /// Before the next attempt.
    pause: Duration,
    connected_at: Option<Instant>,
}

impl Dialler {
    pub(super) fn new(address: String) -> Self {
        Self { address, attempt: None, pause: Duration::ZERO, connected_at: None }
    }

    pub(super) fn address(&self) -> &str {
        &self.address
    }

    /// Gives up any attempt under way. The next one is made without a pause.
    pub(super) fn reset(&mut self) {
        (self.attempt, self.pause) = (None, Duration::ZERO);
    }

    /// The outcome of the next attempt.
    pub(super) fn poll_connect(&mut self, task: &mut Context<'_>) -> Poll<io::Result<TcpStream>> {
        // Only a connection that lasted resets the pause: a peer may accept and close at once.
        if self.connected_at.take().is_some_and(|since| since.elapsed() > MAX_PAUSE) {
            self.pause = Duration::ZERO;
        }
        let attempt = self.attempt.get_or_insert_with(|| Box::pin(connect(self.address.clone(), self.pause)));
        let outcome = ready!(attempt.as_mut().poll(task));
        self.attempt = None;
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, MAX_PAUSE);
        self.connected_at = outcome.is_ok().then(Instant::now);
        Poll::Ready(outcome)
    }
}

async fn connect(address: String, pause: Duration) -> io::Result<TcpStream> {
    if !pause.is_zero() {
        sleep(pause).await;
    }
    // Tokio looks a name up on another thread.
    let stream = timeout(ATTEMPT_TIMEOUT, TcpStream::connect(address)).await??;
    // A socket that dials a free local port may be given that very port, and reach itself.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}
