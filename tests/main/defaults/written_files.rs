//! Who may read the files that are written, and users' text in them.

use std::fs;

use layers_core::prelude::*;

#[cfg(unix)]
mod access {
    use std::fs::set_permissions;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    use std::path::Path;

    use layers_core::prelude::*;

    fn access(path: &Path) -> (u32, u32, u32) {
        let metadata = path.metadata().unwrap();
        (metadata.uid(), metadata.gid(), metadata.mode() & 0o777)
    }

    /// Gives `path` this mode, and other owners as far as this user may.
    fn restrict(path: &Path, mode: u32) -> Result<(u32, u32, u32)> {
        let (owner, group, _) = access(path);
        if chown(path, Some(owner + 1), Some(group + 1)).is_err() {
            (0..2000).filter(|&other| other != group).any(|other| chown(path, None, Some(other)).is_ok());
        }
        set_permissions(path, PermissionsExt::from_mode(mode))?;
        Ok(access(path))
    }

    #[test]
    fn a_replaced_file_keeps_its_owners_and_mode() -> Result<()> {
        let (folder, layer) = (tempfile::tempdir()?, Linear::new(2, 2));
        let path = folder.path().join("file");
        let writers: [&dyn Fn() -> Result<()>; 4] = [
            &|| layer.save(&path),
            &|| layer.save_weights(&path),
            &|| write_tensors(&path, &layer.state_dict()?),
            &|| Relu.export_onnx(&Tensor::symbolic([1]), &path),
        ];
        for write in writers {
            write()?;
            let before = restrict(&path, 0o640)?;
            write()?;
            assert_eq!(access(&path), before);
            std::fs::remove_file(&path)?;
        }
        Ok(())
    }

    #[test]
    fn onnx_data_is_no_more_open_than_its_model_or_the_old_data() -> Result<()> {
        let (folder, mut layer) = (tempfile::tempdir()?, Linear::new(64, 8));
        let [model, data] = ["net.onnx", "net.onnx.data"].map(|name| folder.path().join(name));
        layer.eval();
        let export = |external| {
            layer.export_onnx_with(
                &Tensor::symbolic([64]),
                &model,
                &OnnxOptions::new().external_data(external),
            )
        };
        export(false)?;
        let private = restrict(&model, 0o600)?;
        export(true)?;
        assert_eq!([access(&model), access(&data)], [private; 2]);
        for (of_model, of_data) in [(0o600, 0o644), (0o644, 0o600)] {
            set_permissions(&model, PermissionsExt::from_mode(of_model))?;
            set_permissions(&data, PermissionsExt::from_mode(of_data))?;
            export(true)?;
            assert_eq!((access(&model).2, access(&data)), (of_model, private));
        }
        Ok(())
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn an_access_control_list_is_kept_and_none_is_gained() -> Result<()> {
        use rustix::fs::{XattrFlags, getxattr, setxattr};

        // The owner and user 4321 may read, and the group may not, though the mode then says 0640.
        let entries =
            [(1_u16, 6_u16, u32::MAX), (2, 4, 4321), (4, 0, u32::MAX), (16, 4, u32::MAX), (32, 0, u32::MAX)];
        let mut list = 2_u32.to_le_bytes().to_vec();
        for (tag, rights, id) in entries {
            list.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
        }
        let list_of = |path: &Path| {
            let mut bytes = [0; 256];
            getxattr(path, "system.posix_acl_access", &mut bytes[..])
                .ok()
                .map(|length| bytes[..length].to_vec())
        };
        let folder = tempfile::tempdir()?;
        let [listed, plain] = ["listed", "plain"].map(|name| folder.path().join(name));
        [&listed, &plain].into_iter().try_for_each(|path| Relu.save(path))?;
        if setxattr(&listed, "system.posix_acl_access", &list, XattrFlags::empty()).is_err() {
            eprintln!("skipped: this file system has no access control lists");
            return Ok(());
        }
        Relu.save(&listed)?;
        setxattr(folder.path(), "system.posix_acl_default", &list, XattrFlags::empty()).unwrap();
        Relu.save(&plain)?;
        assert_eq!([list_of(&listed), list_of(&plain)], [Some(list), None]);
        Ok(())
    }
}

#[test]
fn a_metrics_name_stays_text() -> Result<()> {
    const NAMES: [&str; 8] = ["=1+1", " @x", "-a,b", "'=1+1", "a;=1", "a&amp;<b", "\u{ffff}", "\u{1b}[2J"];
    let (folder, mut model) = (tempfile::tempdir()?, Linear::new(1, 1));
    let batches = from_fn(1, |_| Tensor::ones([1, 1]));
    let trainer = Trainer::new(&mut model, Sgd::new(0.1), batches, |model, x| {
        let scores = Scores::new(model.call(x)?.sum(..)?);
        Ok(NAMES.iter().fold(scores, |scores, &name| scores.metric(name, Tensor::scalar(1_f32))))
    });
    let history = trainer.epochs(1).folder(folder.path()).quiet(true).fit()?;
    assert_eq!(history.epochs()[0]["=1+1"], 1.0);
    assert!(history.epochs()[0].to_string().contains("\\u{1b}[2J 1.0000"));

    let read = |name| fs::read_to_string(folder.path().join(name));
    let headings = "epoch,step,loss,'=1+1,' @x,\"'-a,b\",''=1+1,\"a;=1\",\"a&amp;<b\",\u{ffff},\u{1b}[2J,lr";
    assert_eq!(read("history.csv")?.lines().next(), Some(headings));
    let svg = read("history.svg")?;
    assert!(
        [">a&amp;amp;&lt;b<", ">\\u{ffff}<", ">\\u{1b}[2J<"].iter().all(|text| svg.contains(text)),
        "{svg}"
    );
    Ok(())
}

#[test]
fn a_layers_key_stays_text() -> Result<()> {
    for (key, mermaid, dot) in [
        (
            "%%{init:{'theme':'dark'}}%%",
            "#37;#37;#123;init#58;#123;#39;theme#39;#58;#39;dark#39;#125;#125;#37;#37;",
            "%%{init:{'theme':'dark'}}%%",
        ),
        ("a&amp;b", "a#38;amp#59;b", "a&amp;amp;b"),
        ("\u{ffff}", "#92;u#123;ffff#125;", "\\\\u{ffff}"),
        ("_a_b_ $$x$$", "#95;a_b#95; #36;#36;x#36;#36;", "_a_b_ $$x$$"),
        ("- [a](b) fa:fa-x", "#45; [a]#40;b) fa#58;fa-x", "- [a](b) fa:fa-x"),
        ("direction LR", "direction#32;LR", "direction LR"),
        ("é\\N\n", "é#92;N#92;n", "é\\\\N\\\\n"),
    ] {
        let diagram = named(key)?.diagram(&Tensor::symbolic([1, 2]))?;
        assert!(diagram.to_mermaid().contains(&format!("[\"{mermaid}: Linear\"]")), "{diagram:?}");
        assert!(diagram.to_dot().contains(&format!("label=\"{dot}: Linear\"")), "{}", diagram.to_dot());
    }
    Ok(())
}

#[test]
fn no_name_steers_the_terminal() -> Result<()> {
    let model = named("\u{1b}[2J\u{202e}")?;
    let summary = model.summary(&Tensor::symbolic(shape!["\r", "\u{9b}"]))?;
    let error = model.call(&Tensor::ones([3])?).unwrap_err();
    for text in [summary.to_string(), error.to_string(), format!("{error:?}")] {
        assert!(text.contains("\\u{1b}[2J\\u{202e}"), "{text}");
        assert!(!text.contains(['\u{1b}', '\u{202e}', '\r', '\u{9b}']), "{text:?}");
    }
    Ok(())
}

fn named(key: &str) -> Result<Sequential> {
    let mut model = Sequential::new();
    model.push_named(key, Linear::new(2, 2))?;
    Ok(model)
}
