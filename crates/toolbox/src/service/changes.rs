//! When the toolbox's lists change.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use meshling_mcp_relay::List;

use crate::{Toolbox, engine::Published, group::Live};

impl Toolbox {
    /// An item for each change of a list, from the first poll on.
    pub(crate) fn changes(&self, list: List) -> BoxStream<'static, ()> {
        if list != List::Tools {
            let watcher =
                Watcher { toolbox: self.clone(), list, answering: None, followed: Vec::new() };
            return stream::unfold(watcher, async |mut watcher| {
                Some((watcher.changed().await?, watcher))
            })
            .boxed();
        }
        let changes = stream::unfold((self.clone(), None), async |(toolbox, known)| {
            let known = match known {
                Some(known) => known,
                None => toolbox.catalog().await,
            };
            let changed = toolbox.changed(&known).await;
            Some(((), (toolbox, Some(changed))))
        });
        changes.boxed()
    }
}

/// Prompts or resources change when a server says so, and when one that has any comes or goes.
struct Watcher {
    toolbox: Toolbox,
    list: List,
    /// The groups that were well when the servers were last looked at.
    answering: Option<Vec<Arc<Live>>>,
    /// The servers that have this list, each with its notices.
    followed: Vec<(Arc<Live>, BoxStream<'static, ()>)>,
}

impl Watcher {
    /// `None` once the toolbox has been closed.
    async fn changed(&mut self) -> Option<()> {
        loop {
            let engine = self.toolbox.engine();
            let is_new = |now: &Published| {
                let is_same = |known: &Vec<Arc<Live>>| {
                    known.iter().map(Arc::as_ptr).eq(answering(now).map(Arc::as_ptr))
                };
                now.is_whole() && !self.answering.as_ref().is_some_and(is_same)
            };
            let mut notices =
                stream::select_all(self.followed.iter_mut().map(|(_, notices)| notices));
            let published = tokio::select! {
                Some(()) = notices.next() => return Some(()),
                published = engine.published_when(is_new) => published,
            };
            drop(notices);
            if engine.stopped.is_cancelled() {
                return None;
            }
            let has_changed = self.follow_servers().await;
            if self.answering.replace(answering(&published).cloned().collect()).is_some()
                && has_changed
            {
                return Some(());
            }
        }
    }

    /// Returns whether other servers have the list now. One that stays keeps its unread notices.
    async fn follow_servers(&mut self) -> bool {
        let (mut servers, _) = self.toolbox.servers(self.toolbox.timing().deadline).await;
        servers.retain(|server| server.about.offers(self.list.capability()));
        let is_same = |one: &Live, other: &Live| {
            (&one.group.key, &one.group.stamp) == (&other.group.key, &other.group.stamp)
        };
        let before = self.followed.len();
        self.followed.retain(|(live, _)| servers.iter().any(|server| is_same(live, &server.live)));
        let kept = self.followed.len();
        for server in servers {
            if self.followed.iter().all(|(live, _)| !is_same(live, &server.live))
                && let Ok(notices) = server.client.changes(self.list).await
            {
                self.followed.push((server.live, notices));
            }
        }
        kept != before || kept != self.followed.len()
    }
}

fn answering(published: &Published) -> impl Iterator<Item = &Arc<Live>> {
    let offerings = published.listings.offerings.iter();
    offerings.filter(|one| one.tools.is_some() && one.failure.is_none()).map(|one| &one.live)
}
