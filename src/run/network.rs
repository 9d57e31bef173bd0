//! The learner's addresses, credentials and join file.

use super::folder::Folder;
use crate::commands::train::Running;
use fitgrad_common::error::Context;
use fitgrad_common::{Result, spaces::Spec, work::Recipe};
use fitgrad_learner::cluster::fleet::Fleet;
use fitgrad_proto::join::{Credentials, Join};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;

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
pub(crate) struct Door {
    pub path: PathBuf,
    join: Join,
}

impl Door {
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
        seed: u64,
        environment: (Recipe, Spec),
    ) -> Result<(Fleet, Door)> {
        let kept = folder.path.join("credentials.toml");
        let credentials = match self.supplied.take() {
            Some(supplied) => supplied,
            None if kept.exists() => Credentials::read(&kept)?,
            None => Credentials::generate().and_then(|fresh| fresh.write(&kept).map(|()| fresh))?,
        };
        let door = Door {
            path: options.join.clone().unwrap_or_else(|| folder.path.join("join.toml")),
            join: credentials.join(self.advertised(options)),
        };
        let invitation = format!("run `fitgrad actor --join {}`", door.path.display());
        let fleet = Fleet::start((self.actors.0, self.metrics.0), &credentials, seed, environment, invitation.clone())?;
        door.join.write(&door.path)?;
        tracing::info!("run folder {}, metrics at http://{}/metrics", folder.path.display(), self.metrics.1);
        if options.actors.is_none() {
            tracing::info!("waiting for actors at {}: {invitation}", door.join.address);
        }
        Ok((fleet, door))
    }
}
