//! Two processes talk: this program starts itself again, with its address as the argument.

use std::{env, error::Error, process::Command};
use tagwire::{Endpoint, Tag};

fn main() -> Result<(), Box<dyn Error>> {
    let mut endpoint = Endpoint::open()?;
    if let Some(address) = env::args().nth(1) {
        let parent = endpoint.insert(&address.parse()?)?;
        endpoint.send(parent, Tag(7), &[1.5, 2.5, 3.5])?;
    } else {
        let mut child =
            Command::new(env::current_exe()?).arg(endpoint.address()?.to_string()).spawn()?;
        let mut numbers = [0.0f64; 3];
        let status = endpoint.recv(Tag(7), &mut numbers)?;
        println!("{numbers:?} from {}", status.source);
        child.wait()?;
    }
    Ok(())
}
