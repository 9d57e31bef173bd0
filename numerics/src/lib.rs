//! The arithmetic under fitgrad: dense and iterative solvers in `f64`, and SIMD kernels and layers in `f32`.
//!
//! Every result is the same whatever the number of threads.

pub mod atoms;
pub mod dense;
pub mod floats;
pub mod iterative;
pub mod layers;
mod normalised;
pub mod simd;
pub mod threads;
pub mod vector;
