//! The command line.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, RangedU64ValueParser, TypedValueParser};
use layers_core::prelude::Csv;

/// Trains a classifier, saves it, rebuilds it from the file, and prints its test accuracy.
#[derive(clap::Parser)]
#[command(name = "train", args_override_self = true, args_conflicts_with_subcommands = true)]
pub(crate) struct Options {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,

    /// A folder of MNIST-format files, a CSV file, or a folder with a subfolder of images for each class
    /// [default: 1,797 handwritten digits]
    #[arg(long, value_name = "PATH")]
    pub(crate) data: Option<PathBuf>,

    /// The CSV column that holds the class. All other columns are features
    #[arg(long, value_name = "COLUMN", requires = "data")]
    pub(crate) label: Option<String>,

    /// A CSV column that is no feature, such as a note. It may be repeated
    #[arg(long, value_name = "COLUMN", requires = "label")]
    pub(crate) ignore: Vec<String>,

    /// A CSV column that holds categories, such as a city. It may be repeated
    #[arg(long, value_name = "COLUMN", requires = "label")]
    pub(crate) categorical: Vec<String>,

    /// The CSV column that names each row. `predict` writes it beside the class
    #[arg(long, value_name = "COLUMN", requires = "label")]
    pub(crate) id: Option<String>,

    /// The CSV column that tells which rows belong together, such as a patient's. Without --time, none is both trained and tested on
    #[arg(long, value_name = "COLUMN", requires = "label")]
    pub(crate) group: Option<String>,

    /// The CSV column that holds each row's time. The latest rows are tested on
    #[arg(long, value_name = "COLUMN", requires = "label")]
    pub(crate) time: Option<String>,

    /// The classes of a CSV file, in this order and with commas between them [default: those that it has]
    #[arg(long, value_name = "NAMES", requires = "label", value_delimiter = ',')]
    pub(crate) with_classes: Option<Vec<String>>,

    /// A CSV column whose numbers may be rounded to 7 digits. It may be repeated
    #[arg(long, value_name = "COLUMN", requires = "label")]
    pub(crate) allow_rounding: Vec<String>,

    /// The model, as its text or a file of that, such as "Sequential(Flatten, Linear(out_features=10))"
    /// [default: a CNN for images, and else an MLP]
    #[arg(long, value_name = "TEXT|FILE")]
    pub(crate) model: Option<String>,

    /// Passes over the training data [default: 10, or up to 50 for little data]
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub(crate) epochs: Option<usize>,

    /// What to resize a folder's images to
    #[arg(long, num_args = 2, value_names = ["HEIGHT", "WIDTH"], requires = "data", conflicts_with = "label")]
    pub(crate) image_size: Option<Vec<usize>>,

    /// The first learning rate, which falls to zero along a cosine
    #[arg(long, default_value_t = 1e-3)]
    pub(crate) lr: f64,

    /// Where to train: cpu, or with the feature of that name wgpu or cuda, which may be numbered as in wgpu:1
    #[arg(long, default_value = "cpu")]
    pub(crate) device: layers_core::Device,

    /// Where the model goes. Checkpoints and the history go in the folder FILE.run
    #[arg(long, value_name = "FILE", default_value = "model.safetensors")]
    #[arg(value_parser = PathBufValueParser::new().try_map(not_a_folder))]
    pub(crate) out: PathBuf,

    /// Goes on from the last checkpoint of a run, given its --data, --model, --epochs and --lr again
    #[arg(long)]
    pub(crate) resume: bool,

    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Writes the class of each new row or image to a CSV file
    Predict(Predict),
}

#[derive(clap::Args)]
pub(crate) struct Predict {
    /// The file that training saved
    pub(crate) model: PathBuf,

    /// A CSV file with the model's columns in any order, or images and folders of them
    #[arg(required = true, value_name = "INPUT")]
    pub(crate) inputs: Vec<PathBuf>,

    /// Where the predictions go
    #[arg(long, value_name = "FILE", default_value = "predictions.csv")]
    #[arg(value_parser = PathBufValueParser::new().try_map(not_a_folder))]
    pub(crate) out: PathBuf,

    /// The CSV column that names each row [default: that of training, or else the row's line]
    #[arg(long, value_name = "COLUMN")]
    pub(crate) id: Option<String>,

    /// Takes a category that training did not see as none of those that it saw
    #[arg(long)]
    pub(crate) allow_unseen: bool,

    #[command(flatten)]
    pub(crate) reading: Reading,
}

// Each flag has the name of the method that it calls, so that `in_flags` finds it.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading a file")]
pub(crate) struct Reading {
    /// Leaves out the rows that miss a value, and the images that cannot be read
    #[arg(long)]
    pub(crate) drop_missing: bool,

    /// The number to put for a CSV feature that is missing
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, value_parser = finite)]
    fill_missing: Option<f32>,

    /// The encoding of a CSV file that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,

    /// The character between cells [default: found in the file]
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<char>,

    /// Whether a --time of 01/02/2024 is in February [default: found in the file]
    #[arg(long, value_name = "true|false")]
    day_first: Option<bool>,

    /// The decimal mark [default: found in the file]
    #[arg(long, value_name = "CHARACTER")]
    decimal: Option<char>,

    /// Whether a row names the columns. Without one they are called 1, 2 and so on [default: found in the file]
    #[arg(long)]
    header: Option<bool>,

    /// Whether each row begins with its name, which the header lacks
    #[arg(long)]
    row_names: Option<bool>,

    /// The number of lines above the header [default: found in the file]
    #[arg(long, value_name = "COUNT")]
    skip_lines: Option<usize>,
}

impl Reading {
    pub(crate) fn apply(&self, csv: Csv) -> Csv {
        let csv = self.fill_missing.into_iter().fold(csv, Csv::fill_missing);
        let csv = self.encoding.iter().fold(csv, Csv::encoding);
        let csv = self.delimiter.into_iter().fold(csv, Csv::delimiter);
        let csv = self.decimal.into_iter().fold(csv, Csv::decimal);
        let csv = self.day_first.into_iter().fold(csv, Csv::day_first);
        let csv = self.header.into_iter().fold(csv, Csv::header);
        let csv = self.row_names.into_iter().fold(csv, Csv::row_names);
        let csv = self.skip_lines.into_iter().fold(csv, Csv::skip_lines);
        if self.drop_missing { csv.drop_missing() } else { csv }
    }
}

/// Puts a flag of `command` for each method of its name that `message` advises: `--header false` for `header(false)`.
pub(crate) fn in_flags(message: &str, command: &clap::Command) -> String {
    let flag = |code: &str| {
        let code = code.trim_start_matches("Csv::");
        let (name, value) = code.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((code, ""));
        let long = command.get_arguments().find(|it| it.get_id() == name)?.get_long()?;
        Some(format!("--{long} {}", if value == "value" { "VALUE" } else { value }).trim_end().to_owned())
    };
    let line = |line: &str| {
        // What comes before the advice quotes the user's columns and cells, and so does a guess at a misspelt name.
        let (fault, advice) = line.split_at(line.find("; ").unwrap_or(line.len()));
        let (advice, guess) = advice.split_at(advice.find("did you mean").unwrap_or(advice.len()));
        let parts = Vec::from_iter(advice.split('`').map(|part| flag(part).unwrap_or(part.into())));
        [fault, &parts.join("`"), guess].concat()
    };
    Vec::from_iter(message.lines().map(line)).join("\n")
}

fn finite(given: &str) -> Result<f32, &'static str> {
    given.parse().ok().filter(|it: &f32| it.is_finite()).ok_or("expected a finite number, such as 0 or -1.5")
}

fn not_a_folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
    if is_folder { Err("it is a folder; name a file") } else { Ok(path) }
}
