//! A long history is not written again at each save.

use std::fs;
use std::path::Path;

use layers_core::prelude::*;
use layers_core::train::History;

use crate::common::assert_fails;
use crate::train::batches;

const EPOCHS: usize = 40;

/// Its records are long, and a new column appears on the way. It fails at the end of the epoch `last`.
fn run(folder: &Path, last: usize, sizes: &mut Vec<u64>) -> Result<History> {
    seed(0);
    Trainer::new(&mut Linear::new(3, 2), Sgd::new(0.1), batches(8, 8), |model, (x, y)| {
        let loss = cross_entropy(&model.call(x)?, y)?;
        let scores = Scores::new(loss.clone()).metric("long".repeat(300), loss.clone());
        Ok(if loss.item::<f64>()? < 0.4 { scores.metric("late", loss) } else { scores })
    })
    .epochs(EPOCHS)
    .log_every(1)
    .folder(folder)
    .resume(true)
    .quiet(true)
    .on_epoch(|run| {
        sizes.push(fs::metadata(folder.join("latest.safetensors"))?.len());
        if run.record().epoch() == last { Err(Error::other("killed")) } else { Ok(()) }
    })
    .fit()
}

#[test]
fn the_checkpoint_stops_growing_and_the_run_still_resumes() -> Result<()> {
    let ([unbroken, broken, alone], mut sizes) = ([(); 3].map(|()| tempfile::tempdir().unwrap()), Vec::new());
    let expected = run(unbroken.path(), 0, &mut sizes)?;
    assert!(sizes[5] > sizes[1] && sizes[EPOCHS - 1] < sizes[5], "{sizes:?}");
    assert!(
        expected.epochs()[0].get("late").is_none() && expected.epochs()[EPOCHS - 1].get("late").is_some()
    );

    assert_fails(run(broken.path(), 30, &mut sizes), &["killed"]);
    let (latest, journal) = ("latest.safetensors", broken.path().join("history.cbor"));
    fs::copy(broken.path().join(latest), alone.path().join(latest))?;
    assert_fails(run(alone.path(), 0, &mut sizes), &["history.cbor", "missing or damaged"]);
    // Half an entry, as a kill may leave.
    fs::write(&journal, [fs::read(&journal)?, vec![0x82, 0x01, 0xa4]].concat())?;
    assert_eq!(run(broken.path(), 0, &mut sizes)?, expected);
    for file in [latest, "history.csv", "steps.csv", "history.svg"] {
        assert!(
            fs::read(broken.path().join(file))? == fs::read(unbroken.path().join(file))?,
            "{file} differs"
        );
    }

    // The last checkpoint has it all.
    fs::copy(broken.path().join(latest), alone.path().join(latest))?;
    assert_eq!(run(alone.path(), 0, &mut sizes)?, expected);
    Ok(())
}
