use std::{net::UdpSocket, sync::Arc};

use garua_netem::{Backend, Emulation, Tunnel};
use quinn::{
    ClientConfig, Endpoint, EndpointConfig, ServerConfig, TokioRuntime,
    rustls::{RootCertStore, pki_types::PrivatePkcs8KeyDer},
};

use crate::{DEADLINE, ms, start};

/// The tunnel goes through its text form, as it does on the way to another process.
fn endpoint(emulation: &Emulation, host: &str, socket: UdpSocket, server: Option<ServerConfig>) -> Endpoint {
    let tunnel: Tunnel = emulation.host(host).unwrap().tunnel.as_ref().unwrap().to_string().parse().unwrap();
    let socket = tunnel.wrap(socket).unwrap();
    Endpoint::new_with_abstract_socket(EndpointConfig::default(), server, socket, Arc::new(TokioRuntime))
        .unwrap()
}

#[tokio::test]
async fn quic_crosses_a_bad_link_and_survives_a_change_of_address() {
    let text =
        "default_link = { delay = '3ms', jitter = '1ms', loss = '1%', reorder = '1%', duplicate = '1%' }
        sites = { cloud = {}, shop = { nat = true } }";
    let mut emulation = start(text, Backend::Emulator).unwrap();
    let identity = rcgen::generate_simple_self_signed(["cloud".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config = ServerConfig::with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();

    let server = endpoint(&emulation, "cloud", UdpSocket::bind("127.0.0.1:0").unwrap(), Some(config));
    let any_port = UdpSocket::bind("[::]:0").or_else(|_| UdpSocket::bind("0.0.0.0:0")).unwrap();
    let mut client = endpoint(&emulation, "shop", any_port, None);
    client.set_default_client_config(ClientConfig::with_root_certificates(Arc::new(roots)).unwrap());

    let exchange = async {
        let dialling = client.connect(server.local_addr().unwrap(), "cloud").unwrap();
        let (dialled, accepted) = tokio::join!(dialling, async { server.accept().await.unwrap().await });
        let (dialled, accepted) = (dialled.unwrap(), accepted.unwrap());
        let data: Vec<u8> = (0..200_000u32).map(|index| (index % 251) as u8).collect();
        let mut addresses = Vec::new();
        for _ in 0..2 {
            let mut stream = dialled.open_uni().await.unwrap();
            stream.write_all(&data).await.unwrap();
            stream.finish().unwrap();
            assert_eq!(accepted.accept_uni().await.unwrap().read_to_end(data.len()).await.unwrap(), data);
            addresses.push(accepted.remote_address().ip());
            emulation.change_address("shop").unwrap();
        }
        assert_ne!(addresses[0], addresses[1]);
        assert!(dialled.rtt() > ms(1));
    };
    tokio::time::timeout(DEADLINE, exchange).await.unwrap();
    assert!(emulation.traffic().unwrap().iter().any(|row| row.from == "shop" && row.sent.bytes > 400_000));
}

#[tokio::test]
async fn a_wrong_tunnel_says_what_is_wrong() {
    let emulation = start("[sites.a]", Backend::Emulator).unwrap();
    let text = emulation.host("a").unwrap().tunnel.as_ref().unwrap().to_string();
    let stranger: Tunnel = format!("{text}b").parse().unwrap();
    let error = stranger.wrap(UdpSocket::bind("127.0.0.1:0").unwrap()).unwrap_err();
    assert!(error.to_string().ends_with("has no host \"ab\""), "{error}");
    assert!("milan".parse::<Tunnel>().unwrap_err().to_string().contains("127.0.0.1:PORT/HOST"));
}
