//! Reading every page of a server's lists.

use std::{collections::HashSet, sync::Arc, time::Duration};

use meshling_carrier::{Outcome, excerpt};
use meshling_runtime::{spawn_blocking, time::Instant};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Client;
use crate::{Definition, Error, Json, List, Object, Session};

const MAX_ITEMS: usize = 50_000;
const MAX_BYTES: usize = 64 * 1024 * 1024;
/// Many servers do not say when their tools change.
const KEPT_FOR: Duration = Duration::from_mins(1);
/// Fewer tools than this are parsed too quickly to hold up other tasks.
const MANY_TOOLS: usize = 256;

/// A session's last listing.
#[derive(Default)]
pub(crate) struct KeptListing(Mutex<Option<Listing>>);

struct Listing {
    tools: Arc<[Definition]>,
    until: Instant,
    changes: watch::Receiver<()>,
}

impl KeptListing {
    /// The tool as it was last listed, however long ago.
    pub(super) fn last_seen(&self, name: &str) -> Option<Definition> {
        self.0.lock().as_ref()?.tools.iter().find(|one| one.tool().name == name).cloned()
    }

    fn current(&self) -> Option<Arc<[Definition]>> {
        let kept = self.0.lock();
        let Listing { tools, until, changes } = kept.as_ref()?;
        (Instant::now() < *until && matches!(changes.has_changed(), Ok(false)))
            .then(|| tools.clone())
    }
}

impl Client {
    /// Every tool, from every page, as its server wrote it. One that cannot be used, or that has
    /// the name of an earlier one, is left out with a warning in the log.
    pub async fn definitions(&self) -> Result<Arc<[Definition]>, Error> {
        let (listed, source) = self.read_pages(List::Tools).await?;
        let tools = if listed.len() < MANY_TOOLS {
            usable(listed)
        } else {
            let parsing = spawn_blocking(|| usable(listed));
            parsing.await.map_err(|error| Error::BadAnswer(error.to_string()))?
        };
        if let Some((session, changes)) = source {
            let until = Instant::now() + KEPT_FOR;
            *session.listing().0.lock() = Some(Listing { tools: tools.clone(), until, changes });
        }
        Ok(tools)
    }

    /// The tool called `name`. The server is asked only if its last listing is a minute old, lacks
    /// the tool, or has been said to have changed.
    pub async fn definition(&self, name: &str) -> Result<Option<Definition>, Error> {
        let find =
            |tools: Arc<[Definition]>| tools.iter().find(|one| one.tool().name == name).cloned();
        let kept = self.session().await?.listing().current();
        match kept.and_then(find) {
            Some(kept) => Ok(Some(kept)),
            None => Ok(find(self.definitions().await?)),
        }
    }

    /// Every item of a list, from every page, as its server wrote it.
    pub async fn list(&self, list: List) -> Result<Vec<Json>, Error> {
        Ok(self.read_pages(list).await?.0)
    }

    /// Also returns the session of the first page, and its notices since then.
    async fn read_pages(
        &self,
        list: List,
    ) -> Result<(Vec<Json>, Option<(Session, watch::Receiver<()>)>), Error> {
        let limits = self.carrier.limits();
        let mut pages = Pages::default();
        let mut params = Object::new();
        let mut source = None;
        let mut client = self.clone();
        loop {
            let sent = client.send_within(list.method(), &params, limits.page).await;
            let (session, page) = match sent {
                Ok(answered) => answered,
                Err(error @ Error::Rpc { .. })
                    if client.means_no_more(list, &error, &params).await =>
                {
                    break;
                }
                Err(error) => return Err(error),
            };
            client = client.staying_on(&session);
            source.get_or_insert_with(|| (session.clone(), session.watch(list)));
            match pages.add(list, &page, limits.pages)? {
                Some(cursor) => params.set("cursor", cursor),
                None => break,
            }
        }
        Ok((pages.items, source))
    }

    /// A server that lacks the list has no such method. And one that ends its last page
    /// with an empty cursor may refuse to be given it back.
    async fn means_no_more(&self, list: List, error: &Error, params: &Object) -> bool {
        if error.is_denied() || error.is_stopped() || error.is_busy() {
            return false;
        }
        match params.get("cursor") {
            Some(cursor) => cursor.as_str() == r#""""#,
            None if list == List::Templates && error.is_unknown_method() => true,
            None => self.session().await.is_ok_and(|session| {
                !session.about().offers(list.capability()) && error.outcome() == Outcome::Refused
            }),
        }
    }
}

#[derive(Default)]
struct Pages {
    items: Vec<Json>,
    bytes: usize,
    cursors: HashSet<String>,
}

impl Pages {
    /// Returns the cursor of the next page, if there is one.
    fn add(&mut self, list: List, page: &Object, max_pages: usize) -> Result<Option<Json>, Error> {
        let kind = list.member();
        let over =
            |limit| Error::BadAnswer(format!("its list of {kind} is over the limit of {limit}"));
        // Go writes an empty list as null.
        let items = page.get(kind).and_then(|items| match items.is_null() {
            true => Some(Vec::new()),
            false => items.to_items(),
        });
        self.items
            .extend(items.ok_or_else(|| Error::BadAnswer(format!("it is not a list of {kind}")))?);
        self.bytes += page.size();
        if self.items.len() > MAX_ITEMS {
            return Err(over(format!("{MAX_ITEMS} {kind}")));
        }
        if self.bytes > MAX_BYTES {
            return Err(over(format!("{MAX_BYTES} bytes")));
        }
        let Some(cursor) = page.get("nextCursor").filter(|cursor| !cursor.is_null()) else {
            return Ok(None);
        };
        if !self.cursors.insert(cursor.to_string()) {
            tracing::warn!("a list of {kind} repeats a cursor, so it is taken to end there");
            return Ok(None);
        }
        if self.cursors.len() >= max_pages {
            return Err(over(format!("{max_pages} pages")));
        }
        Ok(Some(cursor.clone()))
    }
}

fn usable(listed: Vec<Json>) -> Arc<[Definition]> {
    let mut names = HashSet::new();
    let mut repeated = Vec::new();
    let mut tools = Vec::with_capacity(listed.len());
    for json in listed {
        match Definition::read(&json) {
            Ok(one) if names.insert(one.tool().name.clone()) => tools.push(one),
            Ok(one) => repeated.push(one.tool().name.clone()),
            Err(fault) => {
                tracing::warn!(tool = excerpt(json.as_str()), "left out a tool that {fault}")
            }
        }
    }
    if !repeated.is_empty() {
        let tools = excerpt(repeated.join(", "));
        tracing::warn!(tools, "a server lists tools twice, and the first of each name counts");
    }
    tools.into()
}
