//! The `fitgrad` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(fitgrad::main(std::env::args_os().skip(1).collect(), fitgrad::Context::default()))
}
