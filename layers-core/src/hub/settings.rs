//! The variables of the environment that Python's `huggingface_hub` reads.

use std::path::PathBuf;
use std::time::Duration;

pub(super) struct Settings {
    pub(super) endpoint: String,
    pub(super) cache: PathBuf,
    pub(super) token: Option<String>,
    pub(super) is_offline: bool,
    pub(super) shows_progress: bool,
    /// How long a server may be silent when asked about a file.
    pub(super) look_up_timeout: Duration,
    /// And while it sends one.
    pub(super) download_timeout: Duration,
}

impl Settings {
    pub(super) fn from_environment() -> Self {
        Self::new(&|name| std::env::var(name).ok())
    }

    pub(super) fn new(environment: &dyn Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| environment(name).filter(|it| !it.is_empty());
        let is_set =
            |name| variable(name).is_some_and(|it| ["1", "ON", "YES", "TRUE"].contains(&&*it.to_uppercase()));
        let expanded = |text: &str| {
            let user = || std::env::home_dir().map(|it| it.display().to_string());
            PathBuf::from(&*shellexpand::full_with_context_no_errors(text, user, variable))
        };
        let path = |name| variable(name).map(|it| expanded(&it));
        let seconds = |name| variable(name).and_then(|it| it.parse::<u32>().ok()).unwrap_or(30);

        let caches = || path("XDG_CACHE_HOME").unwrap_or_else(|| expanded("~/.cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches().join("huggingface"));
        let login = || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = variable("HF_TOKEN")
            .or(variable("HUGGING_FACE_HUB_TOKEN"))
            .or_else(login)
            .map(|it| it.trim().to_owned());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            token: token.filter(|it| !it.is_empty() && !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            is_offline: is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE"),
            shows_progress: !is_set("HF_HUB_DISABLE_PROGRESS_BARS"),
            look_up_timeout: Duration::from_secs(seconds("HF_HUB_ETAG_TIMEOUT").into()),
            download_timeout: Duration::from_secs(seconds("HF_HUB_DOWNLOAD_TIMEOUT").into()),
        }
    }
}
