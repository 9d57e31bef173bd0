//! The network that a run starts from, and the sharper one that it writes.

use crate::problem::{Estimator, Problem};
use fitgrad_common::policy::{Network, Policy, gaussian::Gaussian, network::MOST_PARAMETERS};
use fitgrad_common::spaces::VectorSpaces;
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::layers::Activation;

/// The network that `problem` starts from.
///
/// `fitted` trains hard on few steps, which normalised layers and a squashed Gaussian stand. Tanh layers are cheaper.
pub(crate) fn first_network(problem: &Problem, spaces: &VectorSpaces, gaussian: Gaussian) -> Result<Network> {
    let settings = &problem.settings;
    spaces.check()?;
    let images = problem.images();
    let usual = || settings.usual_hidden(spaces.inputs()).split_off(usize::from(!images.is_empty()));
    let hidden = settings.hidden.clone().unwrap_or_else(usual);
    let pixels: usize = images.iter().map(|image| image.axes().len()).sum();
    let widths = [&[spaces.inputs() - pixels], &hidden[..], &[spaces.actions.count()]].concat();
    let of_images = images.iter().flat_map(|image| &image.tower).map(|stage| stage.shape().size() as f64);
    let size: f64 = widths.windows(2).map(|pair| (pair[0] as f64 + 1.0) * pair[1] as f64).chain(of_images).sum();
    if hidden.len() > 16 || hidden.contains(&0) || size > MOST_PARAMETERS as f64 {
        refuse!("a network has at most 16 hidden layers, none of them empty, and {MOST_PARAMETERS} parameters");
    }
    let activation = if settings.estimator == Estimator::Fitted { Activation::NormalisedRelu } else { Activation::Tanh };
    Ok(match &settings.start {
        Some(Policy::Network(start)) => {
            // Training takes a sharpened policy's randomness back, and what it writes is sharpened again.
            let was_sharpened = problem.goal.is_cumulative() && !settings.start_is_random;
            let of_logits = if was_sharpened { settings.learning.sharpness.recip() } else { 1.0 };
            exploring(sharpened_apart(start.clone(), of_logits, 1.0))
        }
        _ => Network::of_kind(spaces.clone(), images, &hidden, activation, gaussian, settings.seed),
    })
}

/// `policy` without the sharpening of its deviations, which `fitted` would not undo by itself.
fn exploring(mut policy: Network) -> Network {
    if policy.gaussian == Gaussian::Squashed {
        policy.log_deviations_mut().fill(0.0);
    }
    policy
}

/// `policy` with its deviations divided, and its logits multiplied, by `sharpness`.
pub(crate) fn sharpened(policy: Network, sharpness: f64) -> Network {
    sharpened_apart(policy, sharpness, sharpness)
}

/// The same with a factor for each.
pub(crate) fn sharpened_apart(mut policy: Network, of_logits: f64, of_deviations: f64) -> Network {
    policy.log_deviations_mut().iter_mut().for_each(|x| *x -= of_deviations.ln() as f32);
    let (last, end, options) =
        (policy.shapes()[policy.hidden.len()], policy.layer_parameters().len(), policy.spaces.actions.options());
    for row in policy.parameters[end - last.size()..end].chunks_exact_mut(last.outputs) {
        row[..options].iter_mut().for_each(|x| *x *= of_logits as f32);
    }
    policy
}
