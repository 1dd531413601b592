//! A partner's side: the orders that it takes. Each figure's module has both halves of its work.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::figures::{bulk, far, faults, matching, quiet, ring, rma, strided, waiting};
use crate::link::Link;
use crate::partner::Channel;
use crate::sampler;

pub(crate) fn run() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let channel = &mut Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    let (mut links, mut face) = (Vec::new(), None);
    while let Ok(order) = channel.hear() {
        channel.say("")?;
        match Vec::from_iter(order.split(' '))[..] {
            ["probe", path] => sampler::follow(channel, path)?,
            ["link", transport, address] => {
                channel.say(links.len())?;
                links.push(Link::call(transport.parse()?, &address.parse()?)?);
            }
            ["crowd", transport, address] => {
                quiet::crowd(channel, transport.parse()?, &address.parse()?)?;
            }
            ["ring", transport] => ring::follow(channel, transport.parse()?)?,
            ["far-receiver", ip] => far::receive(channel, ip.parse()?)?,
            ["far-sender"] => far::send(channel)?,
            ["wait"] => waiting::follow(channel, links.split_off(0))?,
            ["close"] => links.drain(..).try_for_each(|link| link.endpoint.close())?,
            [verb, index, count] => {
                let link = links.get_mut(index.parse::<usize>()?).context("no such link")?;
                match (verb, count.parse()?) {
                    ("echo", count) => link.echo(count)?,
                    ("tags", count) => matching::send_tags(link, count)?,
                    ("flood", count) => faults::send_flood(link, count)?,
                    ("expose", len) => rma::expose(link, len)?,
                    ("pages", kind) => bulk::expose(link, kind)?,
                    ("face", case) => face = Some(strided::Face::new(case)),
                    ("echo-face", side) => {
                        face.as_mut().context("no face")?.echo(link, side == 1)?
                    }
                    ("target", _) => rma::be_target(link)?,
                    _ => bail!("unknown order `{verb}`"),
                }
            }
            _ => bail!("unknown order; --serve is for this program's own use"),
        }
    }
    Ok(())
}
