//! The protocol's messages, and their checked conversions.

use crate::batch;
use crate::wire::{self, command, report};
use bytes::Bytes;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::error::Context;
use fitgrad_common::policy::{Network, Policy, Tabular};
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_common::work::{Order, Recipe};
use fitgrad_common::{Error, Result, fail};
use prost::Message;
use serde::Serialize;

/// What a learner tells an actor.
#[expect(clippy::large_enum_variant, reason = "commands are handled one at a time")]
pub enum Command {
    /// The run's seed, and its environment with the spec that this must have.
    Setup(u64, Box<(Recipe, Spec)>),
    /// A version number, and the policy for the orders that follow.
    Parameters(u64, Policy),
    /// Episodes to roll out.
    Order(Order),
    /// The run is over.
    Finish,
}

fn encoded(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("plain data can be encoded").into()
}

impl Command {
    /// The message's bytes.
    pub fn encode(&self) -> Bytes {
        let kind = match self {
            Self::Setup(seed, environment) => {
                command::Kind::Setup(wire::Setup { seed: *seed, environment: encoded(environment) })
            }
            Self::Parameters(version, policy) => {
                let policy = match policy {
                    Policy::Tabular(policy) => encoded(&policy.probabilities),
                    Policy::Network(policy) => encoded(policy),
                };
                command::Kind::Parameters(wire::Parameters { version: *version, policy })
            }
            &Self::Order(Order { first, count, cut, hold }) => command::Kind::Order(wire::Order { first, count, cut, hold }),
            Self::Finish => command::Kind::Finish(wire::Finish {}),
        };
        wire::Command { kind: Some(kind) }.encode_to_vec().into()
    }

    /// Reads a message. Parameters need the `spaces` that the setup gave.
    pub fn decode(bytes: Bytes, spaces: Option<&Spaces>) -> Result<Self> {
        const MALFORMED: &str = "the learner sent a malformed message";
        Ok(match (wire::Command::decode(bytes).or_fail(MALFORMED)?.kind, spaces) {
            (Some(command::Kind::Setup(setup)), _) => {
                Self::Setup(setup.seed, postcard::from_bytes(&setup.environment).or_fail(MALFORMED)?)
            }
            (Some(command::Kind::Parameters(wire::Parameters { version, policy })), Some(spaces)) => {
                let policy = match spaces {
                    Spaces::Table(table) => postcard::from_bytes(&policy)
                        .map(|probabilities| Policy::Tabular(Tabular { table: table.clone(), probabilities })),
                    Spaces::Vector(_) => postcard::from_bytes::<Network>(&policy).map(Policy::Network),
                };
                Self::Parameters(version, policy.or_fail(MALFORMED)?)
            }
            (Some(command::Kind::Order(wire::Order { first, count, cut, hold })), _) => {
                Self::Order(Order { first, count, cut, hold })
            }
            (Some(command::Kind::Finish(_)), _) => Self::Finish,
            _ => fail!("{MALFORMED}"),
        })
    }
}

/// An actor's answer to an order.
pub struct Report {
    /// The order's first episode.
    pub first: u64,
    /// The version of the parameters that the actor used.
    pub version: u64,
    /// The episodes, or the environment's error.
    pub episodes: Result<Episodes>,
}

impl Report {
    /// The message's bytes.
    pub fn encode(&self) -> Bytes {
        let kind = match &self.episodes {
            Ok(episodes) => report::Kind::Batch(batch::pack(episodes)),
            Err(error) => report::Kind::Failure(error.to_string()),
        };
        wire::Report { first: self.first, version: self.version, kind: Some(kind) }.encode_to_vec().into()
    }

    /// Reads a message, and checks its episodes against `spec`.
    pub fn decode(bytes: Bytes, spec: &Spec) -> Result<Self> {
        let wire::Report { first, version, kind } = wire::Report::decode(bytes).or_fail("a malformed report")?;
        let episodes = match kind {
            Some(report::Kind::Batch(batch)) => batch::unpack(batch).and_then(|episodes| episodes.check(spec).map(|()| episodes)),
            Some(report::Kind::Failure(text)) => Err(Error::Failure(text)),
            None => fail!("an empty report"),
        };
        Ok(Self { first, version, episodes })
    }
}
