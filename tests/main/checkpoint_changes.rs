//! Models that change after their files are saved. Each mend is the one that the error gives.

use layers_core::prelude::*;

use crate::checkpoint_support::{scratch, values};
use crate::common::assert_fails;

/// A model in one of its versions. Each is generic, so that versions with one name stay out of the registry.
macro_rules! version {
    ($module:ident: $(#[$on_net:meta])* $net:ident { $(#[$on_block:meta])* $block:ident $(, $spare:ident)? }
     $(#[$on_enum:meta])* $part:ident { $(#[$on_variant:meta])* $variant:ident { $(#[$on_field:meta])* $field:ident } }) => {
        mod $module {
            use layers_core::prelude::*;

            #[derive(Cell)]
            #[cell(chain)]
            $(#[$on_enum])*
            pub(super) enum $part<L = Dropout> {
                $(#[$on_variant])*
                $variant { $(#[$on_field])* $field: Linear, drop: L },
            }

            #[derive(Cell)]
            #[cell(chain)]
            $(#[$on_net])*
            pub(super) struct $net<L = Dropout> {
                $(#[$on_block])*
                $block: Vec<$part<L>>,
                $($spare: Linear,)?
            }

            pub(super) type Model = $net;

            pub(super) fn new() -> Model {
                let part = |_| $part::$variant { $field: Linear::new(2, 2), drop: Dropout::new(0.5) };
                $net { $block: (0..2).map(part).collect() $(, $spare: Linear::new(2, 2))? }
            }
        }
    };
}

version!(first: OldNet { blocks } OldPart { Dense { fc } });
version!(with_spare: OldNet { blocks, spare } OldPart { Dense { fc } });
version!(unmended: #[cell(name = "OldNet")] Net { stack } OldPart { Dense { fc } });
version!(half_way: #[cell(alias = "OldNet")] Net { blocks } OldPart { Plain { fc } });
version!(last: #[cell(alias = "OldNet", removed(spare))] Net { #[cell(alias(layers, blocks))] stack }
    #[cell(alias = "OldPart")] Part { #[cell(alias = "Dense")] Plain { #[cell(alias = "fc")] linear } });

#[test]
fn a_file_that_does_not_fit_names_the_attribute() -> Result<()> {
    let (_folder, path) = scratch();
    first::new().save(&path)?;
    assert_fails(unmended::Model::load(&path), &["if one is now `stack`, put `#[cell(alias = \"blocks\")]`"]);
    assert_fails(unmended::new().load_weights(&path), &["#[cell(alias = "]);
    assert_fails(half_way::Model::load(&path), &["no variant `Dense`", "#[cell(alias = \"Dense\")]"]);
    assert_fails(with_spare::Model::load(&path), &["lacks the field `spare`", "#[cell(default)]"]);
    with_spare::new().save(&path)?;
    assert_fails(first::Model::load(&path), &["put `#[cell(removed(\"spare\"))]` on `OldNet`"]);
    half_way::new().save(&path)?;
    assert_fails(first::Model::load(&path), &["put `#[cell(alias = \"Net\")]` on `OldNet`"]);
    Ok(())
}

#[test]
fn old_names_and_removed_fields_load() -> Result<()> {
    let ((_folder, path), old) = (scratch(), with_spare::new());
    old.save(&path)?;
    let mut constructed = last::new();
    constructed.load_weights(&path)?;
    for new in [constructed, last::Model::load(&path)?] {
        assert_eq!(new.fingerprint(), last::new().fingerprint());
        assert_eq!(values(&new)["stack.1.linear.bias"], values(&old)["blocks.1.fc.bias"]);
        assert!(values(&new).values().eq(values(&old).values().take(4)));
    }
    assert_eq!(last::Model::from_init_args(&old.cell_init_args())?.fingerprint(), last::new().fingerprint());
    Ok(())
}

#[test]
fn a_run_resumes_under_the_new_names() -> Result<()> {
    fn fit<M: Forward>(make: fn() -> M, folder: &std::path::Path, epochs: usize) -> Result<Vec<Vec<f64>>> {
        seed(1);
        let (mut model, batches) = (make(), from_fn(3, |index| Tensor::full([4, 2], index as f64)));
        let trainer =
            Trainer::new(&mut model, AdamW::new(0.1), batches, |model, x| mse_loss(&model.call(x)?, x));
        trainer.epochs(epochs).folder(folder).resume(true).quiet(true).fit()?;
        Ok(values(&model).into_values().collect())
    }
    let folder = tempfile::tempdir()?;
    let [broken, unbroken] = ["broken", "unbroken"].map(|name| folder.path().join(name));
    fit(first::new, &broken, 1)?;
    assert_fails(fit(unmended::new, &broken, 2), &["another model", "alias"]);
    assert_eq!(fit(last::new, &broken, 2)?, fit(first::new, &unbroken, 2)?);
    Ok(())
}

#[derive(Cell)]
#[cell(chain, alias = "Former")]
struct Renamed(Relu);

#[test]
fn a_boxed_cell_is_found_by_its_old_name_or_its_crate() -> Result<()> {
    let (_folder, path) = scratch();
    let saved_as = |name: &str| {
        sequential![Renamed(Relu)].save(&path)?;
        crate::checkpoint_support::edit_header(&path, |header| {
            for (key, from, to) in
                [("layers.structure", "Renamed", name), ("layers.types", "main", "their_layers")]
            {
                let text = &mut header["__metadata__"][key];
                *text = text.as_str().unwrap().replace(from, to).into();
            }
        });
        load_any(&path)
    };
    assert_eq!(saved_as("Former")?.cell_init_args(), "Sequential(0=Renamed(Relu()))");
    assert_fails(saved_as("Unheard"), &["add `use their_layers as _;`", "#[cell(alias = \"Unheard\")]"]);
    assert_eq!("Former(Relu)".parse::<Box<dyn Forward>>()?.cell_init_args(), "Renamed(Relu())");
    Ok(())
}

#[test]
fn a_present_path_below_an_old_name_keeps_its_meaning() -> Result<()> {
    #[derive(Cell)]
    #[cell(removed(head))]
    struct Nested {
        #[cell(alias = "fc", rename = "fc.0")]
        first: Linear,
        #[cell(flatten)]
        rest: Sequential,
    }
    let new = || Nested { first: Linear::new(1, 1), rest: sequential![head: Linear::new(1, 1)] };
    let ((_folder, path), saved, mut other) = (scratch(), new(), new());
    saved.save(&path)?;
    other.load_weights(&path)?;
    assert!([Nested::load(&path)?, other].iter().all(|it| values(it) == values(&saved)));
    Ok(())
}
