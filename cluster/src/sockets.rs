//! Admits connections, up to as many as this process may have files for.

use crate::metrics::{Metrics, REFUSED};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::wrappers::TcpListenerStream;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::Connected;

/// The most connections at once, with or without the token.
const MOST_CONNECTIONS: u64 = 8192;
/// The files that are kept for checkpoints, scrapes and the like.
const OTHER_FILES: u64 = 64;
/// Refusals are logged at most this often.
const QUIET: Duration = Duration::from_secs(30);

/// Raises the limit on open files as far as is allowed and of use, and returns it.
fn raise_limit(wanted: u64) -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let raised = wanted.min(limit.maximum.unwrap_or(wanted));
    if limit.current.is_some_and(|current| current < raised) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    }
    getrlimit(Resource::Nofile).current.unwrap_or(wanted)
}

/// The connections to `listener` that leave room for other files, and for one to each of this many `children`.
pub(super) fn admitted(listener: TcpListener, children: u64, metrics: Metrics) -> impl Stream<Item = std::io::Result<Counted>> {
    let files = raise_limit(MOST_CONNECTIONS + OTHER_FILES + children);
    let most = files.saturating_sub(OTHER_FILES + children).clamp(1, MOST_CONNECTIONS);
    let (permits, mut said) = (Arc::new(Semaphore::new(most as usize)), None::<Instant>);
    TcpListenerStream::new(listener).filter_map(move |stream| {
        let stream = stream.inspect_err(|_| std::thread::sleep(Duration::from_millis(10))).ok()?;
        stream.set_nodelay(true).ok()?;
        let Ok(permit) = permits.clone().try_acquire_owned() else {
            metrics.count(REFUSED, 1);
            if said.is_none_or(|said| said.elapsed() > QUIET) {
                said = Some(Instant::now());
                let remedy = if most < MOST_CONNECTIONS { "; raise the hard limit, as with `ulimit -Hn`" } else { "" };
                tracing::warn!(
                    "refusing connections: the learner has its limit of {most}, with {files} open files allowed{remedy}"
                );
            }
            return None;
        };
        Some(Ok(Counted { stream, _permit: permit }))
    })
}

/// A connection that counts against the limit while it lives.
pub(super) struct Counted {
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
