//! `#[cell_init]`.

use layers_core::prelude::*;

use crate::derive::{CONFIG, Config, check, config, fc};

#[derive(Cell)]
struct Built {
    layers: Sequential,
    init_args: InitArgs,
}

impl Built {
    #[cell_init]
    fn new(mut width: usize, name: &str, sizes: &[usize], (low, high): (f32, f32), fixed: [u8; 2]) -> Self {
        width += name.len() + sizes.len() + fixed.len() + (high - low) as usize;
        Self { layers: sequential![Linear::new(width, 1).bias(false)], init_args }
    }

    #[cell_init]
    fn from_config(config: &Config) -> Result<Self> {
        (config.width > 0)
            .then(|| Self { layers: Sequential::new(), init_args })
            .ok_or_else(|| Error::other("no width"))
    }

    #[cell_init(skip(make))]
    fn around<L: Forward>(
        owned: L,
        borrowed: &Linear,
        several: &[Linear],
        label: impl AsRef<str>,
        make: impl Fn() -> Relu,
    ) -> Self {
        let mut layers = sequential![owned, borrowed.share(), several[0].share()];
        layers.push_named(label.as_ref(), make()).unwrap();
        Self { layers, init_args }
    }

    #[cell_init]
    fn converting(label: impl Into<String>, sizes: impl Into<Shape>, gain: impl Into<Option<f64>>) -> Self {
        let gain = gain.into();
        let mut layers = Sequential::new();
        layers.push_named(label, Unflatten::new(0, sizes)).unwrap();
        layers.push(Elu.alpha(gain.unwrap_or(1.0)));
        Self { layers, init_args }
    }

    #[cell_init]
    fn small() -> Self {
        Self { init_args, ..Self::new(1, "", &[], (0.0, 0.0), [0; 2]) }
    }
}

#[test]
fn cell_init_records_any_constructor_as_it_was_called() -> Result<()> {
    let name = String::from("a");
    check(
        &Built::new(1, &name, &[2, 3], (0.5, 1.0), [4, 5]),
        r#"Built(width=1, name="a", sizes=[2, 3], low=0.5, high=1.0, fixed=[4, 5])"#,
        &["layers.0.weight"],
    );
    check(&Built::from_config(&config())?, &format!("Built(config={CONFIG})"), &[]);
    check(&Built::small(), "Built::small()", &["layers.0.weight"]);
    check(&Built::converting("a", [2, 3], 0.5), r#"Built(label="a", sizes=[2, 3], gain=0.5)"#, &[]);
    let around = Built::around(Tanh, &fc(), &[fc()], "end", || Relu);
    check(
        &around,
        r#"Built(owned=Tanh(), borrowed=FC, several=[FC], label="end")"#,
        &["layers.1.weight", "layers.2.weight"],
    );
    check(
        &Built { layers: sequential![Relu], init_args: InitArgs::default() },
        "Built(layers=Sequential(0=Relu()), init_args=None)",
        &[],
    );
    Ok(())
}
