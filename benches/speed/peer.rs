//! A framework's process, as the benchmark talks to it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use layers_core::Device;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed");
const EARLIER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/peers/target/earlier");

pub struct Peer {
    pub name: String,
    /// What to try if it stops.
    hint: &'static str,
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    pub fn start(name: &str, threads: usize, device: Device) -> Outcome<Self> {
        let command = match name {
            "pytorch" => {
                let device = if let Device::Cuda(_) = device { device } else { Device::Cpu };
                return Self::python(name, "speed/pytorch.py", &[&device.to_string()], threads);
            }
            "burn" | "candle" => Command::new(format!("{FOLDER}/peers/target/release/{name}-peer")),
            _ => {
                let program = if name == "earlier" {
                    format!("{EARLIER}/speed").into()
                } else {
                    std::env::current_exe()?
                };
                let mut this = Command::new(program);
                this.args(["--worker", "--device", &device.to_string()]);
                this
            }
        };
        Self::spawn(name, command, threads)
    }

    /// Starts a script, whose path is from `benches/`.
    pub fn python(name: &str, script: &str, arguments: &[&str], threads: usize) -> Outcome<Self> {
        let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
        python.arg(format!("{FOLDER}/../{script}")).args(arguments);
        let mut peer = Self::spawn(name, python, threads)?;
        peer.hint = "; set PYTHON to one with the packages that its script imports";
        Ok(peer)
    }

    fn spawn(name: &str, mut command: Command, threads: usize) -> Outcome<Self> {
        command
            .envs(["RAYON_NUM_THREADS", "OMP_NUM_THREADS"].map(|variable| (variable, threads.to_string())));
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process =
            process.map_err(|error| format!("cannot start {name} with {command:?}: {error}"))?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Self { name: name.into(), hint: "", process, answers })
    }

    /// Compiles a peer that is a program outside the workspace.
    pub fn build(name: &str, commit: &str) -> Outcome<()> {
        let mut command = Command::new(if name == "earlier" { "bash" } else { env!("CARGO") });
        match name {
            "earlier" => command.args(["earlier.sh", commit, EARLIER]),
            "burn" | "candle" => command.args([
                "build",
                "--release",
                "--target-dir",
                "target",
                "--package",
                &format!("{name}-peer"),
            ]),
            _ => return Ok(()),
        };
        let built = command.current_dir(format!("{FOLDER}/peers")).status()?.success();
        if built { Ok(()) } else { Err(format!("cannot build the {name} peer").into()) }
    }

    pub fn ask(&mut self, request: &str) -> Outcome<String> {
        let mut answer = String::new();
        let sent = writeln!(self.process.stdin.as_mut().expect("it is piped"), "{request}");
        if sent.is_err() || self.answers.read_line(&mut answer)? == 0 {
            return Err(format!("{} stopped at `{request}`{}", self.name, self.hint).into());
        }
        Ok(answer.trim().into())
    }

    /// The most memory that the process has had resident, in MiB, where the system tells.
    pub fn peak_memory(&self) -> Option<f64> {
        resident_memory(self.process.id(), "VmHWM:")
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        _ = self.process.wait();
    }
}

/// One line of a process's status, in MiB, where the system tells.
pub fn resident_memory(process: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
