use std::time::Duration;

use http::{Request, Response};
use meshling_a2a_http::Body;
use meshling_dev::DevMesh;
use meshling_enroll::{Enrollment, Member};
use meshling_host::{Connection, Host, Multiaddr, Options, Stream, address};
use meshling_identity::PeerId;
use meshling_session::{Builder, Error, HttpClient, Mesh, Status};
use meshling_wire::{
    frame::{self, FrameError},
    names::{AUTH_PROTOCOL, HTTP_PROTOCOL},
    pb::{AuthFrame, AuthResponse},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// It only matters when something is wrong.
const DEADLINE: Duration = Duration::from_mins(1);

pub(crate) async fn bare_mesh() -> DevMesh {
    DevMesh::builder().strict().without_provider().start().await.unwrap()
}

/// A router's usual address. On a strict mesh, that is the second of the three that it lists.
pub(crate) fn router_address(dev: &DevMesh, router: usize) -> String {
    let mut listed = dev.router_addresses();
    let each = listed.len() / dev.routers().len();
    listed.swap_remove(router * each + each / 2)
}

/// A member that acts on events at once, and is quick to try again.
pub(crate) fn eager(member: Builder) -> Builder {
    member.tune(|tuning| {
        tuning.pull_jitter = Duration::ZERO;
        tuning.redial_waits = vec![Duration::from_millis(50); 200];
    })
}

pub(crate) async fn two_members(dev: &DevMesh) -> (Mesh, Mesh) {
    tokio::try_join!(eager(dev.member()).join(), eager(dev.member()).join()).unwrap()
}

pub(crate) async fn soon<T>(event: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, event).await.expect("it did not happen")
}

pub(crate) async fn until(mesh: &Mesh, is_reached: impl FnMut(&Status) -> bool) {
    soon(mesh.watch().wait_for(is_reached)).await.unwrap();
}

pub(crate) fn agent_url(agent: PeerId, path: &str) -> String {
    format!("{}{path}", HttpClient::url(agent, "a2a://agent").unwrap())
}

pub(crate) async fn get(caller: &Mesh, agent: PeerId, path: &str) -> Result<Response<Body>, Error> {
    caller.http().send(Request::get(agent_url(agent, path)).body("").unwrap()).await
}

pub(crate) async fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().bytes(usize::MAX).await.unwrap().into()).unwrap()
}

/// An enrolled peer that a test drives byte by byte.
pub(crate) struct RawPeer {
    pub(crate) member: Member,
    pub(crate) host: Host,
    pub(crate) router: Connection,
}

impl RawPeer {
    pub(crate) async fn join(dev: &DevMesh) -> Self {
        Self::join_as(dev, meshling_wire::names::NODE_ROLE).await
    }

    pub(crate) async fn join_as(dev: &DevMesh, role: &str) -> Self {
        let member = Enrollment::new(dev.url())
            .token(dev.issue_token(role))
            .role(role)
            .clock(dev.clock())
            .enroll()
            .await
            .unwrap();
        let host = Host::new(member.identity(), Options::default()).unwrap();
        let at: Multiaddr = router_address(dev, 0).parse().unwrap();
        let router = host.dial(address::peer_of(&at).unwrap(), &at).await.unwrap();
        let peer = Self { member, host, router };
        peer.handshake(&peer.router).await.unwrap();
        peer.host.accept_circuits();
        peer.host.reserve(&peer.router).await.unwrap();
        peer
    }

    pub(crate) fn id(&self) -> PeerId {
        self.member.peer_id()
    }

    pub(crate) async fn connect(&self, to: &Mesh) -> Connection {
        self.host.dial_through(&self.router, to.peer_id()).await.unwrap()
    }

    pub(crate) async fn handshake(
        &self,
        connection: &Connection,
    ) -> Result<AuthResponse, FrameError> {
        let mut stream = connection.open(AUTH_PROTOCOL).await.unwrap();
        let hello = AuthFrame {
            biscuit: self.member.credential().token().as_bytes().into(),
            target_service: String::new(),
        };
        frame::write(&mut stream, &hello).await?;
        frame::read(&mut stream).await
    }

    /// Sends a head as it is written, with `$TOKEN` filled in. Returns the whole response.
    pub(crate) async fn http(&self, connection: &Connection, head: &str) -> String {
        let head = head.replace("$TOKEN", &self.member.credential().token().to_base64());
        let (mut stream, mut response) =
            (connection.open(HTTP_PROTOCOL).await.unwrap(), String::new());
        stream.write_all(format!("{head}\r\nhost: x\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    /// Welcomes every caller on `protocol`, and leaves the rest to `script`.
    pub(crate) fn welcome<F>(
        &self,
        protocol: &'static str,
        script: impl Fn(Stream) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        let biscuit = self.member.credential().token().as_bytes().to_vec();
        self.host.handle(protocol, move |_, mut stream| {
            let (script, biscuit) = (script.clone(), biscuit.clone());
            async move {
                frame::read::<AuthFrame>(&mut stream).await.unwrap();
                frame::write(
                    &mut stream,
                    &AuthResponse { success: true, error: String::new(), biscuit },
                )
                .await
                .unwrap();
                script(stream).await;
            }
        });
    }
}
