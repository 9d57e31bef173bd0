//! The actors, as the learner's thread sees them: it asks for a round, and gets its episodes.

use super::dispatch::Dispatcher;
use super::metrics as names;
use super::server::{Event, Registry, serve};
use crate::training::Round;
use bytes::Bytes;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::error::{Context, listed};
use fitgrad_common::spaces::Spec;
use fitgrad_common::work::Recipe;
use fitgrad_common::{Error, Result, refuse};
use fitgrad_proto::frames::{self, MESSAGE_BYTES};
use fitgrad_proto::join::Credentials;
use fitgrad_proto::messages::{Command, Report};
use metrics::{counter, gauge};
use std::net::TcpListener;
use std::time::{Duration, Instant};
use tokio::{runtime::Runtime, sync::mpsc};

/// The most reports that wait for the learner.
const INBOX: usize = 64;
/// How often the caller gets a turn while it waits.
const TICK: Duration = Duration::from_millis(50);
/// After this long without an episode the learner says what it is waiting for, and again at doubling intervals.
const SILENCE: Duration = Duration::from_secs(3);

/// The server, and the actors that have joined it.
pub struct Fleet {
    events: mpsc::Receiver<Event>,
    runtime: Runtime,
    registry: Registry,
    dispatcher: Dispatcher,
    spec: Spec,
    setup: Bytes,
    started: Instant,
    /// How an actor joins, for the message of a learner that has none.
    invitation: String,
}

impl Fleet {
    /// Starts serving actors on `listener`, and metrics on `metrics`.
    pub fn start(
        (listener, metrics): (TcpListener, TcpListener),
        credentials: &Credentials,
        seed: u64,
        environment: (Recipe, Spec),
        invitation: String,
    ) -> Result<Self> {
        let (spec, setup) = (environment.1.clone(), Command::Setup(seed, Box::new(environment)).encode());
        if setup.len() > MESSAGE_BYTES {
            refuse!("the environment takes {} bytes to send, and the limit is {MESSAGE_BYTES}", setup.len());
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .or_fail("cannot start the network thread")?;
        let ((sender, events), registry, entered) = (mpsc::channel(INBOX), Registry::default(), runtime.enter());
        let adopt = |listener: TcpListener| {
            listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener)).or_fail("cannot listen")
        };
        names::serve(adopt(metrics)?);
        serve(adopt(listener)?, credentials, registry.clone(), sender)?;
        drop(entered);
        names::set_finished(false);
        Ok(Self {
            events,
            runtime,
            registry,
            dispatcher: Dispatcher::default(),
            spec,
            setup,
            started: Instant::now(),
            invitation,
        })
    }

    /// Queues a message. An actor whose queue is full has stopped reading, and its order will be given to another.
    fn send(&self, actor: u64, message: &Bytes) {
        if let Some(peer) = self.registry.get(&actor) {
            _ = frames::split(message.clone()).try_for_each(|frame| peer.outbox.try_send(frame));
        }
    }

    fn name(&self, actor: u64) -> String {
        self.registry.get(&actor).map_or_else(String::new, |peer| peer.name.clone())
    }

    fn next_event(&mut self, within: Duration) -> Option<Event> {
        self.events
            .try_recv()
            .ok()
            .or_else(|| self.runtime.block_on(async { tokio::time::timeout(within, self.events.recv()).await.ok()? }))
    }

    /// Collects `round`. `go_on` is asked now and then; if it says no, there are no episodes.
    pub fn collect(&mut self, round: Round, mut go_on: impl FnMut() -> Result<bool>) -> Result<Option<Episodes>> {
        let (version, parameters) = (round.version, Command::Parameters(round.version, round.policy).encode());
        self.dispatcher.begin(round.order, round.length);
        let (mut heard, mut patience) = (Instant::now(), SILENCE);
        loop {
            while let Some((actor, order)) = self.dispatcher.assign(self.started.elapsed()) {
                // Parameters go out with an actor's first order of a round, so an idle actor costs nothing.
                if self.registry.get_mut(&actor).is_some_and(|mut peer| peer.version.replace(version) != Some(version)) {
                    self.send(actor, &parameters);
                }
                self.send(actor, &Command::Order(order).encode());
            }
            counter!(names::REISSUED).increment(std::mem::take(&mut self.dispatcher.reissued));
            match self.next_event(TICK) {
                Some(Event::Joined(actor)) => {
                    self.send(actor, &self.setup);
                    self.dispatcher.join(actor);
                    gauge!(names::ACTORS).set(self.registry.len() as f64);
                }
                Some(Event::Left(actor)) => self.dismiss(actor)?,
                Some(Event::Message(actor, message)) => {
                    (heard, patience) = (Instant::now(), SILENCE);
                    self.receive(actor, message, version)?;
                    if let Some(episodes) = self.dispatcher.collect() {
                        return Ok(Some(episodes));
                    }
                }
                None => {}
            }
            if !go_on()? {
                return Ok(None);
            }
            if heard.elapsed() > patience {
                patience *= 2;
                self.explain_silence();
            }
        }
    }

    fn dismiss(&mut self, actor: u64) -> Result<()> {
        self.registry.remove(&actor);
        gauge!(names::ACTORS).set(self.registry.len() as f64);
        self.dispatcher.leave(actor)
    }

    fn receive(&mut self, actor: u64, message: Bytes, version: u64) -> Result<()> {
        counter!(names::BYTES).increment(message.len() as u64);
        let cause = match Report::decode(message, &self.spec) {
            Ok(report) => {
                gauge!(names::LAG).set(version.saturating_sub(report.version) as f64);
                let delivered = self.dispatcher.deliver(actor, report.first, report.episodes, self.started.elapsed());
                let Some(cause) = delivered.map_err(|cause| Error::Failure(format!("actor {}: {cause}", self.name(actor))))?
                else {
                    return Ok(());
                };
                format!("actor {}: {}", self.name(actor), cause.to_string().lines().last().unwrap_or_default())
            }
            Err(cause) => {
                let cause = format!("actor {} sent {cause}, and was dropped", self.name(actor));
                self.dismiss(actor)?;
                cause
            }
        };
        counter!(names::REJECTED).increment(1);
        tracing::warn!("{cause}");
        Ok(())
    }

    fn explain_silence(&self) {
        let now = self.started.elapsed();
        match listed(
            self.dispatcher.holders().map(|(actor, since)| format!("{} ({} s)", self.name(actor), (now - since).as_secs())),
        ) {
            holders if holders.is_empty() => tracing::warn!("waiting for an actor to join: {}", self.invitation),
            holders => tracing::warn!("waiting for episodes from {holders}; a simulator may be slow, or hung"),
        }
    }

    /// Tells the actors that the run is over, and gives them a moment to leave. While `linger` says so, it tells newcomers too.
    pub fn finish(mut self, linger: impl Fn() -> bool) {
        names::set_finished(true);
        let (finish, deadline) = (Command::Finish.encode(), Instant::now() + Duration::from_millis(500));
        self.registry.iter().map(|peer| *peer.key()).collect::<Vec<_>>().into_iter().for_each(|actor| self.send(actor, &finish));
        while !self.registry.is_empty() && Instant::now() < deadline || linger() {
            match self.next_event(TICK) {
                Some(Event::Joined(actor)) => self.send(actor, &finish),
                Some(Event::Left(actor)) => _ = self.registry.remove(&actor),
                _ => {}
            }
            gauge!(names::ACTORS).set(self.registry.len() as f64);
        }
    }
}
