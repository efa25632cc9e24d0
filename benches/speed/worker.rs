//! The side of the benchmark that runs a workload. Each framework has a process that answers two requests:
//!
//! - `FAMILY MODE BATCH SIZES..` builds a workload, and gets `ready`, or `skip` for a family that it lacks.
//! - `time SECONDS` runs steps for that long, and gets the median in milliseconds.

use crate::timing::{Step, median_ms};

pub struct Workload<'a> {
    pub family: &'a str,
    pub train: bool,
    pub batch: usize,
    pub sizes: &'a [usize],
}

pub fn serve(build: impl Fn(Workload) -> Option<Step>) {
    let mut current = None;
    for line in std::io::stdin().lines().map_while(Result::ok) {
        match (&line.split_whitespace().collect::<Vec<_>>()[..], &mut current) {
            (["time", seconds], Some(step)) => {
                println!("{}", median_ms(step, seconds.parse().expect("seconds")))
            }
            ([family, mode, sizes @ ..], _) => {
                let sizes: Vec<usize> = sizes.iter().map(|size| size.parse().expect("a size")).collect();
                current =
                    build(Workload { family, train: *mode == "train", batch: sizes[0], sizes: &sizes[1..] });
                current.iter_mut().for_each(|step| (0..2).for_each(|_| step()));
                println!("{}", if current.is_some() { "ready" } else { "skip" });
            }
            _ => panic!("cannot understand `{line}`"),
        }
    }
}
