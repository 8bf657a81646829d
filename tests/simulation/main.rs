//! Drives the production rules and the real script through seeded faults on virtual time, and checks the promise.
//!
//! `SEED=n` runs one seed and prints its story. `SEEDS` and `FIRST_SEED` choose a range.

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod distance;
mod equivalence;
mod excuses;
mod faults;
mod jobs;
mod network;
mod referee;
mod setup;
mod shards;
mod workload;
mod world;

use referee::Tally;

/// Lua allocates a great deal.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEEDS: u64 = 2_500;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

/// Plays the chosen seeds, or the first `usual`, on every core. Returns what each exercised.
fn play_seeds<T: Send>(usual: u64, play: fn(u64) -> Result<T, String>) -> Vec<T> {
    let run = |seed| {
        let outcome = std::panic::catch_unwind(|| play(seed)).unwrap_or(Err("panicked".into()));
        outcome.inspect_err(|why| println!("SEED={seed}: {why}")).ok()
    };
    let first = number("FIRST_SEED").unwrap_or(0);
    let seeds = number("SEED").map_or(first..first + number("SEEDS").unwrap_or(usual), |seed| seed..seed + 1);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let shares = support::together(0..threads, |thread| {
        seeds.clone().skip(thread).step_by(threads).map(run).collect::<Vec<_>>()
    });
    let outcomes: Vec<_> = shares.into_iter().flatten().collect();
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_none()).count(), 0, "seeds failed");
    outcomes.into_iter().flatten().collect()
}

#[test]
fn the_promise_holds_for_every_seed() {
    let outcomes = play_seeds(SEEDS, |seed| world::World::random(seed).run());
    let total = |count: fn(&Tally) -> usize| outcomes.iter().map(count).sum::<usize>();
    let (grants, extensions) = (total(|tally| tally.grants), total(|tally| tally.extensions));
    let (replays, full, excused) =
        (total(|tally| tally.replays), total(|tally| tally.full), total(|tally| tally.excused));
    let seeds = outcomes.len();
    println!(
        "{seeds} seeds: {grants} grants, {excused} of them excused; {extensions} extensions, {replays} replays, {full} refusals for room"
    );
    if seeds >= 100 {
        assert!(grants > 5 * seeds && extensions > seeds / 2, "too little was granted to prove anything");
        assert!(total(|tally| tally.last_permits) > seeds / 4 && total(|tally| tally.new_limits) > seeds / 10);
        assert!(replays > 0 && full > 0 && excused < grants / 100);
    }
}
