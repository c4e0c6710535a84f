//! A UDP proxy for one client, which delays packets and can lose all of them.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{net::UdpSocket, sync::mpsc, time::Instant};

pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    cut: Arc<AtomicBool>,
}

impl Proxy {
    pub(super) async fn to(server: SocketAddr, delay: Duration) -> Self {
        let socket = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
        let proxy = Self { address: socket.local_addr().unwrap(), cut: Arc::default() };
        let (delayed, mut due) = mpsc::unbounded_channel();
        let (inlet, cut) = (socket.clone(), proxy.cut.clone());
        tokio::spawn(async move {
            let (mut client, mut buffer) = (server, [0; 2048]);
            while let Ok((length, from)) = inlet.recv_from(&mut buffer).await {
                if from != server {
                    client = from;
                }
                if !cut.load(Relaxed) {
                    let to = if from == server { client } else { server };
                    let _ = delayed.send((Instant::now() + delay, buffer[..length].to_vec(), to));
                }
            }
        });
        tokio::spawn(async move {
            while let Some((at, packet, to)) = due.recv().await {
                tokio::time::sleep_until(at).await;
                let _ = socket.send_to(&packet, to).await;
            }
        });
        proxy
    }

    pub(super) fn set_cut(&self, cut: bool) {
        self.cut.store(cut, Relaxed);
    }
}
