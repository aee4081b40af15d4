//! A BF Runtime server that enforces a `bfrt.json`, and forwards nothing.

mod protobuf;
pub mod schema;
mod tables;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use self::protobuf::{Message, message};
pub use self::tables::{Entries, Tables};

const PROGRAM: &str = "summing";
const INVALID_ARGUMENT: u8 = 3;
const ALREADY_EXISTS: u8 = 6;

#[derive(Default)]
pub struct State {
    pub tables: Tables,
    /// The subscribed client, and whether it has bound the program.
    pub client: Option<(u64, bool)>,
    /// The updates in each write.
    pub batches: Vec<usize>,
    /// If set, why every write fails.
    pub refusal: Option<&'static str>,
}

/// Stops when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

impl Server {
    pub fn start(program: Value) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::<Mutex<State>>::default());
        state.lock().unwrap().tables.schemas = vec![program, schema::driver()];
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                tokio::spawn(async move {
                    let mut connection = h2::server::handshake(stream).await.unwrap();
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        tokio::spawn(serve(state.clone(), request, respond));
                    }
                });
            }
        });
        Self { address, state, _runtime: runtime }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

async fn serve(
    state: Arc<Mutex<State>>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Option<()> {
    let method = request.uri().path().strip_prefix("/bfrt_proto.BfRuntime/")?.to_owned();
    let (mut body, mut bytes) = (request.into_body(), Vec::new());
    // A message follows a flag and its length.
    while bytes.len() < 5
        || bytes.len() < 5 + u32::from_be_bytes(*bytes[1..].first_chunk()?) as usize
    {
        let more = body.data().await?.ok()?;
        body.flow_control().release_capacity(more.len()).ok()?;
        bytes.extend(more);
    }
    let answer = state.lock().unwrap().call(&method, &Message(bytes.split_off(5)));
    let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    let mut stream = respond.send_response(head, false).ok()?;
    let (code, why) = match answer {
        Ok(Message(answer)) => {
            let length = (answer.len() as u32).to_be_bytes();
            let sent = stream.send_data([&[0], &length[..], &answer].concat().into(), false);
            if method == "StreamChannel" {
                while let Some(Ok(_)) = body.data().await {}
                state.lock().unwrap().client = None;
            }
            sent.ok().map(|()| (0, String::new()))?
        }
        Err(refusal) => refusal,
    };
    let trailers = [("grpc-status", code.to_string()), ("grpc-message", why)];
    let trailers = trailers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    stream.send_trailers(HeaderMap::from_iter(trailers)).ok()
}

impl State {
    fn call(&mut self, method: &str, request: &Message) -> Result<Message, (u8, String)> {
        if method != "StreamChannel" {
            return self.unary(method, request).map_err(|why| (INVALID_ARGUMENT, why));
        }
        if self.client.is_some() {
            return Err((ALREADY_EXISTS, "that client is connected".into()));
        }
        self.client = Some((request.number(1), false));
        Ok(message().with(1, message().with(4, message())))
    }

    fn unary(&mut self, method: &str, request: &Message) -> Result<Message, String> {
        let client = self.client.as_mut().filter(|it| it.0 == request.number(2));
        let (_, is_bound) = client.ok_or("that client has not subscribed")?;
        match method {
            "GetForwardingPipelineConfig" => {
                let program = |name: &str, schema: &str| message().with(1, name).with(2, schema);
                let [ours, driver] = [0, 1].map(|it| self.tables.schemas[it].to_string());
                let programs = message().with(1, program("other", r#"{"tables": []}"#));
                Ok(programs.with(1, program(PROGRAM, &ours)).with(2, message().with(1, driver)))
            }
            "SetForwardingPipelineConfig" => {
                *is_bound = request.number(3) == 0 && request.at(&[6, 1]).0 == PROGRAM.as_bytes();
                is_bound.then(message).ok_or("that binds no program".into())
            }
            _ if !*is_bound => Err("the client has bound no program".into()),
            _ if request.at(&[1]).number(2) != 0xffff => Err("the tables span all pipes".into()),
            "Write" => {
                self.refusal.map_or(Ok(()), Err)?;
                self.batches.push(request.all(3).len());
                request.all(3).iter().try_for_each(|update| self.tables.write(update))?;
                Ok(message())
            }
            "Read" => request.all(3).iter().try_fold(message(), |answer, entity| {
                let entries = self.tables.read(&entity.at(&[1]))?.into_iter();
                Ok(entries.fold(answer, |answer, entry| answer.with(1, message().with(1, entry))))
            }),
            _ => Err(format!("there is no method {method}")),
        }
    }
}
