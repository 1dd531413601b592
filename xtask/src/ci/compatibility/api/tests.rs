//! The check itself, on a small crate that changes in one way at a time.

use std::path::Path;

use super::*;

const RELEASED: &str = "
pub struct Open<T = u8> { pub field: T }
pub struct Closed<'a>(&'a u8);
pub enum Kind { A = 1, B = 2 }
#[non_exhaustive] pub enum Growing { One(u8) }
pub const LIMIT: usize = 1;
pub type Alias<T> = Option<T>;
pub fn free<T: Clone>(_: &T, _: impl Into<u64>) {}
impl Closed<'_> {
    pub fn get(&self, _: &str) -> &u8 { self.0 }
    pub const fn fixed() {}
}
impl Clone for Kind { fn clone(&self) -> Self { Self::A } }
pub trait Job: Send { type Out; fn must(&mut self) -> Self::Out; fn may(&self) {} }
pub mod inner { pub fn moves() {} }
#[doc(hidden)] pub mod internal { pub fn plumbing() {} }
";

fn compile(folder: &Path, tool: &str, source: &str, arguments: &str) -> (bool, String) {
    fs::write(folder.join("src/lib.rs"), source).unwrap();
    let mut command = shell::command(tool);
    command.current_dir(folder).env("RUSTC_BOOTSTRAP", "1");
    command.args("src/lib.rs --edition=2024 --crate-type=lib --error-format=short".split(' '));
    let output = command.args(arguments.split(' ')).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn breaking_changes_are_blamed_on_their_items_and_additions_pass() {
    let _watchdog = tagwire_testkit::watchdog();
    let folder = std::env::temp_dir().join(format!("xtask-api-{}", std::process::id()));
    fs::create_dir_all(folder.join("src")).unwrap();
    let as_json = "--crate-name=it -Zunstable-options --output-format=json -o .";
    assert!(compile(&folder, "rustdoc", RELEASED, as_json).0);
    let json = serde_json::from_slice(&fs::read(folder.join("it.json")).unwrap()).unwrap();
    let uses = uses::of(&Catalogue::new(vec![json]).unwrap()).unwrap();

    for (old, new, expected) in [
        ("One(u8)", "One(u8), Two", None),
        ("fn may(&self) {}", "fn may(&self) {} fn more(&self) {}", None),
        ("pub fn plumbing() {}", "", None),
        (
            "{ pub fn moves() {} }",
            "{ pub use crate::new::moves; } mod new { pub fn moves() {} }",
            None,
        ),
        ("pub fn moves() {}", "", Some("it::inner::moves")),
        ("T: Clone", "T: Copy", Some("it::free")),
        ("impl Into<u64>", "u64", Some("it::free")),
        ("pub fn free", "pub unsafe fn free", Some("it::free")),
        ("pub const fn", "pub fn", Some("it::Closed::fixed")),
        (
            "(&self, _: &str) -> &u8",
            "<'s>(&'s self, _: &'s str) -> &'s u8",
            Some("it::Closed::get"),
        ),
        ("(&'a u8);", "(&'a u8, *const u8);", Some("it::Closed (impl Send)")),
        ("pub field: T", "pub field: T, pub more: u8", Some("it::Open")),
        ("T = u8", "T = u16", Some("it::Open")),
        ("B = 2", "B = 2, C = 3", Some("it::Kind")),
        ("B = 2", "B = 3", Some("it::Kind::B")),
        ("One(u8)", "One(u16)", Some("it::Growing")),
        ("LIMIT: usize", "LIMIT: u32", Some("it::LIMIT")),
        ("= Option<T>", "= Vec<T>", Some("it::Alias")),
        (
            "Clone for Kind { fn clone(&self)",
            "Default for Kind { fn default()",
            Some("it::Kind (impl Clone)"),
        ),
        ("fn may(&self) {}", "fn may(&self);", Some("it::Job (to implement)")),
        ("Job: Send", "Job: Send + Sync", Some("it::Job (to implement)")),
        ("Job: Send", "Job", Some("it::Job")),
    ] {
        assert!(RELEASED.contains(old), "{old}");
        let today = RELEASED.replace(old, new);
        let (is_valid, errors) =
            compile(&folder, "rustc", &today, "--crate-name=it --emit=metadata");
        assert!(is_valid, "{new}: {errors}");
        let against = "--emit=metadata --extern=it=libit.rmeta";
        let (passed, errors) = compile(&folder, "rustc", &source(&uses), against);
        let blamed = Vec::from_iter(errors.lines().filter_map(|it| Some(blame(&uses, it)?.0)));
        assert!(expected.map_or(passed, |it| blamed.contains(&it)), "{old} to {new}: {errors}");
    }
    fs::remove_dir_all(folder).unwrap();
}
