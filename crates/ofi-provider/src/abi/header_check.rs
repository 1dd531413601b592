//! Has a C compiler compare the declarations with libfabric's headers.

use std::path::Path;

use tagwire_testkit::internal::assert_claims;

use super::{ATOMIC_OPS, CONSTANTS, DATATYPES, STRUCTURES, TABLES, fi_cq_err_entry};

pub(super) struct Layout {
    pub(super) name: &'static str,
    pub(super) size: usize,
    /// Names, offsets and sizes.
    pub(super) fields: &'static [(&'static str, usize, usize)],
}

/// The structures that libfabric 2 has appended to.
const GROWN: &[&str] = &["fi_domain_attr", "fi_cq_err_entry", "fi_mr_attr", "fi_ops_av"];

const HEADERS: &str = "fabric fi_atomic fi_cm fi_collective fi_domain fi_endpoint fi_eq fi_errno \
    fi_rma fi_tagged fi_trigger providers/fi_prov";

fn assertions(major: u32) -> Vec<String> {
    let mut all = vec![format!("FI_MAJOR_VERSION == {major}")];
    all.extend(CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}ull")));
    all.extend(DATATYPES.iter().map(|(name, value, _)| format!("{name} == {value}")));
    all.extend(ATOMIC_OPS.iter().map(|(name, value, _)| format!("{name} == {value}")));
    for Layout { name, size, fields } in STRUCTURES.iter().chain(TABLES) {
        let relation = if major > 1 && GROWN.contains(name) { ">=" } else { "==" };
        all.push(format!("sizeof(struct {name}) {relation} {size}"));
        for (field, offset, size) in *fields {
            let field = field.trim_start_matches("r#");
            all.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            all.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    all.push(format!("sizeof(struct fi_domain_attr) <= {}", super::BLOCK_LEN));
    if major > 1 {
        let end = size_of::<fi_cq_err_entry>();
        all.push(format!("offsetof(struct fi_cq_err_entry, src_addr) == {end}"));
        all.push(format!("FI_PROGRESS_CONTROL_UNIFIED == {}", super::FI_PROGRESS_CONTROL_UNIFIED));
    }
    all
}

fn check(include: &Path, major: u32, remedy: &str) {
    let header = std::fs::read_to_string(include.join("rdma/fabric.h")).unwrap_or_default();
    if !header.contains(&format!("#define FI_MAJOR_VERSION {major}")) {
        return tagwire_testkit::skip(format!("no headers of libfabric {major}: {remedy}"));
    }
    let headers = Vec::from_iter(HEADERS.split_whitespace().map(|name| format!("rdma/{name}.h")));
    assert_claims(&headers, Some(include), &assertions(major));
}

#[test]
fn the_declarations_match_libfabric_1() {
    let _watchdog = tagwire_testkit::watchdog();
    check(Path::new("/usr/include"), 1, "install libfabric-dev on Debian 12");
}

#[test]
fn the_declarations_match_libfabric_2() {
    let _watchdog = tagwire_testkit::watchdog();
    let unpacked = "../../target/debian/libfabric-dev/usr/include";
    let include = Path::new(env!("CARGO_MANIFEST_DIR")).join(unpacked);
    check(&include, 2, "`cargo xtask ci --install tests` fetches them");
}
