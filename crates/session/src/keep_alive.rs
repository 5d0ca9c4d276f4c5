use std::{any::Any, sync::Arc};

/// Keeps the member on the mesh. Every handle that a user can hold has one, and no task does.
#[derive(Clone)]
pub(crate) struct KeepAlive {
    _owner: Arc<dyn Any + Send + Sync>,
}

impl KeepAlive {
    /// `owner` stops the member when it is dropped.
    pub(crate) fn new(owner: impl Any + Send + Sync) -> Self {
        Self { _owner: Arc::new(owner) }
    }
}
