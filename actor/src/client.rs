//! The gRPC client. A thread of its own keeps the connection, so a slow simulator still answers keepalive probes.

use crate::{environments::Host, leaving::Leaving, worker::Worker};
use fitgrad_common::error::Context;
use fitgrad_common::{Error, Result, fail};
use fitgrad_proto::join::{Join, SERVER_NAME};
use fitgrad_proto::messages::Command;
use fitgrad_proto::{Frame, KEEPALIVE, LearnerClient, NAME_KEY, VERSION, VERSION_KEY, WINDOW, frames};
use std::path::Path;
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status, Streaming};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often an actor that is waiting looks at whether it should leave.
const TICK: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a join file must say "finished" for an actor that never worked to believe it: a resume may be starting.
const GRACE: Duration = Duration::from_secs(5);

/// Works for the learner that wrote `join_file` until its run ends or it is `leaving`, waiting and reconnecting as needed.
pub fn work(join_file: &Path, name: &str, host: &Host, leaving: &Leaving) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_all().build().or_fail("cannot start the network thread")?;
    let (mut pause, mut said, mut joined, started) = (Duration::from_millis(10), String::new(), false, Instant::now());
    while !leaving.is_set() {
        let waiting = if !join_file.exists() {
            format!("waiting for {} to appear", join_file.display())
        } else {
            let join = Join::read(join_file)?;
            if join.finished && (joined || started.elapsed() > GRACE) {
                return Ok(());
            }
            let cause = match runtime.block_on(connect(&join, name)) {
                Ok((reports, commands)) => {
                    tracing::info!("{name} joined the learner at {}", join.address);
                    (pause, joined) = (Duration::from_millis(10), true);
                    match serve(&runtime, reports, commands, leaving.guard(host.clone()), leaving) {
                        Ok(()) => return Ok(()),
                        Err(cause) => cause.to_string(),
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
    Ok(())
}

/// Whether trying again cannot help.
fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition | Code::InvalidArgument)
}

/// The deepest cause of a transport error, whose own text says little.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

async fn connect(join: &Join, name: &str) -> Result<(mpsc::Sender<Frame>, Streaming<Frame>), Status> {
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
    let name: String = name.chars().map(|c| if c.is_ascii_graphic() { c } else { '_' }).collect();
    for (key, value) in [("authorization", format!("Bearer {}", join.token)), (VERSION_KEY, VERSION.to_owned()), (NAME_KEY, name)]
    {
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

/// Obeys commands until the run ends, which is `Ok`, or the connection does.
fn serve(
    runtime: &Runtime,
    reports: mpsc::Sender<Frame>,
    mut commands: Streaming<Frame>,
    host: Host,
    leaving: &Leaving,
) -> Result<()> {
    let (mut worker, mut joiner) = (Worker::new(host), frames::Joiner::default());
    while !leaving.is_set() {
        let Ok(frame) = runtime.block_on(async { tokio::time::timeout(TICK, commands.message()).await }) else { continue };
        let frame = frame.map_err(|status| Error::Failure(root_cause(&status)))?;
        let Some(frame) = frame else { fail!("it closed the connection") };
        let Some(message) = joiner.push(frame)? else { continue };
        let command = Command::decode(message, worker.spaces())?;
        if let Command::Finish = command {
            return Ok(());
        }
        if let Some(report) = worker.obey(command).filter(|_| !leaving.is_set()) {
            // A failed send shows as an error at the next read, unless the run's end is waiting there.
            _ = frames::split(report.encode()).try_for_each(|frame| reports.blocking_send(frame));
        }
    }
    Ok(())
}
