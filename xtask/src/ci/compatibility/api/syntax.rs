//! Writes the types, bounds and generics of rustdoc's JSON as source.

use std::cell::Cell;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::catalogue::{Crate, each, text, variant};

#[derive(Clone, Copy)]
pub(super) struct Syntax<'a> {
    pub(super) krate: Crate<'a>,
    /// What to write for `Self`.
    pub(super) this: &'a str,
    pub(super) elided: Elided<'a>,
}

/// What to write for an elided lifetime.
#[derive(Clone, Copy)]
pub(super) enum Elided<'a> {
    As(&'a str),
    /// `'e0`, `'e1` and so on, counted here.
    Fresh(&'a Cell<usize>),
}

/// The generics of an item, with every bound as a `where` predicate.
#[derive(Clone, Default)]
pub(super) struct Generics {
    pub(super) lifetimes: Vec<String>,
    /// The declarations of types and constants.
    pub(super) parameters: Vec<String>,
    /// Their names.
    pub(super) arguments: Vec<String>,
    pub(super) predicates: Vec<String>,
}

impl Generics {
    pub(super) fn and(&self, inner: &Self) -> Self {
        let both = |field: fn(&Self) -> &Vec<String>| [&field(self)[..], field(inner)].concat();
        Self {
            lifetimes: both(|it| &it.lifetimes),
            parameters: both(|it| &it.parameters),
            arguments: both(|it| &it.arguments),
            predicates: both(|it| &it.predicates),
        }
    }

    pub(super) fn add_type(&mut self, name: &str, bounds: &str) {
        self.parameters.push(name.into());
        self.arguments.push(name.into());
        self.predicates.push(format!("{name}: {bounds}"));
    }

    pub(super) fn declared(&self) -> String {
        format!("<{}>", [&self.lifetimes[..], &self.parameters].concat().join(", "))
    }

    pub(super) fn applied(&self) -> String {
        format!("<{}>", [&self.lifetimes[..], &self.arguments].concat().join(", "))
    }

    /// For a call, which infers the lifetimes.
    pub(super) fn turbofish(&self) -> String {
        format!("::<{}>", self.arguments.join(", "))
    }

    pub(super) fn clause(&self) -> String {
        format!("where {}", String::from_iter(self.predicates.iter().map(|it| format!("{it}, "))))
    }
}

pub(super) fn join(
    list: &Value,
    separator: &str,
    write: impl FnMut(&Value) -> Result<String>,
) -> Result<String> {
    Ok(each(list).map(write).collect::<Result<Vec<_>>>()?.join(separator))
}

impl<'a> Syntax<'a> {
    pub(super) fn new(krate: Crate<'a>) -> Self {
        Self { krate, this: "Self", elided: Elided::As("'_") }
    }

    pub(super) fn ty(self, json: &Value) -> Result<String> {
        Ok(match variant(json)? {
            ("resolved_path", path) => self.path(path)?,
            ("generic", name) if name == "Self" => self.this.into(),
            ("primitive", name) if name == "never" => "!".into(),
            ("generic" | "primitive", name) => text(name)?.into(),
            ("tuple", parts) => format!("({})", join(parts, "", |it| Ok(self.ty(it)? + ","))?),
            ("slice", element) => format!("[{}]", self.ty(element)?),
            ("array", it) => format!("[{}; {}]", self.ty(&it["type"])?, text(&it["len"])?),
            ("impl_trait", bounds) => format!("impl {}", self.bounds(bounds)?),
            ("borrowed_ref", it) => {
                let access = if it["is_mutable"] == true { "mut" } else { "" };
                format!("&{} {access} ({})", self.lifetime(&it["lifetime"]), self.ty(&it["type"])?)
            }
            ("raw_pointer", it) => {
                let access = if it["is_mutable"] == true { "mut" } else { "const" };
                format!("*{access} ({})", self.ty(&it["type"])?)
            }
            ("dyn_trait", it) => {
                let lifetime = it["lifetime"].as_str().map(|it| format!(" + {it}"));
                let traits = join(&it["traits"], " + ", |it| self.trait_bound(it))?;
                format!("dyn {traits}{}", lifetime.unwrap_or_default())
            }
            ("function_pointer", it) => {
                let (inner, signature) = (self.in_signature(), &it["sig"]);
                format!(
                    "{} {} fn({}) {}",
                    self.binder(&it["generic_params"])?,
                    qualifiers(&it["header"])?,
                    join(&signature["inputs"], ", ", |input| inner.ty(&input[1]))?,
                    inner.output(&signature["output"])?
                )
            }
            ("qualified_path", it) => {
                let (ty, name) = (self.ty(&it["self_type"])?, text(&it["name"])?);
                let arguments = self.arguments(&it["args"])?;
                // Rustdoc leaves the trait out where the source did.
                match it["trait"]["path"].as_str() {
                    None | Some("") => format!("{ty}::{name}{arguments}"),
                    Some(_) => format!("<{ty} as {}>::{name}{arguments}", self.path(&it["trait"])?),
                }
            }
            _ => bail!("cannot write the type {json}"),
        })
    }

    pub(super) fn output(self, json: &Value) -> Result<String> {
        Ok(if json.is_null() { String::new() } else { format!("-> {}", self.ty(json)?) })
    }

    pub(super) fn path(self, json: &Value) -> Result<String> {
        let name = self.krate.name(&json["id"]);
        let name = name.with_context(|| format!("{} has no public path", json["path"]))?;
        Ok(name + &self.arguments(&json["args"])?)
    }

    pub(super) fn bounds(self, list: &Value) -> Result<String> {
        join(list, " + ", |bound| match variant(bound)? {
            ("trait_bound", it) => self.trait_bound(it),
            ("outlives", lifetime) => Ok(self.lifetime(lifetime)),
            ("use", captured) => {
                let name = |it: &Value| Ok(text(variant(it)?.1)?.to_owned());
                Ok(format!("use<{}>", join(captured, ", ", name)?))
            }
            _ => bail!("cannot write the bound {bound}"),
        })
    }

    pub(super) fn generics(self, json: &Value) -> Result<Generics> {
        let mut generics = Generics::default();
        let outlives = |list| join(list, " + ", |it| Ok(text(it)?.into()));
        for parameter in each(&json["params"]) {
            let name = text(&parameter["name"])?;
            match variant(&parameter["kind"])? {
                ("lifetime", it) => {
                    generics.lifetimes.push(name.into());
                    // Even an empty predicate would bind the lifetime early.
                    if each(&it["outlives"]).next().is_some() {
                        generics.predicates.push(format!("{name}: {}", outlives(&it["outlives"])?));
                    }
                }
                // It stands for an `impl Trait` among the arguments.
                ("type", it) if it["is_synthetic"] == true => {}
                ("type", it) => generics.add_type(name, &self.bounds(&it["bounds"])?),
                ("const", it) => {
                    generics.parameters.push(format!("const {name}: {}", self.ty(&it["type"])?));
                    generics.arguments.push(name.into());
                }
                _ => bail!("cannot write the parameter {parameter}"),
            }
        }
        for predicate in each(&json["where_predicates"]) {
            generics.predicates.push(match variant(predicate)? {
                ("bound_predicate", it) => format!(
                    "{} {}: {}",
                    self.binder(&it["generic_params"])?,
                    self.ty(&it["type"])?,
                    self.bounds(&it["bounds"])?
                ),
                ("lifetime_predicate", it) => {
                    format!("{}: {}", text(&it["lifetime"])?, outlives(&it["outlives"])?)
                }
                _ => bail!("cannot write the predicate {predicate}"),
            });
        }
        Ok(generics)
    }

    /// Inside `Fn(..)` or `fn(..)`, where elided lifetimes are the signature's own.
    fn in_signature(self) -> Self {
        Self { elided: Elided::As("'_"), ..self }
    }

    fn lifetime(self, json: &Value) -> String {
        match (json.as_str(), self.elided) {
            (None | Some("'_"), Elided::As(name)) => name.into(),
            (None | Some("'_"), Elided::Fresh(count)) => {
                format!("'e{}", count.replace(count.get() + 1))
            }
            (Some(name), _) => name.into(),
        }
    }

    fn binder(self, parameters: &Value) -> Result<String> {
        let names = join(parameters, ", ", |it| Ok(text(&it["name"])?.into()))?;
        Ok(if names.is_empty() { names } else { format!("for<{names}>") })
    }

    fn trait_bound(self, json: &Value) -> Result<String> {
        let maybe = if json["modifier"] == "maybe" { "?" } else { "" };
        Ok(format!(
            "{} {maybe}{}",
            self.binder(&json["generic_params"])?,
            self.path(&json["trait"])?
        ))
    }

    fn arguments(self, json: &Value) -> Result<String> {
        if json.is_null() {
            return Ok(String::new());
        }
        Ok(match variant(json)? {
            ("angle_bracketed", it) => {
                let arguments = join(&it["args"], "", |it| Ok(self.argument(it)? + ","))?;
                let constraints = join(&it["constraints"], ", ", |it| {
                    let name = text(&it["name"])?;
                    Ok(match variant(&it["binding"])? {
                        ("equality", term) => format!("{name} = {}", self.argument(term)?),
                        (_, bounds) => format!("{name}: {}", self.bounds(bounds)?),
                    })
                })?;
                format!("<{arguments}{constraints}>")
            }
            ("parenthesized", it) => {
                let inner = self.in_signature();
                let inputs = join(&it["inputs"], ", ", |it| inner.ty(it))?;
                format!("({inputs}) {}", inner.output(&it["output"])?)
            }
            _ => bail!("cannot write the arguments {json}"),
        })
    }

    fn argument(self, json: &Value) -> Result<String> {
        match variant(json)? {
            ("lifetime", name) => Ok(self.lifetime(name)),
            ("type", ty) => self.ty(ty),
            ("const" | "constant", it) => Ok(text(&it["expr"])?.into()),
            _ => bail!("cannot write the argument {json}"),
        }
    }
}

/// What stands before `fn`.
pub(super) fn qualifiers(header: &Value) -> Result<String> {
    let words = ["const", "async", "unsafe"].into_iter();
    let words = Vec::from_iter(words.filter(|word| header[format!("is_{word}")] == true)).join(" ");
    match variant(&header["abi"])? {
        ("Rust", _) => Ok(words),
        ("C", it) if it["unwind"] == false => Ok(words + " extern \"C\""),
        _ => bail!("cannot write the ABI {}", header["abi"]),
    }
}
