//! The script that runs in Redis: the files in `script/`, in order, after the constants that they share with Rust.

use std::sync::LazyLock;

use super::margins::{CLOCK_TOLERANCE, HIDDEN_STEP, RENEWED_MARGIN};
use super::time::micros;

/// The layout of the group's hash. `docs/architecture.md` describes it.
pub const FORMAT: &str = "1";

// The stored format gives a record no room for policy, and a copier finds records with no request at
// hand. So these Lua patterns say which fields are leases, and which of those are claims.
const LEASE_FIELDS: &str = "^[lctj]:";
/// They count even when written back after the hold-back.
const CLAIM_FIELDS: &str = "^[ct]:";
/// What it captures, with the token, also finds the lease.
const INDEXED_FIELDS: &str = "^(c:[^\\t]*)";

const PARTS: [&str; 11] = [
    include_str!("script/1-hash.lua"),
    include_str!("script/2-epoch.lua"),
    include_str!("script/3-longest.lua"),
    include_str!("script/4-journal.lua"),
    include_str!("script/5-records.lua"),
    include_str!("script/6-room.lua"),
    include_str!("script/7-leases.lua"),
    include_str!("script/7-permits.lua"),
    include_str!("script/8-group.lua"),
    include_str!("script/8-listing.lua"),
    include_str!("script/9-main.lua"),
];

pub static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let constants = [
        ("FORMAT", format!("'{FORMAT}'")),
        ("LEASE_FIELDS", format!("'{LEASE_FIELDS}'")),
        ("CLAIM_FIELDS", format!("'{CLAIM_FIELDS}'")),
        ("INDEXED_FIELDS", format!("'{INDEXED_FIELDS}'")),
        ("CLOCK_TOLERANCE", micros(CLOCK_TOLERANCE).to_string()),
        ("HIDDEN_STEP_PERCENT", HIDDEN_STEP.0.to_string()),
        ("RENEWED_MARGIN_PERCENT", RENEWED_MARGIN.0.to_string()),
    ];
    let constants = constants.map(|(name, value)| format!("local {name} = {value}\n")).concat();
    let (shared, rest) = (PARTS[0], PARTS[1..].concat());
    // Redis defines every function anew for each call, and Lua searches a list for each outer local that one uses.
    // Nested like this, the locals that most of them use are found once, which more than halves that time.
    format!("{constants}{shared}local function define_main()\n{rest}end\nreturn define_main()()\n")
});

pub(super) static HASH: LazyLock<String> = LazyLock::new(|| sha1_smol::Sha1::from(&*SOURCE).digest().to_string());
