use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use meshling_authz::{Policy, Token};
use meshling_identity::{ChallengeError, Identity, PeerId, PublicKey};
use meshling_oauth::RefreshFailure;
use meshling_runtime::spawn;
use meshling_wire::pb;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use crate::{
    Clock, Credential, Error,
    credential::OidcSession,
    enroller::Enroller,
    login::Login,
    state::{StateDir, Writer},
};

/// A saved credential with less than this left is refreshed before it is used.
const RESUME_MARGIN: Duration = Duration::from_mins(5);

/// An enrolled identity. Clones share one credential, and every change to it is saved.
#[derive(Clone, Debug)]
pub struct Member(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    enroller: Enroller,
    dir: Option<StateDir>,
    current: watch::Sender<Arc<Credential>>,
    /// What the directory held when this process last looked. Its lock orders all changes.
    on_disk: Arc<Mutex<Credential>>,
}

/// A token with which a member acts for a user, and has only that user's rights.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delegation {
    /// It works only from the member that asked for it.
    pub token: Token,
    /// When it ends: within an hour, and no later than the user's JWT.
    pub expires_at: SystemTime,
    /// The user's verified email address, or else their subject.
    pub subject: String,
    /// The roles that the mesh's policy gives them.
    pub roles: Vec<String>,
}

impl Member {
    /// The name that other members know this one by.
    pub fn peer_id(&self) -> PeerId {
        self.identity().peer_id()
    }

    /// The key pair.
    pub fn identity(&self) -> &Identity {
        self.0.enroller.identity()
    }

    /// The credential as it is now.
    pub fn credential(&self) -> Arc<Credential> {
        self.0.current.borrow().clone()
    }

    /// The clock that this member goes by.
    pub fn clock(&self) -> &Clock {
        self.0.enroller.clock()
    }

    /// Exchanges the credential for a new one, which is verified and saved. If the control plane
    /// no longer honours the old one, this enrolls again when it has a token or a saved login.
    ///
    /// The exchange spends the old credential, so it finishes even if this future is dropped.
    pub async fn refresh(&self) -> Result<(), Error> {
        let mut change = self.begin().await?;
        let exchange = spawn(async move {
            let new = change.member.0.enroller.refresh(&change.member.credential()).await;
            match new {
                Ok(new) => (change.commit(new).await, change),
                Err(error) => (Err(error), change),
            }
        });
        match exchange.await.map_err(|_| Error::Interrupted)? {
            (Err(Error::Refused { status: 401, message, .. }), change)
                if !message.contains(&ChallengeError::Stale.to_string()) =>
            {
                change
                    .enroll_again(format!("the control plane will not refresh it ({message})"))
                    .await
            }
            (Err(Error::CredentialRetired(why)), change) => change.enroll_again(why).await,
            (result, _) => result,
        }
    }

    /// Adopts the control plane's present keys, if a trusted key vouches for them. If none does,
    /// the credential has retired, and this enrolls again when it has a token.
    pub async fn pull_keys(&self) -> Result<(), Error> {
        let mut change = self.begin().await?;
        let mut credential = Credential::clone(&self.credential());
        match self.0.enroller.keys(&credential.trusted_keys).await {
            Ok(keys) => {
                credential.trust(keys);
                change.commit(credential).await
            }
            Err(Error::CredentialRetired(why)) => change.enroll_again(why).await,
            Err(error) => Err(error),
        }
    }

    /// Also trusts `key`, which a verified event has announced.
    pub async fn trust_key(&self, key: PublicKey) -> Result<(), Error> {
        self.edit(|credential| {
            if !credential.trusted_keys.contains(&key) {
                credential.trusted_keys.push(key);
            }
        })
        .await
    }

    /// Fetches the routers and the bans.
    pub async fn pull_info(&self) -> Result<pb::ControlPlaneInfoResponse, Error> {
        self.0.enroller.info().await
    }

    /// Saves the addresses of the routers that `info` lists, if it lists any, for a start at which
    /// the control plane is away.
    pub async fn save_routers(&self, info: &pb::ControlPlaneInfoResponse) -> Result<(), Error> {
        let addresses = match info.router_addresses.as_slice() {
            [] => info.routers.iter().flat_map(|router| router.addresses.clone()).collect(),
            listed => listed.to_vec(),
        };
        if addresses.is_empty() || addresses == self.credential().router_addresses {
            return Ok(());
        }
        self.edit(|credential| credential.router_addresses = addresses).await
    }

    /// Fetches the mesh policy. One rule that does not parse refuses all of it.
    pub async fn pull_policy(&self) -> Result<Policy, Error> {
        self.0.enroller.policy(&self.credential().token).await
    }

    /// Fetches the IDs of revoked tokens.
    pub async fn pull_revocations(&self) -> Result<Vec<String>, Error> {
        Ok(self.pull_revocations_and_bans().await?.revocation_ids)
    }

    /// Fetches the IDs of revoked tokens, and the banned peers that are listed with them.
    pub async fn pull_revocations_and_bans(&self) -> Result<pb::RevocationsResponse, Error> {
        self.0.enroller.revocations(&self.credential().token).await
    }

    /// Tells the control plane what this member serves, for its operators to see.
    pub async fn report_catalog(&self, services: Vec<pb::ServiceInfo>) -> Result<(), Error> {
        self.0.enroller.report(&self.credential().token, &pb::NodeCatalogReport { services }).await
    }

    /// Exchanges a user's JWT for a token with which this member acts for them.
    pub async fn exchange(&self, jwt: &str) -> Result<Delegation, Error> {
        self.0.enroller.exchange(&self.credential().token, jwt.trim()).await
    }

    /// Waits until a refresh under way has been saved, then gives up the state directory.
    pub async fn close(&self) {
        let _settled = self.0.on_disk.lock().await;
        if let Some(dir) = &self.0.dir {
            dir.release();
        }
    }

    pub(crate) fn new(enroller: Enroller, credential: Credential, dir: Option<StateDir>) -> Self {
        let current = watch::Sender::new(Arc::new(credential.clone()));
        Self(Arc::new(Shared { enroller, dir, current, on_disk: Arc::new(Mutex::new(credential)) }))
    }

    pub(crate) async fn enroll_again(&self) -> Result<(), Error> {
        self.begin().await?.enroll_again("a new login replaces it".into()).await
    }

    /// Brings a saved credential up to date. One that is still good outlasts a control plane
    /// that is away.
    pub(crate) async fn resume(&self) -> Result<(), Error> {
        match self.pull_keys().await {
            Err(
                error @ (Error::Unreachable { .. }
                | Error::BadAnswer { .. }
                | Error::Refused { .. }),
            ) => {
                tracing::warn!(%error, "resuming with the saved keys");
            }
            other => other?,
        }
        let is_good_in = |margin| {
            let (saved, then) = (self.credential(), self.clock().now() + margin);
            saved.expires_at > then
                && saved.token.verify(self.peer_id(), &saved.trusted_keys, then).is_ok()
        };
        if is_good_in(RESUME_MARGIN) {
            return Ok(());
        }
        match self.refresh().await {
            Err(error) if is_good_in(Duration::ZERO) => {
                tracing::warn!(%error, "resuming with a credential that is about to expire");
                Ok(())
            }
            result => result,
        }
    }

    async fn edit(&self, edit: impl FnOnce(&mut Credential)) -> Result<(), Error> {
        let mut change = self.begin().await?;
        let mut credential = Credential::clone(&self.credential());
        edit(&mut credential);
        change.commit(credential).await
    }

    /// Waits for its turn, and adopts what another process has saved meanwhile.
    async fn begin(&self) -> Result<Change, Error> {
        let mut on_disk = self.0.on_disk.clone().lock_owned().await;
        let Some(dir) = &self.0.dir else {
            return Ok(Change { member: self.clone(), on_disk, writer: None });
        };
        let writer = dir.lock().await?;
        let saved = writer.read().await?;
        let is_ours = saved.identity.is_some_and(|identity| identity.peer_id() == self.peer_id());
        match saved.credential {
            Some(saved) if is_ours && saved.control_plane_url == on_disk.control_plane_url => {
                if saved != *on_disk {
                    self.0.current.send_replace(Arc::new(saved.clone()));
                    *on_disk = saved;
                }
            }
            None if is_ours => writer.save_credential(&self.credential()).await?,
            _ => {
                tracing::warn!(
                    "the state directory no longer holds this member, which therefore saves nothing"
                );
                return Ok(Change { member: self.clone(), on_disk, writer: None });
            }
        }
        Ok(Change { member: self.clone(), on_disk, writer: Some(writer) })
    }
}

/// The right to replace the credential, in this process and across others.
struct Change {
    member: Member,
    on_disk: OwnedMutexGuard<Credential>,
    writer: Option<Writer>,
}

impl Change {
    /// The new credential is used even if it cannot be saved, since the old one may be spent.
    /// The next change tries again.
    async fn commit(&mut self, credential: Credential) -> Result<(), Error> {
        let saved = match &self.writer {
            Some(writer) if credential != *self.on_disk => {
                writer.save_credential(&credential).await
            }
            _ => Ok(()),
        };
        if credential != *self.member.credential() {
            self.member.0.current.send_replace(Arc::new(credential.clone()));
        }
        saved.map(|()| *self.on_disk = credential)
    }

    async fn enroll_again(mut self, why: String) -> Result<(), Error> {
        tracing::info!(why, "the credential has retired");
        let (member, held) = (self.member.clone(), self.member.credential());
        let session = held.carried.oidc_session.clone();
        let session = session.filter(|session| {
            session.refresh_token.as_ref().is_some_and(|token| !token.is_empty())
        });
        let (enroller, retired) = (&member.0.enroller, || Error::CredentialRetired(why.clone()));
        let mut enrolled = enroller.replacing(&held, None).enroll(Some(&held), retired()).await;
        if let Some(session) = session
            && let Err(
                Error::CredentialRetired(_)
                | Error::Rejected(_)
                | Error::TokenUnreadable { .. }
                | Error::Refused { status: 401, .. },
            ) = enrolled
            && !enroller.has_new_login()
        {
            // The provider may rotate its refresh token, so the new one is saved first, whatever happens.
            let renewal = spawn(async move { (self.renew_login(session).await, self) });
            let login;
            (login, self) = renewal.await.map_err(|_| Error::Interrupted)?;
            enrolled = match login {
                Ok(login) => {
                    enroller.replacing(&held, Some(login)).enroll(Some(&held), retired()).await
                }
                Err(error) => Err(error),
            };
        }
        let mut credential = enrolled.map_err(|error| match error {
            Error::Login(ref cause) if cause.as_refresh_failure() == RefreshFailure::Passing => {
                error
            }
            Error::Rejected(_) | Error::TokenUnreadable { .. } | Error::Login(_) => {
                Error::CredentialRetired(format!("{why}, and {error}"))
            }
            other => other,
        })?;
        credential.trust(credential.trusted_keys.clone());
        self.commit(credential).await
    }

    async fn renew_login(&mut self, session: OidcSession) -> Result<Login, Error> {
        let login = Login::renew(session).await?;
        let mut credential = Credential::clone(&self.member.credential());
        credential.carried.oidc_session = Some(login.session.clone());
        self.commit(credential).await.map(|()| login)
    }
}
