//! The two requests for a file on the Hub.
//!
//! The `hf-hub` crate makes them too, but caches the body of an error as the file, and waits for ever on a silent server.

use std::fs::File;
use std::io::{self, Seek};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use sha2::{Digest, Sha256};

use super::cache::{Listing, is_commit, is_hex};
use super::settings::Settings;
use crate::error::{Error, Result, bail, ensure, err};

pub(super) struct Server<'a> {
    pub(super) settings: &'a Settings,
    pub(super) model: &'a str,
}

pub(super) enum Answer {
    Present(Listing),
    Absent {
        commit: Option<String>,
    },
    /// A 404 that gives no reason, as from a mirror or a proxy.
    NotServed,
}

impl Server<'_> {
    /// It does not try again if the cache `has_answer`.
    pub(super) fn look_up(&self, revision: &str, name: &str, has_answer: bool) -> Result<Answer> {
        let (client, mut address) =
            (client(Policy::none(), self.settings.look_up_timeout)?, self.address(revision, name)?);
        let mut redirects = 0..10;
        let answer = loop {
            let answer = self.send(&|| client.head(address.clone()), !has_answer)?;
            // A renamed model redirects within the server. A large file's store knows nothing of commits, so it is not asked.
            let headers = answer.headers();
            let next = headers.get("location").and_then(|it| address.join(it.to_str().ok()?).ok());
            match next.filter(|it| it.origin() == address.origin() && !headers.contains_key("x-linked-size"))
            {
                Some(next) if redirects.next().is_some() => address = next,
                _ => break answer,
            }
        };
        let header = |name: &str| answer.headers().get(name).and_then(|it| it.to_str().ok());
        let commit = header("x-repo-commit").filter(|it| is_commit(it)).map(String::from);
        match (answer.status().as_u16(), header("x-error-code")) {
            (_, Some("RevisionNotFound")) => bail!(Io, "the Hub knows no revision {revision:?} of it"),
            (status @ (401 | 403), _) | (status, Some("RepoNotFound")) => bail!(
                Io,
                "the Hub has no such model or keeps it private (status {status}); for a gated one, set HF_TOKEN{}",
                header("x-error-message").map(|it| format!(". It says: {it}")).unwrap_or_default()
            ),
            (404, None) if commit.is_none() => return Ok(Answer::NotServed),
            (404, _) => return Ok(Answer::Absent { commit }),
            (400.., _) => bail!(Io, "the server answered {}", answer.status()),
            _ => {}
        }
        // It becomes the name of a file.
        let tag = header("x-linked-etag")
            .or(header("etag"))
            .map(|it| it.trim_start_matches("W/").trim_matches('"'));
        let tag =
            tag.filter(|it| !it.is_empty() && it.chars().all(|it| it.is_alphanumeric() || "-_".contains(it)));
        let size =
            header("x-linked-size").or(header("content-length").filter(|_| answer.status().is_success()));
        let Some((commit, tag)) = commit.zip(tag) else {
            bail!(
                Io,
                "the answer is not the Hub's, as it names no commit or tag; check HF_ENDPOINT and any proxy"
            )
        };
        let is_digest = header("x-linked-etag").is_some() && is_hex(tag, 64);
        let size = size.and_then(|it| it.parse().ok());
        Ok(Answer::Present(Listing { commit, tag: tag.into(), size, is_digest }))
    }

    pub(super) fn download(&self, listing: &Listing, name: &str, file: &mut File) -> Result<()> {
        let client = client(Policy::default(), self.settings.download_timeout)?;
        let address = self.address(&listing.commit, name)?;
        let target = if self.settings.shows_progress {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::hidden()
        };
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")
            .expect("it is well formed");
        let bar = ProgressBar::with_draw_target(listing.size, target)
            .with_style(style)
            .with_message(name.to_owned());
        let mut out = bar.wrap_write(&mut *file);
        // A broken download goes on where it was, as long as each try brings something.
        loop {
            let start = bar.position();
            let range = (start > 0).then(|| format!("bytes={start}-"));
            let request =
                || range.iter().fold(client.get(address.clone()), |it, range| it.header("range", range));
            let mut answer = self.send(&request, true)?;
            let (status, encoding) = (answer.status(), answer.headers().get("content-encoding"));
            ensure!(
                start == 0 || status != StatusCode::OK,
                Io,
                "it broke off after {start} bytes; try again"
            );
            let expected = if start == 0 { StatusCode::OK } else { StatusCode::PARTIAL_CONTENT };
            ensure!(status == expected, Io, "the server answered {status}");
            let encoding = encoding.and_then(|it| it.to_str().ok()).unwrap_or_default().to_lowercase();
            ensure!(
                !["gzip", "deflate", "br", "zstd"].iter().any(|name| encoding.contains(name)),
                Io,
                "the server compressed it, though asked not to"
            );
            match io::copy(&mut answer, &mut out) {
                Ok(_) => break,
                Err(error) if bar.position() == start => return Err(failure(&error)),
                Err(_) => {}
            }
        }
        let (received, size) = (bar.position(), listing.size.unwrap_or(bar.position()));
        ensure!(received == size, Io, "the server sent {received} bytes for a file of {size}");
        if listing.is_digest {
            let mut hasher = Sha256::new();
            file.rewind().and_then(|()| io::copy(file, &mut hasher))?;
            let is_intact = format!("{:x}", hasher.finalize()).eq_ignore_ascii_case(&listing.tag);
            ensure!(is_intact, Io, "it came damaged, as its SHA-256 is not the listed one; try again");
        }
        Ok(())
    }

    fn address(&self, revision: &str, name: &str) -> Result<Url> {
        let no_address = || err!(Io, "HF_ENDPOINT is no address such as https://host");
        let mut address = Url::parse(&self.settings.endpoint).map_err(|_| no_address())?;
        let parts = self.model.split('/').chain(["resolve", revision]).chain(name.split('/'));
        address.path_segments_mut().map_err(|()| no_address())?.pop_if_empty().extend(parts);
        Ok(address)
    }

    /// The token does not follow a redirect to another server.
    fn send(&self, request: &dyn Fn() -> RequestBuilder, tries_again: bool) -> Result<Response> {
        let mut pauses = [100, 400, 1600].map(Duration::from_millis).into_iter();
        loop {
            let request = request().header("accept-encoding", "identity");
            let outcome = self.settings.token.iter().fold(request, |it, token| it.bearer_auth(token)).send();
            let may_pass = match &outcome {
                Ok(answer) => {
                    answer.status().is_server_error() || answer.status() == StatusCode::TOO_MANY_REQUESTS
                }
                Err(error) if error.is_builder() => {
                    bail!(Io, "the token is not one line of text; check HF_TOKEN")
                }
                Err(error) => !error.is_timeout(),
            };
            match pauses.next().filter(|_| may_pass && tries_again) {
                Some(pause) => std::thread::sleep(pause),
                // The address of a store holds a signature.
                None => return outcome.map_err(|error| failure(&error.without_url())),
            }
        }
    }
}

fn client(redirects: Policy, timeout: Duration) -> Result<Client> {
    let agent = concat!("layers/", env!("CARGO_PKG_VERSION"));
    Client::builder()
        .user_agent(agent)
        .redirect(redirects)
        .timeout(timeout)
        .build()
        .map_err(|error| failure(&error))
}

/// Only the innermost cause says what happened.
fn failure(error: &(dyn std::error::Error + 'static)) -> Error {
    err!(Io, "{}", std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error))
}
