//! Classifies image files with ResNet-18, or fine-tunes it on classes of your own.

mod files;
#[path = "../models/resnet.rs"]
mod resnet;
mod tuning;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Parser;
use layers_core::data::{Random, read_image};
use layers_core::prelude::*;
use resnet::resnet18;
use serde::Deserialize;
use serde_json::{Value, json};
use tuning::Tuning;

/// timm's checkpoints do not name ImageNet's classes. This model's configuration does.
const IMAGENET_NAMES: &str = "microsoft/resnet-50";

/// Classifies image files with ResNet-18, or fine-tunes it on classes of your own.
#[derive(Parser)]
struct Arguments {
    /// A name on huggingface.co, or a folder with config.json and model.safetensors
    #[arg(long, global = true, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Prints the five likeliest classes of each image
    Classify {
        /// JPEG, PNG or BMP files
        #[arg(required = true)]
        images: Vec<PathBuf>,
    },
    /// Trains the model, with a new last layer, on a folder of images
    Tune {
        /// A folder with one subfolder of images for each class
        folder: PathBuf,
        #[command(flatten)]
        tuning: Tuning,
    },
}

#[derive(Deserialize)]
struct Config {
    num_classes: usize,
    label_names: Option<Vec<String>>,
    pretrained_cfg: Preprocessing,
}

#[derive(Deserialize)]
struct Preprocessing {
    input_size: [usize; 3],
    crop_pct: f64,
    mean: Vec<f32>,
    std: Vec<f32>,
}

impl Preprocessing {
    fn transform(&self, training: bool) -> ImageTransform {
        let [_, height, width] = self.input_size;
        let resized =
            ImageTransform::new().resize_shorter((height.max(width) as f64 / self.crop_pct) as usize);
        let cropped = match training {
            true => resized.random_crop(height, width).random_horizontal_flip(0.5),
            false => resized.center_crop(height, width),
        };
        cropped.normalize(&self.mean, &self.std)
    }
}

fn main() -> Result<()> {
    let Arguments { model: source, job } = Arguments::parse();
    let config: Config = files::config(&source, &json!({ "architecture": "resnet18" }))?;
    let mut model = resnet18(config.num_classes)?;
    model.load_weights(Hub::new(&source).weights()?)?;
    match job {
        Job::Classify { images } => classify(model, &source, &config, &images),
        Job::Tune { folder, tuning } => tune(model, &source, &config, &folder, &tuning),
    }
}

fn classify(mut model: Sequential, source: &str, config: &Config, images: &[PathBuf]) -> Result<()> {
    model.eval();
    let (names, transform) = (class_names(source, config), config.pretrained_cfg.transform(false));
    for path in images {
        let image = transform.apply(&read_image(path)?, &mut Random::new(0))?;
        let chances = image.unsqueeze(0)?.apply(&model)?.softmax(-1)?;
        let (chances, classes) = chances.topk(config.num_classes.min(5), -1)?;
        println!("{}", path.display());
        for (chance, class) in chances.to_vec::<f32>()?.into_iter().zip(classes.to_vec::<i64>()?) {
            let name = names.get(class as usize).cloned().unwrap_or_else(|| format!("class {class}"));
            println!("{:6.1}%  {name}", 100.0 * chance);
        }
    }
    Ok(())
}

/// Empty if they are unknown. A model from a folder never causes a download.
fn class_names(source: &str, config: &Config) -> Vec<String> {
    #[derive(Deserialize)]
    struct Labels {
        id2label: BTreeMap<usize, String>,
    }
    match &config.label_names {
        Some(names) => names.clone(),
        None if config.num_classes == 1000 && !Path::new(source).is_dir() => {
            let labels =
                files::config::<Labels>(IMAGENET_NAMES, &json!({})).inspect_err(|error| eprintln!("{error}"));
            labels.map(|labels| labels.id2label.into_values().collect()).unwrap_or_default()
        }
        None => Vec::new(),
    }
}

fn tune(mut model: Sequential, source: &str, config: &Config, folder: &Path, tuning: &Tuning) -> Result<()> {
    let images = ImageFolder::open(folder)?;
    tuning.prepare(source, &[])?;
    let mut new_config: Value = files::config(source, &json!({}))?;
    new_config["num_classes"] = json!(images.classes().len());
    new_config["label_names"] = json!(images.classes());
    std::fs::write(tuning.output.join(files::CONFIG), format!("{new_config:#}\n"))?;

    let features = model.submodule::<Linear>("fc")?.in_features();
    model.set("fc", Linear::new(features, images.classes().len()))?;
    let samples = images.transform(config.pretrained_cfg.transform(true), tuning.seed).shuffle(tuning.seed);
    let batches = samples.batch(tuning.batch_size).collate();
    tuning
        .run(&mut model, batches, |model, (images, labels)| cross_entropy(&images.apply(model)?, labels))?;
    model.save_weights(tuning.output.join(tuning::WEIGHTS))
}
