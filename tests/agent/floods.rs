//! Floods of the requests whose answers are costly.

use crate::jobs::config;
use crate::support::agent::Agent;
use crate::support::http::Client;
use crate::support::redis::Redis;
use crate::support::until;

const CONNECTIONS: usize = 250;
/// Requests that each connection sends before it reads, so that the agent always has more to do.
const PIPELINED: usize = 4;
const RENEWALS: &str = "tenure_renewal_duration_seconds_count";

fn renewals_go_first(request: &str, port: fn(&Agent) -> u16) {
    let redis = Redis::start();
    let job = |number| format!("- {{name: job-{number}, cron: '0 0 29 2 *', url: 'http://localhost:1'}}\n");
    let config = config(&(0..100).map(job).collect::<String>());
    let flags = ["--redis", &redis.url(), "--config", config.path().to_str().unwrap()];
    let agent = Agent::with("a", &flags);
    let token = agent.await_term();
    let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| Client::connect(port(&agent)).unwrap()).collect();

    let enough = agent.metric(RENEWALS) + 7.0;
    until("a lease of renewals", || {
        for client in &mut clients {
            (0..PIPELINED).for_each(|_| client.send(request, "", "").unwrap());
        }
        for _ in 0..PIPELINED {
            for client in &mut clients {
                let (status_line, _, body) = client.message().unwrap();
                assert!(status_line.contains("200") && body.contains("job-99"), "{status_line}");
            }
        }
        assert_eq!(agent.term(), Some(token));
        agent.metric(RENEWALS) >= enough
    });
    assert_eq!(agent.metric("tenure_late_renewals_total"), 0.0);
}

#[test]
fn alone_a_flood_of_scrapes_delays_no_renewal() {
    renewals_go_first("GET /metrics", |agent| agent.metrics_port.number);
}

#[test]
fn alone_a_flood_of_status_requests_delays_no_renewal() {
    renewals_go_first("GET /status", |agent| agent.port.number);
}
