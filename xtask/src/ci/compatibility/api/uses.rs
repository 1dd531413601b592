//! For each public item, source that compiles only while the item offers all that it did.

use std::cell::Cell;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::catalogue::{Catalogue, each, text, variant};
use super::syntax::{Elided, Generics, Syntax, join, qualifiers};

/// Traits that rustdoc lists and that stable Rust cannot name.
const UNSTABLE: &[&str] = &["Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"];

const PHANTOM: &str = "::std::marker::PhantomData";

pub(super) struct Use {
    /// What it uses, for people.
    pub(super) item: String,
    /// Items, on one line.
    pub(super) source: String,
}

pub(super) fn of(catalogue: &Catalogue) -> Result<Vec<Use>> {
    let mut uses = Vec::new();
    for public in &catalogue.public {
        let path = &public.path;
        uses.push(Use { item: path.clone(), source: format!("use ::{path} as it;") });
        if let Some((index, id)) = &public.item {
            let syntax = Syntax::new(catalogue.get(*index));
            let item = syntax.krate.item(id).context("a listed item is missing")?;
            let written = Writer { syntax, path, uses: &mut uses }.item(item);
            written.with_context(|| format!("cannot write a use of {path}"))?;
        }
    }
    Ok(uses)
}

/// Writes the uses of the item at `path` and of its members.
struct Writer<'a> {
    syntax: Syntax<'a>,
    path: &'a str,
    uses: &'a mut Vec<Use>,
}

impl<'a> Writer<'a> {
    fn push(&mut self, member: &str, source: String) {
        self.uses.push(Use { item: format!("{}{member}", self.path), source });
    }

    fn item(&mut self, item: &'a Value) -> Result<()> {
        let (syntax, path) = (self.syntax, format!("::{}", self.path));
        let (kind, inner) = variant(&item["inner"])?;
        let generics = syntax.generics(&inner["generics"])?;
        let this = format!("{path}{}", generics.applied());
        match kind {
            "module" | "macro" => {}
            "function" => self.push("", call(syntax, &Generics::default(), &path, inner)?),
            "constant" => self.push("", constant(syntax, &generics, &path, inner)?),
            "static" => self.push(
                "",
                format!("fn f() -> &'static {} {{ &{path} }}", syntax.ty(&inner["type"])?),
            ),
            "type_alias" => self.push("", same(&generics, &this, &syntax.ty(&inner["type"])?)),
            "struct" | "union" | "enum" => {
                self.defaults(&path, &generics, inner)?;
                self.shape(&this, &generics, item)?;
                syntax.krate.items(&inner["impls"]).try_for_each(|it| self.block(it))?;
            }
            "trait" => {
                self.callers(&this, &generics, inner)?;
                self.implementers(&this, &generics, inner)?;
                syntax.krate.items(&inner["implementations"]).try_for_each(|it| self.block(it))?;
            }
            _ => bail!("items of the kind `{kind}` are unknown"),
        }
        Ok(())
    }

    /// The parameters that have a default may still be left out, and mean the same then.
    fn defaults(&mut self, path: &str, generics: &Generics, inner: &Value) -> Result<()> {
        let defaults = each(&inner["generics"]["params"]).map(|it| &it["kind"]["type"]["default"]);
        let defaults = defaults.filter(|it| !it.is_null()).map(|it| self.syntax.ty(it));
        let defaults = defaults.collect::<Result<Vec<_>>>()?;
        if !defaults.is_empty() {
            let mut short = Generics { predicates: Vec::new(), ..generics.clone() };
            short.arguments.truncate(short.arguments.len() - defaults.len());
            short.parameters.truncate(short.arguments.len());
            let full = short.and(&Generics { arguments: defaults, ..Generics::default() });
            let [brief, whole] = [&short, &full].map(|it| format!("{path}{}", it.applied()));
            self.push("", same(&short, &brief, &whole));
        }
        Ok(())
    }

    /// Matches the type's fields or variants: all of them, unless it has reserved the right to grow.
    fn shape(&mut self, this: &str, generics: &Generics, item: &'a Value) -> Result<()> {
        let (kind, inner) = variant(&item["inner"])?;
        let path = format!("::{}", self.path);
        let mut arms = String::new();
        if kind == "enum" {
            for it in self.syntax.krate.items(&inner["variants"]) {
                let (path, inner) =
                    (format!("{path}::{}", text(&it["name"])?), &it["inner"]["variant"]);
                arms += &self.arm(this, &path, it, &inner["kind"])?;
                if let Some(number) = inner["discriminant"]["value"].as_str() {
                    let member = format!("::{}", text(&it["name"])?);
                    self.push(&member, format!("assert!({path} as i128 == {number});"));
                }
            }
            if is_non_exhaustive(item) || inner["has_stripped_variants"] == true {
                arms += "_ => {}";
            }
        } else if kind == "struct" {
            arms = self.arm(this, &path, item, &inner["kind"])?;
        } else {
            for field in self.syntax.krate.items(&inner["fields"]) {
                let (name, ty) = (text(&field["name"])?, &field["inner"]["struct_field"]);
                let ty = self.syntax.ty(ty)?;
                arms += &format!("{path} {{ {name}: x }} => {{ let _: *const {ty} = x; }}");
            }
        }
        let (declared, clause) = (generics.declared(), generics.clause());
        let of = format!("fn of<T: ?Sized>(_: &T) -> {PHANTOM}<T> {{ {PHANTOM} }}");
        let body = format!("unsafe {{ match it {{ {arms} }} }}");
        self.push("", format!("{of} fn f{declared}(it: &{this}) {clause} {{ {body} }}"));
        Ok(())
    }

    /// An arm that binds each public field of a struct or a variant, and checks its type.
    fn arm(&self, this: &str, path: &str, item: &Value, kind: &'a Value) -> Result<String> {
        let syntax = Syntax { this, ..self.syntax };
        let (form, content) = variant(kind)?;
        let ids = if form == "tuple" { content } else { &content["fields"] };
        let is_open = is_non_exhaustive(item)
            || content["has_stripped_fields"] == true
            || each(ids).any(Value::is_null);
        let (mut named, mut unnamed, mut checks) = (String::new(), String::new(), String::new());
        for field in syntax.krate.items(ids) {
            let (name, ty) = (text(&field["name"])?, syntax.ty(&field["inner"]["struct_field"])?);
            named += &format!("{name}: field_{name}, ");
            unnamed += &format!("field_{name}, ");
            checks += &format!("let _: {PHANTOM}<{ty}> = of(field_{name}); ");
        }
        let pattern = match form {
            _ if is_open => format!("{{ {named} .. }}"),
            "tuple" => format!("({unnamed})"),
            _ if content.is_null() => String::new(),
            _ => format!("{{ {named} }}"),
        };
        Ok(format!("{path} {pattern} => {{ {checks} }} "))
    }

    /// An `impl` block.
    fn block(&mut self, item: &'a Value) -> Result<()> {
        let block = &item["inner"]["impl"];
        let implemented = &block["trait"];
        let name = implemented["path"].as_str().and_then(|it| it.rsplit("::").next());
        if block["is_negative"] == true
            || !block["blanket_impl"].is_null()
            || name.is_some_and(|it| UNSTABLE.contains(&it))
            || name.is_some() && self.syntax.krate.name(&implemented["id"]).is_none()
        {
            return Ok(());
        }
        let count = Cell::new(0);
        let header = Syntax { elided: Elided::Fresh(&count), ..self.syntax };
        // A trait's list has its implementations for private types too.
        let subject = &block["for"]["resolved_path"]["id"];
        if !subject.is_null() && self.syntax.krate.name(subject).is_none() {
            return Ok(());
        }
        let this = &header.ty(&block["for"])?;
        let bound = name.map(|_| Syntax { this, ..header }.path(implemented)).transpose()?;
        let syntax = Syntax { this, ..self.syntax };
        // Without parameters, predicates are mere facts. Derived ones name hidden traits.
        let is_generic = each(&block["generics"]["params"]).next().is_some();
        let mut generics =
            syntax.generics(if is_generic { &block["generics"] } else { &Value::Null })?;
        generics.lifetimes.extend((0..count.get()).map(|number| format!("'e{number}")));

        if let (Some(name), Some(bound)) = (name, &bound) {
            self.push(&format!(" (impl {name})"), holds(&generics, this, bound));
        }
        for member in syntax.krate.items(&block["items"]) {
            let name = text(&member["name"])?;
            let path = format!("<{this}>::{name}");
            let source = match (variant(&member["inner"])?, &bound) {
                (("function", it), None) => call(syntax, &generics, &path, it)?,
                (("assoc_const", it), None) => constant(syntax, &generics, &path, it)?,
                (("assoc_type", it), Some(bound)) => same(
                    &generics,
                    &format!("<{this} as {bound}>::{name}"),
                    &syntax.ty(&it["type"])?,
                ),
                _ => continue,
            };
            self.push(&format!("::{name}"), source);
        }
        Ok(())
    }

    /// What generic code may do with any type that has the trait.
    fn callers(&mut self, bound: &str, generics: &Generics, inner: &'a Value) -> Result<()> {
        let syntax = Syntax { this: "This", ..self.syntax };
        let mut outer = Generics::default();
        outer.add_type("This", bound);
        let outer = outer.and(generics);
        let supertraits = syntax.bounds(&self.nameable(&inner["bounds"]))?;
        self.push("", holds(&outer, "This", &supertraits));
        let mut has_types = false;
        for member in syntax.krate.items(&inner["items"]) {
            let name = text(&member["name"])?;
            let path = format!("<This as {bound}>::{name}");
            let source = match variant(&member["inner"])? {
                ("function", it) => call(syntax, &outer, &path, it)?,
                ("assoc_const", it) => constant(syntax, &outer, &path, it)?,
                (_, it) => {
                    has_types = true;
                    holds(&outer, &path, &syntax.bounds(&it["bounds"])?)
                }
            };
            self.push(&format!("::{name}"), source);
        }
        if inner["is_dyn_compatible"] == true && !has_types {
            let (declared, clause) = (generics.declared(), generics.clause());
            self.push(" (as dyn)", format!("fn f{declared}(_: &dyn {bound}) {clause} {{}}"));
        }
        Ok(())
    }

    /// Implements the trait twice: with only what it requires, and with all its members.
    fn implementers(&mut self, bound: &str, generics: &Generics, inner: &'a Value) -> Result<()> {
        let syntax = self.syntax;
        let is_blanket = |it: &Value| it["inner"]["impl"]["for"]["generic"].is_string();
        if self.nameable(&inner["bounds"]) != inner["bounds"]
            || syntax.krate.items(&inner["implementations"]).any(is_blanket)
        {
            return Ok(());
        }
        // The type is generic, so that its supertraits can be assumed and need no implementation.
        let mut stub = Generics::default();
        stub.add_type("Any", "");
        let (mut required, mut provided) = (String::new(), String::new());
        for member in syntax.krate.items(&inner["items"]) {
            let name = text(&member["name"])?;
            match variant(&member["inner"])? {
                ("function", it) => {
                    let own = syntax.generics(&it["generics"])?;
                    let inputs = join(&it["sig"]["inputs"], ", ", |input| {
                        let name = if input[0] == "self" { "self" } else { "_" };
                        Ok(format!("{name}: {}", syntax.ty(&input[1])?))
                    })?;
                    *(if it["has_body"] == true { &mut provided } else { &mut required }) += &format!(
                        "{} fn {name}{}({inputs}) {} {} {{ loop {{}} }} ",
                        qualifiers(&it["header"])?,
                        own.declared(),
                        syntax.output(&it["sig"]["output"])?,
                        own.clause()
                    );
                }
                ("assoc_const", it) => {
                    *(if it["value"].is_null() { &mut required } else { &mut provided }) +=
                        &format!("const {name}: {} = panic!(); ", syntax.ty(&it["type"])?);
                }
                (_, it) => {
                    stub.add_type(&format!("Its{name}"), &syntax.bounds(&it["bounds"])?);
                    required += &format!("type {name} = Its{name}; ");
                }
            }
        }
        let mut all = stub.and(generics);
        all.predicates.push(format!("Self: {}", syntax.bounds(&inner["bounds"])?));
        let header = format!(
            "struct Stub{applied}({PHANTOM}<({},)>); {} impl{} {bound} for Stub{applied} {}",
            stub.arguments.join(", "),
            if inner["is_unsafe"] == true { "unsafe" } else { "" },
            all.declared(),
            all.clause(),
            applied = stub.applied(),
        );
        self.push(" (to implement)", format!("{header} {{ {required} }}"));
        self.push(" (to implement)", format!("{header} {{ {required}{provided} }}"));
        Ok(())
    }

    /// `bounds` without any sealing trait.
    fn nameable(&self, bounds: &Value) -> Value {
        let is_nameable = |bound: &&Value| {
            let id = &bound["trait_bound"]["trait"]["id"];
            id.is_null() || self.syntax.krate.name(id).is_some()
        };
        each(bounds).filter(is_nameable).cloned().collect()
    }
}

fn is_non_exhaustive(item: &Value) -> bool {
    each(&item["attrs"]).any(|attribute| attribute == "non_exhaustive")
}

/// A function with the released signature, which passes its arguments on to `path`.
fn call(syntax: Syntax<'_>, outer: &Generics, path: &str, function: &Value) -> Result<String> {
    let own = syntax.generics(&function["generics"])?;
    let (mut all, signature) = (outer.and(&own), &function["sig"]);
    let (mut inputs, mut arguments, mut result) = (String::new(), String::new(), syntax);
    for (number, input) in each(&signature["inputs"]).enumerate() {
        let mut syntax = syntax;
        // A free function has no `self` from which its result would borrow.
        if let Some(reference) = input[1].get("borrowed_ref").filter(|_| input[0] == "self") {
            all.lifetimes.push("'this".into());
            syntax.elided = Elided::As(reference["lifetime"].as_str().unwrap_or("'this"));
            result = syntax;
        }
        inputs += &format!("a{number}: {}, ", syntax.ty(&input[1])?);
        arguments += &format!("a{number}, ");
    }
    Ok(format!(
        "{} fn f{}({inputs}) {} {} {{ {path}{}({arguments}){} }}",
        qualifiers(&function["header"])?,
        all.declared(),
        result.output(&signature["output"])?,
        all.clause(),
        own.turbofish(),
        if function["header"]["is_async"] == true { ".await" } else { "" }
    ))
}

fn constant(syntax: Syntax<'_>, generics: &Generics, path: &str, item: &Value) -> Result<String> {
    let ty = Syntax { elided: Elided::As("'static"), ..syntax }.ty(&item["type"])?;
    Ok(format!("const fn f{}() -> {ty} {} {{ {path} }}", generics.declared(), generics.clause()))
}

/// The two types are one.
fn same(generics: &Generics, a: &str, b: &str) -> String {
    let (declared, clause) = (generics.declared(), generics.clause());
    format!("fn f{declared}(it: {PHANTOM}<{a}>) -> {PHANTOM}<{b}> {clause} {{ it }}")
}

/// The type meets the bounds. As an argument, it brings along what its own definition demands.
fn holds(generics: &Generics, ty: &str, bounds: &str) -> String {
    let signature = format!("{}(it: {PHANTOM}<{ty}>) {}", generics.declared(), generics.clause());
    let turbofish = generics.turbofish();
    format!("fn needs{signature} {ty}: {bounds} {{}} fn f{signature} {{ needs{turbofish}(it) }}")
}
