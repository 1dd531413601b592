//! A client that writes and checks its own keys without end, and prints how each round went.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::client::Client;

const KEYS: usize = 8;
const LONGEST_VALUE: usize = 60_000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

pub(crate) async fn run(mut client: Client, name: &str) -> Result<()> {
    let keys = Vec::from_iter((0..KEYS).map(|index| format!("{name}/{index}")));
    let (mut values, mut round) = (vec![None; KEYS], 0);
    loop {
        let (index, known) = (round % KEYS, KEYS.min(round + 1));
        values[index] = Some(vec![round as u8; round * 7919 % LONGEST_VALUE]);
        match write_and_check(&mut client, &keys[..known], &values[..known], index).await {
            Ok(()) => {
                round += 1;
                writeln!(std::io::stdout(), "ok")?;
            }
            // The round is repeated. Any other error is wrong data.
            Err(error) => {
                writeln!(std::io::stdout(), "{:?}", error.downcast::<tagwire::Error>()?.kind())?;
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

async fn write_and_check(
    client: &mut Client,
    keys: &[String],
    values: &[Option<Vec<u8>>],
    index: usize,
) -> Result<()> {
    let key = &keys[index];
    client.put(key, values[index].as_deref().unwrap_or_default()).await?;
    ensure!(client.get(key).await? == values[index], "{key} has the wrong value");
    ensure!(client.get_many(keys).await? == values, "a read of the file gave wrong values");
    Ok(())
}
