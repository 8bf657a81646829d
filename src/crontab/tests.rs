use std::os::unix::ffi::OsStrExt;

use super::*;

/// In Paris, as root.
struct Container;

impl Machine for Container {
    fn zone(&self, tz: Option<&OsStr>) -> Option<String> {
        Some(jiff::tz::TimeZone::get(tz.map_or("Europe/Paris", |tz| tz.to_str().unwrap())).ok()?.iana_name()?.into())
    }

    fn user(&self, word: &[u8], _: Option<&OsStr>) -> Option<User> {
        match word {
            b"root" => Some(User::Own),
            b"www-data" | b"backup" => Some(User::Other),
            _ => None,
        }
    }
}

#[track_caller]
fn read(file: impl AsRef<[u8]>) -> Crontab {
    parse(file.as_ref(), Percent::StartsInput, &Container).unwrap()
}

#[track_caller]
fn only(file: impl AsRef<[u8]>) -> Entry {
    let [entry] = read(file).entries.try_into().unwrap();
    entry
}

fn key<'a>(entry: &'a Entry, name: &str) -> &'a str {
    let When::Scheduled { keys, .. } = &entry.when else { panic!("it has no schedule") };
    keys.get(name).map_or("", String::as_str)
}

fn names(file: &str) -> Vec<String> {
    read(file).entries.into_iter().map(|entry| entry.name).collect()
}

#[test]
fn the_schedule_ends_where_the_command_begins() {
    for (line, cron, command) in [
        ("*/5 * * * * dump | gzip > a.gz # kept", "*/5 * * * *", "dump | gzip > a.gz # kept"),
        ("  0\t3  1,15 Jan-MAR\tmon-fri \t a  b", "0 3 1,15 jan-mar mon-fri", "a  b"),
        ("*/2 * * * * * * tick", "*/2 * * * * * *", "tick"),
        ("0 0 12 L * ? 2030-2040 a", "0 0 12 l * ? 2030-2040", "a"),
        ("0 0 * * 5#2 7z a", "0 0 * * 5#2", "7z a"),
        ("0 0 * March Monday-friday a", "0 0 * mar mon-fri", "a"),
        ("0 0 * * * friday", "0 0 * * *", "friday"),
        ("0 0 * * * w", "0 0 * * *", "w"),
        ("0 0 * * * /5", "0 0 * * *", "/5"),
        ("0 0 * * * A=1 monitor", "0 0 * * *", "A=1 monitor"),
        ("-0 0 * * * quiet", "0 0 * * *", "quiet"),
        ("@DAILY a=b", "@daily", "a=b"),
        ("@midnight a", "@daily", "a"),
        ("0 0 * * * root cd / && a", "0 0 * * *", "cd / && a"),
        ("0 0 * * * backup --all", "0 0 * * *", "backup --all"),
    ] {
        let entry = only(line);
        assert_eq!((key(&entry, "cron"), entry.command.to_str().unwrap()), (cron, command));
    }
    assert_eq!(key(&only("@every 90s a"), "every"), "90s");
    assert!(matches!(only("@reboot a").when, When::AtStart));
}

#[test]
fn seven_fields_start_with_seconds_end_with_the_year_and_take_either_day() {
    let When::Scheduled { schedule, .. } = only("CRON_TZ=UTC\n30 0 4 13 1 fri 2031 a").when else { panic!() };
    let times = std::iter::successors(Some(jiff::Timestamp::UNIX_EPOCH), |time| schedule.next(*time));
    let expected = ["03", "10", "13", "17", "24", "31"].map(|day| format!("2031-01-{day}T04:00:30Z"));
    assert_eq!(times.skip(1).map(|time| time.to_string()).collect::<Vec<_>>(), expected);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let plain = "# caf\u{e9}\nA=1\n@daily a b\n";
    let utf16: Vec<_> = "\u{feff}".encode_utf16().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<_> = plain.chars().map(|letter| letter as u8).collect();
    let texts =
        [plain.replace('\n', "\r\n"), plain.replace('\n', " \t\n"), plain.trim().into(), format!("\u{feff}{plain}")];
    for file in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        assert_eq!(format!("{:?}", only(file)), format!("{:?}", only(plain)));
    }
    assert_eq!(only(b"@daily cat caf\xe9").command.as_bytes(), b"cat caf\xe9");
}

#[test]
fn a_variable_applies_to_the_lines_below_it() {
    let crontab = read("@daily a\nA = ' x '\nB=\"\"\nC=$A # \"c\"\nSHELL=/bin/bash\n@daily b\nA=late");
    let [above, below] = &crontab.entries[..] else { panic!() };
    assert_eq!((above.shell(), below.shell()), ("/bin/sh".as_ref(), "/bin/bash".as_ref()));
    assert!(above.variables.is_empty());
    let values: Vec<_> = below.variables.values().collect();
    assert_eq!(values, [" x ", "", "$A # \"c\"", "/bin/bash"]);
    assert_eq!(crontab.warnings[0].line, 7);
}

#[test]
fn the_zone_is_the_comments_then_cron_tz_then_tz_then_the_local_one() {
    let file = "@daily a\nTZ=Asia/Tokyo\n@daily b\nCRON_TZ=\"UTC\"\nTZ=Asia/Seoul\n@daily c\n\
                # tenure: timeZone=Asia/Dubai\n@daily d\nCRON_TZ=\n@daily e";
    let entries = read(file).entries;
    let zones: Vec<_> = entries.iter().map(|entry| key(entry, "timeZone")).collect();
    assert_eq!(zones, ["Europe/Paris", "Asia/Tokyo", "UTC", "Asia/Dubai", "Asia/Seoul"]);
}

#[test]
fn a_percent_sign_starts_the_input_unless_that_would_leave_a_quote_open() {
    for (written, command, input) in [
        (r"date +\%F \n", r"date +%F \n", ""),
        (r#"mail -s "It's" joe%Joe,%%100\% \x%"#, r#"mail -s "It's" joe"#, "Joe,\n\n100% \\x\n"),
        (r"cat \\%a", r"cat \\", "a\n"),
        ("cat $(ls) # it's%a", "cat $(ls) # it's", "a\n"),
        ("dump > $(date +%F-%H).sql", "dump > $(date +%F-%H).sql", ""),
        ("echo `date +%F`", "echo `date +%F`", ""),
        ("printf '%s' \"${A%x}\"", "printf '%s' \"${A%x}\"", ""),
    ] {
        let crontab = read(format!("@daily {written}"));
        let entry = &crontab.entries[0];
        assert_eq!((entry.command.to_str().unwrap(), &entry.input[..]), (command, input.as_bytes()));
        assert_eq!(crontab.warnings.is_empty(), input.is_empty());
    }
    assert_eq!(parse(br"@daily a%b\%", Percent::Literal, &Container).unwrap().entries[0].command, r"a%b\%");
}

#[test]
fn a_name_shows_the_program_and_no_argument() {
    for (command, program) in [
        ("/usr/bin/backup.sh --key hunter2", "backup.sh"),
        ("cd /app >/dev/null 2>&1 && A=\"x hunter2 y\" B=$(cat a hunter2) C=a\\ hunter2 exec ./sync", "sync"),
        ("(sleep 30; \"$HOME/bin/poll\")", "poll"),
        ("if [ -x /bin/a ]; then /bin/a hunter2; fi", "a"),
        ("$RUN hunter2", "job"),
    ] {
        assert_eq!(only(format!("@daily {command}")).name.rsplit_once('-').unwrap().0, program);
    }
}

#[test]
fn a_name_outlasts_edits_to_other_lines_and_to_its_schedule() {
    // Changing this renames every job, and so loses its history, at an upgrade.
    assert_eq!(names("@daily backup --all"), ["backup-a1ee9df3"]);
    let edited = "A=1\n@hourly backup\n@reboot backup --all\n# tenure: name=b\n@weekly backup --all\n\
                  # tenure: retries=1\n5 4 * * * backup --all";
    assert_eq!(names(edited)[3], "backup-a1ee9df3");

    let twins = names("@daily a\n@hourly a\n@hourly a");
    assert_eq!(twins[2], format!("{}-2", twins[1]));
    assert_eq!(names("@weekly a\n@hourly a\n@daily a")[1..], [twins[1].clone(), twins[0].clone()]);
}

#[test]
fn a_comment_sets_the_keys_of_the_job_directly_below_it() {
    let entry = only("# tenure: name=\"backup\" retries=2\n# Why.\n#Tenure: timeout=10m, catchup=all\n@daily a");
    assert_eq!(entry.name, "backup");
    let values = ["retries", "timeout", "catchUp", "onTimeout"].map(|name| key(&entry, name));
    assert_eq!(values, ["2", "10m", "all", "abandon"]);
    for between in ["", "#0 3 * * * old"] {
        let crontab = read(format!("# tenure: name=old\n{between}\n@daily a"));
        assert!(crontab.entries[0].name.starts_with("a-") && crontab.warnings[0].line == 1);
    }
}

#[test]
fn a_day_that_never_comes_turns_its_line_off() {
    let crontab = read("0 0 31 2 * a");
    assert!(crontab.entries.is_empty() && crontab.warnings[0].text.contains("left out"));
}

#[test]
fn an_error_gives_the_line_and_the_cause_and_no_secret() {
    let too_many = "@daily hunter2\n".repeat(1001);
    for (file, line, cause) in [
        (
            "\n0 */5 * * * * hunter2",
            2,
            r#""0 */5 * * * * *" for seconds first, or "0 0 */5 * * * *" for the year last"#,
        ),
        ("0 0 1 1 * 2030 hunter2", 1, "six time fields"),
        ("0 0 9 ? * MON-FRI hunter2", 1, "six time fields"),
        ("* * * * hunter2 hunter2", 1, "field 5, the day of week"),
        ("61 * * * * hunter2", 1, "61 * * * *"),
        ("@daily a \\\n  hunter2", 2, "a job is one line"),
        ("export A=hunter2", 1, "no schedule, variable or comment"),
        ("@hunter2 a", 1, "unknown nickname"),
        ("@every hunter2 a", 1, "a duration"),
        ("* * * * *", 1, "no command"),
        ("TZ=hunter2", 1, "TZ names no time zone"),
        ("@daily www-data hunter2", 1, "is a user"),
        ("# a\r@daily hunter2\r", 1, "carriage return"),
        ("# tenure: retrys=2\n@daily hunter2", 1, "did you mean retries"),
        ("# tenure: hunter2\n@daily a", 1, "key=value"),
        ("# tenure: timeout=soon\n@daily hunter2", 2, "timeout must be"),
        ("# tenure: retries=1\n@reboot hunter2", 2, "no key but name"),
        ("# tenure: name=a\n@daily a\n# tenure: name=a\n@daily hunter2", 4, "line 2 has the name"),
        (&too_many, 1001, "at most 1000"),
    ] {
        let [error] = parse(file.as_bytes(), Percent::StartsInput, &Container).unwrap_err().try_into().unwrap();
        assert!(error.line == line && error.text.contains(cause) && !error.text.contains("hunter2"), "{error:?}");
    }
}
