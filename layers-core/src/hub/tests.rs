//! Downloads from a server of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

const TEXT: &str = "a whole file";

/// Gives the whole answer to a request's head, or `None` for that of a sound server.
type Fault = fn(&str) -> Option<String>;

struct Mock {
    endpoint: String,
    home: tempfile::TempDir,
    /// The letter that fills the commit of `main`, and what goes wrong.
    state: Arc<Mutex<(char, Fault)>>,
}

fn answer(status: &str, headers: &str, body: &str) -> Option<String> {
    Some(format!("HTTP/1.1 {status}\r\nconnection: close\r\n{headers}\r\n{body}"))
}

fn sound(request: &str, main: char) -> Option<String> {
    let [revision, name] = request.split([' ', '/']).skip(5).take(2).collect::<Vec<_>>()[..] else {
        return None;
    };
    let commit = if revision == "main" { main.to_string().repeat(40) } else { revision.into() };
    let headers =
        format!("x-repo-commit: {commit}\r\netag: \"{commit}{name}\"\r\ncontent-length: {}\r\n", TEXT.len());
    match name {
        _ if !cache::is_commit(&commit) => answer("404 Not Found", "x-error-code: RevisionNotFound\r\n", ""),
        "absent" => answer("404 Not Found", &headers, ""),
        _ => answer("200 OK", &headers, if request.starts_with("GET") { TEXT } else { "" }),
    }
}

impl Mock {
    fn new() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (endpoint, state) = (listener.local_addr()?, Arc::new(Mutex::new(('a', (|_| None) as Fault))));
        let shared = state.clone();
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let head =
                    BufReader::new(&stream).lines().map_while(|it| it.ok().filter(|it| !it.is_empty()));
                let (request, (main, fault)) = (Vec::from_iter(head).join("\n"), *shared.lock());
                let answer = fault(&request).or_else(|| sound(&request, main)).unwrap_or_default();
                _ = stream.write_all(answer.trim_end_matches('…').as_bytes());
                stalled.extend(answer.ends_with('…').then_some(stream));
            }
        });
        Ok(Self { endpoint: format!("http://{endpoint}"), home: tempfile::tempdir()?, state })
    }

    fn fail(&self, fault: Fault) {
        self.state.lock().1 = fault;
    }

    fn fetch(&self, hub: &Hub, name: &str) -> Result<Option<PathBuf>> {
        let mut settings = Settings::new(&|name| match name {
            "HF_ENDPOINT" => Some(self.endpoint.clone()),
            "HF_HOME" => Some("$PLACE/hub".into()),
            "PLACE" => Some(self.home.path().display().to_string()),
            "HF_TOKEN" => Some("made-up\r\n".into()),
            _ => None,
        });
        [settings.look_up_timeout, settings.download_timeout] = [std::time::Duration::from_secs(2); 2];
        hub.fetch(&settings, name)
    }

    fn read(&self, name: &str) -> Result<String> {
        let path = self.fetch(&Hub::new("owner/model"), name)?.expect("the server has it");
        assert!(path.starts_with(self.home.path()));
        Ok(std::fs::read_to_string(path)?)
    }
}

#[test]
fn only_the_whole_file_is_kept() -> Result<()> {
    let faults: [(Fault, &str); 6] = [
        (|it| answer("403 Forbidden", "", "twelve bytes").filter(|_| it.starts_with("GET")), "403"),
        (|it| answer("503 Busy", "", "twelve bytes").filter(|_| it.starts_with("GET")), "503"),
        (|it| answer("200 OK", "", "a whole").filter(|_| it.starts_with("GET")), "7 bytes"),
        (|it| answer("200 OK", "", "…").filter(|_| it.starts_with("GET")), "timed out"),
        (|_| Some("…".into()), "timed out"),
        (|_| answer("200 OK", "etag: login\r\n", ""), "not the Hub's"),
    ];
    for (fault, cause) in faults {
        let mock = Mock::new()?;
        mock.fail(fault);
        let error = mock.read("config").expect_err(cause);
        assert!(error.message().contains(cause), "{error}");
        mock.fail(|_| None);
        assert_eq!(mock.read("config")?, TEXT);
    }
    Ok(())
}

#[test]
fn a_large_file_must_have_its_digest() -> Result<()> {
    fn listed(request: &str) -> Option<String> {
        // From `sha256sum`.
        let digest = "d2cdef548cadd0a9ec3248c9211670a6af0c152609207a7b8dcff457e7541e46";
        let headers = format!(
            "x-repo-commit: {}\r\nx-linked-etag: \"{digest}\"\r\nx-linked-size: 12\r\n",
            "a".repeat(40)
        );
        answer("302 Found", &headers, "").filter(|_| request.starts_with("HEAD"))
    }
    let mock = Mock::new()?;
    mock.fail(|it| listed(it).or_else(|| answer("200 OK", "", "a whole pile")));
    assert!(mock.read("weights").is_err_and(|it| it.message().contains("SHA-256")));
    mock.fail(listed);
    assert_eq!(mock.read("weights")?, TEXT);
    Ok(())
}

#[test]
fn a_broken_download_goes_on() -> Result<()> {
    let mock = Mock::new()?;
    mock.fail(|it| match (it.starts_with("GET"), it.contains("bytes=7-")) {
        (true, true) => answer("206 Partial Content", "", " file"),
        (true, false) => answer("200 OK", "content-length: 12\r\n", "a whole"),
        _ => None,
    });
    assert_eq!(mock.read("config")?, TEXT);
    Ok(())
}

#[test]
fn the_cache_stands_in_for_a_failing_server_where_it_knows_the_answer() -> Result<()> {
    let (mock, hub) = (Mock::new()?, || Hub::new("owner/model"));
    assert_eq!((mock.read("config")?, mock.fetch(&hub(), "absent")?), (TEXT.into(), None));
    assert!(mock.fetch(&hub().revision("mian"), "config").is_err_and(|it| it.message().contains("mian")));
    mock.fail(|_| answer("401 Unauthorized", "", ""));
    assert_eq!((mock.read("config")?, mock.fetch(&hub(), "absent")?), (TEXT.into(), None));
    assert!(mock.fetch(&hub(), "other").is_err_and(|it| it.message().contains("HF_TOKEN")));
    Ok(())
}

#[test]
fn all_files_are_of_one_commit() -> Result<()> {
    let (mock, hub) = (Mock::new()?, Hub::new("owner/model"));
    let folder = |hub: &Hub, name| Ok::<_, Error>(mock.fetch(hub, name)?.map(|it| it.with_file_name("")));
    let first = folder(&hub, "config")?;
    mock.state.lock().0 = 'b';
    assert_eq!(folder(&hub, "weights")?, first);
    assert_ne!(folder(&hub.revision("main"), "weights")?, first);
    Ok(())
}

#[test]
fn a_published_file_is_not_overwritten_and_a_damaged_one_is_fetched_again() -> Result<()> {
    let mock = Mock::new()?;
    mock.fail(|it| answer("401 Unauthorized", "", "").filter(|_| !it.contains("Bearer made-up\n")));
    let path = mock.fetch(&Hub::new("owner/model"), "weights")?.expect("the server has it");
    assert!(crate::file::NewFile::create(&path).is_err_and(|it| it.message().contains("Hub's cache")));
    std::fs::write(path, "cut")?;
    assert_eq!(mock.read("weights")?, TEXT);
    Ok(())
}

#[test]
fn several_callers_share_one_download() -> Result<()> {
    let mock = Mock::new()?;
    std::thread::scope(|scope| {
        for caller in Vec::from_iter((0..8).map(|_| scope.spawn(|| mock.read("weights")))) {
            assert_eq!(caller.join().expect("it does not panic")?, TEXT);
        }
        Ok(())
    })
}
