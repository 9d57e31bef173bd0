//! The settings of the learners of networks. Every other number is a constant beside its formula.

mod declare;
pub mod former;

pub use declare::Scope;

use declare::settings;
use fitgrad_common::{Result, error::unknown, refuse};
use fitgrad_numerics::simd::WIDE_LANES;

settings! {
    /// The units in each hidden layer. At 0, `fitted` takes 12 for each input, within 64 and 128, and the other estimators take 64.
    width: usize = 0, 0 to 4096, Any;
    /// The hidden layers of a critic.
    critic_layers: usize = 2, 1 to 16, Fitted;
    /// The number of critics. One alone overestimates the actions that it has not seen.
    critics: usize = 2, 1 to 8, Fitted;
    /// The atoms of a critic's distribution of returns, rounded up to a multiple of 16.
    atoms: usize = 32, 1 to 256, Fitted;
    /// The channels of an image's first convolution, rounded up to a multiple of 16. Later convolutions have twice as many.
    image_channels: usize = 16, 1 to 1024, Images;
    /// The features that the convolutions make of an image, rounded up to a multiple of 16.
    image_features: usize = 128, 1 to 4096, Images;

    /// The steps in a minibatch. At 0, a network of the default width w gets w² / 64, and one that reads images gets 64.
    batch: usize = 0, 0 to 65536, Fitted;
    /// The critics' minibatches for each step of experience. With images it is scaled by what a pass costs, from 3/16 to 2 times.
    updates_per_step: f64 = 0.25, 1e-6 to 100, Fitted;
    /// Early in a run there are more: after n steps, each earns min(1, `early_steps` / n) minibatches if that is more.
    early_steps: f64 = 3000, 0 to 1e12, Fitted;
    /// The steps for which only the critics learn, unless a tenth of the budget is less.
    warm_up: f64 = 2500, 0 to 1e12, Fitted;
    /// The critics' learning rate.
    critic_rate: f64 = 0.002, 0 to 1, Fitted;
    /// The policy's learning rate.
    policy_rate: f64 = 0.0015, 0 to 1, Fitted;
    /// The critics' weight decay, as in AdamW. Networks that read images get at least 0.3.
    weight_decay: f64 = 0, 0 to 10, Fitted;
    /// The share of the way that each target critic moves to its critic after a minibatch.
    target_rate: f64 = 0.1, 1e-6 to 1, Fitted;
    /// For an action with real components, the weight of the lowest critic. The rest goes to their mean. It is 1 once an episode has terminated.
    pessimism: f64 = 0.4, 0 to 1, Fitted;
    /// The greatest share of the policy's minibatch that is drawn by the occupancy weights ω.
    occupancy_share: f64 = 0.5, 0 to 1, Any;

    /// The entropy that the temperature aims for at the end of a run, for each real component of an action, in units where its bounds are ±1.
    component_entropy: f64 = -1, -10 to 10, Fitted;
    /// The entropy that it aims for at the end, for each choice, as a share of a uniform choice's.
    entropy_share: f64 = 0.3, 0 to 1, Fitted;
    /// The most steps for which an exploring episode keeps the noise behind its actions. At 1, every step draws afresh.
    longest_hold: u32 = 64, 1 to 1e6, Fitted;
    /// For a cumulative reward, the written policy has its deviations divided, and its logits multiplied, by this.
    sharpness: f64 = 8, 1 to 1e6, Any;

    /// Adam's learning rate for `variational`, for layers of 64 units.
    on_policy_rate: f64 = 0.003, 0 to 1, OnPolicy;
    /// The weight of `variational`'s pull of each choice towards the uniform one.
    on_policy_entropy: f64 = 0.01, 0 to 10, OnPolicy;
    /// The minibatches of `variational`'s one pass over a round, each of 32 to 1,536 steps.
    on_policy_batches: usize = 12, 1 to 1e6, OnPolicy;
    /// PPO's clip: a step counts only while its action's probability has changed by less than this share.
    clip: f64 = 0.25, 0 to 1e6, OnPolicy;
    /// λ of generalised advantage estimation.
    advantage_trace: f64 = 0.92, 0 to 1, OnPolicy;
    /// The KL divergence of one step of `--optimizer natural` or `gradient`. `variance-reduced` takes half of it.
    trust_region: f64 = 0.02, 0 to 100, Any;

    /// The occupancy behind the shadow reward is a running mean over about this many episodes.
    occupancy_episodes: f64 = 40, 1 to 1e9, Any;
    /// The least weight of a round in that mean.
    least_occupancy_rate: f64 = 0.15, 0 to 1, Any;
    /// The greatest.
    most_occupancy_rate: f64 = 0.6, 0 to 1, Any;
    /// Kinks of a utility are smoothed by this share of its size.
    smoothing: f64 = 0.1, 0 to 10, Any;
    /// The rate at which the weights of `worst-case` descend: their logarithms move by this times a round's relative shortfall.
    dual_rate: f64 = 0.15, 1e-6 to 1000, Fitted;
    /// They also look this many rounds ahead, as in optimistic mirror descent, which damps their swings.
    dual_lead: f64 = 2, 0 to 1000, Fitted;
    /// Under `worst-case`, `entropy_share` is at least this, so that the policy follows the moving weights smoothly.
    kink_entropy_share: f64 = 0.6, 0 to 1, Fitted;
    /// The mean of the policies converges sooner than any of them, so the last one tried is a clone of this last share of the replay.
    mixture_share: f64 = 0.5, 0 to 1, Fitted;

    /// A sampled term's shadow reward moves, and the replay is labelled again, once that costs at most this many steps for each new one.
    relabelling: f64 = 100, 1 to 1e15, Sampled;
    /// That reward is made from about this many recent episodes. With fewer, it would follow their tracks.
    memory_episodes: f64 = 100, 1 to 1e9, Sampled;
    /// The least weight of a round among them.
    least_memory_rate: f64 = 0.03, 0 to 1, Sampled;
    /// If the goal is only of the distribution, and no imitation, long episodes are cut in training once γᵗ is under this.
    distribution_weight: f64 = 0.05, 1e-9 to 0.9, Sampled;
    /// Where a shadow reward lasts for more steps than this, a step is paid at once for the rest.
    shaping_steps: f64 = 10, 0 to 1e15, Sampled;
    /// `on_policy_entropy` rises to this, since a policy that has become sure could not follow a shadow reward that moves.
    sampled_entropy: f64 = 0.2, 0 to 10, Sampled;
    /// Entropy's shadow reward smooths over the distance that holds this share of the recent points.
    neighbour_share: f64 = 0.12, 0 to 1, Sampled;
    /// From this many nats over its mean it grows only by the logarithm.
    surprise_knee: f64 = 2, 0 to 1e6, Sampled;
    /// It pays the time after an end at least this many nats under that mean.
    ending_margin: f64 = 1, 0 to 1e6, Sampled;

    /// The hidden units of imitation's classifier.
    classifier_width: usize = 64, 1 to 4096, Imitation;
    /// Its minibatches for each step of experience,
    classifier_updates: f64 = 0.05, 1e-6 to 100, Imitation;
    /// and the most in a round.
    most_classifier_updates: u64 = 200, 1 to 1e9, Imitation;
    /// Its learning rate.
    classifier_rate: f64 = 0.002, 0 to 1, Imitation;
    /// Its weight decay.
    classifier_decay: f64 = 0.3, 0 to 100, Imitation;
    /// The share of its examples that are of the whole run, so that it does not forget what the policy has stopped doing.
    past_share: f64 = 0.5, 0 to 1, Imitation;
    /// Its log ratio is brought within this, by tanh.
    log_ratio_limit: f64 = 4, 0.1 to 100, Imitation;
    /// The clone is fitted to each demonstrated step this many times,
    demonstration_passes: f64 = 200, 1 to 1e6, Imitation;
    /// or this many for choices alone, which overfit sooner, with at least a third of `cloning_steps` in all,
    choice_passes: f64 = 30, 1 to 1e6, Imitation;
    /// unless its forward passes would take more multiplications than this.
    demonstration_products: f64 = 2e10, 1 to 1e15, Imitation;
    /// The deviation that training starts from, where bounds are ±1.
    clone_deviation: f64 = 0.2, 1e-3 to 5, Imitation;
    /// An error of the clone up to this is taken for its own, and not for noise in the demonstrations.
    clone_error: f64 = 0.1, 0 to 5, Imitation;
    /// The early rounds that are trials of the clone.
    clone_trials: u64 = 3, 1 to 1e6, Imitation;
    /// Another policy is written only if it beats the clone by this many standard errors of each.
    clone_doubt: f64 = 2, 0 to 100, Imitation;
    /// The pull of `fitted`'s policy to the demonstrated actions, as a share of the size of its own gradient.
    demonstration_pull: f64 = 0.5, 0 to 100, Imitation;

    /// The gain of a multiplier's integral part, in units of the utility over the limit.
    integral_gain: f64 = 0.05, 0 to 100, Limits;
    /// Its further gain in proportion to itself, which finds a price of any size.
    integral_growth: f64 = 0.2, 0 to 1, Limits;
    /// The gain of the proportional part.
    proportional_gain: f64 = 0.1, 0 to 100, Limits;
    /// Its further gain in proportion to the integral.
    proportional_growth: f64 = 0.3, 0 to 1, Limits;
    /// A limit is cheap if at its price all of it is worth less than this share of the utility. It then gets a wide margin, and few steps.
    cheap_share: f64 = 0.3, 0 to 1, Limits;
    /// It must also allow for the cost of this many steps, or episodes that keep it could all be lucky.
    roomy_steps: f64 = 6, 0 to 1e15, Limits;
    /// The gains of its multiplier fall as 1 / (1 + steps / this),
    gain_steps: f64 = 3000, 1 to 1e15, Limits;
    /// to this share.
    least_gain: f64 = 0.1, 0 to 1, Limits;
    /// Those of a roomy limit on episodes are this over the budget's steps throughout, where that is less.
    patient_steps: f64 = 10000, 0 to 1e15, Limits;
    /// They rise to their root while the total is this many limits over its aim.
    patient_excess: f64 = 8, 0 to 1e15, Limits;
    /// Training then aims at most this share under the limit.
    patient_margin: f64 = 0.2, 0 to 1, Limits;
    /// The test of a cheap limit is sized as if the policy stayed this many limits under it, since training is noisier than the policy.
    cheap_room: f64 = 2, 0 to 100, Limits;
    /// The noise of an episode's cost is pooled over about this many, since costs can be rare.
    cost_noise_episodes: f64 = 60, 1 to 1e9, Limits;
    /// Calibration gets this many steps for each that the test of the limits gets.
    calibration_steps: f64 = 0.7, 0 to 100, Limits;
    /// It cuts long episodes once γᵗ is under this.
    calibration_weight: f64 = 0.1, 1e-9 to 0.9, Limits;
    /// Its policy is not written if a safe candidate earns more by this share, which is beyond that candidate's luck.
    calibration_loss: f64 = 0.5, 0 to 1e6, Limits;
    /// Where no policy is safe, one is trained for the limits alone, with the minibatches of this share of the replay.
    safety_share: f64 = 0.2, 1e-3 to 100, Limits;
    /// Without calibration, a policy counts as keeping a limit if it is under its target by this many standard errors.
    limit_errors: f64 = 1, 0 to 100, Limits;

    /// Behaviour cloning takes three passes of at most this many steps.
    cloning_steps: usize = 150000, 1 to 1e9, Logs;
    /// The steps in its minibatches.
    cloning_batch: usize = 96, 1 to 65536, Cloning;
    /// Adam's rate in its first pass. The others have a third and a tenth of it.
    cloning_rate: f64 = 0.003, 0 to 1, Cloning;
    /// From a log alone, each pass of cloning draws each step this many times, so that the borders of a rule stay sharp.
    log_cloning_passes: f64 = 30, 1 to 1e6, Logs;
    /// For a cumulative reward, the clone without its noise is tried, and then a policy within this KL divergence of the clone.
    first_divergence: f64 = 0.05, 1e-9 to 1000, Logs;
    /// Each further one may stray this many times as far,
    divergence_growth: f64 = 7, 1 to 1000, Logs;
    /// and there are at most this many.
    offline_rungs: u64 = 3, 1 to 100, Logs;
    /// For any other goal, the policy keeps within a KL divergence of this / (0.2 + `--caution`) of the clone.
    offline_divergence: f64 = 0.3, 0 to 1000, Logs;
    /// The first weight of that divergence, as a share of the range of the atoms.
    offline_temperature: f64 = 0.02, 1e-7 to 10, Logs;
    /// It aims inside a limit by this share of its value.
    offline_margin: f64 = 0.05, 0 to 1, Logs;
    /// The rounds of that training, in each of which the shadow reward is found again.
    offline_rounds: u64 = 10, 1 to 1e6, Logs;
    /// The fewest minibatches in each.
    offline_updates: u64 = 100, 1 to 1e9, Logs;
    /// The most in all of them.
    most_offline_updates: u64 = 2500, 1 to 1e12, Logs;

    /// The critics that each half of a log trains, to be judged on the other. Their disagreement is part of an interval.
    log_critics: usize = 2, 2 to 64, Logs;
    /// The features of their last hidden layer.
    log_features: usize = 64, 1 to 1024, Logs;
    /// The steps in their minibatches.
    log_batch: usize = 128, 1 to 65536, Logs;
    /// They draw each step this many times,
    log_passes: f64 = 80, 1e-3 to 1e6, Logs;
    /// in at least this many minibatches,
    least_log_updates: f64 = 1200, 1 to 1e9, Logs;
    /// and at most this many.
    most_log_updates: f64 = 8000, 1 to 1e9, Logs;
    /// The share of the way that their targets move after each.
    log_target_rate: f64 = 0.1, 1e-6 to 1, Logs;
    /// Their weight decay.
    log_decay: f64 = 0.3, 0 to 10, Logs;
    /// The ridge of the solves that correct them, as a share of one step's squared features.
    log_ridge: f64 = 0.001, 0 to 1e6, Logs;
    /// Those solves leave alone what fades slower than this over the discounted length of an episode.
    log_damping: f64 = 0.1, 1e-9 to 1e6, Logs;
    /// A second, smaller class has both penalties this many times as large.
    log_coarseness: f64 = 30, 1 to 1e9, Logs;
    /// The standard error of approximation is this times the disagreement of critics and of classes.
    disagreement_gain: f64 = 1, 0 to 1000, Logs;
    /// It also has this share of the bias that the critics' differences in ω and in δ could add up to.
    exposure_gain: f64 = 0.2, 0 to 1000, Logs;
    /// And this share of the sampling error, since each half trains the critics of the other, so that the two err together.
    crossing_gain: f64 = 0.6, 0 to 1000, Logs;
    /// A log ends where this many times more of a policy lies beyond its last step than between its last few.
    support_gap: f64 = 8, 1 to 1e15, Logs;
    /// Beyond that step it also has no evidence for an action that a policy takes this many times as often as the behaviour did.
    support_ratio: f64 = 200, 1 to 1e15, Logs;
    /// The classifier behind that ratio draws each step this many times.
    support_passes: f64 = 30, 1e-3 to 1e6, Logs;
    /// It blurs real components by this share of their logged deviation.
    support_blur: f64 = 0.2, 0 to 100, Logs;
}

/// The default width of a hidden layer for a network with this many `inputs`.
pub(crate) fn default_width(inputs: usize) -> usize {
    (12 * inputs).clamp(64, 128).next_multiple_of(WIDE_LANES)
}

impl Learning {
    /// The width of hidden layers for a network with this many `inputs`.
    pub(crate) fn width_for(&self, inputs: usize) -> usize {
        if self.width > 0 { self.width } else { default_width(inputs) }
    }
}
