use std::time::Duration;

use futures::future::BoxFuture;
use meshling_postgres::Pool;
use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::types::{ToSql, Type};

use super::database::{Cell, Row, Table};
use crate::Error;

const CONNECTIONS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Any number, so long as every replica takes the same lock while it creates the tables.
const SCHEMA_LOCK: i64 = 0x6d65_7368;

pub(crate) struct Postgres(Pool);

/// The futures are boxed, so that the driver is compiled once and not in every crate that awaits them.
impl Postgres {
    pub(super) fn connect(url: &SecretString) -> BoxFuture<'_, Result<Self, Error>> {
        Box::pin(async move {
            let pool = meshling_postgres::pool(url.expose_secret(), CONNECTIONS)
                .await
                .map_err(Error::store)?;

            let tables = [Table::Tokens, Table::Clients, Table::Audit].map(Table::schema).concat();
            let tables =
                tables.replace("{real}", "DOUBLE PRECISION").replace("{serial}", "BIGSERIAL");
            let schema = format!(
                "SELECT pg_advisory_xact_lock({SCHEMA_LOCK}); {tables} ALTER TABLE serve_access ADD COLUMN IF NOT EXISTS detail TEXT;"
            );
            bounded(async {
                pool.get()
                    .await
                    .map_err(Error::store)?
                    .batch_execute(&schema)
                    .await
                    .map_err(Error::store)
            })
            .await?;
            Ok(Self(pool))
        })
    }

    pub(super) fn run<'a>(
        &'a self,
        sql: &'a str,
        sets: Vec<Vec<Cell>>,
    ) -> BoxFuture<'a, Result<Vec<Row>, Error>> {
        Box::pin(async move {
            bounded(async {
                let client = self.0.get().await.map_err(Error::store)?;
                let statement = client.prepare_cached(sql).await.map_err(Error::store)?;
                let queries = sets.iter().map(|cells| {
                    (cells.iter().map(parameter).collect::<Vec<_>>(), &client, &statement)
                });
                let queries = queries.map(|(parameters, client, statement)| async move {
                    client.query(statement, &parameters).await
                });
                let found = futures::future::try_join_all(queries.collect::<Vec<_>>())
                    .await
                    .map_err(Error::store)?;
                found.iter().flatten().map(cells).collect::<Result<_, _>>().map_err(Error::store)
            })
            .await
        })
    }
}

async fn bounded<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(TIMEOUT, work)
        .await
        .map_err(|_| Error::Store(format!("no answer within {TIMEOUT:?}")))?
}

fn parameter(cell: &Cell) -> &(dyn ToSql + Sync) {
    match cell {
        Cell::Text(text) => text,
        Cell::Real(number) => number,
        Cell::Integer(number) => number,
    }
}

fn cells(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let cells = row.columns().iter().enumerate().map(|(index, column)| match *column.type_() {
        Type::FLOAT8 => row.try_get(index).map(Cell::Real),
        _ => row.try_get(index).map(Cell::Text),
    });
    Ok(Row(cells.collect::<Result<Vec<_>, _>>()?.into_iter()))
}
