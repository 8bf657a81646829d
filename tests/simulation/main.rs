//! Drives the production lease rules through seeded faults on virtual time, and checks the promise.
//!
//! `SEED=n` runs one seed and prints its story. `SEEDS=n` sets how many are run.

#[path = "../support/mod.rs"]
mod support;

mod equivalence;
mod faults;
mod network;
mod referee;
mod store;
mod workload;
mod world;

/// Lua allocates a great deal.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

/// Rare runs beyond the first 10,000: a small hidden step of the clock, and a large one among mixed leases.
#[test]
fn the_promise_holds_for_seeds_that_once_broke_it() {
    for seed in [30_052, 72_606, 54_140, 67_207] {
        world::World::new(seed, false).run().unwrap_or_else(|why| panic!("SEED={seed}: {why}"));
    }
}

#[test]
fn the_promise_holds_for_every_seed() {
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(10_000), |seed| seed..seed + 1);
    let (threads, verbose) = (std::thread::available_parallelism().map_or(1, usize::from), number("SEED").is_some());
    let shares = support::together(0..threads, |thread| {
        let outcomes = seeds.clone().skip(thread).step_by(threads).map(|seed| {
            let outcome = std::panic::catch_unwind(|| world::World::new(seed, verbose).run());
            outcome.unwrap_or(Err("panicked".into())).map_err(|why| format!("SEED={seed}: {why}"))
        });
        outcomes.collect::<Vec<_>>()
    });
    let outcomes: Vec<_> = shares.into_iter().flatten().collect();
    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.clone().err()).collect();
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures[..failures.len().min(12)].join("\n"));
    let grants: usize = outcomes.iter().flatten().sum();
    println!("{} seeds, {grants} grants", outcomes.len());
    assert!(verbose || grants > 5 * outcomes.len(), "too little was granted to prove anything");
}
