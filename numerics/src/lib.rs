//! The arithmetic under fitgrad: dense and iterative solvers in `f64`, and SIMD kernels in `f32`.
//!
//! Every result is the same whatever the number of threads.

pub mod dense;
pub mod iterative;
pub mod simd;
pub mod vector;
