//! The fixtures of the released commit, and a server on a copy of its data directory.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tokio::net::TcpListener;

use crate::support::{Api, Server};

pub const COMMIT: &str = "e043fa3";

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/upgrade").join(COMMIT).join(name)
}

pub fn json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(path(name)).unwrap()).unwrap()
}

/// The text at a JSON pointer in `facts.json`, such as `/runs/queued`.
pub fn fact(pointer: &str) -> String {
    json("facts.json").pointer(pointer).and_then(Value::as_str).expect(pointer).into()
}

pub fn copy_directory(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_directory(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// This build's server, on a copy of the released data directory.
pub struct Upgraded {
    pub server: Server,
    /// Where the pending webhook goes.
    pub receiver: TcpListener,
    pub server_id: String,
}

impl Deref for Upgraded {
    type Target = Server;
    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Upgraded {
    /// Makes the copy, and does not start the server. Only two things differ from the fixture.
    pub async fn prepare() -> Self {
        let options = Server::with()
            .without("TIDEPOOL_TOKEN")
            .env("TIDEPOOL_RUNS_WEBHOOK_HOSTS", "127.0.0.1")
            .env("TIDEPOOL_RUNS_AT_ONCE", "2")
            .env("TIDEPOOL_RUNS_KEEP_TIME", "3650d");
        let server = options.prepare();
        let data = server.data_dir();
        copy_directory(&path("data"), data);

        // The server's id names its cgroups, so tests that run side by side each need their own.
        let server_id = uuid::Uuid::new_v4().to_string();
        let recorded_id = fs::read_to_string(data.join("server-id")).unwrap();
        for file in [data.join("server-id"), data.join("local/runners").join(fact("/lease"))] {
            fs::write(&file, fs::read_to_string(&file).unwrap().replace(recorded_id.trim(), &server_id)).unwrap();
        }

        // The recorded receiver's port may now be anyone's.
        let receiver = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", receiver.local_addr().unwrap());
        let database = rusqlite::Connection::open(data.join("runs.db")).unwrap();
        let redirect = "UPDATE callbacks SET origin = ?1, url = replace(url, origin, ?1)";
        assert_eq!(database.execute(redirect, [origin]).unwrap(), 1);
        Self { server, receiver, server_id }
    }

    pub async fn start() -> Self {
        let mut upgraded = Self::prepare().await;
        upgraded.server.start_again().await;
        upgraded
    }

    /// A client with one of the recorded tokens.
    pub fn client(&self, name: &str) -> Api {
        self.with_token(Some(&fact(&format!("/tokens/{name}"))))
    }
}
