//! The two requests for a file on the Hub.
//!
//! The `hf-hub` crate makes them too, but caches the body of an error as the file, and waits for ever on a silent server.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use reqwest::blocking::{Client, Response};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};

use super::cache::{Listing, is_commit};
use super::settings::Settings;
use crate::error::{Error, Result, bail, ensure, err};

pub(super) struct Server<'a> {
    pub(super) settings: &'a Settings,
    pub(super) model: &'a str,
}

pub(super) enum Answer {
    Present(Listing),
    /// A mirror may not say from which commit.
    Absent {
        commit: Option<String>,
    },
}

impl Server<'_> {
    pub(super) fn look_up(&self, revision: &str, name: &str) -> Result<Answer> {
        // A renamed model redirects within the server. A large file's store knows nothing of commits, so it is not asked.
        let is_within = |to: &Url, from: &[Url]| from.len() < 10 && from[0].origin() == to.origin();
        let redirects =
            Policy::custom(
                move |it| if is_within(it.url(), it.previous()) { it.follow() } else { it.stop() },
            );
        let answer = self.send(Method::HEAD, [revision, name], redirects, self.settings.patience[0])?;
        let header = |name: &str| answer.headers().get(name).and_then(|it| it.to_str().ok());
        let commit = header("x-repo-commit").filter(|it| is_commit(it)).map(String::from);
        match (answer.status().as_u16(), header("x-error-code")) {
            (_, Some("RevisionNotFound")) => bail!(Io, "the Hub knows no revision {revision:?} of it"),
            (status @ (401 | 403), _) | (status, Some("RepoNotFound")) => bail!(
                Io,
                "the Hub has no such model or keeps it private (status {status}); for a gated one, set HF_TOKEN"
            ),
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
        Ok(Answer::Present(Listing { commit, tag: tag.into(), size: size.and_then(|it| it.parse().ok()) }))
    }

    pub(super) fn download(&self, listing: &Listing, name: &str, out: &mut dyn Write) -> Result<()> {
        let mut answer =
            self.send(Method::GET, [&listing.commit, name], Policy::default(), self.settings.patience[1])?;
        ensure!(answer.status() == StatusCode::OK, Io, "the server answered {}", answer.status());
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
        let received = io::copy(&mut answer, &mut bar.wrap_write(out)).map_err(|error| failure(&error))?;
        let size = listing.size.unwrap_or(received);
        ensure!(received == size, Io, "the server sent {received} bytes for a file of {size}");
        Ok(())
    }

    /// Tries again after a failure that may pass. The token does not follow a redirect to another server.
    fn send(
        &self,
        method: Method,
        file: [&str; 2],
        redirects: Policy,
        patience: Duration,
    ) -> Result<Response> {
        let ([revision, name], no_address) =
            (file, || err!(Io, "HF_ENDPOINT is no address such as https://host"));
        let mut address = Url::parse(&self.settings.endpoint).map_err(|_| no_address())?;
        let parts = self.model.split('/').chain(["resolve", revision]).chain(name.split('/'));
        address.path_segments_mut().map_err(|()| no_address())?.pop_if_empty().extend(parts);

        let agent = concat!("layers/", env!("CARGO_PKG_VERSION"));
        let client = Client::builder().user_agent(agent).redirect(redirects).timeout(patience).build();
        let client = client.map_err(|error| failure(&error))?;
        let mut pauses = [100, 400, 1600].map(Duration::from_millis).into_iter();
        loop {
            let request =
                client.request(method.clone(), address.clone()).header("accept-encoding", "identity");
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
            match pauses.next().filter(|_| may_pass) {
                Some(pause) => std::thread::sleep(pause),
                // The address of a store holds a signature.
                None => return outcome.map_err(|error| failure(&error.without_url())),
            }
        }
    }
}

/// Only the innermost cause says what happened.
fn failure(error: &(dyn std::error::Error + 'static)) -> Error {
    err!(Io, "{}", std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error))
}
