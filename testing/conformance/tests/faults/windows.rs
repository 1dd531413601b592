//! Windows against the system: its limits, its protections, and what is left behind.

use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{MprotectFlags, mprotect};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};
use tagwire::{Access, ErrorKind, Window, WindowKey, WindowPath};
use tagwire_conformance::Node;
use tagwire_testkit::Ranks;

use crate::support::system::limit_descriptors;
use crate::support::*;

/// Rank 0 allocates a window, and both ranks learn its key.
fn window_of_rank_0(node: &mut Node<'_>, access: Access) -> (Option<Window>, WindowKey) {
    let own = (node.index() == 0).then(|| node.allocate_window(4096, access).unwrap());
    let bytes = own.as_ref().map_or(Vec::new(), |window| window.key().to_bytes().to_vec());
    (own, WindowKey::from_bytes(&node.rank.all_gather(&bytes)[0]).unwrap())
}

/// This process's mappings of windows, as lines of `/proc/self/maps`.
fn mappings() -> Vec<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("tagwire-window")).map(str::to_owned).collect()
}

fn files() -> usize {
    let links =
        std::fs::read_dir("/proc/self/fd").unwrap().map(|it| it.unwrap().path().read_link());
    links.flatten().filter(|name| name.to_string_lossy().contains("tagwire-window")).count()
}

#[test]
fn a_readers_mapping_cannot_be_made_writable() {
    on(&[SHM], 2, |node| {
        node.link_up();
        let (own, key) = window_of_rank_0(node, Access::READ);
        own.iter().for_each(|window| window.write(0, &[7u64]).unwrap());
        node.meet();
        if node.index() == 1 {
            let (owner, mut word) = (node.other(), [0u64]);
            let window = node.attach_window(owner, key, None).unwrap();
            node.read(owner, window.at(0), &mut word).unwrap();
            assert_eq!((window.path(), word, mappings().len()), (WindowPath::Mapped, [7], 1));
            let start = usize::from_str_radix(mappings()[0].split('-').next().unwrap(), 16);
            let both = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: more rights would harm no user of the page.
            let widened = unsafe { mprotect(start.unwrap() as *mut _, 4096, both) };
            assert_eq!(widened, Err(rustix::io::Errno::ACCESS));

            // Nor does a key that claims the right to write get a mapping.
            let mut boastful = key.to_bytes();
            boastful[1] = 3;
            let boastful = WindowKey::from_bytes(&boastful).unwrap();
            let error =
                assert_fails(node.map_window(owner, boastful, None), ErrorKind::Unavailable);
            assert_says(error, &["not permitted"]);
        }
        node.meet();
    });
}

#[test]
fn a_window_needs_no_privilege_and_is_served_if_its_owner_is_closed_to_others() {
    let powerless: &[&str] = match rustix::process::geteuid().is_root() {
        true => &["setpriv", "--bounding-set=-all", "--inh-caps=-all"],
        false => &["env"],
    };
    Ranks::new(2).wrap(0, powerless).wrap(1, powerless).run(|rank| {
        let builder = SHM.local_builder(rank.index());
        let node = &mut Node::join(rank, SHM, &builder);
        node.link_up();
        for path in [WindowPath::Mapped, WindowPath::Served] {
            if path == WindowPath::Served {
                set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
            }
            let (own, key) = window_of_rank_0(node, Access::READ_WRITE);
            if node.index() == 1 {
                let owner = node.other();
                let window = node.attach_window(owner, key, None).unwrap();
                assert_eq!(window.path(), path, "{:?}", window.remark());
                window.remark().into_iter().for_each(|it| assert_says(it, &["PR_SET_DUMPABLE"]));
                assert_eq!(node.fetch_add(owner, window.at(0), 5u64), Ok(0));
            }
            node.meet();
            own.iter().for_each(|window| assert_eq!(window.words()[0].load(SeqCst), 5));
        }
    });
}

#[test]
fn windows_that_are_dropped_leave_no_mapping_and_no_descriptor() {
    on(ALL, 2, |node| {
        node.link_up();
        for _ in 0..50 {
            let (_own, key) = window_of_rank_0(node, Access::READ_WRITE);
            let owner = node.peers[0];
            let [first, second] = [(); 2].map(|()| node.attach_window(owner, key, None).unwrap());
            drop(first);
            node.write(owner, second.at(0), &[1u64]).unwrap();
            assert!(mappings().len() <= 3 && files() <= 1, "{:?}", mappings());
            node.meet();
        }
        while !mappings().is_empty() {
            nap(node);
        }
        assert_eq!(files(), 0);
    });
}

#[test]
fn a_limit_that_refuses_a_window_is_named() {
    on(&[SHM], 2, |node| {
        node.link_up();
        let (_own, key) = window_of_rank_0(node, Access::READ_WRITE);
        let maximum = getrlimit(Resource::Fsize).maximum;
        setrlimit(Resource::Fsize, Rlimit { current: Some(8 * MIB as u64), maximum }).unwrap();
        let error = assert_fails(node.allocate_window(8 * MIB, Access::READ), ErrorKind::System);
        assert_says(error, &["ulimit -f"]);

        limit_descriptors(Some(3));
        let (owner, refused) = (node.peers[0], node.allocate_window(8, Access::READ));
        let window = (node.index() == 1).then(|| node.attach_window(owner, key, None).unwrap());
        limit_descriptors(None);
        assert_says(assert_fails(refused, ErrorKind::System), &["ulimit -n"]);
        if let Some(window) = window {
            assert_says(window.remark().unwrap(), &["ulimit -n"]);
            node.write(owner, window.at(0), &[1u64]).unwrap();
        }
        node.meet();
    });
}

#[test]
fn a_forked_child_that_drops_a_window_does_not_free_its_parents() {
    on(NO_ADAPTER, 2, |node| {
        node.link_up();
        let (mut own, key) = window_of_rank_0(node, Access::READ_WRITE);
        // SAFETY: the child only drops the window, and leaves without running anything else.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                drop(own.take());
                libc::_exit(0);
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        node.meet();
        let owner = node.peers[0];
        let window = node.attach_window(owner, key, None).unwrap();
        node.write(owner, window.at(0), &[1u64]).unwrap();
        node.meet();
    });
}
