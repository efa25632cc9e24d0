//! A framework's process, as the benchmark talks to it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use layers_core::Device;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed");
const EARLIER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/peers/target/earlier");

pub struct Peer {
    pub name: String,
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    pub fn start(name: &str, threads: usize, device: Device) -> Outcome<Self> {
        let mut command = match name {
            "pytorch" => {
                let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
                python.arg(format!("{FOLDER}/pytorch.py"));
                python.arg(if let Device::Cuda(_) = device { device } else { Device::Cpu }.to_string());
                python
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
        command
            .envs(["RAYON_NUM_THREADS", "OMP_NUM_THREADS"].map(|variable| (variable, threads.to_string())));
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process =
            process.map_err(|error| format!("cannot start {name} with {command:?}: {error}"))?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Self { name: name.into(), process, answers })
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
            let hint =
                if self.name == "pytorch" { "; set PYTHON to one with torch and torchvision" } else { "" };
            return Err(format!("{} stopped at `{request}`{hint}", self.name).into());
        }
        Ok(answer.trim().into())
    }

    /// The most memory that the process has had resident, in MiB, where the system tells.
    pub fn peak_memory(&self) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        _ = self.process.wait();
    }
}
