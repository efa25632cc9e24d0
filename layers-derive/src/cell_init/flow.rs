//! Which fields of its cell a constructor or a setter fills from each argument.
//!
//! `#[cell_init]` does not see which fields are skipped, so it leaves this for the library, which keeps an
//! argument that is meant for a skipped field out of all text and files. Locals are followed by name alone.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Block, Expr, Member};

/// Where one argument goes.
pub(crate) struct Flow {
    /// The fields that it fills: one set for the whole, and one for each part that is read, as in `config.width`. The field
    /// of another struct that it is put in on the way has a dot before its name.
    pub(crate) fields: Vec<BTreeSet<String>>,
    /// Whether it also goes where it cannot be followed, such as into a setter of the finished cell.
    pub(crate) escapes: bool,
}

/// A variable that an expression reads, with the field of it if just that is read.
type Read = (String, Option<String>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Local(String),
    Field(String),
    Unknown,
}

impl Target {
    fn inner(member: &Member) -> Self {
        Self::Field(format!(".{}", member_name(member)))
    }
}

#[derive(Default)]
pub(crate) struct Flows {
    moves: Vec<(Read, Target)>,
    locals: BTreeSet<String>,
    /// The locals that are the cell itself.
    cells: BTreeSet<String>,
    /// For a local that may be a borrow, what changes with it.
    lenders: BTreeMap<String, BTreeSet<Target>>,
    /// What the enclosing loops and branches depend on.
    conditions: Vec<Read>,
    /// Whether the target of the expression being visited is known already.
    is_followed: bool,
}

impl Flows {
    pub(crate) fn of(body: &Block) -> Self {
        let mut flows =
            Self { locals: ["self".into()].into(), cells: ["self".into()].into(), ..Self::default() };
        flows.visit_block(body);
        flows
    }

    pub(crate) fn binds(&self, name: &str) -> bool {
        self.locals.contains(name)
    }

    pub(crate) fn of_argument(&self, name: &str) -> Flow {
        let mut by_part = BTreeMap::<_, BTreeSet<_>>::new();
        for ((_, part), target) in self.moves.iter().filter(|((read, _), _)| read == name) {
            by_part.entry(part.as_deref()).or_default().extend(self.ends(target));
        }
        let whole = by_part.get(&None).cloned().unwrap_or_default();
        let fields = by_part.values().map(|ends| {
            let field = |end: &&Target| if let Target::Field(name) = end { Some(name.clone()) } else { None };
            ends.union(&whole).filter_map(field).collect::<BTreeSet<_>>()
        });
        let fields: Vec<_> = fields.collect();
        let escapes = by_part.values().any(|ends| ends.contains(&Target::Unknown));
        Flow {
            escapes: escapes || fields.iter().any(|it| it.iter().all(|name| name.starts_with('.'))),
            fields,
        }
    }

    /// `start`, and all that its value goes on to.
    fn ends<'a>(&'a self, start: &'a Target) -> BTreeSet<&'a Target> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(target) = pending.pop() {
            if let (true, Target::Local(local)) = (found.insert(target), target) {
                pending
                    .extend(self.moves.iter().filter(|((read, _), _)| read == local).map(|(_, next)| next));
            }
        }
        found
    }

    fn add(&mut self, reads: &[Read], target: &Target) {
        self.moves.extend(reads.iter().map(|read| (read.clone(), target.clone())));
    }

    fn bind(&mut self, pattern: &syn::Pat, value: &[Read]) {
        for name in bound_names(pattern) {
            self.locals.insert(name.unraw().to_string());
            self.add(value, &Target::Local(name.unraw().to_string()));
        }
    }

    /// For the pattern of a `for`, a `match` or an `if let`, whose names may hold or borrow `value`.
    fn destructure(&mut self, pattern: &syn::Pat, value: &Expr) {
        self.lend(&bound_names(pattern), value);
        self.bind(pattern, &reads(value));
    }

    /// Notes what the `names` that get `value` may be a borrow of.
    fn lend(&mut self, names: &[syn::Ident], value: &Expr) {
        let (names, sources) = (names.iter().map(|it| it.unraw().to_string()), reads(value));
        let is_cell = |name: &String| self.cells.contains(name);
        let is_moved_cell = matches!(value, Expr::Path(_)) && sources.iter().any(|it| is_cell(&it.0));
        if is_moved_cell || sources.iter().any(|it| it.0 == "init_args") {
            return self.cells.extend(names);
        }
        // Another local lends only to what may be a borrow or a handle of it, as `&client` or `Arc::clone(&client)` is.
        let mut borrowed = Vec::new();
        roots(value, &mut borrowed);
        let may_borrow =
            |source: &String| self.locals.contains(source) && borrowed.iter().any(|it| it.0 == *source);
        let mut lenders = BTreeSet::new();
        for (source, field) in &sources {
            lenders.extend(match field {
                Some(field) if is_cell(source) => Some(Target::Field(field.clone())),
                None if is_cell(source) => Some(Target::Unknown),
                _ => may_borrow(source).then(|| Target::Local(source.clone())),
            });
            lenders.extend(self.lenders.get(source).into_iter().flatten().cloned());
        }
        names.for_each(|name| self.lenders.entry(name).or_default().extend(lenders.clone()));
    }

    /// Notes that `place`, such as `layers` or `cell.token`, may keep `value`. False if it is no local.
    fn change(&mut self, place: &Expr, mut value: Vec<Read>) -> bool {
        let first = reads(place).into_iter().next();
        let Some((local, field)) = first.filter(|(name, _)| self.locals.contains(name)) else { return false };
        value.extend(self.conditions.iter().cloned());
        let lenders = self.lenders.get(&local).filter(|_| field.is_some()).cloned();
        lenders.iter().flatten().for_each(|lender| self.add(&value, lender));
        // The local may be the finished cell.
        field.into_iter().for_each(|field| self.add(&value, &Target::Field(field)));
        self.add(&value, &Target::Local(local));
        true
    }

    fn fill(&mut self, field: String, value: &Expr) {
        self.add(&reads(value), &Target::Field(field));
        self.visit_as(true, |flows| flows.visit_expr(value));
    }

    fn visit_as(&mut self, is_followed: bool, visit: impl FnOnce(&mut Self)) {
        let outer = self.is_followed;
        self.is_followed |= is_followed;
        visit(self);
        self.is_followed = outer;
    }

    fn depending_on(&mut self, condition: &Expr, visit: impl FnOnce(&mut Self)) {
        self.visit_as(true, |flows| flows.visit_expr(condition));
        let outer = self.conditions.len();
        self.conditions.extend(reads(condition));
        visit(self);
        self.conditions.truncate(outer);
    }

    fn lose(&mut self, reads: &[Read]) {
        if !self.is_followed {
            self.add(reads, &Target::Unknown);
        }
    }
}

impl Visit<'_> for Flows {
    fn visit_local(&mut self, local: &syn::Local) {
        let Some(init) = &local.init else { return self.bind(&local.pat, &[]) };
        let value = reads(&init.expr);
        self.lend(&bound_names(&local.pat), &init.expr);
        let is_cell = value.iter().any(|(name, _)| name == "init_args");
        self.bind(&local.pat, if is_cell { &[] } else { &value });
        self.visit_as(!is_cell, |flows| flows.visit_local_init(init));
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let value = reads(&call.tokens);
        // As `write!` does, it may change its first argument.
        if let Some((first, _)) = value.first().filter(|(name, _)| self.locals.contains(name)) {
            self.add(&value, &Target::Local(first.clone()));
        }
        self.lose(&value);
    }

    fn visit_expr(&mut self, expression: &Expr) {
        let mut is_followed = false;
        match expression {
            Expr::Struct(cell)
                if cell.path.is_ident("Self")
                    || cell.rest.as_deref().is_some_and(is_self)
                    || cell.fields.iter().any(|field| is_init_args(&field.expr)) =>
            {
                cell.fields.iter().for_each(|field| self.fill(member_name(&field.member), &field.expr));
                return cell.rest.iter().for_each(|rest| self.add(&reads(rest), &Target::Unknown));
            }
            Expr::Struct(other) => {
                other
                    .fields
                    .iter()
                    .for_each(|field| self.add(&reads(&field.expr), &Target::inner(&field.member)));
            }
            Expr::Call(cell) if is_tuple_constructor(&cell.func) && cell.args.iter().any(is_init_args) => {
                return cell.args.iter().enumerate().for_each(|(at, value)| self.fill(at.to_string(), value));
            }
            Expr::If(branch) => {
                return self.depending_on(&branch.cond, |flows| {
                    flows.visit_block(&branch.then_branch);
                    branch.else_branch.iter().for_each(|(_, other)| flows.visit_expr(other));
                });
            }
            Expr::While(repeat) => return self.depending_on(&repeat.cond, |it| it.visit_block(&repeat.body)),
            Expr::ForLoop(repeat) => {
                self.destructure(&repeat.pat, &repeat.expr);
                return self.depending_on(&repeat.expr, |flows| flows.visit_block(&repeat.body));
            }
            Expr::Match(choice) => {
                choice.arms.iter().for_each(|arm| self.destructure(&arm.pat, &choice.expr));
                return self
                    .depending_on(&choice.expr, |it| choice.arms.iter().for_each(|arm| it.visit_arm(arm)));
            }
            Expr::Let(test) => self.destructure(&test.pat, &test.expr),
            Expr::Assign(assign) => {
                if let Expr::Path(local) = &*assign.left {
                    self.lend(local.path.get_ident().cloned().as_slice(), &assign.right);
                }
                if let Expr::Field(place) = &*assign.left
                    && !matches!(&reads(&place.base)[..], [(name, None)] if self.cells.contains(name))
                {
                    self.add(&reads(&assign.right), &Target::inner(&place.member));
                }
                is_followed = self.change(&assign.left, reads(&assign.right));
            }
            Expr::Binary(sum) if matches!(sum.op, syn::BinOp::AddAssign(_)) => {
                is_followed = self.change(&sum.left, reads(&sum.right));
            }
            Expr::MethodCall(call) => is_followed = self.change(&call.receiver, reads(&call.args)),
            Expr::Call(call) => {
                for argument in &call.args {
                    if let Expr::Reference(syn::ExprReference { mutability: Some(_), expr, .. }) = argument {
                        self.change(expr, reads(&call.args));
                    }
                }
            }
            Expr::Path(_) => self.lose(&reads(expression)),
            _ => {}
        }
        self.visit_as(is_followed, |flows| visit::visit_expr(flows, expression));
    }
}

/// Adds the variables that `value` may borrow from: all that it reads, but for those in a struct or arithmetic.
fn roots(value: &Expr, found: &mut Vec<Read>) {
    struct Roots<'a>(&'a mut Vec<Read>);
    impl Visit<'_> for Roots<'_> {
        fn visit_expr(&mut self, value: &Expr) {
            match value {
                Expr::Struct(_) | Expr::Binary(_) if !reads(value).iter().any(|it| it.0 == "mut") => {}
                Expr::Path(_) | Expr::Macro(_) => self.0.extend(reads(value)),
                _ => visit::visit_expr(self, value),
            }
        }
    }
    Roots(found).visit_expr(value);
}

/// The names that a pattern binds.
pub(crate) fn bound_names(pattern: &syn::Pat) -> Vec<syn::Ident> {
    struct Names(Vec<syn::Ident>);
    impl Visit<'_> for Names {
        fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
            self.0.push(pattern.ident.clone());
        }
    }
    let mut names = Names(Vec::new());
    names.visit_pat(pattern);
    names.0
}

fn member_name(member: &Member) -> String {
    match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    }
}

fn is_init_args(value: &Expr) -> bool {
    match value {
        Expr::Path(path) => path.path.is_ident("init_args"),
        Expr::MethodCall(call) => call.method == "clone" && is_init_args(&call.receiver),
        Expr::Group(group) => is_init_args(&group.expr),
        _ => false,
    }
}

fn is_self(value: &Expr) -> bool {
    matches!(value, Expr::Path(path) if path.path.is_ident("self"))
}

fn is_tuple_constructor(function: &Expr) -> bool {
    let Expr::Path(path) = function else { return false };
    let name = path.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
    name.starts_with(char::is_uppercase) && name != "Some"
}

/// Goes by tokens, so as to see into macros and their format strings too.
fn reads(code: &impl ToTokens) -> Vec<Read> {
    fn scan(tokens: TokenStream, found: &mut Vec<Read>) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mark = |at: Option<usize>| match tokens.get(at?)? {
            TokenTree::Punct(it) => Some((it.as_char(), it.spacing())),
            _ => None,
        };
        // The second dot of `..` is alone too.
        let is_dot = |at: Option<usize>| {
            mark(at) == Some(('.', Spacing::Alone))
                && mark(at.and_then(|at| at.checked_sub(1))) != Some(('.', Spacing::Joint))
        };
        for (at, token) in tokens.iter().enumerate() {
            let is_label = matches!(mark(Some(at + 1)), Some((':', _)));
            match token {
                TokenTree::Ident(name) if !is_label && !is_dot(at.checked_sub(1)) => {
                    let is_method = matches!(tokens.get(at + 3), Some(TokenTree::Group(it)) if it.delimiter() == proc_macro2::Delimiter::Parenthesis)
                        || mark(Some(at + 3)) == Some((':', Spacing::Joint));
                    let field = tokens.get(at + 2).filter(|_| is_dot(Some(at + 1)) && !is_method);
                    let field = field.map(|it| it.to_string().trim_start_matches("r#").to_owned());
                    found.push((name.unraw().to_string(), field));
                }
                TokenTree::Group(group) => scan(group.stream(), found),
                TokenTree::Literal(text) => {
                    let text = text.to_string();
                    let captures = text.split('{').skip(1).filter_map(|rest| rest.split(['}', ':']).next());
                    found.extend(captures.map(|name| (name.to_owned(), None)));
                }
                _ => {}
            }
        }
    }
    let mut found = Vec::new();
    scan(code.to_token_stream(), &mut found);
    found
}
