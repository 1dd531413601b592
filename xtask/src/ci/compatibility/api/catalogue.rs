//! The public items in the rustdoc JSON of some crates, and the paths that name them.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::Value;

/// The modules of the standard library that are public although they lie inside another.
const INNER_MODULES: &[&str] = &["atomic", "fd", "mpsc", "net", "unix"];

pub(super) struct Catalogue {
    crates: Vec<Value>,
    pub(super) public: Vec<Public>,
    /// A public path for each path at which an item is defined.
    names: HashMap<String, String>,
}

/// One public path.
pub(super) struct Public {
    pub(super) path: String,
    /// The crate and the id of the item, unless it is another crate's.
    pub(super) item: Option<(usize, Value)>,
}

/// One crate of a catalogue. Ids have a meaning only within it.
#[derive(Clone, Copy)]
pub(super) struct Crate<'a> {
    catalogue: &'a Catalogue,
    json: &'a Value,
}

/// The elements of a JSON list.
pub(super) fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(json: &Value) -> Result<&str> {
    json.as_str().with_context(|| format!("rustdoc's JSON has {json} in place of a name"))
}

/// The name and the content of an enum's variant, as serde writes it.
pub(super) fn variant(json: &Value) -> Result<(&str, &Value)> {
    match json.as_object().and_then(|it| it.iter().next()) {
        Some((name, content)) => Ok((name, content)),
        None => Ok((text(json)?, &Value::Null)),
    }
}

impl Catalogue {
    pub(super) fn new(crates: Vec<Value>) -> Result<Self> {
        let mut catalogue = Self { crates, public: Vec::new(), names: HashMap::new() };
        let (mut public, mut names) = (Vec::new(), HashMap::new());
        for index in 0..catalogue.crates.len() {
            let krate = catalogue.get(index);
            let root = krate.item(&krate.json["root"]).context("rustdoc's JSON has no root")?;
            let mut paths = Vec::new();
            krate.walk(root, text(&root["name"])?, &mut paths)?;
            for (path, id) in paths {
                if let Some(id) = &id {
                    names.entry(krate.definition(id)?.join("::")).or_insert(path.clone());
                }
                public.push(Public { path, item: id.map(|id| (index, id)) });
            }
        }
        (catalogue.public, catalogue.names) = (public, names);
        Ok(catalogue)
    }

    pub(super) fn get(&self, index: usize) -> Crate<'_> {
        Crate { catalogue: self, json: &self.crates[index] }
    }
}

impl<'a> Crate<'a> {
    /// `None` for an item that is hidden, private or another crate's.
    pub(super) fn item(self, id: &Value) -> Option<&'a Value> {
        self.json["index"].get(id.to_string()).filter(|item| item["crate_id"] == 0)
    }

    pub(super) fn items(self, ids: &'a Value) -> impl Iterator<Item = &'a Value> {
        each(ids).filter_map(move |id| self.item(id))
    }

    /// How another crate names the item; `None` if it cannot, as with a sealing trait.
    pub(super) fn name(self, id: &Value) -> Option<String> {
        let path = self.definition(id).ok()?;
        let [krate, modules @ .., name] = &path[..] else { return None };
        if let Some(public) = self.catalogue.names.get(&path.join("::")) {
            return Some(format!("::{public}"));
        }
        // JSON gives only the private modules in which outside items are defined.
        let is_inner = |module: &&&str| INNER_MODULES.contains(module);
        let (krate, kept) = match *krate {
            "std" | "core" | "alloc" => {
                ("std", 1 + modules.iter().skip(1).take_while(is_inner).count())
            }
            "serde_core" => ("serde", 1),
            _ if self.catalogue.crates.iter().any(|it| root_name(it) == krate) => return None,
            other => (other, 0),
        };
        let modules = modules.iter().take(kept).map(|module| format!("{module}::"));
        Some(format!("::{krate}::{}{name}", String::from_iter(modules)))
    }

    fn definition(self, id: &Value) -> Result<Vec<&'a str>> {
        let summary = self.json["paths"].get(id.to_string());
        each(&summary.with_context(|| format!("item {id} has no path"))?["path"])
            .map(text)
            .collect()
    }

    fn walk(
        self,
        module: &Value,
        at: &str,
        paths: &mut Vec<(String, Option<Value>)>,
    ) -> Result<()> {
        for item in each(&module["inner"]["module"]["items"]).filter_map(|id| self.item(id)) {
            let (name, target) = match variant(&item["inner"])? {
                ("use", import) if import["is_glob"] == true => {
                    let source = self.item(&import["id"]).filter(|it| is_module(it));
                    let source = source.with_context(|| format!("cannot follow {import}"))?;
                    self.walk(source, at, paths)?;
                    continue;
                }
                ("use", import) => (&import["name"], self.item(&import["id"])),
                _ => (&item["name"], Some(item)),
            };
            let path = format!("{at}::{}", text(name)?);
            if let Some(module) = target.filter(|it| is_module(it)) {
                self.walk(module, &path, paths)?;
            }
            paths.push((path, target.map(|it| it["id"].clone())));
        }
        Ok(())
    }
}

fn is_module(item: &Value) -> bool {
    item["inner"]["module"].is_object()
}

fn root_name(krate: &Value) -> &Value {
    &krate["index"][krate["root"].to_string()]["name"]
}
