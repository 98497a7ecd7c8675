//! A loopback server that gives the replies it was handed, in order, and keeps the requests.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Instant,
};

use lbaddr::compute::{Client, ClientBuilder, Kind, Link, RateLimit};
use lbaddr_fakes::sample;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

#[derive(Clone)]
pub(super) enum Reply {
    Http {
        status: u16,
        header: String,
        body: String,
    },
    /// Closes the connection without a word.
    Dropped,
    /// Closes it in the middle of the body.
    CutShort,
    /// Keeps it open for good.
    Silence,
}

impl Reply {
    pub(super) fn with_header(self, header: &str) -> Self {
        let Self::Http { status, body, .. } = self else { return self };
        Self::Http { status, header: format!("{header}\r\n"), body }
    }
}

pub(super) fn text(status: u16, body: impl ToString) -> Reply {
    Reply::Http { status, header: String::new(), body: body.to_string() }
}

pub(super) fn ok(body: Value) -> Reply {
    text(200, body)
}

pub(super) fn error(status: u16, reason: &str) -> Reply {
    text(
        status,
        json!({ "error": { "code": status, "message": "scripted", "errors": [{ "reason": reason }] } }),
    )
}

pub(super) fn link() -> Link {
    sample::link(Kind::Address, "orders")
}

/// The address at [`link`], with these fields too.
pub(super) fn address(mut fields: Value) -> Reply {
    fields["selfLink"] = json!(link());
    ok(fields)
}

#[derive(Clone, Debug)]
pub(super) struct Seen {
    /// The method, and the path from the project's ID on.
    pub line: String,
    pub query: HashMap<String, String>,
    pub headers: HashMap<String, String>,
    pub body: String,
    pub at: Instant,
}

pub(super) struct Script {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
    server: JoinHandle<()>,
}

impl Script {
    /// Once the replies run out, the last one is repeated.
    pub(super) async fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<Reply> = replies.into_iter().collect();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, seen) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<Seen>>>::default());
        let log = seen.clone();
        let server = tokio::spawn(async move {
            let mut silent = Vec::new();
            for reply in replies.iter().chain(replies.last().into_iter().cycle()) {
                let (mut stream, request) = accept(&listener).await;
                log.lock().unwrap().push(request);
                let bytes = match reply {
                    Reply::Http { status, header, body } => {
                        let length = body.len();
                        format!(
                            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{header}\r\n{body}"
                        )
                    }
                    Reply::CutShort => "HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{\"name\":".into(),
                    Reply::Dropped => continue,
                    Reply::Silence => {
                        silent.push(stream);
                        continue;
                    }
                };
                stream.write_all(bytes.as_bytes()).await.ok();
            }
        });
        Self { address, seen, server }
    }

    pub(super) fn builder(&self) -> ClientBuilder {
        let endpoint = format!("http://{}", self.address).parse().unwrap();
        Client::builder().endpoint(endpoint).rate_limit(RateLimit::unlimited())
    }

    pub(super) fn client(&self) -> Client {
        self.builder().build().unwrap()
    }

    pub(super) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// Each request's method and last segment, such as `POST addresses, POST wait`.
    pub(super) fn summary(&self) -> String {
        let short = |seen: &Seen| {
            format!("{} {}", seen.line.split(' ').next().unwrap(), seen.line.rsplit('/').next().unwrap())
        };
        self.seen().iter().map(short).collect::<Vec<_>>().join(", ")
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// The next connection that brings a whole request.
async fn accept(listener: &TcpListener) -> (TcpStream, Seen) {
    loop {
        let (mut stream, _) = listener.accept().await.unwrap();
        if let Some(request) = read_request(BufReader::new(&mut stream)).await {
            return (stream, request);
        }
    }
}

async fn read_request(reader: BufReader<&mut TcpStream>) -> Option<Seen> {
    let mut lines = reader.lines();
    let first = lines.next_line().await.ok()??;
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    lines.into_inner().read_exact(&mut body).await.ok()?;

    let mut words = first.split(' ');
    let (method, url) =
        (words.next()?, reqwest::Url::parse("http://localhost").ok()?.join(words.next()?).ok()?);
    let line = format!("{method} {}", url.path().trim_start_matches("/compute/v1/projects/"));
    let query = url.query_pairs().into_owned().collect();
    Some(Seen { line, query, headers, body: String::from_utf8(body).ok()?, at: Instant::now() })
}
