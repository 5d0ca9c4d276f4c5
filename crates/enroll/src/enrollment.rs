use std::{
    fmt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use http::Method;
use meshling_authz::Denial;
use meshling_identity::{Identity, PeerId};
use meshling_variables::Settings;
use meshling_wire::{Labels, names::NODE_ROLE, pb};

use crate::{
    Clock, Credential, EnrollLink, Error, Member, SavedState,
    control_plane::{Contents, ControlPlane},
    enroller::Enroller,
    login::{IdentityProvider, Login},
    proof::{Proof, Source},
    state::{StateDir, platform},
};

/// How to become a member. A saved credential wins over any token, so a program can enroll on
/// every start. Of the ways to give a token, the last one used counts.
#[derive(Clone)]
#[must_use]
pub struct Enrollment {
    url: String,
    allow_insecure: bool,
    state_dir: Option<PathBuf>,
    holds_dir_alone: bool,
    pub(crate) pins_keys: bool,
    pub(crate) proof: Option<Proof>,
    pub(crate) role: String,
    pub(crate) labels: Labels,
    pub(crate) poll_interval: Option<Duration>,
    pub(crate) on_pending: Arc<dyn Fn(PeerId) + Send + Sync>,
    pub(crate) clock: Clock,
}

impl Enrollment {
    /// Enrolls with the control plane at `url`. Without a state directory, the member lasts as
    /// long as the process.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            allow_insecure: false,
            state_dir: None,
            holds_dir_alone: false,
            pins_keys: false,
            proof: None,
            role: NODE_ROLE.into(),
            labels: Labels::default(),
            poll_interval: None,
            on_pending: Arc::new(
                |peer| tracing::warn!(%peer, "waiting for an operator to approve the enrollment"),
            ),
            clock: Clock::default(),
        }
    }

    /// Takes its settings from the environment:
    ///
    /// | Variable | Meaning |
    /// |---|---|
    /// | `AGENTMESH_CONTROL_PLANE_URL` | required |
    /// | `AGENTMESH_BOOTSTRAP_TOKEN_PATH` or `AGENTMESH_JWT_PATH` | needed the first time |
    /// | `AGENTMESH_STATE_DIR` | by default `.config/agentmesh/mcp` in the home directory |
    /// | `AGENTMESH_INSECURE_CONTROL_PLANE` | `true` allows `http://` beyond loopback |
    /// | `MESHLING_PIN_KEYS` | `true` [pins the keys](Self::pin_keys) |
    pub fn from_env() -> Result<Self, Error> {
        let settings = Settings::process();
        let invalid = |message: &str| Error::Config(message.into());

        let url = settings.get("AGENTMESH_CONTROL_PLANE_URL").ok_or_else(|| {
            invalid("AGENTMESH_CONTROL_PLANE_URL is not set; `meshling dev mesh` starts a mesh to try, and prints it")
        })?;
        let enrollment = Self::with_settings(url, &settings)?;
        match (settings.path("AGENTMESH_BOOTSTRAP_TOKEN_PATH"), settings.path("AGENTMESH_JWT_PATH"))
        {
            (Some(_), Some(_)) => {
                Err(invalid("set AGENTMESH_BOOTSTRAP_TOKEN_PATH or AGENTMESH_JWT_PATH, not both"))
            }
            (Some(path), None) => Ok(enrollment.token_file(path)),
            (None, Some(path)) => Ok(enrollment.jwt_file(path)),
            (None, None) => Ok(enrollment),
        }
    }

    /// Enrolls with a link's control plane and token. The other settings are those of [`from_env`](Self::from_env).
    pub fn from_link(link: EnrollLink) -> Result<Self, Error> {
        let enrollment = Self::with_settings(&link.server, &Settings::process())?;
        Ok(enrollment.proof(Proof::BootstrapToken(Source::Value(link.token))))
    }

    fn with_settings(url: &str, settings: &Settings) -> Result<Self, Error> {
        let invalid = |message: &str| Error::Config(message.into());
        let allow_insecure = settings
            .flag("AGENTMESH_INSECURE_CONTROL_PLANE")
            .map_err(|error| invalid(&error.to_string()))?;
        let pins_keys =
            settings.flag("MESHLING_PIN_KEYS").map_err(|error| invalid(&error.to_string()))?;
        let state_dir = settings
            .path("AGENTMESH_STATE_DIR")
            .map(PathBuf::from)
            .or_else(platform::usual_dir)
            .ok_or_else(|| invalid("there is no home directory, so set AGENTMESH_STATE_DIR"))?;
        Ok(Self::new(url).allow_insecure(allow_insecure).pin_keys(pins_keys).state_dir(state_dir))
    }

    /// Enrolls with a bootstrap token.
    pub fn token(self, token: impl Into<String>) -> Self {
        self.proof(Proof::BootstrapToken(Source::Value(token.into().into())))
    }

    /// Forgets any token or JWT, so that this can only resume.
    pub fn without_token(self) -> Self {
        Self { proof: None, ..self }
    }

    /// Enrolls with the bootstrap token in a file, which is read only if it is needed.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        self.proof(Proof::BootstrapToken(Source::File(path.into())))
    }

    /// Enrolls with a JWT.
    pub fn jwt(self, jwt: impl Into<String>) -> Self {
        self.proof(Proof::Jwt(Source::Value(jwt.into().into())))
    }

    /// Enrolls with the JWT in a file. Each refresh reads it again, which extends the enrollment.
    pub fn jwt_file(self, path: impl Into<PathBuf>) -> Self {
        self.proof(Proof::Jwt(Source::File(path.into())))
    }

    /// Enrolls with the JWT that `fetch` gives. Each refresh asks again.
    pub fn jwt_with<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.proof(Proof::Jwt(Source::Callback(Arc::new(move || {
            let jwt = fetch();
            Box::pin(async move { jwt.await.map_err(|error| error.to_string()) })
        }))))
    }

    /// Enrolls as the person who has just logged in at the mesh's [`identity_provider`](Self::identity_provider).
    /// Unlike a token, that replaces a saved credential. The peer ID stays.
    pub fn login(self, login: Login) -> Self {
        self.proof(Proof::Login(login))
    }

    /// Asks the control plane where its people log in.
    pub async fn identity_provider(&self) -> Result<IdentityProvider, Error> {
        IdentityProvider::named_in(self.public_info().await?).await
    }

    /// Asks the control plane for its routers' multiaddrs, which takes no credential.
    pub async fn router_addresses(&self) -> Result<Vec<String>, Error> {
        Ok(self.public_info().await?.router_addresses)
    }

    async fn public_info(&self) -> Result<pb::ControlPlaneInfoResponse, Error> {
        let plane = ControlPlane::new(&self.url, self.allow_insecure, self.clock.clone())?;
        plane.call(Method::GET, "/info", &|_| Contents::default()).await
    }

    /// Keeps the identity and the credential in `dir`, and resumes from it. In a browser, `dir`
    /// names a database in IndexedDB.
    pub fn state_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(dir.into()), ..self }
    }

    /// Whether to keep other members out of the state directory, as one that can be called must:
    /// a router could not tell two processes with one peer ID apart. By default it is shared.
    pub fn hold_state_dir_alone(self, alone: bool) -> Self {
        Self { holds_dir_alone: alone, ..self }
    }

    /// Asks for a role other than `mesh:role:node`. A resumed member keeps the one it has.
    pub fn role(self, role: impl Into<String>) -> Self {
        Self { role: role.into(), ..self }
    }

    /// Asks the control plane to attest labels. A resumed member keeps those it has.
    pub fn labels(self, labels: impl Into<Labels>) -> Self {
        Self { labels: labels.into(), ..self }
    }

    /// Allows a plain `http://` control plane beyond loopback, where anyone on the path can read
    /// the token and pose as the mesh.
    pub fn allow_insecure(self, allow: bool) -> Self {
        Self { allow_insecure: allow, ..self }
    }

    /// Whether to refuse a control plane that no longer has any key that this member trusts. By
    /// default a member with a token logs a warning, enrolls again and trusts the new keys.
    pub fn pin_keys(self, is_pinned: bool) -> Self {
        Self { pins_keys: is_pinned, ..self }
    }

    /// Asks about a pending approval this often, instead of when the control plane says to.
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self { poll_interval: Some(interval), ..self }
    }

    /// Calls `report` with this member's ID each time that approval is still pending.
    pub fn on_pending(self, report: impl Fn(PeerId) + Send + Sync + 'static) -> Self {
        Self { on_pending: Arc::new(report), ..self }
    }

    /// Reads the time from `clock`.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Reads the state directory as it stands, without locking or changing it.
    pub async fn saved_state(&self) -> Result<SavedState, Error> {
        match &self.state_dir {
            Some(dir) => SavedState::read(dir).await,
            None => Ok(SavedState::default()),
        }
    }

    /// Resumes or enrolls. It waits for an operator's approval for as long as that takes; if the
    /// future is dropped, a later attempt asks as the same peer.
    pub async fn enroll(self) -> Result<Member, Error> {
        self.labels.validate()?;
        let plane = ControlPlane::new(&self.url, self.allow_insecure, self.clock.clone())?;
        let Some(path) = self.state_dir.clone() else {
            let enroller = Enroller::new(Identity::generate(), plane, self);
            let credential = enroller
                .enroll(None, Error::TokenNeeded { why: "there is no saved credential".into() })
                .await?;
            return Ok(Member::new(enroller, credential, None));
        };

        let dir = StateDir::claim(path.clone(), self.holds_dir_alone).await?;
        let writer = dir.lock().await?;
        let saved = writer.read().await?;
        let (is_new, has_credential) = (saved.identity.is_none(), saved.credential.is_some());
        let enroller =
            Enroller::new(saved.identity.unwrap_or_else(Identity::generate), plane, self);
        let why = match resumable(saved.credential, &enroller) {
            Ok(credential) => {
                drop(writer);
                let has_new_login = enroller.has_new_login();
                let member = Member::new(enroller, credential, Some(dir));
                if has_new_login {
                    member.enroll_again().await?
                } else {
                    member.resume().await?
                }
                return Ok(member);
            }
            Err(why) => format!("{} {why}", path.display()),
        };
        if has_credential && enroller.has_proof() {
            tracing::warn!("{why}; enrolling will replace it");
        }
        if is_new && enroller.has_proof() {
            writer.save_identity(enroller.identity()).await?;
        }
        let credential = enroller.enroll(None, Error::TokenNeeded { why }).await?;
        writer.save_credential(&credential).await?;
        Ok(Member::new(enroller, credential, Some(dir)))
    }

    fn proof(self, proof: Proof) -> Self {
        Self { proof: Some(proof), ..self }
    }
}

impl From<EnrollLink> for Enrollment {
    /// Enrolls with a link's control plane and token, and takes nothing from the environment.
    fn from(link: EnrollLink) -> Self {
        Self::new(link.server).proof(Proof::BootstrapToken(Source::Value(link.token)))
    }
}

impl fmt::Debug for Enrollment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enrollment")
            .field("url", &self.url)
            .field("state_dir", &self.state_dir)
            .field("proof", &self.proof)
            .finish_non_exhaustive()
    }
}

fn resumable(saved: Option<Credential>, enroller: &Enroller) -> Result<Credential, String> {
    let credential = saved.ok_or("holds no credential")?;
    if credential.control_plane_url != enroller.url() {
        return Err(format!(
            "holds a credential for {}, not {}",
            credential.control_plane_url,
            enroller.url()
        ));
    }
    match credential.token.verify(
        enroller.identity().peer_id(),
        &credential.trusted_keys,
        UNIX_EPOCH,
    ) {
        Err(Denial::WrongPeer(_)) => {
            Err("holds a credential without the identity.key that it belongs to".into())
        }
        _ => Ok(credential),
    }
}
