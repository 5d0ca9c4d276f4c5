//! A user's own view: the common catalogue, and the servers that answer only to that user's login.
//! These are listed on demand, since following them would keep a session open for every user.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use futures::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::{
    Error, Failure, Group,
    catalog::Contents,
    compose::{Listings, Offering},
    engine::{Engine, Published},
    group::{Listed, Live},
};

const KEPT_USERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const KEPT_FOR: Duration = Duration::from_mins(1);
/// After a prompt failure, such as a login that the user is about to make.
pub(crate) const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Views(Mutex<LruCache<Arc<str>, View>>);

#[derive(Clone)]
struct View {
    /// The common catalogue that it was made from.
    base: Arc<Contents>,
    contents: Arc<Contents>,
    own: Vec<(Offering, Instant)>,
}

impl Default for Views {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(KEPT_USERS)))
    }
}

impl Views {
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Waits for the user's own session with a server that may have the tool, however slow its
    /// start. A listing would give up on it at the deadline.
    pub(crate) async fn start_servers_for(&self, user: &Arc<str>, name: &str, common: &Published) {
        let kept = self.0.lock().peek(user).map(|view| view.contents.clone());
        if kept.as_ref().is_some_and(|contents| contents.get(name).is_some()) {
            return;
        }
        let own = common.unlisted(name).filter(|server| server.live.group.is_personal);
        let started = join_all(own.map(|server| server.live.start_for(user))).await;
        let was_late = |failure: &Failure| matches!(failure.error, Error::Late(_));
        if !started.is_empty()
            && kept.is_some_and(|contents| contents.failures.iter().any(was_late))
        {
            self.0.lock().pop(user);
        }
    }

    pub(crate) async fn of(
        &self,
        user: &Arc<str>,
        engine: &Engine,
        common: Published,
    ) -> Arc<Contents> {
        let is_personal = |offering: &Offering| offering.live.group.is_personal;
        if !common.listings.offerings.iter().any(is_personal) {
            return common.contents;
        }
        let (kept, now) = (self.0.lock().get(user).cloned(), Instant::now());
        let known = kept.as_ref().map_or(&[][..], |view| &view.own);
        if let Some(view) = &kept
            && Arc::ptr_eq(&view.base, &common.contents)
            && known.iter().all(|(_, until)| now < *until)
        {
            return view.contents.clone();
        }

        let mut listings = Listings::clone(&common.listings);
        let own = listings.offerings.iter_mut().filter(|offering| is_personal(offering)).map(
            |offering| async {
                let common = &offering.live.group;
                let is_same = |own: &Group| own.label == common.label && own.stamp == common.stamp;
                let listed = match known.iter().find(|(known, _)| is_same(&known.live.group)) {
                    Some(fresh) if now < fresh.1 => fresh.clone(),
                    stale => {
                        list(
                            &offering.live,
                            stale.and_then(|(stale, _)| stale.tools.clone()),
                            user,
                            engine.timing.deadline,
                        )
                        .await
                    }
                };
                *offering = listed.0.clone();
                listed
            },
        );
        let own = join_all(own).await;
        let contents = engine.rules.compose(listings).await;
        self.0
            .lock()
            .put(user.clone(), View { base: common.contents, contents: contents.clone(), own });
        contents
    }
}

/// The user's own listing, and until when it serves.
async fn list(
    common: &Live,
    before: Option<Arc<[Listed]>>,
    user: &Arc<str>,
    deadline: Duration,
) -> (Offering, Instant) {
    let live = common.for_user(user);
    let (tools, failure, kept_for) = match timeout(deadline, live.list(Some(user.clone()))).await {
        Ok(Ok((tools, _))) => (Some(tools), None, KEPT_FOR),
        Ok(Err(error)) => (before.filter(|_| !error.is_denial()), Some(error), RETRY),
        Err(_) => (before, Some(Error::Late(deadline)), KEPT_FOR),
    };
    (Offering { live, tools, failure }, Instant::now() + kept_for)
}
