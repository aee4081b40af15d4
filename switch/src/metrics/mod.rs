//! The Prometheus endpoint. It has a thread of its own, so a slow client never holds up a packet.

mod page;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use mio::Waker;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

pub(crate) use self::page::Snapshot;
use crate::Error;
use crate::bind::once_free;
use crate::error::cannot;

/// Clients served at once. One more ends the oldest, so idle ones cannot lock a scrape out.
const MAX_CLIENTS: usize = 256;
/// Bytes in a request's head.
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// How long a client may take, from connecting to having read the answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause after `accept` fails, as when the process is out of file descriptors.
const RETRY: Duration = Duration::from_millis(100);
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Metrics {
    address: SocketAddr,
    scrapes: Receiver<oneshot::Sender<Snapshot>>,
    /// The thread runs until the sender is dropped.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// How the endpoint asks the switch's thread for a snapshot.
#[derive(Clone)]
struct Source {
    scrapes: Sender<oneshot::Sender<Snapshot>>,
    waker: Arc<Waker>,
}

impl Metrics {
    pub fn serve(address: SocketAddr, waker: Arc<Waker>) -> Result<Self, Error> {
        let start = || {
            let listener = once_free(|| std::net::TcpListener::bind(address))?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let ((sender, scrapes), (stop, stopped)) = (channel(), oneshot::channel());
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = {
                let _inside = runtime.enter();
                TcpListener::from_std(listener)?
            };
            runtime.spawn(accept(listener, Source { scrapes: sender, waker }));
            let thread = std::thread::Builder::new().name("switchsum-http".into());
            let thread = thread.spawn(move || drop(runtime.block_on(stopped)))?;
            Ok(Self { address, scrapes, running: Some((stop, thread)) })
        };
        start().map_err(cannot(format!("serve metrics on {address}")))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers the scrapes that are waiting.
    pub fn answer(&self, snapshot: impl FnOnce() -> Snapshot) {
        let waiting: Vec<_> = self.scrapes.try_iter().collect();
        if !waiting.is_empty() {
            let snapshot = snapshot();
            waiting.into_iter().for_each(|scrape| drop(scrape.send(snapshot.clone())));
        }
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, source: Source) {
    let mut clients = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        clients.push_back(tokio::spawn(serve_client(stream, source.clone())));
        clients.retain(|client| !client.is_finished());
        if clients.len() > MAX_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
    }
}

async fn serve_client(stream: TcpStream, source: Source) {
    let service = service_fn(|request: hyper::Request<_>| {
        respond(request.method().clone(), request.uri().path().to_owned(), source.clone())
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_REQUEST_BYTES);
    let connection = http.serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(CLIENT_TIMEOUT, connection).await;
}

async fn respond(method: Method, path: String, source: Source) -> io::Result<Response<String>> {
    let response = Response::builder();
    match (method, &path[..]) {
        (Method::GET | Method::HEAD, "/metrics" | "/") => {
            let (reply, snapshot) = oneshot::channel();
            source.scrapes.send(reply).map_err(io::Error::other)?;
            source.waker.wake()?;
            let page = page::render(&snapshot.await.map_err(io::Error::other)?);
            response.header(CONTENT_TYPE, OPENMETRICS).body(page)
        }
        (Method::GET | Method::HEAD, _) => {
            response.status(StatusCode::NOT_FOUND).body("the metrics are at /metrics\n".into())
        }
        _ => {
            let response = response.status(StatusCode::METHOD_NOT_ALLOWED);
            response.header(ALLOW, "GET, HEAD").body(String::new())
        }
    }
    .map_err(io::Error::other)
}
