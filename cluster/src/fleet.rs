//! The actors, as the learner sees them: it asks for a round or a window, and they go on working while it learns.

mod resident;

pub use resident::Resident;

use crate::dispatch::{Assignment, Dispatcher, Notice, Terms};
use crate::feeder::Feeder;
use crate::metrics::{self as names, Metrics};
use crate::server::{Event, Registry, serve};
use crate::sockets::admitted;
use crate::waiting::Waiting;
use bytes::Bytes;
use fitgrad_common::error::{Context, listed};
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::Widths;
use fitgrad_common::spaces::Spec;
use fitgrad_common::work::Recipe;
use fitgrad_common::{Error, Result, refuse};
use fitgrad_learner::halt::Halt;
use fitgrad_learner::progress::Collected;
use fitgrad_learner::stream::{Stream, Window};
use fitgrad_learner::training::Round;
use fitgrad_proto::frames::{self, MESSAGE_BYTES};
use fitgrad_proto::join::Credentials;
use fitgrad_proto::messages::{Command, Report};
use std::net::TcpListener;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use tokio::{runtime::Runtime, sync::mpsc};

/// The most reports that wait for the learner.
const INBOX: usize = 64;
/// How often the caller gets a turn while it waits.
const TICK: Duration = Duration::from_millis(50);
/// After this long without a step the learner says what it is waiting for, and again at doubling intervals.
const SILENCE: Duration = Duration::from_secs(3);
/// A longer gap between two turns is the learner's own, as when it was frozen, and counts against no actor.
const LONGEST_TURN: Duration = Duration::from_millis(500);
/// The stack of an update's thread, which is that of a main one.
const STACK_BYTES: usize = 8 << 20;

/// Is asked now and then, and says whether to go on.
pub type GoOn<'a> = &'a mut dyn FnMut() -> Result<bool>;

/// What a [`Fleet`] is made of.
pub struct Charter<'a> {
    /// Where actors connect.
    pub actors: TcpListener,
    /// Where metrics are scraped.
    pub metrics: TcpListener,
    /// What actors must show, and are shown.
    pub credentials: &'a Credentials,
    /// The environment, and what it must declare.
    pub environment: (Recipe, Spec),
    /// What the dispatcher needs.
    pub terms: Terms,
    /// The episodes in flight.
    pub parallel: u32,
    /// The actors that this process starts itself.
    pub children: u32,
    /// How an actor joins, for the message of a learner that has none.
    pub invitation: String,
}

/// The server, and the actors that have joined it.
pub struct Fleet {
    /// Those that it serves.
    pub metrics: Metrics,
    /// Who has been waiting for whom.
    pub waiting: Waiting,
    events: mpsc::Receiver<Event>,
    sender: mpsc::Sender<Event>,
    runtime: Runtime,
    registry: Registry,
    dispatcher: Dispatcher,
    feeder: Option<Feeder>,
    spec: Spec,
    widths: Widths,
    setup: Bytes,
    /// The messages of the policies that have been sent, while they are in use.
    policies: Vec<(Weak<Policy>, Bytes)>,
    /// The dispatcher's time, the last moment that it was moved on, and its last tick.
    now: Duration,
    moved: Instant,
    ticked: Duration,
    /// When any actor last reported.
    heard: Duration,
    parallel: u32,
    /// The most actors that it has said it cannot use.
    surplus: usize,
    /// What went wrong during an update.
    fault: Option<Error>,
    invitation: String,
    resident: Option<resident::Seat>,
}

impl Fleet {
    /// Starts serving.
    pub fn start(charter: Charter) -> Result<Self> {
        let spec = charter.environment.1.clone();
        let setup = Command::Setup(charter.terms.seed, Box::new(charter.environment)).encode(&spec.spaces);
        if setup.len() > MESSAGE_BYTES {
            refuse!("the environment takes {} bytes to send, and the limit is {MESSAGE_BYTES}", setup.len());
        }
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().or_fail("cannot start the network thread")?;
        let (sender, events) = mpsc::channel(INBOX);
        let (registry, metrics) = (Registry::default(), Metrics::default());
        let entered = runtime.enter();
        let adopt = |listener: TcpListener| {
            listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener)).or_fail("cannot listen")
        };
        metrics.serve(adopt(charter.metrics)?);
        metrics.count(names::FAILED, charter.terms.failed);
        let connections = admitted(adopt(charter.actors)?, charter.children.into(), metrics.clone());
        serve(connections, charter.credentials, registry.clone(), sender.clone(), metrics.clone())?;
        drop(entered);
        Ok(Self {
            metrics,
            waiting: Waiting::default(),
            events,
            sender,
            runtime,
            registry,
            dispatcher: Dispatcher::new(charter.terms),
            feeder: None,
            spec,
            widths: charter.terms.widths,
            setup,
            policies: Vec::new(),
            now: Duration::ZERO,
            moved: Instant::now(),
            ticked: Duration::ZERO,
            heard: Duration::ZERO,
            parallel: charter.parallel,
            surplus: 0,
            fault: None,
            invitation: charter.invitation,
            resident: None,
        })
    }

    /// Queues a message. An actor whose queue is full has stopped reading, and its order will be given to another.
    fn send(&self, actor: u64, message: Bytes) {
        if let Some(peer) = self.registry.get(&actor) {
            _ = frames::split(message).try_for_each(|frame| peer.outbox.try_send(frame));
        }
    }

    fn command(&self, actor: u64, command: Command) {
        self.send(actor, command.encode(&self.spec.spaces));
    }

    /// Sends `policy`, unless the actor has it. So an idle actor costs nothing.
    fn equip(&mut self, actor: u64, policy: Arc<Policy>) {
        let own = Arc::downgrade(&policy);
        if self.registry.get_mut(&actor).is_none_or(|mut peer| std::mem::replace(&mut peer.policy, own.clone()).ptr_eq(&own)) {
            return;
        }
        self.policies.retain(|(known, _)| known.strong_count() > 0);
        let place = self.policies.iter().position(|(known, _)| known.ptr_eq(&own)).unwrap_or_else(|| {
            self.policies.push((own, Command::Policy(policy).encode(&self.spec.spaces)));
            self.policies.len() - 1
        });
        self.send(actor, self.policies[place].1.clone());
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events
            .try_recv()
            .ok()
            .or_else(|| self.runtime.block_on(async { tokio::time::timeout(TICK, self.events.recv()).await.ok()? }))
    }

    /// Moves the dispatcher's time on, for a learner that `is_waiting` or else is at work.
    fn pass_time(&mut self, is_waiting: bool) {
        let (all, idle) = self.dispatcher.headcount();
        let passed = std::mem::replace(&mut self.moved, Instant::now()).elapsed().min(LONGEST_TURN);
        self.now += passed;
        self.waiting.add(passed, is_waiting, idle as f64 / all.max(1) as f64);
    }

    /// Gives out what orders it can, carries out any of the resident's, and takes one event if any comes soon.
    fn turn(&mut self, is_waiting: bool, go_on: GoOn) -> Result<()> {
        let mut own = None;
        while let Some(assignment) = self.dispatcher.assign(self.now) {
            if assignment.actor == resident::ID {
                own = Some(assignment);
                continue;
            }
            let Assignment { actor, order, placement, policy } = assignment;
            self.equip(actor, policy);
            self.command(actor, Command::Order(order, placement));
        }
        let event = if own.is_some() { self.events.try_recv().ok() } else { self.next_event() };
        let worked = own.map_or(Ok(()), |assignment| self.work_here(assignment, is_waiting, go_on));
        self.pass_time(is_waiting);
        let taken = match event {
            Some(Event::Joined(actor, crash)) => {
                self.send(actor, self.setup.clone());
                let name = self.registry.get(&actor).map_or_else(String::new, |peer| peer.name.clone());
                self.dispatcher.join(actor, name, crash)
            }
            Some(Event::Left(actor)) => self.dismiss(actor),
            Some(Event::Message(actor, message)) => self.receive(actor, message),
            Some(Event::Learned) | None => Ok(()),
        };
        if self.now >= self.ticked + TICK {
            self.tick();
        }
        std::mem::take(&mut self.dispatcher.notices).into_iter().for_each(|notice| self.take_notice(notice));
        if let Some(feeder) = &mut self.feeder {
            feeder.feed(&mut self.dispatcher.ledger);
        }
        worked.and(taken)
    }

    fn tick(&mut self) {
        self.ticked = self.now;
        for actor in self.dispatcher.tick(self.now) {
            self.metrics.count(names::RESTARTS, 1);
            self.command(actor, Command::Restart);
        }
        self.metrics.set(names::ACTORS, self.dispatcher.headcount().0 as f64);
        self.metrics.set(names::LEARNER_WAITING, self.waiting.learner);
        self.metrics.set(names::ACTORS_WAITING, self.waiting.actors);
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Reissued => self.metrics.count(names::REISSUED, 1),
            Notice::Failed(words) => {
                self.metrics.count(names::REJECTED, 1);
                tracing::warn!("{words}");
            }
            Notice::Replaced(words) => {
                self.metrics.count(names::FAILED, 1);
                tracing::warn!("{words}");
            }
            Notice::Refused(words) => {
                self.metrics.count(names::REFUSED, 1);
                tracing::warn!("{words}");
            }
            Notice::Diverged(words) => tracing::warn!("{words}"),
        }
    }

    fn dismiss(&mut self, actor: u64) -> Result<()> {
        self.registry.remove(&actor);
        self.dispatcher.leave(actor)
    }

    fn receive(&mut self, actor: u64, message: Bytes) -> Result<()> {
        self.metrics.count(names::BYTES, message.len() as u64);
        self.heard = self.now;
        match Report::decode(message, &self.spec) {
            Ok(report) => self.dispatcher.deliver(actor, report, self.now),
            Err(cause) => {
                let name = self.registry.get(&actor).map_or_else(String::new, |peer| peer.name.clone());
                self.take_notice(Notice::Failed(format!("actor {name} sent {cause}, and was dropped")));
                self.dismiss(actor)
            }
        }
    }

    /// Serves the actors until `found` has what is wanted, which keeps this many episodes `in_flight`.
    fn wait_for<T>(&mut self, in_flight: u32, go_on: GoOn, found: impl Fn(&mut Self) -> Option<T>) -> Result<T> {
        self.fault.take().map_or(Ok(()), Err)?;
        let (since, mut patience) = (self.now, SILENCE);
        loop {
            let actors = self.dispatcher.headcount().0;
            if actors > in_flight.max(self.parallel) as usize && actors >= 2 * self.surplus {
                self.surplus = actors;
                tracing::warn!(
                    "{actors} actors are more than the learner can use with --parallel {}; raise it to keep them busy",
                    self.parallel
                );
            }
            if let Some(found) = found(self) {
                return Ok(found);
            }
            self.turn(true, go_on)?;
            if !go_on()? {
                return Err(Error::Interrupted);
            }
            let silent = self.now - self.heard.max(since);
            if silent < SILENCE {
                patience = SILENCE;
            } else if silent > patience {
                patience *= 2;
                self.explain_silence();
            }
        }
    }

    /// Collects `round`.
    pub fn round(&mut self, round: Round, go_on: GoOn) -> Result<Collected> {
        let order = round.order;
        self.metrics.set(names::LAG, 0.0);
        self.dispatcher.ledger.post(round.into());
        self.wait_for(order.count, go_on, |fleet| fleet.dispatcher.ledger.take(order.first))
    }

    /// Collects the next window of `stream`, for a learner that has made this many `updates`.
    pub fn window(&mut self, stream: &Stream, updates: u64, go_on: GoOn) -> Result<Window> {
        self.feeder.take_if(|_| stream.windows == 0);
        let feeder = self.feeder.get_or_insert_with(|| Feeder::new(stream, self.widths));
        feeder.follow(stream, &mut self.dispatcher.ledger);
        self.metrics.set(names::LAG, (updates - stream.plans[0].version) as f64);
        self.wait_for(0, go_on, |fleet| fleet.feeder.as_mut()?.window())
    }

    /// Runs an `update` on another thread, and serves the actors meanwhile. It is halted if `go_on` says no.
    pub fn during(&mut self, go_on: GoOn, update: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        let (halt, sender) = (Halt::default(), self.sender.clone());
        let (done, result) = std::sync::mpsc::channel();
        let own = halt.clone();
        let work = move || {
            _ = done.send(own.run(update));
            // If the queue is full, no turn is about to wait.
            _ = sender.try_send(Event::Learned);
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).or_fail("cannot start an update")?;
            loop {
                match self.turn(false, go_on).and_then(|()| go_on()) {
                    Ok(true) => {}
                    Ok(false) => halt.request(),
                    Err(fault) => _ = self.fault.get_or_insert(fault),
                }
                match result.try_recv() {
                    Err(std::sync::mpsc::TryRecvError::Empty) => {}
                    ended => return ended.or_fail("the update")?,
                }
            }
        })
    }

    fn explain_silence(&self) {
        let mut holders: Vec<_> = self.dispatcher.holders().collect();
        holders.sort_by_key(|(_, heard)| *heard);
        match listed(holders.iter().map(|(name, heard)| format!("{name} ({} s)", (self.now - *heard).as_secs()))) {
            holders if holders.is_empty() => tracing::warn!("waiting for an actor to join: {}", self.invitation),
            holders => tracing::warn!("waiting for episodes from {holders}; a simulator may be slow, or hung"),
        }
    }

    /// Tells the actors that the run is over, and gives them a moment to leave. While `linger` says so, it tells newcomers too.
    pub fn finish(mut self, linger: impl Fn() -> bool) {
        self.metrics.set(names::FINISHED, 1.0);
        let deadline = Instant::now() + Duration::from_millis(500);
        let all: Vec<u64> = self.registry.iter().map(|peer| *peer.key()).collect();
        all.into_iter().for_each(|actor| self.command(actor, Command::Finish));
        while !self.registry.is_empty() && Instant::now() < deadline || linger() {
            match self.next_event() {
                Some(Event::Joined(actor, _)) => self.command(actor, Command::Finish),
                Some(Event::Left(actor)) => _ = self.registry.remove(&actor),
                _ => {}
            }
            self.metrics.set(names::ACTORS, self.registry.len() as f64);
        }
    }
}
