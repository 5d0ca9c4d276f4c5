use std::{fmt, path::PathBuf};

use futures::future::BoxFuture;
use meshling_enroll::{Clock, Enrollment};
use meshling_identity::PeerId;
use meshling_wire::Labels;

use crate::{
    Error, Mesh, Peer, Tuning,
    layers::{Layers, Settings},
};

/// How to join a mesh. A credential saved in the state directory wins over any token, so the same
/// program works on its first start and on every later one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    enrollment: Enrollment,
    listen: Vec<String>,
    settings: Settings,
}

impl Builder {
    /// Enrolls with the bootstrap token in a file, which is read only if it is needed.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        self.enrolling(|enrollment| enrollment.token_file(path))
    }

    /// Enrolls with a bootstrap token.
    pub fn token(self, token: impl Into<String>) -> Self {
        self.enrolling(|enrollment| enrollment.token(token))
    }

    /// Enrolls with the JWT in a file. Each refresh reads it again, which extends the enrollment.
    pub fn jwt_file(self, path: impl Into<PathBuf>) -> Self {
        self.enrolling(|enrollment| enrollment.jwt_file(path))
    }

    /// Enrolls with a JWT.
    pub fn jwt(self, jwt: impl Into<String>) -> Self {
        self.enrolling(|enrollment| enrollment.jwt(jwt))
    }

    /// Enrolls with the JWT that `fetch` gives. Each refresh asks again.
    pub fn jwt_with<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.enrolling(|enrollment| enrollment.jwt_with(fetch))
    }

    /// Keeps the identity and the credential in `dir`, and resumes from it. Without one, each
    /// start is a new member.
    pub fn state_dir(self, dir: impl Into<PathBuf>) -> Self {
        self.enrolling(|enrollment| enrollment.state_dir(dir))
    }

    /// Asks the control plane to attest labels. A resumed member keeps those it has.
    pub fn labels(self, labels: impl Into<Labels>) -> Self {
        self.enrolling(|enrollment| enrollment.labels(labels))
    }

    /// Calls `report` with this member's ID each time that approval is still pending.
    pub fn on_pending(self, report: impl Fn(PeerId) + Send + Sync + 'static) -> Self {
        self.enrolling(|enrollment| enrollment.on_pending(report))
    }

    /// Reads the time of day from `clock`.
    pub fn clock(self, clock: Clock) -> Self {
        self.enrolling(|enrollment| enrollment.clock(clock))
    }

    /// Changes any other setting of the enrollment, such as its role.
    pub fn enrolling(self, change: impl FnOnce(Enrollment) -> Enrollment) -> Self {
        Self { enrollment: change(self.enrollment), ..self }
    }

    /// Takes no reservation, so that nobody can call this member. In return, several processes
    /// may share its state directory.
    pub fn calls_only(mut self) -> Self {
        self.settings.routers.calls_only = true;
        self
    }

    /// Requires these labels of every provider that this member calls. No call can waive them.
    pub fn egress_floor(mut self, labels: impl Into<Labels>) -> Self {
        self.settings.egress_floor = labels.into();
        self
    }

    /// Holds this many routers, if the mesh has them. The default is 2.
    pub fn router_count(mut self, count: usize) -> Self {
        self.settings.routers.count = count;
        self
    }

    /// Holds only routers that have all of these labels.
    pub fn router_selector(mut self, labels: impl Into<Labels>) -> Self {
        self.settings.routers.selector = labels.into();
        self
    }

    /// Prefers the routers that have most of these labels, and among equals the least loaded.
    pub fn router_preference(mut self, labels: impl Into<Labels>) -> Self {
        self.settings.routers.preference = labels.into();
        self
    }

    /// Holds only these routers. One that is given by peer ID is dialed where the control plane
    /// lists it.
    pub fn pin_routers(mut self, routers: impl IntoIterator<Item = impl Into<Peer>>) -> Self {
        self.settings.routers.pinned = Peer::merged(routers.into_iter().map(Into::into));
        self
    }

    /// Also accepts direct connections at a multiaddr, such as `/ip4/127.0.0.1/tcp/0`. By default
    /// a member opens no port.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.listen.push(address.into());
        self
    }

    /// Changes limits, timings and transports.
    pub fn tune(mut self, change: impl FnOnce(&mut Tuning)) -> Self {
        change(&mut self.settings.tuning);
        self
    }

    /// Resumes or enrolls, fetches the policy and the bans, and joins a router.
    pub async fn join(self) -> Result<Mesh, Error> {
        self.joining().await
    }

    /// Boxed here, so that the future is compiled once and not in every crate that awaits it.
    fn joining(self) -> BoxFuture<'static, Result<Mesh, Error>> {
        Box::pin(self.enroll_and_start())
    }

    async fn enroll_and_start(self) -> Result<Mesh, Error> {
        let Self { enrollment, listen, settings } = self;
        for labels in
            [&settings.egress_floor, &settings.routers.selector, &settings.routers.preference]
        {
            labels.validate()?;
        }
        if settings.routers.count == 0 {
            return Err(Error::Invalid("a member needs a router count of at least 1".into()));
        }
        let member = enrollment.hold_state_dir_alone(!settings.routers.calls_only).enroll().await?;
        // The handle comes first, so that a join that is dropped stops what it has started.
        let mesh = Mesh::new(Layers::new(member, settings)?);
        match mesh.layers().start(&listen).await {
            Ok(()) => Ok(mesh),
            Err(error) => {
                mesh.close().await;
                Err(error)
            }
        }
    }
}

impl From<Enrollment> for Builder {
    fn from(enrollment: Enrollment) -> Self {
        Self { enrollment, listen: Vec::new(), settings: Settings::default() }
    }
}
