//! A changed file is noticed.

use layers_core::prelude::*;
use serde_json::{Value, json};

use super::kept_files::{FIRST_LAYOUT, Pow, save_run};
use crate::checkpoint_support::*;
use crate::common::assert_fails;

#[test]
fn no_changed_byte_of_a_header_goes_unnoticed() -> Result<()> {
    let (_folder, path) = scratch();
    let mut model = (Linear::new(1, 2), Dropout::new(0.5), Pow::<2>);
    for is_run in [true, false] {
        if is_run {
            save_run(&mut model, &path)?
        } else {
            model.save_weights(&path)?
        }
        let bytes = std::fs::read(&path)?;
        for at in 0..8 + split(&bytes).0.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            std::fs::write(&path, changed)?;
            assert!(read_tensors(&path).is_err(), "{}", bytes[at.saturating_sub(30)..=at].escape_ascii());
        }
    }
    Ok(())
}

#[test]
fn removing_one_checksum_lets_only_the_tensors_change() -> Result<()> {
    let (_folder, path) = scratch();
    let edited = |removed: &str, edit: &dyn Fn(&mut Value)| {
        Linear::new(1, 2).save(&path)?;
        edit_header_alone(&path, |header| {
            header["__metadata__"].as_object_mut().unwrap().remove(removed);
            edit(header);
        });
        Linear::load(&path)
    };
    let change_a_digit = |header: &mut Value| {
        let structure = &mut header["__metadata__"]["layers.structure"];
        *structure = structure.as_str().unwrap().replace("{\"value\":2}", "{\"value\":3}").into();
    };
    assert_fails(edited("layers.crc32", &change_a_digit), &["structure", "checksum"]);
    assert_fails(edited("layers.metadata_crc32", &change_a_digit), &["checksum"]);
    assert_fails(edited("", &|header| header["weight"]["shape"] = json!([1, 2])), &["shapes", "checksum"]);
    edited("", &|header| header["__metadata__"]["author"] = "me".into())?;

    edited("layers.crc32", &|_| {})?;
    let mut bytes = std::fs::read(&path)?;
    bytes.splice(bytes.len() - 4.., 1.5_f32.to_le_bytes());
    std::fs::write(&path, bytes)?;
    assert_eq!(values(&Linear::load(&path)?)["bias"][1], 1.5);
    Ok(())
}

#[test]
fn a_changed_key_is_noticed_in_the_first_layout_too() -> Result<()> {
    let ((_folder, path), bytes) = (scratch(), std::fs::read(fixture(FIRST_LAYOUT))?);
    let (header, data) = split(&bytes);
    for (old, new) in [("\"rest.1.bias\":", "\"rest.2.bias\":"), ("layers.crc32", "layers.crc33")] {
        std::fs::write(&path, join(&header.replace(old, new), data))?;
        assert_fails(read_tensors(&path), &["corrupt", "checksum"]);
    }
    Ok(())
}
