//! Jobs of real processes that meet by the environment convention. The other launchers are tested
//! through `tagwire check`.

mod collectives;
mod joining;
mod torchrun;

use tagwire_testkit::Ranks;

/// Ranks that will meet on a loopback address of this test's own, where the port is free.
fn job_of(size: usize) -> Ranks {
    use std::sync::atomic::{AtomicU16, Ordering};
    // Below the ports that the kernel hands out.
    static PORT: AtomicU16 = AtomicU16::new(21_000);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let ranks = Ranks::new(size)
        .env_all("WORLD_SIZE", size.to_string())
        .env_all("MASTER_ADDR", format!("127.{}.{b}.{c}", a + 1))
        .env_all("MASTER_PORT", PORT.fetch_add(2, Ordering::Relaxed).to_string())
        .env_all("TAGWIRE_INTERFACES", "127.0.0.1")
        .env_all("TAGWIRE_KEY", "a key for tests");
    (0..size).fold(ranks, |ranks, rank| ranks.env(rank, "RANK", rank.to_string()))
}
