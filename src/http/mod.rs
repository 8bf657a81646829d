//! The two listeners: the app's API, and the read-only one for probes and Prometheus.

mod classic;
mod costly;
mod hold;
mod leader;
mod listen;
mod locks;
mod once;
mod params;
mod reply;
mod server;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, header};

pub use listen::{Listen, Scope};
pub use server::serve;

use crate::metrics::Metrics;
use crate::status::Services;
use costly::CostlyAnswer;
use params::Params;
use reply::{Problem, Reply, Response};

pub struct Api {
    services: Services,
    metrics: Metrics,
    status_answer: CostlyAnswer,
    metrics_answer: CostlyAnswer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    App,
    Metrics,
}

impl Api {
    pub fn new(services: Services, metrics: Metrics) -> Self {
        Self { services, metrics, status_answer: CostlyAnswer::default(), metrics_answer: CostlyAnswer::default() }
    }

    async fn answer(&self, port: Port, request: Request<Incoming>) -> Response {
        // Most requests are this one. It skips the large future that the others need.
        if request.method() == Method::GET && request.uri() == "/leader" && !leader::wants_stream(request.headers()) {
            return leader::answer(&self.services.election);
        }
        Box::pin(self.route(port, request)).await.unwrap_or_else(Problem::into_response)
    }

    async fn route(&self, port: Port, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
        let (route, name) = split_route(head.uri.path());
        let allowed = match (route, port) {
            ("/leader" | "/healthz" | "/readyz" | "/metrics", _) | ("/" | "/sse" | "/status", Port::App) => "GET",
            ("/leader/resign" | "/leader/transfer" | "/leader/hold", Port::App) => "POST",
            ("/once/", Port::App) => "POST, DELETE",
            ("/locks/", Port::App) => "GET, POST, PUT, DELETE",
            (_, Port::App) => return Err(Problem::new(StatusCode::NOT_FOUND, "no such path")),
            (_, Port::Metrics) => {
                return Err(Problem::new(
                    StatusCode::NOT_FOUND,
                    "this port serves only /leader, /healthz, /readyz and /metrics",
                ));
            }
        };
        if !allowed.split(", ").any(|allowed| allowed == method) {
            let mut response =
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}")).into_response();
            response.headers_mut().insert(header::ALLOW, header::HeaderValue::from_static(allowed));
            return Ok(response);
        }
        // A page open in a browser can reach a port-forward. Browsers always send one of these.
        if method != "GET" && (head.headers.contains_key(header::ORIGIN) || head.headers.contains_key("sec-fetch-site"))
        {
            return Err(Problem::new(StatusCode::FORBIDDEN, "requests from a web page may not change anything"));
        }
        let params = Params::read(&head, body).await?;
        let (services, election) = (&self.services, &self.services.election);
        match (route, method) {
            ("/leader", _) => leader::get(election, params, &head.headers).await,
            ("/leader/resign", _) => leader::resign(election, params),
            ("/leader/transfer", _) => leader::transfer(election, params).await,
            ("/leader/hold", _) => hold::leadership(election, params).await,
            ("/once/", "POST") => {
                once::claim(&services.claims, &services.fitness, &params::name(name)?, params, &head.headers).await
            }
            ("/once/", _) => once::give_back(&services.claims, &params::name(name)?, params).await,
            ("/locks/", _) => locks::answer(&services.locks, method, &params::name(name)?, params).await,
            _ => {
                params.finish()?;
                self.plain(route).await
            }
        }
    }

    async fn plain(&self, route: &str) -> Reply {
        Ok(match route {
            "/" => classic::answer(&self.services.election),
            "/sse" => classic::stream(&self.services.election),
            "/status" => {
                let render = async || serde_json::to_vec(&self.services.status()).map(Bytes::from);
                let json = self.status_answer.get(render).await.map_err(cannot_render)?;
                reply::full(StatusCode::OK, "application/json", json)
            }
            "/metrics" => {
                let render = async || self.metrics.render(&self.services).await.map(Bytes::from);
                let text = self.metrics_answer.get(render).await.map_err(cannot_render)?;
                reply::full(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)
            }
            // The thread that renews also answers, so any answer shows that the agent works.
            _ => reply::full(StatusCode::OK, "text/plain", "ok\n"),
        })
    }
}

fn cannot_render(cause: impl std::error::Error) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}

fn split_route(path: &str) -> (&str, &str) {
    let named = ["/once/", "/locks/"].into_iter().find_map(|route| Some((route, path.strip_prefix(route)?)));
    named.unwrap_or((path, ""))
}
