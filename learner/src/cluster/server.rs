//! The gRPC server. It only moves bytes: decoding and all numerical work happen on the learner's own thread.

use bytes::Bytes;
use dashmap::DashMap;
use fitgrad_common::Result;
use fitgrad_common::error::Context;
use fitgrad_proto::join::Credentials;
use fitgrad_proto::learner_server::{Learner, LearnerServer};
use fitgrad_proto::{DESCRIPTORS, Frame, KEEPALIVE, NAME_KEY, VERSION, VERSION_KEY, WINDOW, frames};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{self, Poll};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::{ReceiverStream, TcpListenerStream};
use tokio_stream::{Stream, StreamExt};
use tonic::transport::{Identity, Server, ServerTlsConfig, server::Connected};
use tonic::{Request, Response, Status, Streaming};

/// The most actors at once.
const MOST_ACTORS: usize = 4096;
/// The most connections at once, with or without the token.
const MOST_CONNECTIONS: usize = 8192;
/// The most frames that wait for one actor: a setup, parameters and an order, each of the largest size.
const OUTBOX: usize = 2 * frames::MESSAGE_BYTES / frames::FRAME_BYTES + 8;

pub(super) enum Event {
    Joined(u64),
    Message(u64, Bytes),
    Left(u64),
}

/// A connected actor.
pub(super) struct Peer {
    pub name: String,
    pub outbox: mpsc::Sender<Frame>,
    /// The version of the parameters that it has.
    pub version: Option<u64>,
}

pub(super) type Registry = Arc<DashMap<u64, Peer>>;

struct Service {
    registry: Registry,
    events: mpsc::Sender<Event>,
    next: AtomicU64,
}

#[tonic::async_trait]
impl Learner for Service {
    type WorkStream = Pin<Box<dyn Stream<Item = Result<Frame, Status>> + Send>>;

    async fn work(&self, request: Request<Streaming<Frame>>) -> Result<Response<Self::WorkStream>, Status> {
        let text = |key| {
            request
                .metadata()
                .get(key)
                .and_then(|value| value.to_str().ok())
                .unwrap_or("unknown")
                .chars()
                .take(80)
                .collect::<String>()
        };
        if text(VERSION_KEY) != VERSION {
            metrics::counter!(super::metrics::REFUSED).increment(1);
            let theirs = text(VERSION_KEY);
            return Err(Status::failed_precondition(format!(
                "the learner speaks protocol {VERSION} and the actor {theirs}; run one release of fitgrad on both"
            )));
        }
        if self.registry.len() >= MOST_ACTORS {
            return Err(Status::resource_exhausted(format!("the learner already has its limit of {MOST_ACTORS} actors")));
        }
        let (id, (outbox, outgoing)) = (self.next.fetch_add(1, Ordering::Relaxed), mpsc::channel(OUTBOX));
        self.registry.insert(id, Peer { name: text(NAME_KEY), outbox, version: None });
        let (events, mut incoming) = (self.events.clone(), request.into_inner());
        tokio::spawn(async move {
            let (mut joiner, mut event) = (frames::Joiner::default(), Some(Event::Joined(id)));
            loop {
                if let Some(event) = event.take() {
                    // The queue is bounded, so an actor that sends faster than the learner reads is held back here.
                    _ = events.send(event).await;
                }
                let Ok(Some(frame)) = incoming.message().await else { break };
                let Ok(message) = joiner.push(frame) else { break };
                event = message.map(|message| Event::Message(id, message));
            }
            _ = events.send(Event::Left(id)).await;
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(outgoing).map(Ok))))
    }
}

/// Serves on `listener` until the runtime ends. Health checks are open; everything else needs the token.
pub(super) fn serve(
    listener: TcpListener,
    credentials: &Credentials,
    registry: Registry,
    events: mpsc::Sender<Event>,
) -> Result<()> {
    let expected = format!("Bearer {}", credentials.token);
    let guard = move |request: Request<()>| match request.metadata().get("authorization") {
        Some(given) if bool::from(given.as_bytes().ct_eq(expected.as_bytes())) => Ok(request),
        _ => {
            metrics::counter!(super::metrics::REFUSED).increment(1);
            Err(Status::unauthenticated("the token is missing or wrong; use the join file that this learner wrote"))
        }
    };
    let reflection = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS).build_v1();
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(&credentials.certificate, &credentials.key)).timeout(KEEPALIVE);
    let router = Server::builder()
        .tls_config(tls)
        .or_refuse("the certificate or its key is not usable")?
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_frame_size(frames::FRAME_BYTES as u32)
        .max_concurrent_streams(8)
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(tonic::service::interceptor::InterceptedService::new(reflection.or_fail("gRPC reflection")?, guard.clone()))
        .add_service(LearnerServer::with_interceptor(Service { registry, events, next: AtomicU64::new(0) }, guard));
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let admit = move |stream: std::io::Result<TcpStream>| {
        let stream = stream.inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(10))).ok()?;
        stream.set_nodelay(true).ok()?;
        Some(Ok::<_, std::io::Error>(Counted { stream, _permit: permits.clone().try_acquire_owned().ok()? }))
    };
    tokio::spawn(router.serve_with_incoming(TcpListenerStream::new(listener).filter_map(admit)));
    Ok(())
}

/// A connection that counts against the limit while it lives.
struct Counted {
    stream: TcpStream,
    _permit: OwnedSemaphorePermit,
}

impl Connected for Counted {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Counted {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut task::Context, buffer: &mut ReadBuf) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut task::Context, bytes: &[u8]) -> Poll<std::io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut task::Context,
        parts: &[std::io::IoSlice],
    ) -> Poll<std::io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut task::Context) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut task::Context) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
