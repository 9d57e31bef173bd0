//! Policies on the wire.

use crate::environment::{pack_vectors, unpack_vectors};
use crate::wire::{self, network, policy};
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::policy::images::Image;
use fitgrad_common::policy::network::Unit;
use fitgrad_common::policy::scaling::Scaling;
use fitgrad_common::policy::{Network, Policy, Tabular};
use fitgrad_common::spaces::{Spaces, VectorSpaces};
use fitgrad_common::{Result, fail};
use fitgrad_numerics::layers::{Activation, convolution::Stage};

fn listed(sizes: &[usize]) -> Vec<u64> {
    sizes.iter().map(|&size| size as u64).collect()
}

fn sizes<const N: usize>(listed: &[u64]) -> Result<[usize; N]> {
    let Ok(all) = <[u64; N]>::try_from(listed) else { fail!("a shape has {} sizes, and needs {N}", listed.len()) };
    Ok(all.map(|size| size as usize))
}

fn pack_image(image: &Image) -> wire::Image {
    let of_stage = |stage: &Stage| wire::Convolution {
        size: listed(&stage.size),
        channels: stage.channels as u64,
        kernel: listed(&stage.kernel),
        stride: listed(&stage.stride),
        outputs: stage.outputs as u64,
    };
    wire::Image { first: image.first as u64, shape: listed(&image.shape), tower: image.tower.iter().map(of_stage).collect() }
}

fn unpack_image(image: &wire::Image) -> Result<Image> {
    let stage = |own: &wire::Convolution| {
        Ok(Stage {
            size: sizes(&own.size)?,
            channels: own.channels as usize,
            kernel: sizes(&own.kernel)?,
            stride: sizes(&own.stride)?,
            outputs: own.outputs as usize,
        })
    };
    Ok(Image {
        first: image.first as usize,
        shape: sizes(&image.shape)?,
        tower: image.tower.iter().map(stage).collect::<Result<_>>()?,
    })
}

fn pack_network(own: &Network, announced: &Spaces) -> wire::Network {
    let activation = match own.activation {
        Activation::Tanh => network::Activation::Tanh,
        Activation::NormalisedRelu => network::Activation::NormalisedRelu,
    };
    let gaussian = match own.gaussian {
        Gaussian::Clipped => network::Gaussian::Clipped,
        Gaussian::Squashed => network::Gaussian::Squashed,
        Gaussian::Uniform => network::Gaussian::Uniform,
    };
    let of_unit =
        |unit: &Option<Unit>| wire::Unit { centre: unit.map(|unit| unit.centre), size: unit.map_or(0.0, |unit| unit.size) };
    let is_announced = matches!(announced, Spaces::Vector(spaces) if *spaces == own.spaces);
    wire::Network {
        spaces: (!is_announced).then(|| pack_vectors(&own.spaces)),
        shift: own.scaling.shift.clone(),
        scale: own.scaling.scale.clone(),
        hidden: listed(&own.hidden),
        activation: activation.into(),
        gaussian: gaussian.into(),
        parameters: own.parameters.clone(),
        images: own.images.iter().map(pack_image).collect(),
        units: own.units.iter().map(of_unit).collect(),
    }
}

fn unpack_network(own: wire::Network, announced: &VectorSpaces) -> Result<Network> {
    Ok(Network {
        activation: match own.activation() {
            network::Activation::Tanh => Activation::Tanh,
            network::Activation::NormalisedRelu => Activation::NormalisedRelu,
        },
        gaussian: match own.gaussian() {
            network::Gaussian::Clipped => Gaussian::Clipped,
            network::Gaussian::Squashed => Gaussian::Squashed,
            network::Gaussian::Uniform => Gaussian::Uniform,
        },
        spaces: own.spaces.map_or_else(|| Ok(announced.clone()), unpack_vectors)?,
        scaling: Scaling { shift: own.shift, scale: own.scale },
        hidden: own.hidden.iter().map(|&width| width as usize).collect(),
        parameters: own.parameters,
        images: own.images.iter().map(unpack_image).collect::<Result<_>>()?,
        units: own.units.iter().map(|unit| unit.centre.map(|centre| Unit { centre, size: unit.size })).collect(),
    })
}

/// `own`, for actors whose setup `announced` these spaces.
pub(crate) fn pack(own: &Policy, announced: &Spaces) -> wire::Policy {
    let kind = match own {
        Policy::Tabular(table) => policy::Kind::Table(wire::Probabilities { values: table.probabilities.clone() }),
        Policy::Network(network) => policy::Kind::Network(pack_network(network, announced)),
    };
    wire::Policy { kind: Some(kind) }
}

pub(crate) fn unpack(own: wire::Policy, announced: Option<&Spaces>) -> Result<Policy> {
    match (own.kind, announced) {
        (Some(policy::Kind::Table(wire::Probabilities { values })), Some(Spaces::Table(table))) => {
            Ok(Policy::Tabular(Tabular { table: table.clone(), probabilities: values }))
        }
        (Some(policy::Kind::Network(network)), Some(Spaces::Vector(spaces))) => {
            unpack_network(network, spaces).map(Policy::Network)
        }
        _ => fail!("a policy is not for the spaces of the setup"),
    }
}
