//! The whole-system tests, and those of the mathematics. They are one program, because linking is slow.

mod approximation;
mod bad_input;
mod bound;
mod cluster;
mod decisions;
mod estimators;
mod intervals;
mod known;
mod limits;
mod offline;
mod protocol;
mod readers;
mod reference;
mod schedules;
mod stored;
mod stream;
mod support;
mod theory;
mod trainer;
mod training;
mod utilities;
