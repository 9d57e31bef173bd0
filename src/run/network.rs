//! The learner's addresses, credentials and join file.

use super::folder::Folder;
use crate::options::train::Running;
use fitgrad_cluster::dispatch::Terms;
use fitgrad_cluster::fleet::{Charter, Fleet};
use fitgrad_common::error::Context;
use fitgrad_common::segments::Widths;
use fitgrad_common::{Result, refuse, work::Recipe};
use fitgrad_learner::{problem::Problem, training::Training};
use fitgrad_proto::join::{Credentials, Join};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

pub(crate) fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// The ports, bound and not yet served.
pub(crate) struct Network {
    actors: (TcpListener, SocketAddr),
    metrics: (TcpListener, SocketAddr),
    supplied: Option<Credentials>,
}

/// The join file.
pub(crate) struct JoinFile {
    pub path: PathBuf,
    join: Join,
}

impl JoinFile {
    fn path(options: &Running, folder: &Folder) -> PathBuf {
        options.join.clone().unwrap_or_else(|| folder.path.join("join.toml"))
    }

    /// Takes back an earlier run's word that it is over, so that actors wait while that is restored. Returns the file if it did.
    pub(crate) fn reopen(options: &Running, folder: &Folder) -> Option<Self> {
        let path = Self::path(options, folder);
        let join = Join { finished: false, ..Join::read(&path).ok().filter(|join| join.finished)? };
        join.write(&path).ok().map(|()| Self { path, join })
    }

    /// Tells actors that come back too late that the run is over.
    pub(crate) fn close(self) -> Result<()> {
        Join { finished: true, ..self.join }.write(&self.path)
    }
}

fn bind(flag: &str, address: &str) -> Result<(TcpListener, SocketAddr)> {
    let addresses: Vec<SocketAddr> =
        address.to_socket_addrs().or_refuse(format_args!("--{flag} {address} must be HOST:PORT"))?.collect();
    let bound = TcpListener::bind(&addresses[..]).and_then(|listener| listener.local_addr().map(|address| (listener, address)));
    bound.or_fail(format_args!("cannot listen on --{flag} {address} (choose another port, or 0 for any)"))
}

impl Network {
    pub(crate) fn bind(options: &Running) -> Result<Self> {
        // An empty file is one that `mktemp` has reserved.
        let is_other =
            |path: &&PathBuf| path.metadata().is_ok_and(|found| !found.is_file() || found.len() > 0) && !Join::is_at(path);
        if let Some(path) = options.join.as_ref().filter(is_other) {
            refuse!(
                "--join {} is there already, and is not a join file; it would be overwritten, so name another",
                path.display()
            );
        }
        let supplied = options.credentials.as_deref().map(Credentials::read).transpose()?;
        Ok(Self { actors: bind("listen", &options.listen)?, metrics: bind("metrics", &options.metrics)?, supplied })
    }

    fn advertised(&self, options: &Running) -> String {
        let own = self.actors.1;
        match &options.advertise {
            Some(address) if address.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{address}]:{}", own.port()),
            Some(address) if address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => address.clone(),
            Some(host) => format!("{host}:{}", own.port()),
            None if own.ip().is_unspecified() => format!("{}:{}", host_name(), own.port()),
            None => own.to_string(),
        }
    }

    /// Starts serving, and writes the join file. A folder keeps its credentials, so that waiting actors can return.
    pub(crate) fn open(
        mut self,
        options: &Running,
        folder: &Folder,
        recipe: Recipe,
        problem: &Problem,
        training: &Training,
    ) -> Result<(Fleet, JoinFile)> {
        let kept = folder.path.join("credentials.toml");
        let credentials = match self.supplied.take() {
            Some(supplied) => supplied,
            None if kept.exists() => Credentials::read(&kept)?,
            None => Credentials::generate().and_then(|fresh| fresh.write(&kept).map(|()| fresh))?,
        };
        let join_file = JoinFile { path: JoinFile::path(options, folder), join: credentials.join(self.advertised(options)) };
        let invitation = format!("run `fitgrad actor --join {}`", join_file.path.display());
        let terms = Terms {
            seed: problem.settings.seed,
            widths: Widths::of(&problem.spec),
            actors: options.actors.map_or(problem.settings.parallel as usize, |count| count.0 as usize),
            step_timeout: options.step_timeout.map(|seconds| Duration::from_secs_f64(seconds.0.min(1e9))),
            arrived: training.clock().episodes,
            failed: training.failures().count,
        };
        let fleet = Fleet::start(Charter {
            actors: self.actors.0,
            metrics: self.metrics.0,
            credentials: &credentials,
            environment: (recipe, problem.spec.clone()),
            terms,
            parallel: problem.settings.parallel,
            children: options.actors.map_or(0, |count| count.0 as u32),
            invitation: invitation.clone(),
        })?;
        join_file.join.write(&join_file.path)?;
        tracing::info!("run folder {}, metrics at http://{}/metrics", folder.path.display(), self.metrics.1);
        if options.actors.is_none() {
            tracing::info!("waiting for actors at {}: {invitation}", join_file.join.address);
        }
        Ok((fleet, join_file))
    }
}
