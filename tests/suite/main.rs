//! The whole-system tests, and those of the mathematics. They are one program, because linking is slow.

mod approximation;
mod bad_input;
mod cluster;
mod estimators;
mod offline;
mod protocol;
mod readers;
mod reference;
mod stored;
mod support;
mod theory;
mod training;
mod utilities;
