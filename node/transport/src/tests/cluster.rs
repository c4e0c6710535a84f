//! A cluster's authority, and transports that record what they receive.

use std::{
    net::SocketAddr,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::watch;

use crate::{authority::new_key, transport::Settings, *};

pub(super) const DEADLINE: Duration = Duration::from_secs(60);

pub(super) fn loopback() -> Option<SocketAddr> {
    Some(([127, 0, 0, 1], 0).into())
}

pub(super) async fn eventually(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Seeded bytes that do not compress.
pub(super) fn noise(seed: u64, length: usize) -> Bytes {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 56) as u8
    };
    (0..length).map(|_| next()).collect()
}

/// Echoes requests, except `hold`, which waits for `release`, and `huge`.
#[derive(Default)]
pub(super) struct Recorder {
    pub(super) messages: Mutex<Vec<(PeerName, Bytes)>>,
    pub(super) requests: Mutex<Vec<PeerName>>,
    pub(super) links: Mutex<Vec<(PeerName, bool)>>,
    pub(super) release: watch::Sender<bool>,
}

impl Inbox for Recorder {
    fn message(&self, from: &PeerName, bytes: Bytes) {
        self.messages.lock().push((from.clone(), bytes));
    }

    fn request(&self, from: &PeerName, bytes: Bytes) -> Pin<Box<dyn Future<Output = Vec<u8>> + Send>> {
        self.requests.lock().push(from.clone());
        let mut release = self.release.subscribe();
        Box::pin(async move {
            if bytes == "hold" {
                let _ = release.wait_for(|&released| released).await;
            }
            if bytes == "huge" { vec![0; MAX_MESSAGE_BYTES + 1] } else { bytes.to_vec() }
        })
    }

    fn link_changed(&self, peer: &PeerName, up: bool) {
        self.links.lock().push((peer.clone(), up));
    }
}

pub(super) struct Node {
    pub(super) transport: Transport,
    pub(super) inbox: Arc<Recorder>,
}

impl Deref for Node {
    type Target = Transport;

    fn deref(&self) -> &Transport {
        &self.transport
    }
}

impl Node {
    pub(super) fn start(identity: Identity, listen: Option<SocketAddr>, settings: Settings) -> Self {
        Self::from_options(
            TransportOptions {
                identity,
                listen,
                uplink: Uplink::default(),
                admission: None,
                wrap_socket: None,
            },
            settings,
        )
    }

    pub(super) fn from_options(options: TransportOptions, settings: Settings) -> Self {
        let inbox = Arc::new(Recorder::default());
        Self { transport: Transport::start_with(options, inbox.clone(), settings).unwrap(), inbox }
    }

    /// Waits for a connection to `peer`. The error tells of the last attempt to make one.
    pub(super) async fn connected(&self, peer: &str, timeout: Duration) -> Result<(), TransportError> {
        let peers = self.peers();
        match tokio::time::timeout(timeout, peers.until(|| peers.is_closed() || self.is_connected(peer)))
            .await
        {
            Ok(()) if !peers.is_closed() => Ok(()),
            _ => Err(peers.why_not_connected(peer)),
        }
    }

    pub(super) async fn connect(&self, other: &Self, address: SocketAddr) {
        self.want(other.name(), Some(address));
        self.connected(other.name(), DEADLINE).await.unwrap();
        other.connected(self.name(), DEADLINE).await.unwrap();
    }

    /// Waits for `count` messages, and takes all there are.
    pub(super) async fn take(&self, count: usize) -> Vec<Bytes> {
        eventually("the messages arrive", || self.inbox.messages.lock().len() >= count).await;
        self.inbox.messages.lock().drain(..).map(|(_, bytes)| bytes).collect()
    }

    pub(super) fn link_events(&self) -> Vec<bool> {
        self.inbox.links.lock().iter().map(|&(_, up)| up).collect()
    }

    pub(super) async fn dial_fails_with(&self, peer: &str, cause: &str) {
        let start = Instant::now();
        loop {
            let error = self.connected(peer, Duration::from_millis(5)).await.unwrap_err().to_string();
            if error.contains(cause) {
                return;
            }
            assert!(start.elapsed() < DEADLINE, "expected {cause:?} in {error:?}");
        }
    }

    pub(super) fn assert_heard_nothing(&self) {
        assert_eq!(*self.inbox.messages.lock(), []);
        assert_eq!(*self.inbox.requests.lock(), []);
        assert_eq!(*self.inbox.links.lock(), []);
    }
}

type NameAndKey = (String, Vec<u8>);

pub(super) struct Cluster {
    pub(super) authority: Arc<Authority>,
    pub(super) dir: TempDir,
    pub(super) admitted: Arc<Mutex<Vec<NameAndKey>>>,
}

impl Cluster {
    pub(super) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { authority: Arc::new(Authority::load_or_create(&dir).unwrap()), dir, admitted: Arc::default() }
    }

    pub(super) fn identity(&self, name: &str) -> Identity {
        self.authority.identity(name, &new_key().unwrap()).unwrap()
    }

    pub(super) fn node(&self, name: &str) -> Node {
        Node::start(self.identity(name), loopback(), Settings::default())
    }

    pub(super) fn node_on(&self, name: &str, listen: Option<SocketAddr>, uplink: Uplink) -> Node {
        let identity = self.identity(name);
        let options = TransportOptions { identity, listen, uplink, admission: None, wrap_socket: None };
        Node::from_options(options, Settings::default())
    }

    pub(super) async fn pair(&self, settings: Settings) -> (Node, Node) {
        let (a, b) = (Node::start(self.identity("a"), loopback(), settings), self.node("b"));
        a.connect(&b, b.local_addr()).await;
        (a, b)
    }

    /// Admits a name only with the key that it first came with.
    pub(super) fn coordinator(&self) -> Node {
        let (admitted, authority) = (self.admitted.clone(), self.authority.clone());
        let admit = Arc::new(move |name: &str, key: &[u8], secret: &[u8]| {
            if !authority.accepts_secret(secret) {
                return Err("the join token is wrong".into());
            }
            let mut admitted = admitted.lock();
            if admitted.iter().any(|(known, known_key)| known == name && known_key != key) {
                return Err(format!("the name {name} is taken").into());
            }
            admitted.push((name.into(), key.into()));
            Ok(())
        });
        let options = TransportOptions {
            identity: self.authority.coordinator_identity().unwrap(),
            listen: loopback(),
            uplink: Uplink { is_relay: true, ..Uplink::default() },
            admission: Some(Admission { authority: self.authority.clone(), admit }),
            wrap_socket: None,
        };
        Node::from_options(options, Settings::default())
    }
}
