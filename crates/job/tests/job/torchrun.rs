//! Under `torchrun`'s variables, against a model of its store. CI's launchers lane runs the real one.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use tagwire::ErrorKind;
use tagwire_job::Job;
use tagwire_testkit::{Ranks, watchdog};

use crate::job_of;
use crate::joining::refused;

const KEY: &[u8] = b"/tagwire-job-1/rank-0";

#[derive(Default)]
struct Store {
    values: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
    changed: Condvar,
}

fn number(client: &mut TcpStream) -> io::Result<u64> {
    let mut bytes = [0; 8];
    client.read_exact(&mut bytes).map(|()| u64::from_ne_bytes(bytes))
}

fn string(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; number(client)? as usize];
    client.read_exact(&mut bytes).map(|()| bytes)
}

impl Store {
    fn start() -> Arc<Self> {
        let (store, listener) = (Arc::new(Self::default()), listen_beside_master(0));
        let shared = Arc::clone(&store);
        std::thread::spawn(move || {
            for client in listener.incoming() {
                let store = Arc::clone(&shared);
                std::thread::spawn(move || store.serve(&mut client?));
            }
        });
        store
    }

    fn serve(&self, client: &mut TcpStream) -> io::Result<()> {
        let (mut greeting, mut kind) = ([0; 5], [0]);
        client.read_exact(&mut greeting)?;
        assert_eq!(greeting[..], [&[0][..], &0x3c85_f7ce_u32.to_ne_bytes()].concat());
        loop {
            client.read_exact(&mut kind)?;
            assert!(kind != [6] || number(client)? == 1);
            let key = string(client)?;
            let value = if kind == [1] { string(client)? } else { Vec::new() };
            let mut values = self.values.lock().unwrap();
            match kind {
                [1] => drop(values.insert(key, value)),
                [3] => {
                    let value = &values[&key];
                    client.write_all(&[&(value.len() as u64).to_ne_bytes(), &value[..]].concat())?
                }
                [6] => {
                    drop(self.changed.wait_while(values, |it| !it.contains_key(&key)));
                    client.write_all(&[0])?;
                }
                [8] => client.write_all(&u64::from(values.remove(&key).is_some()).to_ne_bytes())?,
                _ => panic!("request {kind:?}"),
            }
            self.changed.notify_all();
        }
    }
}

fn listen_beside_master(offset: u16) -> TcpListener {
    let [host, port] = ["MASTER_ADDR", "MASTER_PORT"].map(|it| std::env::var(it).unwrap());
    TcpListener::bind((host, port.parse::<u16>().unwrap() + offset)).unwrap()
}

fn under_torchrun(size: usize) -> Ranks {
    job_of(size).env_all("TORCHELASTIC_USE_AGENT_STORE", "True")
}

#[test]
fn ranks_meet_on_a_port_of_their_own_despite_a_stale_word() {
    let _watchdog = watchdog();
    under_torchrun(3).run(|rank| {
        let store = (rank.index() == 0).then(|| (Store::start(), listen_beside_master(1)));
        if let Some((store, _)) = &store {
            // What a rank 0 that was killed has left.
            store.values.lock().unwrap().insert(KEY.into(), b"1 127.0.0.1".into());
        }
        rank.barrier();
        if let Some((_, neighbour)) = &store {
            std::thread::sleep(std::time::Duration::from_millis(100));
            neighbour.set_nonblocking(true).unwrap();
        }
        Job::join().unwrap().finish().unwrap();
        if let Some((store, neighbour)) = store {
            assert!(store.values.lock().unwrap().is_empty() && neighbour.accept().is_err());
        }
    });
}

#[test]
fn a_store_that_is_absent_or_silent_is_named() {
    let _watchdog = watchdog();
    let alone =
        || under_torchrun(1).env_all("WORLD_SIZE", "2").env_all("TAGWIRE_JOB_TIMEOUT", "0.1");
    alone().run(|_| refused(ErrorKind::Unreachable, "torchrun's store"));
    alone().env_all("RANK", "1").run(|_| {
        let _store = Store::start();
        refused(ErrorKind::TimedOut, "TAGWIRE_JOB_PORT");
    });
}
