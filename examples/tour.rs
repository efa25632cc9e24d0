//! A tour of looking inside a model and editing it: `cargo run --example tour`.
//!
//! With `-- dot` or `-- mermaid` it prints only the model's diagram.

use layers_core::prelude::*;

#[derive(Cell)]
#[cell(residual)]
struct Block {
    conv: Conv2d,
    act: Relu,
    init_args: InitArgs,
}

impl Block {
    #[cell_init]
    fn new(channels: usize) -> Self {
        Self { conv: Conv2d::new(channels, channels, 3).padding(1), act: Relu, init_args }
    }
}

fn model(depth: usize) -> Sequential {
    sequential![
        stem: Conv2d::new(1, 8, 2).stride(2),
        blocks: for _ in 0..depth { Block::new(8) },
        head: sequential![flatten: Flatten, fc: Linear::new(128, 10)],
    ]
}

fn main() -> Result<()> {
    if let Some(format) = std::env::args().nth(1) {
        return print_diagram(&format);
    }
    seed(0);
    let mut net = model(6);
    let any_images = Tensor::symbolic(shape!["n", 1, "h", "w"]);
    let images = Tensor::randn([2, 1, 8, 8])?;

    println!("A summary needs no data, and fills no weight:\n\n{}\n", net.summary(&any_images)?);

    let error = net.call(&Tensor::zeros([2, 1, 28, 28])?).expect_err("the images are too large");
    println!("An error has the path and the shapes:\n  {error}\n");

    let (_, taps) = net.capture(&images, ["stem", "blocks.5.*"])?;
    println!("Captured outputs:\n  {taps:?}\n");

    println!("A hook on each block:");
    let mut hooks = Hooks::new().after("blocks.*", |path, outputs| {
        println!("  {path} has a mean of {:.3}", outputs[0].mean(..)?.item::<f32>()?);
        Ok(())
    });
    hooks.run(&net, || net.call(&images))?;

    Block::new(2).check_gradients(&Tensor::randn([1, 2, 4, 4])?)?;
    println!("\nA block's gradients agree with finite differences.");

    net.set_submodule("head.fc", Linear::new(128, 3))?;
    net.freeze_matching("blocks.*.conv")?;
    let summary = net.summary(&images)?;
    println!("With a new head and frozen blocks, {} parameters train.", summary.trainable_parameter_count());

    net.set_submodule("blocks.3", Lambda::new(Tensor::log))?;
    println!("With a logarithm in it, the first NaN comes from {:?}.", net.find_nan(&images)?);
    Ok(())
}

fn print_diagram(format: &str) -> Result<()> {
    let diagram = model(1).diagram(&Tensor::symbolic(shape!["n", 1, 8, 8]))?;
    match format {
        "dot" => print!("{}", diagram.to_dot()),
        "mermaid" => print!("{}", diagram.to_mermaid()),
        _ => {
            return Err(Error::other(format!(
                "expected `dot`, `mermaid` or no argument, but got `{format}`"
            )));
        }
    }
    Ok(())
}
