//! A key-value server on tokio, and its clients. README.md shows their use.

mod client;
mod load;
mod protocol;
mod server;
mod store;

use anyhow::{Result, bail};

use crate::client::Client;

const USAGE: &str = "usage, with the same TAGWIRE_KEY on both sides:
  kv-store serve FILE HOST:PORT
  kv-store put HOST:PORT KEY VALUE
  kv-store get HOST:PORT KEY...
  kv-store load HOST:PORT NAME";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let words = Vec::from_iter(std::env::args_os().skip(1).map(|it| it.display().to_string()));
    let values = match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["serve", file, at] => return server::serve(file, at.parse()?).await,
        ["load", at, name] => return load::run(Client::new(at.parse()?)?, name).await,
        ["put", at, key, value] => {
            return Client::new(at.parse()?)?.put(key, value.as_bytes()).await;
        }
        ["get", at, key] => vec![Client::new(at.parse()?)?.get(key).await?],
        ["get", at, _, ..] => Client::new(at.parse()?)?.get_many(&words[2..]).await?,
        _ => bail!(USAGE),
    };
    for value in values {
        println!("{}", value.as_deref().map_or("(none)".into(), String::from_utf8_lossy));
    }
    Ok(())
}
