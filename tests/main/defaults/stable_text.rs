//! Recorded arguments are the same in every process and build.

use std::collections::{HashMap, HashSet};

use layers_core::prelude::*;
use serde::{Deserialize, Serialize};

use super::kept_files::DebugOnly;
use crate::checkpoint_support::*;

#[derive(Cell)]
struct Recording(InitArgs);

#[cell_init]
fn recording(value: impl std::fmt::Debug) -> Recording {
    Recording(init_args)
}

#[test]
fn debug_text_has_no_address_and_no_hash_order() {
    struct Colour;
    impl std::fmt::Debug for Colour {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("it's 0xff00ff)")
        }
    }
    let function: fn(f32) -> f32 = f32::abs;
    let pointers = (function, Some(&raw const function), Colour, "0x55d0c0ffee00");
    assert_eq!(
        recording(pointers).cell_init_args(),
        "Recording(value=(<address>, Some(<address>), it's 0xff00ff), \"0x55d0c0ffee00\"))"
    );
    for _ in 0..20 {
        let set = || HashSet::from([('}', 2), (',', 1), ('"', 3)]);
        let map = HashMap::from([("b, \"{", DebugOnly(set())), ("a", DebugOnly(HashSet::new()))]);
        assert_eq!(
            recording(vec![map]).cell_init_args(),
            r#"Recording(value=[{"a": DebugOnly({}), "b, \"{": DebugOnly({('"', 3), (',', 1), ('}', 2)})}])"#
        );
    }
}

#[derive(Cell)]
struct Setting<T>(#[cell(arg)] T);

#[test]
fn hash_maps_in_arguments_give_equal_bytes() -> Result<()> {
    let (_folder, path) = scratch();
    let bytes = || {
        let map: HashMap<u8, HashSet<String>> =
            (0..9).map(|i| (i, (0..i).map(|j| j.to_string()).collect())).collect();
        Setting(vec![Some(map)]).save(&path).map(|()| std::fs::read(&path).unwrap())
    };
    assert!(bytes()? == bytes()?);
    Ok(())
}

/// Under that feature, serde_json passes each number through serde as a map of this one key.
#[test]
fn numbers_of_arbitrary_precision_are_numbers() -> Result<()> {
    const KEY: &str = "$serde_json::private::Number";
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(from = "f64")]
    struct Digits {
        #[serde(rename = "$serde_json::private::Number")]
        digits: String,
    }
    impl From<f64> for Digits {
        fn from(number: f64) -> Self {
            Self { digits: format!("{number:e}") }
        }
    }
    let (_folder, path) = scratch();
    LayerNorm::new(2).eps(0.125).save(&path)?;
    edit_structure(&path, |text| text.replace("0.125", &format!("{{{KEY:?}:\"0.125\"}}")));
    assert_eq!(LayerNorm::load(&path)?.fingerprint(), LayerNorm::new(2).eps(0.125).fingerprint());

    Setting(Digits::from(0.1)).save(&path)?;
    assert_eq!(Setting::<f64>::load(&path)?.0, 0.1);
    assert_eq!(Setting(Digits::from(0.1)).fingerprint(), Setting(0.1).fingerprint());
    Ok(())
}
