//! When the toolbox's lists change.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use meshling_mcp_relay::List;

use crate::{Toolbox, engine::Published, group::Live};

impl Toolbox {
    /// An item for each change of a list, from the first poll on.
    pub(crate) fn changes(&self, list: List) -> BoxStream<'static, ()> {
        if list != List::Tools {
            let watcher = Watcher {
                toolbox: self.clone(),
                list,
                answering: None,
                offering: Vec::new(),
                notices: SelectAll::new(),
            };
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
    /// The groups that had listed their tools when the servers were last looked at.
    answering: Option<Vec<Arc<Live>>>,
    /// The keys of the servers that have this list.
    offering: Vec<Arc<str>>,
    notices: SelectAll<BoxStream<'static, ()>>,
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
            let published = tokio::select! {
                Some(()) = self.notices.next() => return Some(()),
                published = engine.published_when(is_new) => published,
            };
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

    /// Returns whether other servers have the list now.
    async fn follow_servers(&mut self) -> bool {
        let (mut servers, _) = self.toolbox.servers(self.toolbox.timing().deadline).await;
        servers.retain(|server| server.about.offers(self.list.capability()));
        let mut notices = SelectAll::new();
        for server in &servers {
            notices.extend(server.client.changes(self.list).await);
        }
        self.notices = notices;
        let offering: Vec<_> = servers.iter().map(|server| server.group().key.clone()).collect();
        std::mem::replace(&mut self.offering, offering) != self.offering
    }
}

fn answering(published: &Published) -> impl Iterator<Item = &Arc<Live>> {
    published.listings.offerings.iter().filter(|one| one.tools.is_some()).map(|one| &one.live)
}
