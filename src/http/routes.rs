//! The table of routes. Dispatch, 404 and 405 all follow from it.

use futures_util::future::LocalBoxFuture;

use super::reply::Reply;
use super::{Api, Call, Port, classic, hold, jobs, leader, locks, members, once, reports, shards, workers};
use crate::jobs::rules::Order;

/// Stands for a name in a path. It matches slashes too.
const NAME: &str = "{name}";
const APP: &[Port] = &[Port::App, Port::Dev];
const ALL: &[Port] = &[Port::App, Port::Dev, Port::Metrics];
const DEV: &[Port] = &[Port::Dev];

/// Each row hands its handler the services that it needs. `Allow` lists methods in this order.
#[rustfmt::skip]
const ROUTES: &[Route] = &[
    route("GET",    "/leader",          ALL,  |api, call| Box::pin(leader::get(&api.services.election, call))),
    route("POST",   "/leader/resign",   APP,  |api, call| Box::pin(leader::resign(&api.services.election, call))),
    route("POST",   "/leader/transfer", APP,  |api, call| Box::pin(leader::transfer(&api.services.election, call))),
    route("POST",   "/leader/hold",     APP,  |api, call| Box::pin(hold::leadership(&api.services.election, call))),
    route("GET",    "/once/{name}",     APP,  |api, call| Box::pin(once::list(&api.services.locks, call))),
    route("POST",   "/once/{name}",     APP,  |api, call| Box::pin(once::claim(&api.services, call))),
    route("DELETE", "/once/{name}",     APP,  |api, call| Box::pin(once::give_back(&api.services.claims, call))),
    route("GET",    "/locks",           APP,  |api, call| Box::pin(locks::list(&api.services.locks, call))),
    route("GET",    "/locks/{name}",    APP,  |api, call| Box::pin(locks::holder(&api.services.locks, call))),
    route("POST",   "/locks/{name}",    APP,  |api, call| Box::pin(locks::take(&api.services.locks, call))),
    route("PUT",    "/locks/{name}",    APP,  |api, call| Box::pin(locks::extend(&api.services.locks, call))),
    route("DELETE", "/locks/{name}",    APP,  |api, call| Box::pin(locks::release(&api.services.locks, call))),
    route("GET",    "/shards/{name}",   APP,  |api, call| Box::pin(shards::owners(&api.services, call))),
    route("POST",   "/shards/{name}",   APP,  |api, call| Box::pin(shards::join(&api.services, call))),
    route("DELETE", "/shards/{name}",   APP,  |api, call| Box::pin(shards::confirm(&api.services, call))),
    route("GET",    "/jobs",               APP, |api, call| Box::pin(api.reports.jobs(&api.services.jobs, call))),
    route("POST",   "/jobs/{name}/run",    APP, |api, call| Box::pin(jobs::run(&api.services.jobs, call))),
    route("POST",   "/jobs/{name}/pause",  APP, |api, call| Box::pin(jobs::switch(&api.services.jobs, call, Order::Pause))),
    route("POST",   "/jobs/{name}/resume", APP, |api, call| Box::pin(jobs::switch(&api.services.jobs, call, Order::Resume))),
    route("POST",   "/jobs/{name}/cancel", APP, |api, call| Box::pin(jobs::cancel(&api.services.jobs, call))),
    route("POST",   "/jobs/{name}/finish", APP, |api, call| Box::pin(jobs::finish(&api.services.jobs, call))),
    route("POST",   "/jobs/{name}/next",   APP, |api, call| Box::pin(workers::next(&api.services.jobs, call))),
    route("POST",   "/jobs/{name}/renew",  APP, |api, call| Box::pin(workers::renew(&api.services.jobs, call))),
    route("GET",    "/jobs/{name}",        APP, |api, call| Box::pin(jobs::show(&api.services.jobs, call))),
    route("DELETE", "/jobs/{name}",        APP, |api, call| Box::pin(workers::withdraw(&api.services.jobs, call))),
    route("GET",    "/members",         APP,  |api, call| Box::pin(members::list(&api.services.members, call))),
    route("POST",   "/standby",         APP,  |api, call| Box::pin(members::standby(&api.services.fitness, call, true))),
    route("DELETE", "/standby",         APP,  |api, call| Box::pin(members::standby(&api.services.fitness, call, false))),
    route("GET",    "/",                APP,  |api, call| Box::pin(classic::answer(&api.services.election, call))),
    route("GET",    "/sse",             APP,  |api, call| Box::pin(classic::stream(&api.services.election, call))),
    route("GET",    "/status",          APP,  |api, call| Box::pin(api.reports.status(&api.services, call))),
    route("GET",    "/healthz",         ALL,  |_, call| Box::pin(reports::health(call))),
    route("GET",    "/readyz",          ALL,  |_, call| Box::pin(reports::health(call))),
    route("GET",    "/metrics",         ALL,  |api, call| Box::pin(api.reports.metrics(&api.services, call))),
    route("POST",   "/dev/follow",            DEV, |api, call| Box::pin(api.controls().follow(&api.services, call))),
    route("POST",   "/dev/lead",              DEV, |api, call| Box::pin(api.controls().lead(&api.services, call))),
    route("POST",   "/dev/locks/{name}/lose", DEV, |api, call| Box::pin(api.controls().lose(&api.services, call))),
    route("POST",   "/dev/reset",             DEV, |api, call| Box::pin(api.controls().reset(call))),
];

type Handler = for<'a> fn(&'a Api, Call) -> LocalBoxFuture<'a, Reply>;

pub struct Route {
    method: &'static str,
    path: &'static str,
    ports: &'static [Port],
    pub handler: Handler,
}

const fn route(method: &'static str, path: &'static str, ports: &'static [Port], handler: Handler) -> Route {
    Route { method, path, ports, handler }
}

impl Route {
    /// What `path` has in the place of `{name}`, if this route takes a name and serves that path.
    pub fn name_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (before, after) = self.path.split_once(NAME)?;
        path.strip_prefix(before)?.strip_suffix(after)
    }

    fn serves(&self, path: &str) -> bool {
        self.path == path || self.name_in(path).is_some()
    }
}

pub enum Lookup {
    Found(&'static Route),
    WrongMethod { allowed: String },
    NoSuchPath,
}

pub fn find(port: Port, method: &str, path: &str) -> Lookup {
    let for_path = || on(port).filter(|route| route.serves(path));
    if let Some(route) = for_path().find(|route| route.method == method) {
        return Lookup::Found(route);
    }
    let allowed: Vec<_> = for_path().map(|route| route.method).collect();
    if allowed.is_empty() { Lookup::NoSuchPath } else { Lookup::WrongMethod { allowed: allowed.join(", ") } }
}

/// The paths of a port, as a phrase: "/a, /b and /c".
pub fn paths(port: Port) -> String {
    let mut paths: Vec<_> = on(port).map(|route| route.path).collect();
    paths.dedup();
    let last = paths.pop().unwrap_or_default();
    format!("{} and {last}", paths.join(", "))
}

fn on(port: Port) -> impl Iterator<Item = &'static Route> {
    ROUTES.iter().filter(move |route| route.ports.contains(&port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metrics_port_serves_only_what_is_safe_to_expose() {
        assert_eq!(paths(Port::Metrics), "/leader, /healthz, /readyz and /metrics");
        assert!(on(Port::Metrics).all(|route| route.method == "GET"));
    }

    #[test]
    fn a_wrong_method_is_told_all_the_right_ones() {
        for (path, expected) in
            [("/locks/a/b", "GET, POST, PUT, DELETE"), ("/once/", "GET, POST, DELETE"), ("/", "GET")]
        {
            assert!(matches!(find(Port::App, "PATCH", path), Lookup::WrongMethod { allowed } if allowed == expected));
        }
        assert!(matches!(find(Port::App, "PATCH", "/once"), Lookup::NoSuchPath));
    }
}
