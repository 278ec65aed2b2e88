//! A proxy on loopback between a server and its database, which loses what a test asks it to.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::{course::variable, support::Server};

#[derive(Default)]
struct Faults {
    /// The next transaction with these bytes is committed, and its connection closed before the answer.
    marker: Mutex<Option<&'static str>>,
    silent: watch::Sender<bool>,
    /// A connection waits this long whenever it has carried another MiB.
    pause: Mutex<Duration>,
}

pub struct Proxy {
    faults: Arc<Faults>,
    /// The database's URL through the proxy.
    pub url: String,
}

impl Proxy {
    /// Makes a server that has not started yet reach its database through a new proxy.
    pub fn before(server: &mut Server) -> Self {
        let proxy = Self::beside(server);
        server.options = server.options.clone().env("TIDEPOOL_DATABASE_URL", &proxy.url);
        proxy
    }

    /// A new proxy to the server's database, which the server does not use.
    pub fn beside(server: &Server) -> Self {
        let url = variable(server, "TIDEPOOL_DATABASE_URL");
        let database = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("{}&sslmode=disable", url.replace(&database, &listener.local_addr().unwrap().to_string()));

        let proxy = Self { faults: Arc::default(), url };
        let faults = proxy.faults.clone();
        // A thread of its own goes on while a test blocks, as it does when its server is cleaned up.
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let listener = TcpListener::from_std(listener).unwrap();
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(relay(client, database.clone(), faults.clone()));
                }
            });
        });
        proxy
    }

    pub fn lose_the_answer_to_the_commit_of(&self, marker: &'static str) {
        *self.faults.marker.lock() = Some(marker);
    }

    /// Makes each MiB take at least `pause`.
    pub fn slow_down(&self, pause: Duration) {
        *self.faults.pause.lock() = pause;
    }

    /// While it is silent, connections stay open and nothing passes. What was sent arrives afterwards.
    pub fn set_silent(&self, silent: bool) {
        self.faults.silent.send_replace(silent);
    }
}

fn contains(bytes: &[u8], part: &str) -> bool {
    bytes.windows(part.len()).any(|window| window == part.as_bytes())
}

async fn relay(mut client: TcpStream, database: String, faults: Arc<Faults>) -> io::Result<()> {
    let mut database = TcpStream::connect(database).await?;
    client.set_nodelay(true).and(database.set_nodelay(true))?;
    let (mut request, mut answer, mut transaction) = (vec![0; 1 << 16], vec![0; 1 << 16], Vec::new());
    let mut carried = 0;
    loop {
        let (is_request, count) = tokio::select! {
            count = client.read(&mut request) => (true, count?),
            count = database.read(&mut answer) => (false, count?),
        };
        drop(faults.silent.subscribe().wait_for(|silent| !silent).await);
        if count == 0 {
            return Ok(());
        }
        carried += count;
        if carried >= 1 << 20 {
            carried -= 1 << 20;
            let pause = *faults.pause.lock();
            tokio::time::sleep(pause).await;
        }
        if !is_request {
            client.write_all(&answer[..count]).await?;
            continue;
        }
        let sent = &request[..count];
        database.write_all(sent).await?;
        if !transaction.is_empty() || contains(sent, "BEGIN") {
            transaction.extend(sent);
        }
        if contains(sent, "COMMIT") {
            let committed = std::mem::take(&mut transaction);
            if faults.marker.lock().take_if(|marker| contains(&committed, marker)).is_some() {
                return database.read(&mut answer).await.map(drop);
            }
        }
    }
}
