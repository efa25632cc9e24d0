//! Messages and summaries fit a screen, whatever the model's size.

use layers_core::prelude::*;

#[derive(Cell)]
#[cell(chain)]
struct Recorded(Sequential, InitArgs);

impl Recorded {
    #[cell_init]
    fn new(body: Sequential) -> Self {
        Self(body, init_args)
    }
}

/// No two layers are alike, so a summary folds none.
fn large() -> Sequential {
    sequential![for width in 1..=2000 {
        Linear::new(width, width + 1)
    }]
}

#[test]
fn an_error_of_a_large_model_is_a_few_lines() -> Result<()> {
    let (net, x) = (Recorded::new(large()), Tensor::ones([1])?);
    let deep = (0..80).fold(sequential![Linear::new(2, 1)], |inner, _| sequential![a_rather_long_key: inner]);
    let small = || {
        sequential![for _ in 0..2000 {
            Linear::new(1, 1)
        }]
    };
    let errors = [
        net.call(&Tensor::ones([2])?).map(drop),
        net.value_and_grad(|net| net.0[0].call(&x)?.sum(..)).map(drop),
        net.submodule::<Linear>("").map(drop),
        net.0.get("absent").map(drop),
        Err(Error::other(net.cell_init_args())),
        deep.call(&x).map(drop),
        sequential![for _ in 0..2000 {
            sequential![Relu, Linear::new(1, 2)]
        }]
        .load_state_dict(&small().state_dict()?),
        large().load_state_dict(&small().state_dict()?),
    ];
    for error in errors {
        let message = error.expect_err("each is a mistake").to_string();
        assert!(message.len() < 2000 && message.lines().count() < 36, "{message}");
    }
    Ok(())
}

#[derive(Cell)]
struct UNet {
    down: Sequential,
    inner: Option<Box<UNet>>,
    up: Sequential,
}

fn u_net(width: usize, levels: usize) -> UNet {
    let block = || sequential![conv: Conv2d::lazy(width, 3).padding(1), norm: BatchNorm2d::lazy(), act: Relu];
    let down = sequential![first: block(), second: block(), pool: MaxPool2d::new(2)];
    let up = sequential![grow: ConvTranspose2d::lazy(width, 2).stride(2), merge: block()];
    UNet { down, inner: (levels > 1).then(|| Box::new(u_net(2 * width, levels - 1))), up }
}

impl Forward for UNet {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.down)?.apply(&self.inner)?.apply(&self.up)
    }
}

#[test]
fn a_summary_fits_a_screen_and_has_a_depth() -> Result<()> {
    let (mut net, images) = (u_net(8, 5), Tensor::symbolic(shape!["n", 3, "height", "width"]));
    net.build(&images)?;
    let summary = net.summary(&images)?;
    for table in [summary.to_string(), large().summary(&Tensor::symbolic([1]))?.to_string()] {
        assert!(
            table.lines().count() <= 42 && table.lines().all(|line| line.chars().count() <= 100),
            "{table}"
        );
        assert!(table.contains("not shown: ") && table.contains("`depth`"), "{table}");
    }
    let whole = format!("{summary:#}");
    assert!(summary.rows().iter().all(|row| whole.contains(row.path()) && whole.contains(row.cell())));

    let top = summary.clone().depth(1);
    assert!(top.rows().iter().map(|row| row.path()).eq(["", "down", "inner", "up"]));
    assert_eq!(top.parameter_count(), net.parameter_count());
    assert!(summary.depth(99).to_string().lines().count() > 60);

    let conv = sequential![Conv2d::new(1, 8, 3).stride(2).bias(false), Flatten];
    let table = conv.summary(&Tensor::symbolic([1, 1, 9, 9]))?.to_string();
    assert!(
        table.contains("Conv2d(1, 8, [3, 3], stride=[2, 2], bias=false) ") && table.contains("Flatten() "),
        "{table}"
    );
    Ok(())
}
