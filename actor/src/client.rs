//! The gRPC client. A thread of its own keeps the connection, so a slow simulator still answers keepalive probes.

use crate::{environments::Host, leaving::Leaving, memory::Memory, rollout::Cadence, worker::Worker};
use fitgrad_common::error::Context;
use fitgrad_common::work::Recipe;
use fitgrad_common::{Error, Result, fail};
use fitgrad_proto::join::{Join, SERVER_NAME};
use fitgrad_proto::messages::{Answer, Command, Report};
use fitgrad_proto::{CRASH_KEY, Frame, KEEPALIVE, LearnerClient, NAME_KEY, VERSION, VERSION_KEY, WINDOW, frames};
use std::path::PathBuf;
use std::sync::{Arc, mpsc::Sender};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status, Streaming};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often an actor that is waiting to connect looks at whether it should leave.
const TICK: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a join file must say "finished" for an actor that never worked to believe it: a resume may be starting.
const GRACE: Duration = Duration::from_secs(5);
/// How long a simulator has to come back from its step once the connection has ended.
const LAST_STEP: Duration = Duration::from_secs(10);
/// How long a last report is given to reach the learner.
const FAREWELL: Duration = Duration::from_millis(300);

/// Whoever will start this actor again.
pub trait Supervisor: Send + Sync {
    /// The actor has reached a learner.
    fn joined(&self);

    /// Its simulator will not come back, so its process must end.
    fn abandon(&self);
}

/// An actor.
pub struct Client {
    /// The file that its learner writes.
    pub join_file: PathBuf,
    /// What the learner calls it.
    pub name: String,
    /// What makes its simulators.
    pub host: Host,
    /// What asks it to go.
    pub leaving: Leaving,
    /// Without one, it cannot get rid of a simulator that hangs or leaks.
    pub supervisor: Option<Arc<dyn Supervisor>>,
    /// How the last actor of this name crashed, if it did.
    pub crash: Option<String>,
}

/// Why an actor has stopped working.
#[derive(Clone, Copy, PartialEq)]
pub enum Departure {
    /// The run is over.
    Finished,
    /// It was asked to go, or needs a fresh process.
    Left,
}

/// Why a connection has ended before the run has.
enum Parting {
    Disconnected(Error),
    /// The actor cannot make the learner's environment, so trying again cannot help.
    Unfit(Error),
}

/// Works for the learner until its run ends or the actor must go, waiting and reconnecting as needed.
pub fn work(client: &mut Client) -> Result<Departure> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_all().build().or_fail("cannot start the network thread")?;
    let (join_file, leaving) = (&client.join_file.clone(), client.leaving.clone());
    let (mut pause, mut said, mut joined, started) = (Duration::from_millis(10), String::new(), false, Instant::now());
    while !leaving.is_set() {
        let waiting = if !join_file.exists() {
            format!("waiting for {} to appear", join_file.display())
        } else {
            let join = Join::read(join_file)?;
            if join.finished && (joined || started.elapsed() > GRACE) {
                return Ok(Departure::Finished);
            }
            let cause = match runtime.block_on(connect(&join, client)) {
                Ok((reports, commands)) => {
                    tracing::info!("{} joined the learner at {}", client.name, join.address);
                    client.crash = None;
                    client.supervisor.iter().for_each(|supervisor| supervisor.joined());
                    (pause, joined) = (Duration::from_millis(10), true);
                    match serve(&runtime, reports, commands, client) {
                        Ok(departure) => return Ok(departure),
                        Err(Parting::Unfit(cause)) => fail!("the learner at {} refused this actor: {cause}", join.address),
                        Err(Parting::Disconnected(cause)) => cause.to_string(),
                    }
                }
                Err(status) if is_refusal(&status) && Join::read(join_file)? == join && !join.finished => {
                    fail!("the learner at {} refused this actor: {}", join.address, status.message())
                }
                Err(status) => status.message().to_owned(),
            };
            format!("waiting for the learner at {}: {cause}", join.address)
        };
        if waiting != said {
            tracing::info!("{waiting}");
            said = waiting;
        }
        let due = Instant::now() + pause.mul_f64(0.5 + rand::random::<f64>());
        while !leaving.is_set() && Instant::now() < due {
            std::thread::sleep(TICK.min(due.saturating_duration_since(Instant::now())));
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Ok(Departure::Left)
}

/// Whether trying again cannot help.
fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition | Code::InvalidArgument)
}

/// The deepest cause of a transport error, whose own text says little.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

async fn connect(join: &Join, client: &Client) -> Result<(mpsc::Sender<Frame>, Streaming<Frame>), Status> {
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&join.certificate)).domain_name(SERVER_NAME);
    let endpoint = Endpoint::from_shared(format!("https://{}", join.address))
        .and_then(|endpoint| endpoint.tls_config(tls))
        .map_err(|error| {
            Status::invalid_argument(format!("the join file's address or certificate is wrong: {}", root_cause(&error)))
        })?
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_frame_size(frames::FRAME_BYTES as u32);
    let (reports, outgoing) = mpsc::channel(4);
    let mut request = Request::new(ReceiverStream::new(outgoing));
    let plain = |text: &String| text.chars().map(|c| if c.is_ascii_graphic() || c == ' ' { c } else { '_' }).collect::<String>();
    let always =
        [("authorization", format!("Bearer {}", join.token)), (VERSION_KEY, VERSION.to_owned()), (NAME_KEY, plain(&client.name))];
    for (key, value) in always.into_iter().chain(client.crash.iter().map(|cause| (CRASH_KEY, plain(cause)))) {
        let value = value.parse().map_err(|_| Status::invalid_argument("the join file's token is not plain text"))?;
        request.metadata_mut().insert(key, value);
    }
    let call = async {
        let channel = endpoint.connect().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
        LearnerClient::new(channel).work(request).await
    };
    let response = tokio::time::timeout(CONNECT_TIMEOUT, call).await.map_err(|_| Status::unavailable("it does not answer"))??;
    Ok((reports, response.into_inner()))
}

/// Passes commands to the simulator's thread, until the run ends or the connection does. It still hears them while that hangs.
async fn listen(
    mut commands: Streaming<Frame>,
    inbox: &Sender<Result<Command>>,
    reports: mpsc::Sender<Frame>,
    supervisor: Option<&dyn Supervisor>,
) -> Result<()> {
    let (mut joiner, mut spaces, mut first) = (frames::Joiner::default(), None, 0);
    loop {
        let frame = commands.message().await.map_err(|status| Error::Failure(root_cause(&status)))?;
        let Some(frame) = frame else { fail!("it closed the connection") };
        let Some(message) = joiner.push(frame)? else { continue };
        let command = Command::decode(message, spaces.as_ref())?;
        match (&command, supervisor) {
            (Command::Setup(_, environment), _) => spaces = Some(environment.1.spaces.clone()),
            (Command::Order(order, _), _) => first = order.first,
            (Command::Restart, Some(supervisor)) => {
                let part = Report { first, answer: Answer::Hung }.encode();
                _ = reports.try_send(Frame { part, last: true });
                tokio::time::sleep(FAREWELL).await;
                supervisor.abandon();
            }
            (Command::Finish, _) => return Ok(()),
            _ => {}
        }
        _ = inbox.send(Ok(command));
    }
}

/// Obeys commands until the actor departs, or the connection ends.
fn serve(
    runtime: &Runtime,
    reports: mpsc::Sender<Frame>,
    commands: Streaming<Frame>,
    client: &Client,
) -> Result<Departure, Parting> {
    let Client { leaving, supervisor, .. } = client;
    let (sender, inbox) = std::sync::mpsc::channel();
    let waker = sender.clone();
    leaving.wake_by(move || _ = waker.send(Ok(Command::Restart)));
    // This ends an order at its next step.
    let is_cut_off = Leaving::default();
    let listening = runtime.spawn({
        let (reports, supervisor, is_cut_off) = (reports.clone(), supervisor.clone(), is_cut_off.clone());
        async move {
            let ended = listen(commands, &sender, reports, supervisor.as_deref()).await;
            is_cut_off.set();
            _ = sender.send(ended.map(|()| Command::Finish));
            tokio::time::sleep(LAST_STEP).await;
            supervisor.iter().for_each(|supervisor| supervisor.abandon());
        }
    });
    let mut worker = Worker::new(is_cut_off.guard(leaving.guard(client.host.clone())), Cadence::default());
    let mut send = |report: Report| match leaving.is_set() || is_cut_off.is_set() {
        true => Err(Error::Interrupted),
        false => frames::split(report.encode()).try_for_each(|frame| reports.blocking_send(frame)).or_fail("cannot report"),
    };
    let mut memory = None;
    let departure = loop {
        if leaving.is_set() {
            break Ok(Departure::Left);
        }
        let command = match inbox.recv().or_fail("the connection").and_then(|command| command) {
            Ok(Command::Finish) => break Ok(Departure::Finished),
            Ok(command) => command,
            Err(cause) => break Err(Parting::Disconnected(cause)),
        };
        if matches!(&command, Command::Setup(_, environment) if matches!(environment.0, Recipe::Hosted(_))) {
            memory = supervisor.is_some().then(Memory::default);
        }
        let (is_order, simulators) = (matches!(command, Command::Order(..)), worker.simulators());
        // A failed send shows as an error from the listener, unless the run's end is waiting there.
        _ = worker.obey(command, &mut send);
        if let Some(cause) = worker.unfit().filter(|_| !leaving.is_set()) {
            std::thread::sleep(FAREWELL);
            break Err(Parting::Unfit(cause.clone()));
        }
        // A further simulator is no leak.
        if worker.simulators() > simulators {
            memory = memory.map(|_| Memory::default());
        }
        if let Some(mebibytes) = memory.as_mut().filter(|_| is_order).and_then(Memory::leaked) {
            tracing::warn!("actor {} has grown by {mebibytes} MiB; does the simulator leak?", client.name);
            std::thread::sleep(FAREWELL);
            break Ok(Departure::Left);
        }
    };
    drop(worker);
    listening.abort();
    departure
}
