//! What goes into a skipped field is neither shown nor written.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use layers_core::prelude::*;
use serde::Serialize;

use super::kept_files::{Client, FIRST_LAYOUT, Kept, SECRET, kept, resume, save_run};
use crate::checkpoint_support::*;

/// All that is shown or written of `model`.
fn disclosures<M: Forward>(model: &mut M) -> Result<String> {
    let ((_folder, path), x) = (scratch(), Tensor::symbolic([1, 2]));
    let mut all = [model.cell_init_args(), model.tree(), model.summary(&x)?.to_string()].concat();
    all += &model.call(&Tensor::symbolic([7])).expect_err("the width is 2").to_string();
    let written =
        |result: Result<()>| result.map(|()| std::fs::read(&path).unwrap().escape_ascii().to_string());
    all += &written(model.save(&path))?;
    assert_eq!(M::load(&path)?.fingerprint(), model.fingerprint());
    all += &written(save_run(model, &path))?;
    model.eval();
    Ok(all + &written(model.export_onnx(&x, &path))?)
}

#[derive(Serialize)]
struct Login {
    width: usize,
    password: String,
}

#[derive(Cell)]
#[cell(chain)]
struct Vault {
    fc: Linear,
    #[cell(arg)]
    label: String,
    #[cell(skip, default)]
    secret: Option<String>,
    init_args: InitArgs,
}

impl Vault {
    #[cell_init]
    fn bound(width: usize, label: &str, key: &str) -> Self {
        let header = format!("Bearer {key}");
        let secret = Some(header);
        Self { fc: Linear::new(width, 1), label: label.into(), secret, init_args }
    }

    #[cell_init]
    fn converted(width: usize, key: impl Into<String>) -> Result<Self> {
        Ok(Vault { fc: Linear::new(width, 1), label: String::new(), secret: Some(key.into()), init_args })
    }

    #[cell_init]
    fn numeric(width: usize, pin: u64) -> Self {
        let mut text = "-".repeat(width);
        text.push_str(&pin.to_string());
        Self { fc: Linear::new(width, 1), label: String::new(), secret: Some(text), init_args }
    }

    #[cell_init]
    fn configured(width: usize, login: &Login) -> Self {
        let fc = Linear::new(login.width.max(width), 1).bias(!login.password.is_empty());
        Self { fc, label: String::new(), secret: Some(login.password.clone()), init_args }
    }

    #[cell_init]
    fn assigned(width: usize, pin: u64) -> Self {
        let mut vault = Self::empty(width, init_args);
        vault.secret = Some(pin.to_string());
        vault
    }

    #[cell_init]
    fn chained(width: usize, key: &str) -> Self {
        Self::empty(width, init_args).holding(key)
    }

    #[cell_init]
    fn locked(width: usize, secret: u64) -> Self {
        let fc = Linear::new(width, 1).bias(secret != 0);
        Self { fc, label: String::new(), secret: Some(secret.to_string()), init_args }
    }

    fn empty(width: usize, init_args: InitArgs) -> Self {
        Self { fc: Linear::new(width, 1), label: String::new(), secret: None, init_args }
    }

    fn holding(self, key: &str) -> Self {
        Self { secret: Some(key.into()), ..self }
    }
}

#[derive(Cell)]
#[cell(chain)]
struct Around(Vault, InitArgs);

impl Around {
    #[cell_init]
    fn given(vault: Vault) -> Self {
        Self(vault, init_args)
    }

    #[cell_init]
    fn passing(width: usize, key: &str) -> Self {
        Self(Vault::empty(width, InitArgs::default()).holding(key), init_args)
    }

    #[cell_init]
    fn passing_a_number(width: usize, code: u64) -> Self {
        Self(Vault::numeric(width, code), init_args)
    }
}

#[derive(Cell)]
struct Optional(Option<Client>, InitArgs);

impl Optional {
    #[cell_init]
    fn new(key: &str) -> Result<Self> {
        Ok(Self(Some(Client::new(2, key)), init_args))
    }
}

/// It uses its key, and keeps it nowhere.
#[derive(Cell)]
#[cell(chain)]
struct Fetched(Linear, InitArgs);

impl Fetched {
    #[cell_init(skip(key))]
    fn new(key: Option<&str>) -> Self {
        Self(Linear::new(2, 2).bias(key.is_some()), init_args)
    }
}

#[derive(Cell)]
#[cell(chain)]
struct Outer(Fetched, Option<Client>, InitArgs);

impl Outer {
    #[cell_init]
    fn fetching(key: &str, label: &str) -> Self {
        Self(Fetched::new(Some(key).filter(|_| !label.is_empty())), None, init_args)
    }

    #[cell_init]
    fn perhaps(is_remote: bool, key: &str) -> Self {
        Self(Fetched::new(None), is_remote.then(|| Client::new(2, key)), init_args)
    }
}

#[test]
fn the_argument_of_a_skipped_field_is_neither_shown_nor_saved() -> Result<()> {
    #[track_caller]
    fn check<M: Forward>(make: impl Fn(&str, u64) -> M, text: &str) -> Result<()> {
        let mut model = make(SECRET, 918_273_645);
        assert_eq!(model.cell_init_args(), text);
        assert_eq!(model.fingerprint(), make("another", 4711).fingerprint());
        let all = disclosures(&mut model)?;
        assert!(!all.contains(SECRET) && !all.contains("918273645"), "{all}");
        Ok(())
    }
    check(|key, _| Client::new(2, key), "Client(width=2)")?;
    check(|key, _| Vault::bound(2, "a", key), "Vault(width=2, label=\"a\")")?;
    check(|key, _| Vault::converted(2, key).unwrap(), "Vault(width=2)")?;
    check(|_, pin| Vault::numeric(2, pin), "Vault(width=2)")?;
    check(|key, _| Vault::configured(2, &Login { width: 2, password: key.into() }), "Vault(width=2)")?;
    check(|_, pin| Vault::assigned(2, pin), "Vault(width=2)")?;
    check(|key, _| Vault::chained(2, key), "Vault(width=2)")?;
    check(|key, _| Around::given(Vault::chained(2, key)), "Around(vault=Vault(width=2))")?;
    check(|key, _| Around::passing(2, key), "Around(width=2)")?;
    check(|_, pin| Around::passing_a_number(2, pin), "Around(width=2)")?;
    check(|_, pin| Vault::locked(2, pin), "Vault(width=2)")?;
    check(|key, _| Outer::fetching(key, "a"), "Outer(label=\"a\")")?;
    check(|key, _| Outer::perhaps(false, key), "Outer(is_remote=false)")?;
    let mut emptied = Optional::new(SECRET)?;
    emptied.0 = None;
    assert_eq!(emptied.cell_init_args(), "Optional()");
    assert_eq!(format!("{:?}", Client::new(2, SECRET).init_args), "InitArgs(width, key)");
    Ok(())
}

#[test]
fn arguments_beside_a_cache_stay_recorded() {
    #[derive(Cell)]
    struct Cached {
        layers: Sequential,
        #[cell(skip, default)]
        _outputs: Mutex<Vec<Option<Tensor>>>,
        init_args: InitArgs,
    }
    #[cell_init]
    fn cached(depth: usize, activation: &str) -> Cached {
        let mut layers = Sequential::new();
        for _ in 0..depth {
            match activation {
                "relu" => layers.push(Relu),
                _ => layers.push(Tanh),
            }
        }
        Cached { layers, _outputs: vec![None; depth].into(), init_args }
    }
    assert_eq!(cached(2, "relu").cell_init_args(), "Cached(depth=2, activation=\"relu\")");
}

#[test]
fn the_secret_of_an_old_file_goes_no_further() -> Result<()> {
    let old = fixture(FIRST_LAYOUT);
    assert!(std::fs::read(&old)?.escape_ascii().to_string().contains(SECRET));
    let mut loaded = Kept::<2>::load(&old)?;
    assert_eq!(loaded.client.cell_init_args(), "Client(width=2)");
    assert!(!disclosures(&mut loaded)?.contains(SECRET));
    resume(&mut loaded, &old)?;
    let refusal = resume(&mut kept::<2>("another"), &old).unwrap_err().to_string();
    assert!(refusal.contains("another model") && !refusal.contains(SECRET), "{refusal}");
    Ok(())
}

/// Its constructor records nothing.
#[derive(Cell)]
#[cell(chain)]
struct Keyed<K: Debug + Default + Send + Sync + 'static> {
    #[cell(skip, default)]
    held: K,
}

#[test]
fn a_number_that_an_inner_cell_skips_is_left_out() -> Result<()> {
    const KEY: u64 = 987_654_321_987;
    #[derive(Cell)]
    #[cell(chain)]
    struct Signed {
        #[cell(skip, default)]
        key: u64,
    }
    #[derive(Cell)]
    #[cell(chain)]
    struct Forgetful(InitArgs);
    impl Forgetful {
        #[cell_init(skip(_key))]
        fn new(_key: u64) -> Self {
            Self(init_args)
        }
    }
    #[derive(Cell)]
    #[cell(chain)]
    struct Net {
        fc: Linear,
        inner: Box<dyn Forward>,
        init_args: InitArgs,
    }
    impl Net {
        #[cell_init(skip(make), no_text)]
        fn new(width: usize, key: u64, make: fn(u64) -> Box<dyn Forward>) -> Self {
            Self { fc: Linear::new(width, width), inner: make(key), init_args }
        }
    }
    let makes: [fn(u64) -> Box<dyn Forward>; 5] = [
        |key| Box::new(Signed { key }),
        |key| Box::new(Signed { key: !key }),
        |key| Box::new(Forgetful::new(key)),
        |key| Box::new(sequential![Keyed { held: Some(key) }]),
        |key| Box::new(Keyed { held: (1, format!("key-{key}")) }),
    ];
    for make in makes {
        for key in [KEY, 54321] {
            assert_eq!(Net::new(2, key, make).cell_init_args(), "Net(width=2)");
        }
    }
    assert_eq!(Net::new(2, KEY, |key| Box::new(Keyed { held: !key })).cell_init_args(), "Net(width=2)");
    assert!(!disclosures(&mut Net::new(2, KEY, makes[0]))?.contains(&KEY.to_string()));
    assert_eq!(Net::new(8, 8, makes[0]).cell_init_args(), "Net(width=8)");
    Ok(())
}

#[test]
fn a_size_that_equals_a_skipped_number_by_chance_stays() {
    type Count = Keyed<usize>;
    #[derive(Cell)]
    struct Net {
        parts: (Vec<Linear>, Count, Count, Keyed<Vec<usize>>, Count),
        init_args: InitArgs,
    }
    impl Net {
        #[cell_init]
        fn new(width: usize, depth: usize, factor: usize, extra: usize) -> Self {
            let layers = (0..depth).map(|_| Linear::new(width, width * factor + extra)).collect();
            let counted = Keyed { held: (0..9).collect() };
            Self {
                parts: (layers, Keyed { held: 8 }, Keyed { held: 3 }, counted, Keyed { held: 0 }),
                init_args,
            }
        }
    }
    assert_eq!(Net::new(8, 3, 4, 0).cell_init_args(), "Net(width=8, depth=3, factor=4, extra=0)");
}

#[test]
fn a_secret_that_changes_its_form_on_the_way_in_stays_secret() -> Result<()> {
    #[derive(Cell)]
    #[cell(chain)]
    struct Bearing(Linear, InitArgs);
    impl Bearing {
        #[cell_init(skip(header))]
        fn new(header: &str) -> Self {
            Self(Linear::new(2, 1).bias(!header.is_empty()), init_args)
        }
    }
    #[derive(Cell)]
    #[cell(chain)]
    struct Passing(Sequential, InitArgs);
    impl Passing {
        #[cell_init]
        fn formatted(key: &str) -> Self {
            Self(sequential![Bearing::new(&format!("Bearer {key}"))], init_args)
        }

        #[cell_init]
        fn scaled(factors: &[usize]) -> Self {
            Self(
                sequential![
                    Vault::bound(2, "", "key"),
                    for it in factors {
                        Linear::new(1, 32 * it)
                    }
                ],
                init_args,
            )
        }

        #[cell_init]
        fn decoded(key: &[u8], widths: &[usize]) -> Self {
            let vault = Vault::bound(2, "", &String::from_utf8_lossy(key));
            Self(
                sequential![
                    vault,
                    for width in widths {
                        Linear::new(1, *width)
                    }
                ],
                init_args,
            )
        }
    }
    assert!(!disclosures(&mut Passing::formatted(SECRET))?.contains(SECRET));
    let text = Passing::decoded(SECRET.as_bytes(), &[8, 16, 32, 16, 8]).cell_init_args();
    assert_eq!(text, "Passing(widths=[8, 16, 32, 16, 8])");
    assert_eq!(Passing::scaled(&[1, 2, 4, 8, 8]).cell_init_args(), "Passing(factors=[1, 2, 4, 8, 8])");
    Ok(())
}

#[test]
fn a_field_that_has_become_skipped_takes_its_argument_along() -> Result<()> {
    #[derive(Cell)]
    struct Open {
        init_args: InitArgs,
        token: String,
    }
    impl Open {
        #[cell_init]
        fn new(key: &str) -> Self {
            Self { token: key.into(), init_args }
        }
    }
    #[derive(Cell)]
    #[cell(alias = "Open")]
    struct Closed {
        init_args: InitArgs,
        #[cell(skip, default)]
        token: String,
    }
    let model = Closed::from_bytes(&Open::new(SECRET).to_bytes()?)?;
    let written = model.to_bytes()?.escape_ascii().to_string() + &model.cell_init_args() + &model.token;
    assert!(!written.contains(SECRET), "{written}");
    Ok(())
}

#[test]
fn a_secret_is_followed_through_a_borrow() -> Result<()> {
    #[derive(Clone, Default)]
    struct Client {
        key: String,
    }
    #[derive(Cell)]
    struct Borrowing {
        init_args: InitArgs,
        #[cell(skip, default)]
        client: Option<Client>,
    }
    impl Borrowing {
        #[cell_init]
        fn new() -> Self {
            Self { client: None, init_args }
        }

        #[cell_init]
        fn key(mut self, key: &str) -> Self {
            let client = self.client.get_or_insert_default();
            client.key = key.into();
            self
        }
    }
    let model = Borrowing::new().key(SECRET);
    assert!(model.client.as_ref().is_some_and(|it| it.key == SECRET));
    let written = model.to_bytes()?.escape_ascii().to_string() + &model.cell_init_args();
    assert!(!written.contains(SECRET), "{written}");
    Ok(())
}

#[test]
fn a_secret_is_followed_through_a_handle_and_no_further() -> Result<()> {
    #[derive(Default)]
    struct Account {
        key: Mutex<String>,
        is_wide: bool,
    }
    #[derive(Cell)]
    struct Handled {
        init_args: InitArgs,
        #[cell(skip, default)]
        accounts: Vec<Arc<Account>>,
        width: usize,
    }
    impl Handled {
        #[cell_init]
        fn looped(token: &str) -> Self {
            let accounts = vec![Arc::new(Account::default())];
            for account in (0..1).map(|at| &accounts[at]) {
                account.key.lock().unwrap().push_str(token);
            }
            Self { accounts, width: 1, init_args }
        }

        #[cell_init]
        fn cloned(token: &str) -> Self {
            let account = Arc::new(Account::default());
            let handle = Arc::clone(&account);
            *handle.key.lock().unwrap() = token.into();
            Self { accounts: vec![account], width: 1, init_args }
        }

        #[cell_init]
        fn sized(size: &str) -> Self {
            let accounts = Vec::new();
            let mut found = [0].map(|_| Account { is_wide: accounts.is_empty(), ..Account::default() });
            let first = &mut found[0];
            first.is_wide = size == "large";
            Self { width: if first.is_wide { 8 } else { 2 }, accounts, init_args }
        }
    }
    for model in [Handled::looped(SECRET), Handled::cloned(SECRET)] {
        assert_eq!(*model.accounts[0].key.lock().unwrap(), SECRET);
        let written = model.to_bytes()?.escape_ascii().to_string() + &model.cell_init_args();
        assert!(!written.contains(SECRET), "{written}");
    }
    assert!(Handled::sized("large").cell_init_args().contains("large"));
    Ok(())
}

#[test]
fn a_secret_in_a_field_that_serde_skips_is_in_no_file() -> Result<()> {
    #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
    struct Endpoint {
        is_secure: bool,
        max_tokens: usize,
        #[serde(skip)]
        token: String,
    }
    #[derive(Cell)]
    struct Calling {
        init_args: InitArgs,
        #[cell(arg)]
        endpoint: Endpoint,
    }
    impl Calling {
        #[cell_init]
        fn new(scheme: &str, key: &str) -> Self {
            Self {
                endpoint: Endpoint { is_secure: scheme == "https", max_tokens: 9, token: key.into() },
                init_args,
            }
        }

        #[cell_init]
        fn key(mut self, key: &str) -> Self {
            self.endpoint.token = key.into();
            self
        }

        #[cell_init]
        fn shared(scheme: &str, own: Arc<Endpoint>, lent: &Arc<Endpoint>) -> Self {
            let is_secure = scheme == "https" && lent.is_secure;
            Self { endpoint: Endpoint { is_secure, ..Arc::unwrap_or_clone(own) }, init_args }
        }
    }
    #[derive(Debug, serde::Serialize)]
    struct Card {
        pins: usize,
        #[serde(skip)]
        pin: u64,
    }
    #[derive(Cell)]
    struct Paying(InitArgs, usize);
    impl Paying {
        #[cell_init]
        fn new(card: Arc<Card>) -> Self {
            Self(init_args, card.pins + usize::from(card.pin > 0))
        }
    }
    assert_eq!(
        Paying::new(Arc::new(Card { pins: 1, pin: 4321 })).cell_init_args(),
        "Paying(card=Card(pins=1))"
    );
    let shared = Arc::new(Endpoint { is_secure: true, max_tokens: 9, token: SECRET.into() });
    let by_pointer = Calling::shared("https", shared.clone(), &shared);
    for model in [Calling::new("https", SECRET), Calling::new("https", "").key(SECRET), by_pointer] {
        assert_eq!(model.endpoint.token, SECRET);
        let written = model.to_bytes()?.escape_ascii().to_string() + &model.cell_init_args();
        assert!(!written.contains(SECRET) && model.cell_init_args().contains("https"), "{written}");
    }
    Ok(())
}
