//! Responses.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt};
use http_body_util::{Either, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use serde::Serialize;

use crate::election::Reason;
use crate::leases::Undecided;
use crate::protocol::Token;

/// The longest that an event stream stays quiet. Proxies and clients, such as Node's fetch, close one that is silent.
pub const HEARTBEAT: Duration = Duration::from_secs(15);

pub type Frames = LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>;
pub type Body = Either<Full<Bytes>, StreamBody<Frames>>;
pub type Response = hyper::Response<Body>;
pub type Reply = Result<Response, Problem>;

#[derive(Serialize)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), reason: None }
    }

    pub fn bad(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn unavailable(reason: Reason, error: &str) -> Self {
        Self { reason: Some(reason), ..Self::new(StatusCode::SERVICE_UNAVAILABLE, error) }
    }

    pub fn cannot_tell(why: Undecided) -> Self {
        match why {
            Undecided::Unreachable => Self::unavailable(Reason::RedisUnreachable, "cannot tell: Redis is unreachable"),
            Undecided::HoldBack => {
                Self::unavailable(Reason::HoldBack, "cannot tell: Redis may have lost data, and a hold-back is running")
            }
            Undecided::TooSlow => Self::unavailable(Reason::Electing, "cannot tell: it was not decided in time"),
        }
    }

    pub fn into_response(self) -> Response {
        json(self.status, &self)
    }
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn full(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    response(status, content_type, Either::Left(Full::new(body.into())))
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    full(status, "application/json", serde_json::to_vec(value).expect("answers are plain data"))
}

pub fn no_content() -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

/// The stream is polled only when the client has room, so one that never reads costs nothing.
pub fn stream(content_type: &'static str, frames: impl Stream<Item = String> + 'static) -> Response {
    let frames = frames.map(|text| Ok(Frame::data(text.into()))).boxed_local();
    let mut response = response(StatusCode::OK, content_type, Either::Right(StreamBody::new(frames)));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub fn event(value: &impl Serialize) -> String {
    format!("data: {}\n\n", serde_json::to_string(value).expect("answers are plain data"))
}

pub fn with_token(mut response: Response, token: Token) -> Response {
    response.headers_mut().insert("tenure-token", token.0.into());
    response
}
