//! The time and peak memory of summarising a Transformer of 7 billion parameters: `cargo bench --bench summary`.
//! Then how the time of summarising, saving and exporting grows with a model's layers.

use std::time::Instant;

use layers_core::prelude::*;

fn main() -> Result<()> {
    let start = Instant::now();
    let net: Sequential =
        (0..35).map(|_| TransformerEncoderLayer::new(4096, 32).dim_feedforward(16384)).collect();
    let summary = net.summary(&Tensor::symbolic(shape!["batch", "time", 4096]))?;
    println!("{summary}\n\nsummarised in {:.1?}", start.elapsed());

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("peak memory of the process: {}", peak.map_or("unknown on this system", str::trim));

    let folder = tempfile::tempdir()?;
    let (path, x) = (folder.path().join("model"), Tensor::symbolic(shape!["batch", 4]));
    growth("summary", &|net| net.summary(&x).map(|it| drop(it.to_string())))?;
    growth("save", &|net| net.save(&path))?;
    growth("save and load", &|net| Sequential::from_bytes(&net.to_bytes()?).map(drop))?;
    growth("export_onnx", &|net| net.export_onnx(&x, &path))
}

/// Linear time gives a ratio of 10.
fn growth(name: &str, work: &dyn Fn(&Sequential) -> Result<()>) -> Result<()> {
    let best = |layers: usize| {
        let mut net: Sequential = (0..layers).map(|_| Linear::new(4, 4)).collect();
        net.eval();
        (0..3).try_fold(f64::INFINITY, |best, _| {
            let start = Instant::now();
            work(&net).map(|()| best.min(start.elapsed().as_secs_f64()))
        })
    };
    let (few, many) = (best(1_000)?, best(10_000)?);
    println!("{name}: {few:.3} s for 1,000 layers, and {:.1} times that for 10,000", many / few);
    Ok(())
}
