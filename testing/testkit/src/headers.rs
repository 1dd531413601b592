//! Holds a crate's declarations of a C library against that library's headers.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// The claim that `expression` has the type `name`.
pub fn has_type(expression: &str, name: &str) -> String {
    format!("__builtin_types_compatible_p(__typeof__({expression}), {name})")
}

/// Panics unless `cc` finds every claim, a constant expression, true after these `headers`. It looks
/// for them in `folder` first.
#[track_caller]
pub fn assert_claims(headers: &[String], folder: Option<&Path>, claims: &[String]) {
    compile(headers, folder, claims).unwrap_or_else(|complaints| panic!("{complaints}"));
    let control = [has_type("1", "long")];
    assert!(compile(headers, folder, &control).is_err(), "the compiler accepts a false claim");
}

fn compile(headers: &[String], folder: Option<&Path>, claims: &[String]) -> Result<(), String> {
    let includes = headers.iter().map(|name| format!("#include <{name}>\n"));
    let assertions = claims.iter().map(|it| format!("_Static_assert({it}, \"{it}\");\n"));
    let source = String::from_iter(includes.chain(assertions));
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-w", "-include", "stddef.h", "-xc", "-"]);
    compiler.args(folder.into_iter().flat_map(|folder| [Path::new("-I"), folder]));
    let mut compiler =
        compiler.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("run cc");
    let mut input = compiler.stdin.take().expect("it is piped");
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(source.as_bytes()));
        compiler.wait_with_output().expect("wait for cc")
    });
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}
