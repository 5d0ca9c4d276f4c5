//! The audit trail, in SwarmKit's `serve_access` table.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Credentials,
    store::{Cell, Store, Table},
};

const BATCH: Duration = Duration::from_millis(250);
const MAX_WAITING: usize = 10_000;
const MAX_TEXT: usize = 2048;

/// One row of the audit trail. It must hold no secret.
#[derive(Clone, Debug, Default)]
pub struct AuditRecord {
    /// Who acted.
    pub client_id: String,
    /// How they were identified.
    pub provider: String,
    /// The HTTP method, or `-` for what the credentials did themselves.
    pub method: String,
    /// The route, or `credentials/<name>`.
    pub path: String,
    /// The scope that it needed, or `login`, `logout` or `refresh`.
    pub action: String,
    /// How it ended, as an HTTP status.
    pub status: u16,
    /// The tool, the credential, the owner and so on.
    pub detail: Value,
}

pub(crate) struct Audit {
    store: Arc<Store>,
    is_sync: bool,
    waiting: Mutex<Vec<Vec<Cell>>>,
    writing: tokio::sync::Mutex<()>,
}

impl Audit {
    pub(crate) fn new(store: Arc<Store>, is_sync: bool) -> Arc<Self> {
        Arc::new(Self { store, is_sync, waiting: Mutex::default(), writing: Default::default() })
    }

    async fn flush(&self) {
        let _writing = self.writing.lock().await;
        let rows = std::mem::take(&mut *self.waiting.lock());
        let sql = "INSERT INTO serve_access (client_id, provider, method, path, action, status, created_at, detail)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        if !rows.is_empty()
            && let Err(error) = self.store.database.run_each(Table::Audit, sql, rows).await
        {
            tracing::error!(%error, "audit rows were lost");
        }
    }
}

impl Credentials {
    /// Adds a row to the audit trail, within 250 ms, or at once with `SWARMKIT_ACCESS_AUDIT=sync`.
    /// A failure is logged.
    pub async fn audit(&self, record: AuditRecord) {
        let audit = self.0.audit.clone();
        let now =
            jiff::Timestamp::from_microsecond((audit.store.now() * 1e6) as i64).unwrap_or_default();
        // PostgreSQL refuses a NUL, and would lose the whole batch over it.
        let text = |text: &str| {
            Cell::Text(Some(text.chars().filter(|&c| c != '\0').take(MAX_TEXT).collect()))
        };
        let mut row: Vec<_> =
            [&record.client_id, &record.provider, &record.method, &record.path, &record.action]
                .map(|field| text(field))
                .into();
        let detail =
            Some(record.detail).filter(|detail| !detail.is_null()).map(|detail| detail.to_string());
        row.extend([
            Cell::Integer(record.status.into()),
            text(&now.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string()),
            detail.into(),
        ]);

        let waiting = {
            let mut waiting = audit.waiting.lock();
            if waiting.len() >= MAX_WAITING {
                return tracing::error!("an audit row was lost, as {MAX_WAITING} are waiting");
            }
            waiting.push(row);
            waiting.len()
        };
        if audit.is_sync {
            audit.flush().await;
        } else if waiting == 1 {
            tokio::spawn(async move {
                tokio::time::sleep(BATCH).await;
                audit.flush().await;
            });
        }
    }

    /// Waits for refreshes under way, and writes the audit rows that are waiting. Call it before
    /// the program ends.
    pub async fn close(&self) {
        self.0.refresher.settled().await;
        self.0.audit.flush().await;
    }

    pub(crate) async fn audit_own(
        &self,
        action: &str,
        credential: &str,
        owner: &str,
        succeeded: bool,
    ) {
        let record = AuditRecord {
            client_id: owner.into(),
            provider: "oauth".into(),
            method: "-".into(),
            path: format!("credentials/{credential}"),
            action: action.into(),
            status: if succeeded { 200 } else { 502 },
            detail: json!({"credential": credential, "owner": owner}),
        };
        self.audit(record).await;
    }
}
