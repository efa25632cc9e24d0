//! Classifies new rows or images, with nothing but the file that training saved.

use std::path::{Path, PathBuf};

use layers_core::data::{image_files, read_image, write_csv};
use layers_core::prelude::*;

use crate::data::{bad, require_other_file};
use crate::options::Predict;

pub(crate) fn run(options: &Predict) -> Result<()> {
    require_other_file(&options.out, &options.model)?;
    let mut model = load_any(&options.model)?;
    model.eval();
    let unfit = || {
        let shown = options.model.display();
        bad(format!(
            "{shown} does not say how to read its input; train it on a table or on images, or again with --resume"
        ))
    };
    let Ok(classes) = model.submodule::<Vocabulary>("classes") else { return unfit() };
    let (header, samples, batch_size) =
        match (model.submodule::<Columns>("input"), model.submodule::<ImageTransform>("input")) {
            (Ok(columns), _) => rows(columns, options).map(|(header, samples)| (header, samples, 256))?,
            // The model resizes each image itself, so they differ in size until then.
            (_, Ok(_)) => (["file", "class"].map(String::from), images(options)?, 1),
            _ => return unfit(),
        };

    let [id, class] = header;
    let mut table = vec![[id, class, "probability".into()]];
    for batch in samples.batch(batch_size).collate().epoch() {
        let (inputs, ids) = batch?;
        let probabilities = model.call(&inputs)?.narrow(-1, 0, classes.size())?.softmax(-1)?;
        let (names, best) =
            (classes.decode(&probabilities.argmax(-1)?)?, probabilities.max(-1)?.to_vec::<f32>()?);
        for ((id, name), probability) in ids.into_iter().zip(names).zip(best) {
            if probability.is_nan() {
                return bad(format!(
                    "the model gives NaN for {} {id}; look for an extreme value there",
                    table[0][0]
                ));
            }
            table.push([id, name.into(), format!("{probability:.4}")]);
        }
    }
    write_csv(&options.out, &table)?;
    println!("wrote {} predictions to {}", table.len() - 1, options.out.display());
    Ok(())
}

/// Each input, with what names it in the output.
type Named = Pipeline<(Tensor, String)>;

/// Also gives the names of the id and the label.
fn rows(columns: &Columns, options: &Predict) -> Result<([String; 2], Named)> {
    let [path] = &options.inputs[..] else { return bad("this model reads one CSV file at a time".into()) };
    require_other_file(&options.out, path)?;
    let csv = options.id.iter().fold(Csv::new(path).with_columns(columns), Csv::id);
    let csv = options.encoding.iter().fold(csv, Csv::encoding);
    let csv = if options.drop_missing { csv.drop_missing() } else { csv };
    let table = if options.allow_unseen { csv.allow_unseen() } else { csv }.read()?;
    if table.dropped() > 0 {
        println!("left out {} rows that miss a value", table.dropped());
    }
    let header = [table.columns().id().unwrap_or("line").into(), columns.labels().concat()];
    Ok((header, table.features().zip(table.ids())))
}

fn images(options: &Predict) -> Result<Named> {
    let mut files = Vec::<PathBuf>::new();
    for input in &options.inputs {
        files.extend(if input.is_dir() { image_files(input)? } else { vec![input.clone()] });
    }
    files.iter().try_for_each(|file| require_other_file(&options.out, file))?;
    let read = |file: &Path| Ok((read_image(file)?, file.display().to_string()));
    Ok(InMemory::new(files).par_map(2, move |file| read(&file)))
}
