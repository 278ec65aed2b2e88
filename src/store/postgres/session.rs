//! Connections outside the pools, for work that lasts: migrating, listening and reading a snapshot.

use std::{future::poll_fn, time::Duration};

use futures_util::{Stream, TryStreamExt};
use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::{
    address::Address,
    connections::{cause_of, session_settings, unreachable},
    statement::Statement,
};
use crate::store::error::StoreError;

/// Notifications that wait to be read. Further ones are dropped.
const MAX_UNREAD: usize = 1024;
/// The advisory lock that backups share, and that a sweep must find free. Each schema has its own.
pub(super) const BACKUP_LOCK: &str = "'leader'::regclass::oid::bigint";

/// One connection, which is closed when this is dropped.
pub(super) struct Session {
    pub client: Client,
    notifications: mpsc::Receiver<String>,
    _task: AbortOnDropHandle<()>,
}

impl Session {
    /// The error is the bare cause.
    pub async fn open(address: &Address, timeout: Duration) -> Result<Self, String> {
        let open = async {
            let (client, mut connection) = address.config.connect(address.tls.clone()).await?;
            let (sender, notifications) = mpsc::channel(MAX_UNREAD);
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        let _ = sender.try_send(notification.payload().to_owned());
                    }
                }
            }));
            client.batch_execute(&session_settings(timeout)).await?;
            Ok(Self { client, notifications, _task: task })
        };
        let opened = tokio::time::timeout(timeout, open).await;
        opened.map_err(|_| format!("it has not answered for {} s", timeout.as_secs()))?.map_err(cause_of)
    }
}

/// Receives what is sent with `pg_notify(current_schema() || '.CHANNEL', payload)`.
pub struct Listener(Session);

impl Listener {
    pub(super) async fn open(address: &Address, timeout: Duration, channel: &str) -> Result<Self, StoreError> {
        let session = Session::open(address, timeout).await.map_err(unreachable)?;
        let listen = async {
            let command = "SELECT format('LISTEN %I', current_schema() || '.' || $1)";
            let command: String = session.client.query_one(command, &[&channel]).await?.get(0);
            session.client.batch_execute(&command).await
        };
        tokio::time::timeout(timeout, listen).await.map_err(unreachable)??;
        Ok(Self(session))
    }

    /// The next payload, or `None` once the connection is gone.
    pub async fn next(&mut self) -> Option<String> {
        self.0.notifications.recv().await
    }
}

/// The database as it was at one moment. No blob that it names is deleted while this lives.
pub struct Snapshot(Session);

impl Snapshot {
    pub(super) async fn open(address: &Address, timeout: Duration) -> Result<Self, StoreError> {
        let session = Session::open(address, timeout).await.map_err(unreachable)?;
        // A backup reads at the pace of its disk or pipe.
        let patience =
            "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET tcp_user_timeout = 0";
        session.client.batch_execute(&format!("{patience}; SELECT pg_advisory_lock_shared({BACKUP_LOCK})")).await?;
        session.client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1").await?;
        Ok(Self(session))
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>, StoreError> {
        Ok(self.0.client.query(&*statement.text, &statement.parameters()).await?)
    }

    /// Like `query`, for more rows than fit into memory.
    pub async fn stream(&self, text: &str) -> Result<impl Stream<Item = Result<Row, StoreError>> + use<>, StoreError> {
        Ok(self.0.client.query_raw(text, [0_i64; 0]).await?.err_into())
    }

    /// Ends the snapshot. It fails if the connection, and so the hold on the blobs, has not lasted.
    pub async fn close(self) -> Result<(), StoreError> {
        Ok(self.0.client.batch_execute("COMMIT").await?)
    }
}
