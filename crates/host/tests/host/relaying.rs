use std::time::{Duration, SystemTime};

use futures::StreamExt;
use libp2p_core::{Transport, upgrade::Version};
use libp2p_swarm::{Swarm, SwarmEvent};
use meshling_host::{Connection, Error, Host, Multiaddr, address, relay};

use crate::{echo, host, listen};

/// A target that has a reservation at `relay`, and a caller with its own connection there.
async fn through(relay: &Multiaddr) -> (Host, Connection, Host, relay::Reservation) {
    let (caller, target, id) = (host(), host(), address::peer_of(relay).unwrap());
    target.accept_circuits();
    let reservation = target.reserve(&target.dial(id, relay).await.unwrap()).await.unwrap();
    (caller.clone(), caller.dial(id, relay).await.unwrap(), target, reservation)
}

/// libp2p-relay's own server, which we did not write.
async fn independent_relay(max_circuit_bytes: u64) -> Multiaddr {
    let key = libp2p_identity::Keypair::generate_ed25519();
    let id = key.public().to_peer_id();
    let transport = libp2p_tcp::tokio::Transport::default()
        .upgrade(Version::V1)
        .authenticate(libp2p_noise::Config::new(&key).unwrap())
        .multiplex(libp2p_yamux::Config::default())
        .boxed();
    let config = libp2p_relay::Config {
        max_circuit_bytes,
        circuit_src_rate_limiters: Vec::new(),
        ..Default::default()
    };
    let settings = libp2p_swarm::Config::with_tokio_executor()
        .with_idle_connection_timeout(Duration::from_mins(5));
    let mut swarm = Swarm::new(transport, libp2p_relay::Behaviour::new(id, config), id, settings);
    swarm.behaviour_mut().set_status(Some(libp2p_relay::Status::Enable));
    swarm.listen_on("/ip4/127.0.0.1/tcp/0".parse().unwrap()).unwrap();
    let SwarmEvent::NewListenAddr { address, .. } = swarm.select_next_some().await else {
        panic!("it did not listen")
    };
    tokio::spawn(swarm.for_each(async |_| {}));
    address.with_p2p(id).unwrap()
}

#[tokio::test]
async fn a_reservation_that_lists_no_address_uses_the_connections_own_and_is_reachable() {
    let ours = host();
    relay::Server::start(&ours, |_| true, SystemTime::now);
    for relay in [listen(&ours, "").await, listen(&ours, "/ws").await, independent_relay(0).await] {
        let (caller, to_relay, target, reservation) = through(&relay).await;
        assert_eq!(reservation.addresses, [address::circuit(&relay, target.peer_id())]);

        let circuit = caller.dial_through(&to_relay, target.peer_id()).await.unwrap();
        echo(&circuit, 1 << 20).await.unwrap();
        echo(&target.connection(caller.peer_id()).unwrap(), 10).await.unwrap();
        target.close().await;
        circuit.closed().await;
    }
}

#[tokio::test]
async fn a_relay_says_why_it_refuses() {
    let (relay, outsider) = (host(), host());
    let unwelcome = outsider.peer_id();
    relay::Server::start(&relay, move |peer| peer != unwelcome, SystemTime::now);
    let address = listen(&relay, "").await;
    let (caller, to_relay, target, _) = through(&address).await;
    assert_eq!(
        caller.dial_through(&to_relay, unwelcome).await,
        Err(Error::RelayRefused("NO_RESERVATION"))
    );

    let to_relay = outsider.dial(relay.peer_id(), &address).await.unwrap();
    assert_eq!(outsider.reserve(&to_relay).await, Err(Error::RelayRefused("PERMISSION_DENIED")));
    assert_eq!(
        outsider.dial_through(&to_relay, target.peer_id()).await,
        Err(Error::RelayRefused("PERMISSION_DENIED"))
    );
}

#[tokio::test]
async fn small_exchanges_move_to_new_circuits_and_a_large_one_names_the_relays_limit() {
    let (caller, to_relay, target, _) = through(&independent_relay(128 * 1024).await).await;
    let circuit = async || match caller.connection(target.peer_id()) {
        Some(fit) => fit,
        None => caller.dial_through(&to_relay, target.peer_id()).await.unwrap(),
    };
    for _ in 0..100 {
        echo(&circuit().await, 4096).await.unwrap();
    }
    let error = echo(&circuit().await, 1 << 20).await.unwrap_err();
    assert_eq!(error.to_string(), "the circuit ended at the relay's limit of 131072 bytes");
}
