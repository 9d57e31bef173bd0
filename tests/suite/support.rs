//! Runs the command in a scratch folder.

use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const MODEL_HEADER: &str = "state,action,next_state,probability,terminated,reward\n";

/// A folder in which `reference/`, `stored/` and `examples/` are at hand.
pub struct Scratch(tempfile::TempDir);

/// A process that does not outlive its test.
pub struct Process(pub Child);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        for folder in ["tests/reference", "tests/stored", "examples"].map(Path::new) {
            std::os::unix::fs::symlink(Path::new(ROOT).join(folder), scratch.0.path().join(folder.file_name().unwrap())).unwrap();
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    /// The records of a run, as far as they are written.
    pub fn progress(&self, run: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(run).join("progress.jsonl")).unwrap_or_default();
        text.lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fitgrad"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        // Tests already run side by side, one to a core.
        command.env("RAYON_NUM_THREADS", "1");
        command
    }

    pub fn output(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The JSON result of a command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Value {
        let output = self.output(&format!("{arguments} --json"));
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Checks that a command exits with `code`, and that its message has all of `words`.
    #[track_caller]
    pub fn fails(&self, arguments: &str, code: i32, words: &[&str]) {
        let output = self.output(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{arguments}: {message}");
        assert!(words.iter().all(|word| message.contains(word)), "{arguments}: {words:?} is not in: {message}");
    }

    /// Starts a command whose standard error goes to the file `log`.
    pub fn spawn(&self, arguments: &str, log: &str) -> Process {
        let log = fs::File::options().create(true).append(true).open(self.path(log)).unwrap();
        Process(self.command(arguments).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }
}

impl Process {
    pub fn signal(&self, name: &str) {
        Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]).status().unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process ends", || self.has_ended());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Waits for `condition`. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(240), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The number at a JSON pointer.
#[track_caller]
pub fn at(value: &Value, pointer: &str) -> f64 {
    value.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no number at {pointer} in {value}"))
}

#[track_caller]
pub fn all(value: &Value, pointer: &str) -> Vec<f64> {
    serde_json::from_value(value.pointer(pointer).unwrap().clone()).unwrap()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    fitgrad_numerics::vector::quantile(&values.into_iter().collect::<Vec<_>>(), 0.5)
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (i, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "component {i} is {found}, and should be {expected}");
    }
}

/// The cases of a section of `expected.json`, each with the options that produce it.
pub fn cases(section: &str) -> Vec<(Value, String)> {
    let all: Value = serde_json::from_str(include_str!("../reference/expected.json")).unwrap();
    let option = |(key, value): (&String, &Value)| {
        let flag = format!(" --{}", key.replace('_', "-"));
        match (key.as_str(), value) {
            (_, Value::String(text)) if text.ends_with(".csv") => format!("{flag} reference/{text}"),
            (_, Value::String(text)) => format!("{flag} {text}"),
            ("discount" | "horizon" | "ridge", _) => format!("{flag} {value}"),
            ("signals", _) => format!("{flag} {},{}", value[0].as_str().unwrap(), value[1].as_str().unwrap()),
            ("limit", _) => format!("{flag} cost={}", value["cost"]),
            (_, Value::Bool(true)) => flag,
            _ => String::new(),
        }
    };
    all[section]
        .as_array()
        .unwrap()
        .iter()
        .map(|case| (case.clone(), case.as_object().unwrap().iter().map(option).collect()))
        .collect()
}
