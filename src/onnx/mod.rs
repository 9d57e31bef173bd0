//! A policy as an ONNX graph.

mod actions;
mod graph;
mod network;
mod table;

use fitgrad_common::Result;
use fitgrad_common::policy::Policy;
use fitgrad_files::Stored;

/// The bytes of the model.
pub(crate) fn encode(stored: &Stored) -> Result<Vec<u8>> {
    let mut graph = graph::Graph::default();
    match &stored.policy {
        Policy::Tabular(policy) => table::add(&mut graph, policy, stored.must_be_sampled)?,
        Policy::Network(policy) => {
            let (observation, outputs) = network::add(&mut graph, policy);
            actions::add(&mut graph, policy, &observation, &outputs, stored.must_be_sampled);
        }
    }
    graph.note("must_be_sampled", &stored.must_be_sampled.to_string());
    Ok(graph.encode())
}
