//! The two listeners: the app's API, and the read-only one for probes and Prometheus.

mod classic;
mod costly;
mod dev;
mod hold;
mod jobs;
mod leader;
mod listen;
mod locks;
mod members;
mod once;
mod params;
mod reply;
mod reports;
mod routes;
mod server;
mod shards;
mod streaming;
mod workers;

use std::rc::Rc;

use hyper::body::Incoming;
use hyper::{HeaderMap, Method, Request, StatusCode, header};

pub use dev::{Controls, ELSEWHERE, Reset};
pub use listen::{Listen, Scope};
pub use server::Server;

use crate::metrics::Metrics;
use crate::services::Services;
use params::Params;
use reply::{Problem, Reply, Response};
use reports::Reports;
use routes::Lookup;

pub struct Api {
    services: Rc<Services>,
    reports: Reports,
    /// Only in `tenure dev`.
    controls: Option<Rc<Controls>>,
}

/// A request, as a handler gets it.
struct Call {
    /// The path's `{name}`, decoded and checked. Empty on a route without one.
    name: String,
    params: Params,
    headers: HeaderMap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    App,
    /// The app's port in `tenure dev`, which has controls for tests.
    Dev,
    Metrics,
}

impl Api {
    pub fn new(services: Rc<Services>, metrics: Metrics) -> Self {
        Self { services, reports: Reports::new(metrics), controls: None }
    }

    pub fn with_controls(self, controls: Rc<Controls>) -> Self {
        Self { controls: Some(controls), ..self }
    }

    fn controls(&self) -> &Rc<Controls> {
        self.controls.as_ref().expect("only the dev port has these routes")
    }

    async fn answer(&self, port: Port, request: Request<Incoming>) -> Response {
        // Most requests are this one. It skips the table, and the large future that the others need.
        if request.method() == Method::GET && request.uri() == "/leader" && !leader::wants_stream(request.headers()) {
            return leader::answer(&self.services.election);
        }
        Box::pin(self.dispatch(port, request)).await.unwrap_or_else(Problem::into_response)
    }

    async fn dispatch(&self, port: Port, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
        let route = match routes::find(port, method, head.uri.path()) {
            Lookup::Found(route) => route,
            Lookup::WrongMethod { allowed } => return Ok(method_not_allowed(&allowed)),
            Lookup::NoSuchPath => return Err(not_found(port)),
        };
        if method != "GET" && is_from_a_web_page(&head.headers) {
            return Err(Problem::new(StatusCode::FORBIDDEN, "requests from a web page may not change anything"));
        }
        let params = Params::read(&head, body).await?;
        let name = route.name_in(head.uri.path()).map(params::name).transpose()?.unwrap_or_default();
        (route.handler)(self, Call { name, params, headers: head.headers }).await
    }
}

fn not_found(port: Port) -> Problem {
    match port {
        Port::App | Port::Dev => Problem::new(StatusCode::NOT_FOUND, "no such path"),
        Port::Metrics => Problem::new(StatusCode::NOT_FOUND, format!("this port serves only {}", routes::paths(port))),
    }
}

fn method_not_allowed(allowed: &str) -> Response {
    let mut response =
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}")).into_response();
    response.headers_mut().insert(header::ALLOW, allowed.parse().expect("methods are plain words"));
    response
}

/// A page open in a browser can reach a port-forward. Browsers always send one of these headers.
fn is_from_a_web_page(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ORIGIN) || headers.contains_key("sec-fetch-site")
}
