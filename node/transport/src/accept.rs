//! Sorting incoming connections into peers, nodes that want to join, and strangers.

use std::{error::Error, sync::Arc};

use quinn::{ConnectionError, Endpoint, Incoming, TransportErrorCode};
use tokio::sync::Semaphore;

use crate::{Admission, error::Close, hello, log_limit::LogLimit, name::name_in, peers::Peers, quic, tls};

/// Connections that have yet to finish their hello or their join request.
const MAX_GREETINGS: usize = 256;

pub(crate) async fn accept_all(peers: Arc<Peers>, endpoint: Endpoint, admission: Option<Admission>) {
    let places = Arc::new(Semaphore::new(MAX_GREETINGS));
    // Apart from the peers' limit, so that strangers cannot crowd out news of real links.
    let log_limit = Arc::new(LogLimit::default());
    while let Some(incoming) = endpoint.accept().await {
        if !peers.is_open() {
            incoming.refuse();
            continue;
        }
        // Forged source addresses can take only half of the places.
        if places.available_permits() < MAX_GREETINGS / 2 && !incoming.remote_address_validated() {
            let _ = incoming.retry();
            continue;
        }
        let Ok(place) = places.clone().try_acquire_owned() else {
            incoming.refuse();
            continue;
        };
        let (peers, admission, log_limit) = (peers.clone(), admission.clone(), log_limit.clone());
        tokio::spawn(async move {
            let remote = incoming.remote_address();
            let greeting = tokio::time::timeout(quic::GREETING_TIMEOUT, accept(&peers, incoming, admission));
            if let Err(error) = greeting.await.unwrap_or_else(|_| Err("it took too long".into()))
                && !peers.is_closed()
                && log_limit.allows()
            {
                tracing::warn!(%remote, cause = ?error.to_string(), "turned a connection away");
            }
            drop(place);
        });
    }
}

async fn accept(
    peers: &Arc<Peers>,
    incoming: Incoming,
    admission: Option<Admission>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let connection = match incoming.await {
        // A late packet of an attempt that is over. It bears the id that we gave that, so no key opens it.
        Err(ConnectionError::TransportError(error)) if error.reason == "authentication failed" => {
            return Ok(());
        }
        // A dialler gives its short attempts up when we are slow, and has a patient one beside them.
        Err(ConnectionError::ConnectionClosed(close))
            if close.error_code == TransportErrorCode::APPLICATION_ERROR =>
        {
            return Ok(());
        }
        handshake => handshake?,
    };
    let Some(certificate) = tls::peer_certificate(&connection) else {
        return Ok(admission.ok_or("it has no certificate")?.serve(&connection, peers).await?);
    };
    let Some(peer) = name_in(&certificate).filter(|peer| *peer != peers.name) else {
        let reason = "the certificate does not name another peer";
        Close::Refused.apply(&connection, reason);
        return Err(reason.into());
    };
    Ok(hello::greet(peers, &peer, &connection).await.inspect_err(|error| {
        peers.note_error(&peer, error.to_string());
    })?)
}
