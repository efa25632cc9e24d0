//! Classifies new rows or images, with nothing but the file that training saved.

use std::path::{Path, PathBuf};

use layers_core::data::{read_image, write_csv};
use layers_core::prelude::*;
use walkdir::{DirEntry, WalkDir};

use crate::data::{bad, note_left_out, require_a_score_for_each, require_other_file, unreadable};
use crate::options::Predict;

pub(crate) fn run(options: &Predict) -> Result<()> {
    require_other_file(&options.out, &options.model)?;
    let mut model = load_any(&options.model)?;
    model.eval();
    let shown = options.model.display();
    let Ok(classes) = model.submodule::<Vocabulary>("classes") else {
        return bad(format!(
            "{shown} holds a network without its classes and its way to read input, as the checkpoints in FILE.run do; \
             name the FILE that training saved as --out, or save that anew with --resume"
        ));
    };
    let (header, samples, batch_size) =
        match (model.submodule::<Columns>("input"), model.submodule::<ImageTransform>("input")) {
            (Ok(columns), _) => rows(columns, options).map(|(header, samples)| (header, samples, 256))?,
            // The model resizes each image itself, so they differ in size until then.
            (_, Ok(_)) => (["file", "class"].map(String::from), images(options)?, 1),
            _ => {
                return bad(format!(
                    "{shown} was trained on neither a table nor images, so it cannot read any"
                ));
            }
        };

    let [id, class] = header;
    let mut table = vec![[id, class, "probability".into()]];
    for batch in samples.batch(batch_size).collate().epoch() {
        let (inputs, ids) = batch?;
        let scores = model.call(&inputs)?;
        require_a_score_for_each(classes, &scores)?;
        let probabilities = scores.softmax(-1)?;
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
    let marked = write_csv(&options.out, &table)?;
    println!("wrote {} predictions to {}", table.len() - 1, options.out.display());
    if marked > 0 {
        println!("put a ' before {marked} of its cells, so that a spreadsheet keeps them as text");
    }
    Ok(())
}

/// Each input, with what names it in the output.
type Named = Pipeline<(Tensor, String)>;

/// Also gives the names of the id and the label.
fn rows(columns: &Columns, options: &Predict) -> Result<([String; 2], Named)> {
    let [path] = &options.inputs[..] else { return bad("this model reads one CSV file at a time".into()) };
    require_other_file(&options.out, path)?;
    let csv = options.id.iter().fold(Csv::new(path).with_columns(columns), Csv::id);
    let csv = options.reading.apply(csv);
    let table = if options.allow_unseen { csv.allow_unseen() } else { csv }.read()?;
    note_left_out(table.dropped(), "rows that miss a value");
    let header = [table.columns().id().unwrap_or("line").into(), columns.labels().concat()];
    Ok((header, table.features().zip(table.ids())))
}

fn images(options: &Predict) -> Result<Named> {
    let mut files = Vec::<PathBuf>::new();
    for input in &options.inputs {
        files.extend(if input.is_dir() { images_in(input)? } else { vec![input.clone()] });
    }
    files.iter().try_for_each(|file| require_other_file(&options.out, file))?;
    if options.reading.drop_missing && files.iter().any(|file| read_image(file).is_ok()) {
        note_left_out(
            files.extract_if(.., |file| read_image(file).is_err()).count(),
            "images that cannot be read",
        );
    }
    let read =
        |file: &Path| Ok((read_image(file).map_err(|it| unreadable(&it))?, file.display().to_string()));
    Ok(InMemory::new(files).par_map(2, move |file| read(&file)))
}

/// The images at any depth under `folder`, but for hidden ones.
fn images_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible = |it: &DirEntry| it.depth() == 0 || !it.file_name().to_string_lossy().starts_with('.');
    let entries =
        WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    let mut files =
        entries.map(|it| it.map(DirEntry::into_path).map_err(Error::other)).collect::<Result<Vec<_>>>()?;
    files.retain(|it| !it.is_dir());
    let is_image = |file: &Path| {
        let extension = file.extension().unwrap_or_default();
        ["jpg", "jpeg", "jpe", "jfif", "png", "bmp"].iter().any(|it| extension.eq_ignore_ascii_case(it))
    };
    note_left_out(
        files.extract_if(.., |it| !is_image(it)).count(),
        "files that are no JPEG, PNG or BMP images",
    );
    if files.is_empty() { bad(format!("{} has no images", folder.display())) } else { Ok(files) }
}
