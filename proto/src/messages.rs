//! The protocol's messages, and their checked conversions.

use crate::wire::{self, command, report};
use crate::{batch, environment, policy};
use bytes::Bytes;
use fitgrad_common::episodes::{Episodes, Steps};
use fitgrad_common::error::Context;
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::Segment;
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_common::work::{History, Order, Placement, Recipe};
use fitgrad_common::{Error, Result, fail};
use prost::Message;
use std::sync::Arc;

/// What a learner tells an actor.
pub enum Command {
    /// The run's seed, and its environment with the spec that this must have.
    Setup(u64, Box<(Recipe, Spec)>),
    /// The policy for the orders that follow.
    Policy(Arc<Policy>),
    /// Episodes to roll out.
    Order(Order, Placement),
    /// The simulator seems to hang.
    Restart,
    /// The run is over.
    Finish,
}

impl Command {
    /// The message's bytes, in a run on these `spaces`.
    pub fn encode(&self, spaces: &Spaces) -> Bytes {
        let kind = match self {
            Self::Setup(seed, own) => {
                let (recipe, spec) = (environment::pack_recipe(&own.0), environment::pack_spec(&own.1));
                command::Kind::Setup(wire::Setup { seed: *seed, recipe: Some(recipe), spec: Some(spec) })
            }
            Self::Policy(own) => command::Kind::Policy(policy::pack(own, spaces)),
            &Self::Order(Order { first, count, cut, hold, taken, steps }, Placement { simulator, ref history }) => {
                let history = history.as_ref().map(|own| wire::History { actions: own.actions.clone(), checksum: own.checksum });
                command::Kind::Order(wire::Order { first, count, cut, hold, taken, steps, simulator, history })
            }
            Self::Restart => command::Kind::Restart(wire::Restart {}),
            Self::Finish => command::Kind::Finish(wire::Finish {}),
        };
        wire::Command { kind: Some(kind) }.encode_to_vec().into()
    }

    /// Reads a message. A policy needs the `spaces` that the setup gave.
    pub fn decode(bytes: Bytes, spaces: Option<&Spaces>) -> Result<Self> {
        let decode = || {
            Ok(match wire::Command::decode(bytes).or_fail("no command")?.kind {
                Some(command::Kind::Setup(wire::Setup { seed, recipe: Some(recipe), spec: Some(spec) })) => {
                    Self::Setup(seed, Box::new((environment::unpack_recipe(recipe)?, environment::unpack_spec(spec)?)))
                }
                Some(command::Kind::Policy(own)) => Self::Policy(policy::unpack(own, spaces)?.into()),
                Some(command::Kind::Order(wire::Order { first, count, cut, hold, taken, steps, simulator, history })) => {
                    let history = history.map(|wire::History { actions, checksum }| History { actions, checksum }.into());
                    Self::Order(Order { first, count, cut, hold, taken, steps }, Placement { simulator, history })
                }
                Some(command::Kind::Restart(_)) => Self::Restart,
                Some(command::Kind::Finish(_)) => Self::Finish,
                _ => fail!("a part is missing"),
            })
        };
        decode().or_fail("the learner sent a malformed message")
    }
}

/// What an actor says of the order that it holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// All its episodes.
    Episodes(Episodes),
    /// The steps since the last report. With none, it only shows that the simulator is alive.
    Segments(Vec<Segment>),
    /// The environment's error.
    Failure(Error),
    /// The simulator did hang, and is being started again.
    Hung,
    /// The order's history led to another observation, so its episode cannot go on here.
    Diverged,
    /// Why it cannot make the environment of the setup. This is of no order, and the actor then leaves.
    Unfit(Error),
}

/// An [`Answer`] to the order that begins with the episode `first`.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The order's first episode.
    pub first: u64,
    /// What there is to say.
    pub answer: Answer,
}

fn unpack_segment(segment: wire::Segment, spec: &Spec) -> Result<Segment> {
    match batch::unpack(segment.steps.unwrap_or_default(), spec)? {
        Episodes { lengths, steps: Steps::Vector(steps) } if lengths.len() == 1 && (segment.last || !steps.terminated[0]) => {
            Ok(Segment { place: segment.place, steps, is_last: segment.last })
        }
        _ => fail!("a segment is not a part of one episode of vectors"),
    }
}

impl Report {
    /// The message's bytes.
    pub fn encode(self) -> Bytes {
        let of_segment = |Segment { place, steps, is_last }| wire::Segment {
            place,
            steps: Some(batch::pack(&Episodes::of_each(vec![steps]))),
            last: is_last,
        };
        let kind = match self.answer {
            Answer::Episodes(episodes) => report::Kind::Batch(batch::pack(&episodes)),
            Answer::Segments(all) => {
                report::Kind::Segments(wire::Segments { segments: all.into_iter().map(of_segment).collect() })
            }
            Answer::Failure(error) => report::Kind::Failure(error.to_string()),
            Answer::Diverged => report::Kind::Diverged(wire::Diverged {}),
            Answer::Unfit(error) => report::Kind::Unfit(error.to_string()),
            Answer::Hung => report::Kind::Hung(wire::Restart {}),
        };
        wire::Report { first: self.first, kind: Some(kind) }.encode_to_vec().into()
    }

    /// Reads a message. Steps that do not agree with `spec` make it a failure.
    pub fn decode(bytes: Bytes, spec: &Spec) -> Result<Self> {
        let wire::Report { first, kind } = wire::Report::decode(bytes).or_fail("a malformed report")?;
        let answer = match kind {
            Some(report::Kind::Batch(batch)) => batch::unpack(batch, spec).map(Answer::Episodes),
            Some(report::Kind::Segments(all)) => {
                all.segments.into_iter().map(|segment| unpack_segment(segment, spec)).collect::<Result<_>>().map(Answer::Segments)
            }
            Some(report::Kind::Failure(text)) => Err(Error::Failure(text)),
            Some(report::Kind::Hung(_)) => Ok(Answer::Hung),
            Some(report::Kind::Diverged(_)) => Ok(Answer::Diverged),
            Some(report::Kind::Unfit(text)) => Ok(Answer::Unfit(Error::Failure(text))),
            None => fail!("an empty report"),
        };
        Ok(Self { first, answer: answer.unwrap_or_else(Answer::Failure) })
    }
}
