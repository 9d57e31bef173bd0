//! Credentials, and the join file that takes them to actors.

use fitgrad_common::disk::atomic_private;
use fitgrad_common::error::Context;
use fitgrad_common::{Error, Result, refuse};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{io::Write, path::Path};

/// The name in the learner's certificate. Actors trust that one certificate, at whatever address.
pub const SERVER_NAME: &str = "fitgrad";

/// The learner's secrets. They have no `Debug`, so that they cannot be logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// What an actor must present.
    pub token: String,
    /// The learner's certificate, as PEM.
    pub certificate: String,
    /// Its private key, as PEM.
    pub key: String,
}

/// All that an actor needs to join a run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Join {
    /// The learner's host and port.
    pub address: String,
    /// What an actor must present.
    pub token: String,
    /// The learner's certificate, as PEM.
    pub certificate: String,
    /// Whether the run is over, for actors that were away when it ended.
    #[serde(default)]
    pub finished: bool,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read_to_string(path).or_refuse(path.display())?;
    // The parser's full message would quote the line, and with it the secret.
    toml::from_str(&text).map_err(|error| Error::Input(format!("{}: {}", path.display(), error.message())))
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = toml::to_string(value).or_fail(path.display())?;
    atomic_private(path, |file| file.write_all(text.as_bytes())).or_fail(path.display())
}

impl Credentials {
    /// A fresh token and certificate.
    pub fn generate() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).or_fail("cannot make a certificate")?;
        let token = rand::random::<[u8; 32]>().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { token, certificate: made.cert.pem(), key: made.signing_key.serialize_pem() })
    }

    /// Reads a credentials file.
    pub fn read(path: &Path) -> Result<Self> {
        let credentials: Self = read(path)?;
        if credentials.token.len() < 16 || !credentials.token.bytes().all(|byte| byte.is_ascii_graphic()) {
            refuse!("{}: the token must be at least 16 visible ASCII characters", path.display());
        }
        Ok(credentials)
    }

    /// Writes a file that only its owner can read.
    pub fn write(&self, path: &Path) -> Result<()> {
        write(path, self)
    }

    /// What actors need to reach a learner with these credentials at `address`.
    pub fn join(&self, address: String) -> Join {
        Join { address, token: self.token.clone(), certificate: self.certificate.clone(), finished: false }
    }
}

impl Join {
    /// Whether the file at `path` is one, and holds nothing else.
    pub fn is_at(path: &Path) -> bool {
        let is_small = path.metadata().is_ok_and(|found| found.is_file() && found.len() < 1 << 20);
        let is_ours = |key: &String| ["address", "token", "certificate", "finished"].contains(&key.as_str());
        is_small && Self::read(path).is_ok() && read::<toml::Table>(path).is_ok_and(|all| all.keys().all(is_ours))
    }

    /// Reads a join file.
    pub fn read(path: &Path) -> Result<Self> {
        read(path)
    }

    /// Writes a file that only its owner can read.
    pub fn write(&self, path: &Path) -> Result<()> {
        write(path, self)
    }
}
