//! Runs a test's own code on several ranks, by starting this program again under `mpirun`.

use std::env;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};

use layers_core::prelude::*;

const FOLDER: &str = "LAYERS_JOB_FOLDER";
const STAGE: &str = "LAYERS_JOB_STAGE";

/// Keeps Open MPI to this machine's shared memory and loopback interface, and polite about its cores.
const SETTINGS: [(&str, &str); 7] = [
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_plm", "isolated"),
    ("OMPI_MCA_ess_singleton_isolated", "1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

pub(crate) struct Job {
    folder: tempfile::TempDir,
    test: String,
}

/// How a job ended.
pub(crate) struct Ending {
    succeeded: bool,
    pub(crate) printed: String,
}

impl Job {
    /// In a rank, this runs `program` on the world, the job's folder and the stage, and exits as a `main` would.
    pub(crate) fn new(program: impl FnOnce(&World, &Path, &str) -> Result<()>) -> Result<Self> {
        let (Ok(folder), Ok(stage)) = (env::var(FOLDER), env::var(STAGE)) else {
            let test = std::thread::current().name().expect("a test's thread has its name").into();
            return Ok(Self { folder: tempfile::tempdir()?, test });
        };
        let world = World::init()?;
        let result = program(&world, folder.as_ref(), &stage);
        if let Err(error) = &result {
            // In one write, so that the ranks' lines do not mix.
            std::io::stderr().write_all(format!("Error: {error}\n").as_bytes())?;
        }
        // This waits for the other ranks. The first to exit has them killed, perhaps before they have spoken.
        drop(world);
        std::process::exit(result.is_err().into())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn run(&self, ranks: usize, stage: &str) -> Result<Ending> {
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["--allow-run-as-root", "--bind-to", "none", "--timeout", "120"]);
        mpirun.args(["--host", &format!("localhost:{ranks}"), "-n", &ranks.to_string()]);
        self.finish(mpirun.arg(env::current_exe()?), stage)
    }

    pub(crate) fn run_without_mpirun(&self, stage: &str) -> Result<Ending> {
        self.finish(&mut Command::new(env::current_exe()?), stage)
    }

    fn finish(&self, command: &mut Command, stage: &str) -> Result<Ending> {
        command.args(["--exact", &self.test, "--nocapture"]).envs(SETTINGS).env_remove("RAYON_NUM_THREADS");
        // Open MPI races to make its session folder if jobs that start at once share it.
        command.env("OMPI_MCA_orte_tmpdir_base", self.folder());
        let Output { status, stdout, stderr } =
            command.env(FOLDER, self.folder()).env(STAGE, stage).output()?;
        let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
        assert!(printed.contains("running 1 test") && !printed.contains("time limit"), "{printed}");
        Ok(Ending { succeeded: status.success(), printed })
    }
}

impl Ending {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        assert!(self.succeeded, "{}", self.printed);
        self
    }

    #[track_caller]
    pub(crate) fn fails_with(self, text: &str) -> Self {
        assert!(!self.succeeded && self.printed.contains(text), "expected `{text}` in:\n{}", self.printed);
        self
    }
}
