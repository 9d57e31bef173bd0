//! The types of release 0.1.0, frozen. Format 1 is their positional postcard encoding, so nothing here may ever change.
//!
//! What the migration passes on keeps the names that version 1 of its section has. What it drops is only read past.

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Checkpoint {
    pub settings: String,
    pub seconds: f64,
    pub clock: Clock,
    pub learner: Learner,
    pub findings: Findings,
    pub lengths: Lengths,
}

#[derive(Serialize, Deserialize)]
pub struct Clock {
    pub steps: u64,
    episodes: u64,
    updates: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Lengths {
    mean: f64,
    peak: f64,
    pub longest: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    diagnostics: Diagnostics,
    settled: Option<Stop>,
    breach: Option<String>,
    pub occupancy: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
struct Diagnostics {
    utility: f64,
    std_error: f64,
    gradient_norm: f64,
    gradient_variance: f64,
    chi_square: f64,
    suboptimality_bound: Option<f64>,
    suboptimality_estimate: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stop {
    Steps,
    Episodes,
    Tolerance,
    Converged,
    Stalled,
    Interrupted,
}

#[derive(Deserialize)]
pub enum Learner {
    Table(Box<TableLearner>),
    Network(Box<NetworkLearner>),
}

#[derive(Deserialize)]
pub struct TableLearner {
    pub counts: Counts,
    pub policy: Tabular,
    pub behaviour: Tabular,
    pub slack: f64,
    pub margins: Vec<f64>,
    _first_order: (f64, Adam),
    _recursion: Recursion,
    _guesses: [Vec<f64>; 2],
    _explorer: [Vec<f64>; 2],
    _snapshot: (Tabular, f64),
    pub discovery: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Counts {
    table: Table,
    starts: Vec<f64>,
    tried: Vec<f64>,
    barred: Vec<bool>,
    squares: Vec<f64>,
    seen: Vec<(f64, f64)>,
    entries: Entries,
}

#[derive(Serialize, Deserialize)]
struct Entries {
    offsets: Vec<u32>,
    next: Vec<u32>,
    count: Vec<f64>,
    sums: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
struct Table {
    states: Vec<String>,
    actions: Vec<String>,
    offsets: Vec<u32>,
    pairs: Vec<(u32, u32)>,
    grid_columns: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Tabular {
    table: Table,
    probabilities: Vec<f64>,
}

type Adam = (Vec<f64>, Vec<f64>, i32);
type Recursion = (Vec<f64>, Vec<f64>, [Vec<f64>; 2], Option<Policy>, u64);

#[derive(Deserialize)]
#[expect(dead_code, reason = "it is only read past")]
enum Policy {
    Tabular(Tabular),
    Network(Network),
}

#[derive(Deserialize)]
pub struct NetworkLearner {
    pub policy: Network,
    /// Rounds, newest first.
    pub replay: Vec<Round>,
    _fitted: (Option<ActionValues>, Adam),
    _on_policy: (Option<StateValues>, Adam, Recursion),
    pub shadow: Shadow,
    pub candidates: Vec<Candidate>,
    _noise: Vec<(f64, f64)>,
    _trial: Option<Network>,
    _monotony: (Option<f64>, f64),
    _record: (f64, u64),
    _best_pay: f64,
    _perfect: u64,
    _gradient: Diagnostics,
}

#[derive(Deserialize)]
pub struct Network {
    pub axes: Vec<Axis>,
    pub actions: Actions,
    pub shift: Vec<f32>,
    pub scale: Vec<f32>,
    pub hidden: Vec<usize>,
    pub parameters: Vec<f32>,
}

#[derive(Deserialize)]
pub enum Axis {
    Real(Option<(f32, f32)>),
    Whole(i64, u32),
}

#[derive(Deserialize)]
pub enum Actions {
    Discrete(Vec<String>),
    Box(Vec<Option<(f32, f32)>>),
}

#[derive(Deserialize)]
pub struct Round {
    pub lengths: Vec<u32>,
    /// The variant of the steps, which in a replay is always that of vectors.
    _kind: u32,
    pub observations: Vec<f32>,
    pub actions: Vec<f32>,
    pub signals: Vec<f64>,
    pub probabilities: Vec<f32>,
    pub masks: Vec<bool>,
    pub terminated: Vec<bool>,
}

type ActionValues = (Features, Vec<f32>, Vec<f64>, f64);
type StateValues = (Features, Vec<f32>, f64, f64);
type Features = (Vec<Axis>, [Vec<f32>; 2], usize, usize, FeatureKind);

#[derive(Deserialize)]
#[expect(dead_code, reason = "it is only read past")]
enum FeatureKind {
    Fourier(Vec<f32>),
    Tiles(Vec<[(usize, f32); 2]>),
    Polynomial(Vec<(usize, usize)>),
}

#[derive(Deserialize)]
pub struct Shadow {
    pub occupancy: Vec<f64>,
    pub slack: f64,
    /// The integral and the price of each limit.
    pub prices: Vec<(f64, f64)>,
    pub size: f64,
}

#[derive(Deserialize)]
pub struct Candidate {
    pub policy: Network,
    pub occupancy: Vec<f64>,
    pub episodes: f64,
    pub value: f64,
    _sharpened: bool,
}
