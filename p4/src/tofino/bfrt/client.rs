//! BF Runtime's gRPC calls, made from a thread that blocks.

use std::future::ready;
use std::io;
use std::net::SocketAddrV4;
use std::sync::mpsc;

use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::runtime::{Builder, Runtime};
use tokio_stream::StreamExt;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::messages::{
    self, BindRequest, Empty, Entity, Entry, GetConfigRequest, GetConfigResponse, Program,
    ReadRequest, ReadResponse, StreamRequest, StreamResponse, Subscribe, Update, WHOLE_DEVICE,
    WriteRequest,
};
use crate::Error;
use crate::backend::{CALL_TIMEOUT, connect};
use crate::error::cannot;

/// The driver takes each id once, so a second controller is refused. Its own tools use 0.
const CLIENT: u32 = 7786;
/// Updates in one request, which comes to about 200 KB.
const BATCH: usize = 4096;
/// An answer may hold the compiled program.
const MAX_ANSWER_BYTES: usize = 1 << 30;

pub struct Client {
    runtime: Runtime,
    grpc: Grpc<Channel>,
    address: SocketAddrV4,
}

impl Client {
    pub fn connect(address: SocketAddrV4) -> Result<Self, Error> {
        let stream = connect("BF Runtime server", address, "is bf_switchd running there?")?;
        // A thread of its own answers the server's pings between calls.
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(cannot("start the gRPC client"))?;
        // A driver that has restarted has lost the jobs, so there is no second connection.
        let mut stream = Some(stream);
        let once = tower::service_fn(move |_| {
            let stream = stream.take().ok_or(io::ErrorKind::NotConnected.into());
            let stream = stream.and_then(|it| it.set_nonblocking(true).map(|()| it));
            ready(stream.and_then(tokio::net::TcpStream::from_std).map(TokioIo::new))
        });
        let endpoint = Endpoint::from_shared(format!("http://{address}"));
        let channel = runtime.block_on(async { endpoint?.connect_with_connector(once).await });
        let channel = channel.map_err(|error| lost(address, &error))?;
        let grpc = Grpc::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES);
        Ok(Self { runtime, grpc, address })
    }

    /// Opens the stream whose end tells each side that the other is gone. Returns what waits for that.
    pub fn subscribe(&self) -> Result<impl FnOnce() -> bool + Send + use<>, Error> {
        let subscribe = Some(Subscribe { notifications: Some(Empty {}), status: None });
        let requests = tokio_stream::once(StreamRequest { client: CLIENT, subscribe });
        let mut answers = self.wait("to take this controller", async {
            let requests = requests.chain(tokio_stream::pending());
            let mut answers = self.open::<_, StreamResponse>("StreamChannel", requests).await?;
            match answers.message().await?.and_then(|it| it.subscribe?.status) {
                Some(status) if status.code != 0 => {
                    Err(Status::new(status.code.into(), status.message))
                }
                _ => Ok(answers),
            }
        })?;
        let (end, ended) = mpsc::channel();
        self.runtime.spawn(async move {
            while let Ok(Some(_)) = answers.message().await {}
            let _ = end.send(());
        });
        Ok(move || ended.recv().is_ok())
    }

    pub fn programs(&self) -> Result<GetConfigResponse, Error> {
        let request = GetConfigRequest { client: CLIENT };
        let answers = self.call("to list its programs", "GetForwardingPipelineConfig", request)?;
        Ok(answers.into_iter().next().unwrap_or_default())
    }

    pub fn bind(&self, name: &str) -> Result<(), Error> {
        let programs = vec![Program { name: name.into(), schema: Vec::new() }];
        let (request, what) =
            (BindRequest { client: CLIENT, programs }, format!("to bind the program {name:?}"));
        self.call::<_, Empty>(&what, "SetForwardingPipelineConfig", request).map(drop)
    }

    /// The driver carries out a batch in order.
    pub fn write(&self, updates: &[Update]) -> Result<(), Error> {
        updates.chunks(BATCH).try_for_each(|batch| {
            let request =
                WriteRequest { target: WHOLE_DEVICE, client: CLIENT, updates: batch.into() };
            self.call::<_, Empty>("a write", "Write", request).map(drop)
        })
    }

    pub fn read(&self, entries: Vec<Entry>) -> Result<Vec<Entry>, Error> {
        let entities = entries.into_iter().map(|entry| Entity { entry }).collect();
        let request = ReadRequest { target: WHOLE_DEVICE, client: CLIENT, entities };
        let answers: Vec<ReadResponse> = self.call("a read", "Read", request)?;
        Ok(answers.into_iter().flat_map(|it| it.entities).map(|it| it.entry).collect())
    }

    /// On the wire, a unary call is a stream of one message each way.
    fn call<Q, A>(&self, what: &str, method: &str, request: Q) -> Result<Vec<A>, Error>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.wait(what, async {
            self.open(method, tokio_stream::once(request)).await?.collect().await
        })
    }

    async fn open<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        method: &str,
        requests: impl tokio_stream::Stream<Item = Q> + Send + 'static,
    ) -> Result<Streaming<A>, Status> {
        let path = format!("/bfrt_proto.BfRuntime/{method}").parse().expect("the path is ours");
        let mut grpc = self.grpc.clone();
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc.streaming(Request::new(requests), path, ProstCodec::default()).await?.into_inner())
    }

    /// `what` follows "refused".
    fn wait<T>(
        &self,
        what: &str,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Error> {
        let address = self.address;
        let answer =
            self.runtime.block_on(async { tokio::time::timeout(CALL_TIMEOUT, call).await });
        let seconds = CALL_TIMEOUT.as_secs();
        let late =
            |_| Error::Switch(format!("BF Runtime at {address} gave no answer in {seconds} s"));
        answer.map_err(late)?.map_err(|status| match std::error::Error::source(&status) {
            Some(cause) => lost(address, cause),
            None => {
                let hint = match status.code() {
                    Code::AlreadyExists => "; is another controller running?",
                    _ => "",
                };
                let why = reason(&status);
                Error::Switch(format!("BF Runtime at {address} refused {what}: {why}{hint}"))
            }
        })
    }
}

fn lost(address: SocketAddrV4, error: &dyn std::error::Error) -> Error {
    let mut cause = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    Error::Switch(format!(
        "lost the connection to BF Runtime at {address}: {cause}; is that bf_switchd's gRPC port?"
    ))
}

/// Why the first update that failed did so, or else the call.
fn reason(status: &Status) -> String {
    let details = messages::Status::decode(status.details()).unwrap_or_default().details;
    let first = details.into_iter().filter_map(|it| it.error).find(|error| error.code != 0);
    let reason = first.map_or_else(|| status.message().into(), |error| error.message);
    if reason.is_empty() { status.code().to_string() } else { reason.trim().into() }
}
