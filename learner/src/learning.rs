//! Every number that shapes how a network learns, with its default and its reason. Nobody should need to change one.

mod declare;

pub use declare::Scope;

use declare::settings;
use fitgrad_common::{Result, error::unknown, policy::Network, refuse};

settings! {
    /// The units of each hidden layer of `fitted`'s networks.
    width: usize = 128, 1 to 4096, Large;
    /// The same for small spaces, which need no more, and for the on-policy estimators.
    narrow_width: usize = 64, 1 to 4096, Small;
    /// Spaces are small if a network has fewer inputs than this.
    narrow_below: usize = 8, 0 to 1e6, Fitted;
    /// The channels of an image's first convolution, rounded up to a multiple of 16. Later ones have twice as many.
    image_channels: usize = 16, 1 to 1024, Images;
    /// The features of an image, rounded likewise. Their layer takes the place of a first hidden one.
    image_features: usize = 128, 1 to 4096, Images;
    /// A critic also sees a small space of whole numbers one-hot, if that takes at most this many inputs.
    lattice_inputs: usize = 192, 0 to 4096, Small;
    /// The hidden layers of a critic.
    critic_layers: usize = 2, 1 to 16, Fitted;
    /// The critics of the learned class. One alone overestimates what it has not seen.
    critics: usize = 2, 1 to 8, Fitted;
    /// The weight of the lowest critic in a target, against the mean of all.
    pessimism: f64 = 1, 0 to 1, Fitted;
    /// The same in the policy's step.
    policy_pessimism: f64 = 1, 0 to 1, Fitted;
    /// Both of these, for one choice on images. The lowest of two holds back what is rarely reached (Zhou and others, 2022).
    image_pessimism: f64 = 0, 0 to 1, Images;
    /// The atoms of a critic's distribution of returns, rounded up to a multiple of 16.
    atoms: usize = 32, 1 to 256, Fitted;
    /// The atoms reach beyond the returns seen so far by this share of their range, so that Q can improve on them.
    support_margin: f64 = 0.2, 0 to 100, Fitted;
    /// The share by which the atoms close in on the returns in a round, if the shadow reward can change.
    support_shrinking: f64 = 0.05, 0 to 1, Fitted;
    /// A critic sees a continuous action times this, which gives it about the size of a scaled observation.
    action_gain: f64 = 1.5, 0 to 100, Fitted;
    /// The weight of logits that all discrete actions share (a dueling head), so that a rare action follows the others.
    dueling: f64 = 1, 0 to 10, Fitted;
    /// A choice among more options than this has one distribution for a state, which each option tilts, so that its cost stays low.
    most_heads: usize = 16, 1 to 1e6, Fitted;
    /// A tilt of 1 raises the logits by this from each atom to the next.
    tilt_gain: f64 = 0.06, 0 to 100, Fitted;
    /// An axis is scaled by its deviation, or by this share of its range if that is more: a rare flag must not be huge.
    least_deviation: f64 = 0.0625, 0 to 1, Any;
    /// With no discount and no horizon, critics discount by 1 - this / the mean length, since fitting needs a contraction.
    inner_fading: f64 = 0.3, 1e-3 to 1, Any;
    /// That length counts as at least this, and at most ten times this.
    inner_length: f64 = 30, 1 to 1e6, Any;

    /// The steps in a minibatch.
    batch: usize = 256, 1 to 65536, Large;
    /// The same for small spaces.
    narrow_batch: usize = 64, 1 to 65536, Small;
    /// The same for images, in at least two shards.
    image_batch: usize = 64, 1 to 65536, Images;
    /// A step with images is drawn into minibatches this many times over the multiplications of one pass,
    image_products: f64 = 2100000, 1 to 1e15, Images;
    /// but at least this many times,
    least_image_reuse: f64 = 3, 1e-3 to 1e6, Images;
    /// and at most this many.
    most_image_reuse: f64 = 32, 1e-3 to 1e6, Images;
    /// The steps in a shard of a minibatch. Threads share out shards, so their number never reaches the result.
    shard: usize = 64, 1 to 65536, Fitted;
    /// The critic's minibatches for each step of experience.
    updates_per_step: f64 = 0.25, 1e-6 to 100, Fitted;
    /// A small budget gets more for each step, up to one, so that the run has this many.
    least_updates: f64 = 10000, 0 to 1e12, Fitted;
    /// The most minibatches in one round, as after a log or a lost critic.
    most_updates: u64 = 10000, 1 to 1e12, Fitted;
    /// Critics get a horizon if this many first episodes are over at the same step, by termination or by a clock in the observation.
    deadline_episodes: u64 = 4, 2 to 1e15, Any;
    /// An action of several choices is judged against about this many that differ in one. With more, states take turns at the choices.
    counterfactuals: usize = 24, 1 to 1e6, Fitted;
    /// Bounds further than this from their centre may be far wider than the useful actions, so narrower ranges are tried first.
    wide_bounds: f64 = 10, 0 to 1e15, Any;
    /// Each is narrower than the last by this factor,
    narrowing: f64 = 5, 1.1 to 1000, Any;
    /// is tried for this many steps,
    narrowing_steps: u64 = 200, 2 to 1e9, Any;
    /// and is kept if its rewards are higher, and steadier by this factor.
    narrowing_gain: f64 = 2.3, 1 to 1e15, Any;
    /// The critic's minibatches for each of the policy's.
    policy_delay: u64 = 2, 1 to 1000, Fitted;
    /// The policy stays as it began for this many steps, so that the critic sees varied data first.
    warm_up: f64 = 2500, 0 to 1e12, Fitted;
    /// The greatest share of a budget that this takes.
    warm_up_share: f64 = 0.1, 0 to 1, Fitted;
    /// That share rises, up to a half, until this many episodes are in: a policy that starts on fewer stays worse for long.
    warm_up_episodes: u64 = 4, 0 to 1e6, Fitted;
    /// Then, and until returns differ, every other round holds its noise for this many steps, and goes where jitter cannot.
    hold: u32 = 16, 1 to 1e6, Fitted;
    /// If over this share of recent episodes tie for the worst return, a sparse reward is being missed, and every other round is softened:
    blank_share: f64 = 0.1, 0 to 1, Fitted;
    /// its logits are divided, and its deviations multiplied, by this.
    softening: f64 = 8, 1 to 1e6, Fitted;
    /// A step is drawn with a density in proportion to its place in the replay, to this power.
    recency: f64 = 0.5, 0 to 100, Fitted;
    /// A target takes the next logged step too with this chance, times Retrace's min(1, π/μ).
    trace: f64 = 0.9, 0 to 1, Fitted;
    /// The same for images.
    image_trace: f64 = 0, 0 to 1, Images;
    /// For a cumulative reward, more real components than this get targets of one step, since π/μ of so many is mostly noise.
    trace_components: usize = 4, 0 to 1e6, Fitted;
    /// The most logged steps in a target.
    longest_trace: usize = 8, 1 to 1000, Fitted;
    /// The share of the way that the target critics move after each minibatch.
    target_rate: f64 = 0.05, 1e-6 to 1, Fitted;
    /// The critics' learning rate.
    critic_rate: f64 = 0.002, 0 to 1, Fitted;
    /// The policy's.
    policy_rate: f64 = 0.0015, 0 to 1, Fitted;
    /// That of convolutions.
    image_rate: f64 = 0.0004, 0 to 1, Images;
    /// The weights that all positions of an image share learn this many times as fast as each position's own.
    shared_gain: f64 = 10, 0 to 100, Images;
    /// The share of those rates that is left at the end of a budget.
    final_rate: f64 = 0.1, 0 to 1, Fitted;
    /// With no budget, the rates are halfway there after this many steps.
    fading_steps: f64 = 200000, 1 to 1e15, Fitted;
    /// The rate of a model with no hidden layer is this many times higher, since it has far fewer weights to move with.
    linear_gain: f64 = 10, 0 to 1000, Any;
    /// Decoupled weight decay, as in AdamW.
    weight_decay: f64 = 0, 0 to 10, Fitted;
    /// The same for images, whose networks have the weights to learn their replay by heart.
    image_decay: f64 = 0.3, 0 to 10, Images;
    /// Adam's β₁.
    momentum: f64 = 0.9, 0 to 0.9999, Any;
    /// Adam's β₂.
    square_momentum: f64 = 0.99, 0 to 0.999999, Any;
    /// The steps of SOAP between two of its eigendecompositions.
    rotation_every: u64 = 200, 1 to 1e12, Fitted;
    /// Its steps between two updates of the gradients' covariance.
    covariance_every: u64 = 4, 1 to 1e12, Fitted;
    /// The weight of the newest gradient in that covariance.
    covariance_rate: f64 = 0.04, 1e-6 to 1, Fitted;
    /// A layer with more inputs than this gets plain Adam, since SOAP's cost grows with their square.
    widest_rotation: usize = 256, 0 to 8192, Fitted;

    /// The first temperature of the entropy bonus, as a share of the range of the atoms.
    temperature: f64 = 0.0005, 1e-7 to 10, Fitted;
    /// The most that its logarithm moves in one step of the policy, for continuous actions.
    temperature_rate: f64 = 0.003, 0 to 1, Fitted;
    /// The same for discrete ones.
    discrete_temperature_rate: f64 = 0.01, 0 to 1, Fitted;
    /// For a cumulative reward and more real components than this, with no choice, targets pay that bonus too, as in SAC. Elsewhere it rewards lingering.
    soft_components: usize = 2, 0 to 1e6, Fitted;
    /// The entropy that the temperature holds for each continuous component, where its bounds are ±1.
    component_entropy: f64 = -0.5, -10 to 10, Fitted;
    /// The same for discrete actions, as a share of the uniform policy's.
    entropy_share: f64 = 0.3, 0 to 1, Fitted;
    /// That share rises to this while a sparse reward is being missed, or the policy would settle into a loop that earns nothing.
    blank_entropy_share: f64 = 0.7, 0 to 1, Fitted;
    /// A logit's gradient is divided by its probability to this power, so that a rare action can come back. 1 is natural.
    naturalness: f64 = 0.5, 0 to 1, Fitted;
    /// The pull on a clipped Gaussian's mean once it is half a range outside its bounds, where no gradient reaches it.
    restraint: f64 = 0.3, 0 to 100, Any;

    /// The steps that the two solves use in each round.
    solve_steps: usize = 2048, 16 to 1e7, Fitted;
    /// With images they use this share of the steps that the round's minibatches draw, between an eighth of that number and all of it.
    image_solve_share: f64 = 0.125, 0 to 1e6, Images;
    /// The most learned features that they use, over all actions.
    solve_features: usize = 192, 1 to 8192, Fitted;
    /// The same for fixed features, of which a part does not stand for the whole.
    solve_fixed_features: usize = 2048, 1 to 8192, Fitted;
    /// Their ridge, as a share of the mean squared feature, unless `--ridge` gives one.
    solve_ridge: f64 = 0.0003, 0 to 1000, Fitted;
    /// The greatest share of ω in the weights of the policy's step. The rest is uniform.
    occupancy_share: f64 = 0.5, 0 to 1, Any;
    /// That share is lowered until the weights have at most this χ².
    blend_chi_square: f64 = 0.25, 0 to 1e15, Any;
    /// The random reweightings behind the gradient's variance.
    variance_draws: usize = 2, 1 to 10000, Fitted;

    /// A round of `fitted` has this share of the steps so far.
    round_share: f64 = 0.025, 0 to 1, Fitted;
    /// The fewest steps in such a round.
    least_round: f64 = 250, 1 to 2e7, Fitted;
    /// The most, unless one episode or `--round-steps` is longer.
    most_round: f64 = 1000, 1 to 2e7, Fitted;
    /// The fewest episodes in a round if the utility is not linear, since one episode shows no occupancy.
    least_episodes: u64 = 4, 1 to 1e6, Any;
    /// The policy to write is an average of the weights over this last share of the run, which steadies it.
    averaging: f64 = 0.02, 0 to 1, Fitted;
    /// For a cumulative reward it also has its deviations divided, or its logits multiplied, by this.
    sharpness: f64 = 8, 1 to 1e6, Any;
    /// One round in this many is a trial of that policy.
    trial_every: u64 = 5, 1 to 1e12, Fitted;
    /// This last share of a budget goes on trials alone.
    trial_share: f64 = 0.04, 0 to 1, Any;
    /// The most policies that are kept to choose from.
    candidates: usize = 5, 3 to 1000, Any;
    /// With no limit and no imitation, for a cumulative reward or a sampled entropy, they are from this last share of the run.
    candidate_window: f64 = 0.25, 0 to 1, Any;
    /// An older one is written only if it beats the newest by this many standard errors.
    doubt: f64 = 1, 0 to 100, Any;
    /// The noise of an episode is pooled over about this many.
    noise_episodes: f64 = 10, 1 to 1e9, Any;
    /// A run with no budget tests for convergence once the written policy seems within this share of the most that ranges allow.
    converged_gap: f64 = 0.0001, 0 to 1, Any;
    /// Such a run has stalled if doubling the steps gained less than this share.
    stall_gain: f64 = 0.005, 0 to 1, Any;
    /// The fewest steps before it can stall. The on-policy estimators get ten times as many.
    stall_steps: u64 = 50000, 1 to 1e14, Any;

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
    /// Choices then keep this share of the uniform entropy. Unless they are set, `policy_delay` and `final_rate` become 1.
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

    /// A round of `variational` has this share of the steps so far, and of `variance-reduced` a quarter of that.
    on_policy_round_share: f64 = 0.04, 0 to 1, OnPolicy;
    /// The fewest steps in such a round.
    least_on_policy_round: f64 = 400, 1 to 2e7, OnPolicy;
    /// The most.
    most_on_policy_round: f64 = 40000, 1 to 2e7, OnPolicy;
    /// λ of generalised advantage estimation.
    advantage_trace: f64 = 0.92, 0 to 1, OnPolicy;
    /// The on-policy critic is fitted to this many of a round's steps, or to a sixteenth of them if that is more.
    baseline_steps: usize = 3000, 1 to 1e9, OnPolicy;
    /// Its Fourier features for each input, between 48 and 256 in all.
    baseline_features: usize = 12, 1 to 256, OnPolicy;
    /// Its ridge, as a share of one step's squared features, unless `--ridge` gives one.
    baseline_ridge: f64 = 0.02, 0 to 1e6, OnPolicy;
    /// Its iterations in a round.
    baseline_iterations: usize = 3, 1 to 1000, OnPolicy;
    /// PPO's clip: a step counts only while its action's probability has changed by less than this share.
    clip: f64 = 0.25, 0 to 1e6, OnPolicy;
    /// The greatest probability ratio that a step is weighted by.
    greatest_ratio: f64 = 3, 1 to 1e6, OnPolicy;
    /// The minibatches of the one pass over a round, each of 32 to 1,536 steps.
    on_policy_batches: usize = 12, 1 to 1e6, OnPolicy;
    /// Adam's rate in that pass, for layers of 64.
    on_policy_rate: f64 = 0.003, 0 to 1, OnPolicy;
    /// On-policy steps shrink as 1 / √(1 + steps / this).
    on_policy_fading: f64 = 20000, 1 to 1e15, OnPolicy;
    /// The pull of discrete actions towards uniform in that pass.
    on_policy_entropy: f64 = 0.01, 0 to 10, OnPolicy;
    /// The least log deviation of a clipped Gaussian.
    least_log_deviation: f64 = -3, -20 to 0, Any;
    /// The greatest.
    greatest_log_deviation: f64 = 0.5, 0 to 20, Any;
    /// The KL divergence of a step of `natural` or `gradient`. `variance-reduced` takes half of it.
    trust_region: f64 = 0.02, 0 to 100, Any;
    /// The number of such steps in a round of `fitted`.
    trust_region_steps: u64 = 3, 1 to 1e6, Fitted;
    /// The steps on which their Fisher matrix is taken.
    fisher_steps: usize = 2000, 1 to 1e9, Any;
    /// Its damping.
    fisher_damping: f64 = 0.01, 1e-9 to 1e6, Any;
    /// The conjugate-gradient iterations of a natural step.
    fisher_iterations: usize = 8, 1 to 1000, Any;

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

impl Learning {
    /// The share of the full learning rates at this `progress`, which goes from 0 to 1.
    pub(crate) fn fading(&self, progress: f64) -> f64 {
        1.0 - (1.0 - self.final_rate) * progress
    }

    /// The steps in a minibatch for `policy`.
    pub(crate) fn batch_for(&self, policy: &Network) -> usize {
        match policy.images[..] {
            [] if policy.inputs() < self.narrow_below => self.narrow_batch,
            [] => self.batch,
            _ => self.image_batch,
        }
    }

    /// The number of rows in each shard of that.
    pub(crate) fn shard_sizes(&self, policy: &Network) -> Vec<usize> {
        let batch = self.batch_for(policy);
        let shard = if policy.images.is_empty() { self.shard } else { self.shard.min(batch.div_ceil(2)) };
        (0..batch).step_by(shard).map(|first| shard.min(batch - first)).collect()
    }

    /// Adam's β₁ and β₂.
    pub(crate) fn decays(&self) -> (f64, f64) {
        (self.momentum, self.square_momentum)
    }

    /// The width of hidden layers for a network with this many `inputs`.
    pub fn width_for(&self, inputs: usize) -> usize {
        if inputs < self.narrow_below { self.narrow_width } else { self.width }
    }
}
