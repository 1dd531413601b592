//! Sends messages to a child process through a ring in a shared mapping.
#![allow(unsafe_code)]

use std::error::Error;
use std::fs::File;
use std::process::Command;
use std::ptr::NonNull;
use std::{env, io, thread};

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use tagwire_ring::spsc::{Consumer, Layout, Producer, ReserveError};

const COUNT: u64 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let layout = Layout::new(64, 4096)?;
    if env::args().any(|argument| argument == "--child") { receive(layout) } else { send(layout) }
}

fn send(layout: Layout) -> Result<(), Box<dyn Error>> {
    let file = File::from(memfd_create("ring", MemfdFlags::CLOEXEC)?);
    file.set_len(layout.size() as u64)?;
    let mapping = MmapRaw::map_raw(&file)?;
    // The child inherits the memory as its standard input.
    let mut child = Command::new(env::current_exe()?).arg("--child").stdin(file).spawn()?;

    let base = NonNull::new(mapping.as_mut_ptr()).ok_or("null mapping")?;
    // SAFETY: the mapping is large enough, outlives the producer, and has no other user here.
    let mut producer = unsafe { Producer::attach(base, layout) };
    for number in 0..COUNT {
        while let Err(error) = producer.push([number, 0], format!("message {number}").as_bytes()) {
            if error != ReserveError::Full || child.try_wait()?.is_some() {
                return Err(error.into());
            }
            thread::yield_now();
        }
    }
    if child.wait()?.success() { Ok(()) } else { Err("the child failed".into()) }
}

fn receive(layout: Layout) -> Result<(), Box<dyn Error>> {
    let mapping = MmapRaw::map_raw(&io::stdin())?;
    let base = NonNull::new(mapping.as_mut_ptr()).ok_or("null mapping")?;
    assert!(mapping.len() >= layout.size());
    // SAFETY: the mapping is large enough, outlives the consumer, and has no other user here.
    let mut consumer = unsafe { Consumer::attach(base, layout) };
    let mut received = 0;
    while received < COUNT {
        let Some(message) = consumer.peek()? else {
            thread::yield_now();
            continue;
        };
        let mut body = [0; 32];
        let len = message.copy_to(0, &mut body);
        assert_eq!(&body[..len], format!("message {received}").as_bytes());
        message.release();
        received += 1;
    }
    println!("the child received {received} messages in order");
    Ok(())
}
