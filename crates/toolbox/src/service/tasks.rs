//! Which server each of a client's tasks is at.

use std::{num::NonZeroUsize, sync::Arc};

use futures::future::join_all;
use lru::LruCache;
use meshling_mcp_relay::{
    Json, Object,
    server::{Request, RpcError},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{Toolbox, group::Live};

const KEPT_TASKS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const PAGE: usize = 100;

pub(super) struct Tasks {
    servers: Mutex<LruCache<String, Arc<Live>>>,
    /// A client may have started tasks while it still shared its sessions.
    shared: Option<Arc<Self>>,
}

impl Default for Tasks {
    fn default() -> Self {
        Self { servers: LruCache::sparse(KEPT_TASKS).into(), shared: None }
    }
}

impl Tasks {
    pub(super) fn beside(shared: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { shared: Some(shared.clone()), ..Self::default() })
    }

    /// One server must not take over another's task by repeating its ID.
    pub(super) fn remember(&self, id: String, server: &Arc<Live>) -> Result<(), RpcError> {
        let owner = self.servers.lock().get_or_insert(id, || server.clone()).clone();
        if owner.group.key == server.group.key {
            return Ok(());
        }
        Err(RpcError::internal(format!(
            "{} has started the task under an ID that {} has used, so it cannot be followed",
            server.group.label, owner.group.label
        )))
    }

    pub(super) fn server_of(&self, id: &str) -> Result<Arc<Live>, RpcError> {
        let mut tables = std::iter::once(self).chain(self.shared.as_deref());
        let server = tables.find_map(|tasks| tasks.servers.lock().get(id).cloned());
        server.ok_or_else(|| RpcError::invalid_params("there is no task with this taskId"))
    }

    /// Those that their servers still know, in order of ID.
    pub(super) async fn list(&self, toolbox: &Toolbox, request: &Request) -> Object {
        let after: Option<String> = request.params().read("cursor");
        let mut tasks: Vec<_> =
            self.servers.lock().iter().map(|(id, server)| (id.clone(), server.clone())).collect();
        tasks.retain(|(id, _)| Some(id) > after.as_ref());
        tasks.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        let states = tasks.iter().take(PAGE).map(|(id, live)| async move {
            let client = live.client(toolbox.user()).await.ok()?;
            let asking = client.request("tasks/get", Object::new().with("taskId", json!(id)));
            asking.timeout(toolbox.timing().deadline).await.ok().map(Json::from)
        });
        let page = Object::new()
            .with("tasks", join_all(states).await.into_iter().flatten().collect::<Json>());
        if tasks.len() > PAGE { page.with("nextCursor", json!(tasks[PAGE - 1].0)) } else { page }
    }
}
