//! A client whose connection runs as a task of its own.
//!
//! Left to itself, such a task outlives its client until the server has read all and answered. While a table is locked
//! or a server frozen, each retry, restart and move would leave a socket and a request behind.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tokio::sync::oneshot;

/// The time that a connection gets to close in good order.
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) struct Driven<C> {
    client: C,
    _presence: oneshot::Sender<()>,
}

impl<C> Driven<C> {
    /// The outcome of `connection` is dropped, since the client gets its errors too.
    pub(crate) fn new(client: C, connection: impl Future + Send + 'static) -> Self {
        let (presence, dropped) = oneshot::channel();
        let abandoned = async {
            let _ = dropped.await;
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::spawn(async {
            tokio::select! {
                _ = connection => {}
                () = abandoned => {}
            }
        });
        Self { client, _presence: presence }
    }
}

impl<C> Deref for Driven<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}

impl<C> DerefMut for Driven<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.client
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::Full;
    use hyper::Request;
    use hyper::client::conn::http1::handshake;
    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncReadExt, duplex};
    use tokio::runtime::Handle;
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn a_connection_ends_with_its_client_although_the_server_has_stopped_reading() {
        let (stream, mut server) = duplex(1024);
        let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        let mut sender = Driven::new(sender, connection);
        let answer = sender.send_request(Request::new(Full::<Bytes>::from(vec![0_u8; 1 << 20])));
        server.read_u8().await.unwrap();
        drop((answer, sender));
        let ended = async {
            while Handle::current().metrics().num_alive_tasks() > 0 {
                sleep(FAREWELL / 20).await;
            }
        };
        timeout(60 * FAREWELL, ended).await.expect("its task stays");
    }
}
