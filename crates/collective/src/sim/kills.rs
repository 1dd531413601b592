//! Ranks die at random points of an operation, and of the agreement that follows it.

use tagwire::ErrorKind;

use super::*;
use crate::Agreement;
use crate::schedule::FEW;

/// Returns how many ranks died while others had an agreement open, and its decision.
fn survive(case: Case, seed: u64, deaths: usize) -> (usize, Option<Agreement>) {
    let size = case.size;
    let mut world = match size <= FEW && seed % 4 < 2 {
        true => World::with_cells(size, true, seed),
        false => World::new(&vec![0; size], seed),
    };
    let context = format!("{case:?}, seed {seed}");
    let trials = Vec::from_iter((0..size).map(|rank| {
        let Trial { operation, expected, input } = case.trial::<u128>(rank);
        world.start(rank, operation);
        (expected, input)
    }));
    let (mut votes, mut decisions) = (vec![None; size], vec![None; size]);
    let (mut killed, mut late_deaths, mut decided) = (Vec::new(), 0, 0);
    // Ranks that have decided either close, or go on answering.
    let closes = seed.is_multiple_of(2);
    let mut next_death = world.net.random(size * size.ilog2() as usize + 4 * size);
    // A rank whose message was withdrawn waits a while for an alarm, which may be lost.
    let end = world.net.now + Duration::from_secs(6);
    let mut unseen = Vec::from_iter(0..size);
    while let Some(rank) = unseen.pop().or_else(|| world.step()).or_else(|| world.ring(end)) {
        if !world.net.nodes[rank].is_dead {
            if let Some((outcome, done)) = world.take(rank) {
                match &outcome {
                    Ok(()) => assert!(
                        is_right(done, &trials[rank].0, trials[rank].1.as_deref()),
                        "{context}"
                    ),
                    Err(error) => {
                        let culprit = world.ranks[rank].group.ranks.culprit(error).unwrap();
                        assert!(
                            error.kind() == ErrorKind::PeerFailed && killed.contains(&culprit),
                            "{context}: {error}"
                        );
                    }
                }
                let (Rank { driver, group, .. }, side) =
                    (&mut world.ranks[rank], &mut Side(&mut world.net, rank));
                driver.begin_agreement(side, group, *votes[rank].insert(outcome.is_ok())).unwrap();
            }
            if votes[rank].is_some() && decisions[rank].is_none() {
                let (Rank { driver, group, .. }, side) =
                    (&mut world.ranks[rank], &mut Side(&mut world.net, rank));
                decisions[rank] = driver.claim_decision(side, group).map(|it| it.1);
                decided += usize::from(decisions[rank].is_some());
                if closes && decisions[rank].is_some() && (size < 100 || rank < 5) {
                    world.net.kill(rank, true);
                }
            }
        }
        // The hardest moment is when the first has decided.
        next_death =
            if decided == 1 && late_deaths == 0 { 0 } else { next_death.saturating_sub(1) };
        let living = |rank: &usize| !world.net.nodes[*rank].is_dead;
        if next_death == 0
            && killed.len() < deaths
            && let Some(coordinator) = (0..size).find(living)
        {
            let anybody = world.net.random(3 * size);
            let victim = if world.net.nodes.get(anybody).is_some_and(|it| !it.is_dead) {
                anybody
            } else {
                coordinator
            };
            late_deaths += usize::from(votes[victim].is_some());
            world.net.kill(victim, false);
            killed.push(victim);
            next_death = world.net.random(4 * size);
        }
    }
    let decision = decisions.iter().flatten().next().cloned();
    for rank in 0..size {
        // Even those that died afterwards had the same answer.
        assert!(
            decisions[rank] == decision || decisions[rank].is_none(),
            "{context}: {rank} differs"
        );
        let Some(decision) = decision.as_ref() else {
            assert!(killed.contains(&rank), "{context}: nobody has decided");
            continue;
        };
        let is_listed = decision.failed.contains(&rank);
        assert!(
            killed.contains(&rank) || decisions[rank].is_some() && !is_listed,
            "{context}: {rank}"
        );
        assert!(is_listed || votes[rank].is_some(), "{context}: {rank} died before it could vote");
        assert!(
            is_listed || votes[rank] == Some(true) || !decision.is_unanimous,
            "{context}: {rank} said no"
        );
    }
    (late_deaths, decision)
}

#[test]
fn small_groups_agree_whenever_their_ranks_die() {
    let _watchdog = watchdog();
    let (mut late_deaths, mut outcomes) = (0, std::collections::BTreeSet::new());
    for seed in 0..1500 {
        let size = 2 + seed % 9;
        let case = Case::all(size, 2).cycle().nth(seed / 9).unwrap();
        let (late, decision) = survive(case, seed as u64, 1 + seed % 5);
        late_deaths += late;
        outcomes.extend(decision.map(|it| (it.is_unanimous, it.failed.is_empty())));
    }
    assert!(late_deaths > 1000 && outcomes.len() >= 3, "{late_deaths} {outcomes:?}");
}

#[test]
fn a_thousand_ranks_agree_whenever_some_die() {
    let _watchdog = watchdog();
    let mut late_deaths = 0;
    for (kind, seed) in
        [Kind::AllReduce, Kind::Broadcast, Kind::Scan, Kind::AllReduce].into_iter().zip(0..)
    {
        let case = Case { kind, size: 1024, root: 77, count: 1, in_place: true, is_uneven: false };
        let (late, decision) = survive(case, seed, 8);
        assert!(decision.is_some());
        late_deaths += late;
    }
    assert!(late_deaths >= 4, "{late_deaths}");
}
