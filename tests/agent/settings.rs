//! Flags, variables and the file.

use tempfile::NamedTempFile;

use crate::support::agent::{Agent, outcome, tenure};
use crate::support::redis::Redis;

fn file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let redis = Redis::start();
    let config = file(format!("name: file\nlease: 7s\nredis: {}", redis.url()));
    for (variable, flags, name) in
        [("", &[][..], "file"), ("variable", &[], "variable"), ("variable", &["--name", "flag"], "flag")]
    {
        let (_, text) =
            outcome(tenure().arg("check").args(flags).env("TENURE_CONFIG", config.path()).env("TENURE_NAME", variable));
        assert!(text.starts_with(&format!("Election {name}, lease 7s")), "{text}");
    }
}

#[test]
fn variables_that_kubernetes_injects_do_no_harm() {
    let redis = Redis::start();
    let mut command = tenure();
    command.args(["agent", "--name", "test", "--lease", "1s", "--redis", &redis.url()]);
    for name in [
        "PORT",
        "PORT_4040_TCP",
        "SERVICE_HOST",
        "SERVICE_PORT",
        "REDIS_PORT",
        "REDIS_SERVICE_HOST",
        "METRICS_PORT",
        "URL",
    ] {
        command.env(format!("TENURE_{name}"), "tcp://127.0.0.1:1");
    }
    Agent::launch("a", command).await_term();
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let redis = Redis::with("requirepass 0123");
    let clean = format!("name: no\nredis-password: 0123\nredis:\n  - {}\n", redis.url());
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("# comment\n---\n{}\n\nid:\njobs:\n", clean.replace("redis-password", "redisPassword")),
        clean.replace("redis-password", "redis_password").replace(":\n  -", ":"),
    ];
    for bytes in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        let (code, text) = outcome(tenure().args(["check", "--config"]).arg(file(bytes).path()));
        assert!(code == 0 && text.starts_with("Election no,"), "{text}");
    }
}

#[test]
fn a_wrong_setting_fails_at_start_naming_it_and_the_fix() {
    let base = "name: a\nredis: redis://:hunter2@127.0.0.1:1\n";
    let job = |settings: &str| format!("{base}jobs:\n  - {{name: j, url: 'http://localhost', {settings}}}");
    for (yaml, flags, cause) in [
        ("name: a".into(), &[][..], "redis is required"),
        ("redis: redis://127.0.0.1:1".into(), &[], "name is required"),
        (format!("{base}leese: 5s"), &[], "did you mean lease?"),
        (format!("{base}lease: 5"), &[], "lease in the config file must be a duration with a unit"),
        (format!("{base}log-format: xml"), &[], "one of: text, json"),
        (format!("{base}name: b"), &[], "name"),
        (format!("{base}redis-password:hunter2"), &[], "line 3"),
        ("redis-password:hunter2".into(), &[], "expected mapping"),
        (base.replacen(' ', "\u{a0}", 1), &[], "line 1, column 1; write `key: value`, with an ordinary space"),
        (job("every: 1m, headers: {X-Team: }"), &[], "a header is empty at line 4"),
        (job("every: 1m, body: {commit: 12e4567}"), &[], "put it in quotes"),
        (job("every: 1m, retries: many"), &[], "retries must be a whole number from 0 to 100"),
        (job("every: 1m, retries: 101"), &[], "retries must be a whole number from 0 to 100"),
        (job("every: 1m, headers: *missing"), &[], "unless it is an alias, put it in quotes"),
        (job("every: 1m, headers: {X-Team: }"), &[], "give a value"),
        (format!("{base}jobs:\n{}a", "- ".repeat(400_000)), &[], "line 4"),
        (job("every: 1m, headers: {X-Team: 商店}"), &[], "x-team must be one line of ASCII text"),
        (format!("{base}\tlease: 5s"), &[], "line"),
        (format!("{base}redis-password-file: /no/such"), &[], "cannot read /no/such"),
        (format!("{base}redis-ca-file: /no/such"), &[], "rediss://"),
        (format!("{base}#{}", "x".repeat(1 << 20)), &[], "larger than 1 MiB"),
        (job("every: 1m, cron: '@daily'"), &[], "either cron or every"),
        (job("evry: 1m"), &[], "evry"),
        (job("every: 1m, headers: 'Bearer hunter2'"), &[], "line 4"),
        (job("cron: '@daily', timeZone: CST8"), &[], "unknown time zone"),
        (base.into(), &["--name", "shop/"], "a part is missing"),
        (base.into(), &["--lease", "1ms"], "at least 200ms"),
        (base.into(), &["--app-probe", "localhost:80"], "tcp://localhost:8080"),
        (base.into(), &["--redis", "redis://:hunter2"], "--redis URL number 1"),
        (base.into(), &["redis://:hunter2@host"], "unexpected argument"),
        (base.into(), &["--redis", "redis://a/1", "--redis", "redis://a/2"], "independent servers"),
    ] {
        let (code, text) = outcome(tenure().args(["agent", "--config"]).arg(file(&yaml).path()).args(flags));
        assert!(code == 2 && text.contains(cause) && !text.contains("hunter2"), "{cause}: {text}");
    }
    assert!(outcome(tenure().arg("agent").env("TENURE_LEESE", "5s")).1.contains("did you mean TENURE_LEASE?"));
}

/// What an agent says as it refuses to start with this file.
#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    let (code, text) = outcome(tenure().args(["check", "--config"]).arg(file(bytes).path()));
    assert_eq!(code, 2, "{text}");
    text
}

#[test]
fn a_file_in_another_encoding_is_refused_with_the_line_and_the_cure() {
    let text = refusal(b"name: a\n# caf\xe9\nlease: 5s\n");
    assert!(text.contains("line 2 is not UTF-8 text; save the file as UTF-8"), "{text}");
}

#[test]
fn a_schedule_that_needs_quotes_is_refused_with_the_cure() {
    for cron in ["*/5 * * * *", "* * * * *", "@daily"] {
        for jobs in [
            format!("- name: a@b\n  cron: {cron}\n  url: http://localhost"),
            format!("- cron: {cron}\n  name: a@b\n  url: http://localhost"),
            format!("- {{name: a@b, cron: {cron}, url: 'http://localhost'}}"),
        ] {
            let text = refusal(format!("jobs:\n{jobs}\n"));
            assert!(text.contains("job \"a@b\": ") && text.contains("must be in quotes"), "{jobs}: {text}");
            assert!(!text.contains("anchor"), "{text}");
        }
    }
}

#[test]
fn an_error_inside_a_job_names_that_job() {
    let sound = |name: &str| format!("  - name: {name}\n    every: 1m\n    url: http://localhost\n");
    let between_others = |job: &str| format!("# 缓存\njobs:\n{}  - {job}\n{}", sound("first"), sound("last"));
    for mistake in [
        "evry: 1m",
        "every: soon",
        "every: [1m]",
        "retries: many",
        "retries: -1",
        "leaderOnly: perhaps",
        "headers: hunter2",
        "headers: {name: [hunter2]}",
        "headers: *missing",
        "url: http://localhost/again",
    ] {
        for job in [
            format!("name: wrong\n    url: http://localhost\n    {mistake}"),
            format!("{{url: 'http://localhost', {mistake}, name: wrong}}"),
        ] {
            let text = refusal(between_others(&job));
            assert!(text.contains("job \"wrong\": ") && !text.contains("hunter2"), "{job}: {text}");
        }
    }
    for (job, label) in [
        ("name: wrong\n    every: 1m", "job \"wrong\": "),
        ("name: wrong\n    url: \"http://localhost", "job \"wrong\": "),
        ("name: wrong\n    body: a: b", "job \"wrong\": "),
        ("every: 1m\n    url: http://localhost", "job number 2: "),
        ("wrong", "job number 2: "),
    ] {
        let text = refusal(between_others(job));
        assert!(text.contains(label), "{job}: {text}");
    }
    for outside in ["leese: 5s", "lease: [5s]", "redis-password: @hunter2"] {
        let text = refusal(format!("jobs:\n{}{outside}\n", sound("first")));
        assert!(!text.contains("job ") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = include_str!("../../docs/settings.md");
    let (_, help) = outcome(tenure().args(["agent", "--help"]));
    let flags: Vec<_> =
        help.lines().filter_map(|line| line.split_whitespace().next()).filter(|word| word.starts_with("--")).collect();
    assert!(flags.len() > 20);
    for flag in flags {
        assert!(manual.contains(&format!("`{flag}`")), "{flag}");
    }
}
