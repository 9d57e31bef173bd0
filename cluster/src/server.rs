//! The gRPC server. It only moves bytes: decoding and all numerical work happen on the learner's own thread.

use crate::metrics::{Metrics, REFUSED};
use crate::sockets::Counted;
use bytes::Bytes;
use dashmap::DashMap;
use fitgrad_common::Result;
use fitgrad_common::error::Context;
use fitgrad_common::policy::Policy;
use fitgrad_proto::join::Credentials;
use fitgrad_proto::learner_server::{Learner, LearnerServer};
use fitgrad_proto::{CRASH_KEY, DESCRIPTORS, Frame, KEEPALIVE, NAME_KEY, VERSION, VERSION_KEY, WINDOW, frames};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use subtle::ConstantTimeEq;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

/// The most actors at once.
const MOST_ACTORS: usize = 4096;
/// The most frames that wait for one actor: a setup, a policy and an order, each of the largest size.
const OUTBOX: usize = 2 * frames::MESSAGE_BYTES / frames::FRAME_BYTES + 8;

pub(super) enum Event {
    /// With how the last actor of its name crashed, if it did.
    Joined(u64, Option<String>),
    Message(u64, Bytes),
    Left(u64),
    /// The update has ended.
    Learned,
}

/// A connected actor.
pub(super) struct Peer {
    pub name: String,
    pub outbox: mpsc::Sender<Frame>,
    /// The policy that it has.
    pub policy: Weak<Policy>,
}

pub(super) type Registry = Arc<DashMap<u64, Peer>>;

struct Service {
    registry: Registry,
    events: mpsc::Sender<Event>,
    next: AtomicU64,
    metrics: Metrics,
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
            self.metrics.count(REFUSED, 1);
            let theirs = text(VERSION_KEY);
            return Err(Status::failed_precondition(format!(
                "the learner speaks protocol {VERSION} and the actor {theirs}; run one release of fitgrad on both"
            )));
        }
        if self.registry.len() >= MOST_ACTORS {
            return Err(Status::resource_exhausted(format!("the learner already has its limit of {MOST_ACTORS} actors")));
        }
        let (id, (outbox, outgoing)) = (self.next.fetch_add(1, Ordering::Relaxed), mpsc::channel(OUTBOX));
        self.registry.insert(id, Peer { name: text(NAME_KEY), outbox, policy: Weak::new() });
        let crash = request.metadata().contains_key(CRASH_KEY).then(|| text(CRASH_KEY));
        let (events, mut incoming) = (self.events.clone(), request.into_inner());
        tokio::spawn(async move {
            let (mut joiner, mut event) = (frames::Joiner::default(), Some(Event::Joined(id, crash)));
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

/// Serves `connections` until the runtime ends. Health checks are open; everything else needs the token.
pub(super) fn serve(
    connections: impl Stream<Item = std::io::Result<Counted>> + Send + 'static,
    credentials: &Credentials,
    registry: Registry,
    events: mpsc::Sender<Event>,
    metrics: Metrics,
) -> Result<()> {
    let refusals = metrics.clone();
    let expected = format!("Bearer {}", credentials.token);
    let guard = move |request: Request<()>| match request.metadata().get("authorization") {
        Some(given) if bool::from(given.as_bytes().ct_eq(expected.as_bytes())) => Ok(request),
        _ => {
            refusals.count(REFUSED, 1);
            Err(Status::unauthenticated("the token is missing or wrong; use the join file that this learner wrote"))
        }
    };
    // Most clients still ask for the older version of reflection.
    let reflection = || tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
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
        .add_service(InterceptedService::new(reflection().build_v1().or_fail("gRPC reflection")?, guard.clone()))
        .add_service(InterceptedService::new(reflection().build_v1alpha().or_fail("gRPC reflection")?, guard.clone()))
        .add_service(LearnerServer::with_interceptor(Service { registry, events, next: AtomicU64::new(0), metrics }, guard));
    tokio::spawn(router.serve_with_incoming(connections));
    Ok(())
}
